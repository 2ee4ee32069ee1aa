"""Sends a question through the provider's own client, which knows its keys and its errors."""

import re
import threading
from importlib.util import find_spec
from typing import Any

from samecase.chat.connection import ConnectionTable
from samecase.chat.shapes import CHAT, MESSAGES, RESPONSES, Answer, Question
from samecase.errors import UsageError, describe

_RESPONSES_ONLY = re.compile(r"gpt-5(\.\d+)?-pro|gpt-5\.6-sol|gpt-6|o\d-pro|.*codex")
_ALWAYS_THINKS = re.compile(r"claude-(fable-5-[12]|mythos-5-2|(opus|sonnet)-5-[56])")
"""These refuse both a forced tool and a temperature."""
_IGNORES_TEMPERATURE = re.compile(r"gpt-5(?!.*chat)")
_MAY_REFUSE_TEMPERATURE = re.compile(r"claude-(?!3|\w+-4-[0-6]|\w+-4$)|gpt-[6-9]|o\d")


def require_provider(model: str) -> str:
    """For the suite file."""
    if not re.match("(anthropic|openai):.", model):
        raise ValueError('write "anthropic:NAME", or "openai:NAME" for any server of that kind')
    return model


class Chat:
    def __init__(
        self, model: str, connection: ConnectionTable, *, temperature: float | None, max_tokens: int
    ) -> None:
        self._provider, _, self._name = model.partition(":")
        self._connection = connection
        self._api = MESSAGES
        if self._provider == "openai":
            self._api = RESPONSES if _RESPONSES_ONLY.match(self._name) else CHAT
        self._settings: dict[str, Any] = {"model": self._name, self._api.token_limit: max_tokens}
        if temperature is not None and not _IGNORES_TEMPERATURE.match(self._name):
            self._settings["temperature"] = temperature
        self._can_be_forced = not _ALWAYS_THINKS.match(self._name)
        self._client: Any = None
        self._lock = threading.Lock()

    def require_fit(self, place: str) -> None:
        """Finds what it can without a request."""
        if not find_spec(self._provider):
            raise UsageError(
                f"{place}: install its client: pip install 'samecase[{self._provider}]'"
            )
        if self._settings.get("temperature", 1) != 1 and _ALWAYS_THINKS.match(self._name):
            raise UsageError(f"{place}: {self._name} takes no temperature. Remove it.")

    def require_key(self, place: str) -> None:
        self._connection.require_key(self._provider, place)

    def try_temperature(self, place: str) -> None:
        """One short request, for a model that may refuse it only after the agent is paid for."""
        if self._settings.get("temperature", 1) == 1:
            return
        if _MAY_REFUSE_TEMPERATURE.match(self._name):
            try:
                self.ask(Question("Answer in one word.", "Hello"))
            except Exception as error:
                if _is_about(error, "temperature"):
                    problem = f"{self._name} takes no temperature ({describe(error)[:200]})"
                    raise UsageError(f"{place}: {problem}. Remove it.") from None

    def ask(self, question: Question) -> Answer:
        form = question.form
        if not form or form.how != "forced tool":
            return self._post(question)
        if self._can_be_forced:
            try:
                return self._post(question)
            except Exception as error:
                if not _is_about(error, "tool_choice"):
                    raise
                self._can_be_forced = False
        instructions = f"{question.instructions}\n\nAnswer by calling the tool {form.name}."
        unforced = form._replace(how="tool")
        return self._post(question._replace(instructions=instructions, form=unforced))

    def _post(self, question: Question) -> Answer:
        extra = self._connection.filled(self._connection.extra_body)
        body = self._settings | self._api.request(question) | extra
        reply = self.connect().post(self._api.path, body=body, cast_to=object)
        try:
            return self._api.answer(reply)
        except (LookupError, TypeError, AttributeError):
            raise ValueError(f"this is not a model's reply: {str(reply)[:200]}") from None

    def connect(self) -> Any:
        with self._lock:
            if self._client is None:
                self._client = self._connection.client(self._provider)
            return self._client


def _is_about(error: Exception, setting: str) -> bool:
    return getattr(error, "status_code", None) == 400 and setting in str(error)
