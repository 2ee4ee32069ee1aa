"""Sends a question through the provider's own client, and learns what its model accepts."""

import re
import threading
from importlib.util import find_spec
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from samecase.chat.connection import ConnectionTable
from samecase.chat.shapes import CHAT, MESSAGES, RESPONSES, Answer, Question
from samecase.errors import UsageError
from samecase.outages import by_status

_OF_THE_FORM = (400, 404, 405, 422)


def require_provider(model: str) -> str:
    """For the suite file."""
    if not re.match("(anthropic|openai):.", model):
        raise ValueError('write "anthropic:NAME", or "openai:NAME" for any server of that kind')
    return model


class Manner(Struct, frozen=True, omit_defaults=True):
    """How a model must be asked. Each default is what most servers accept."""

    takes_temperature: bool = True
    takes_a_forced_tool: bool = True
    takes_max_tokens: bool = True
    """If not, it wants `max_completion_tokens`, which some other servers ignore."""
    needs_responses: bool = False


class Chat:
    def __init__(
        self, model: str, connection: ConnectionTable, *, temperature: float | None, max_tokens: int
    ) -> None:
        self.model, self.manner = model, Manner()
        self._provider, _, self._name = model.partition(":")
        self._connection, self._temperature, self._max_tokens = connection, temperature, max_tokens
        self._client: Any = None
        self._lock = threading.Lock()

    def require_fit(self, place: str) -> None:
        if not find_spec(self._provider):
            raise UsageError(
                f"{place}: install its client: pip install 'samecase[{self._provider}]'"
            )

    def require_key(self, place: str) -> None:
        self._connection.require_key(self._provider, place)

    def ask(self, question: Question) -> Answer:
        """A manner is kept only once it has worked."""
        manner, refusal = self.manner, None
        while True:
            try:
                answer = self._post(question, manner)
            except Exception as error:
                if not refuses_the_form(error):
                    raise
                if not (adapted := self._adapted(manner, str(error))):
                    # A server that lacks the other API says less than the first refusal did.
                    raise refusal if refusal and manner.needs_responses else error from None
                manner, refusal = adapted, error
            else:
                self.manner = manner
                return answer

    def _adapted(self, manner: Manner, refusal: str) -> Manner | None:
        is_chat = self._provider == "openai" and not manner.needs_responses
        if "temperature" in refusal and manner.takes_temperature:
            return replace(manner, takes_temperature=False)
        if "tool_choice" in refusal and manner.takes_a_forced_tool:
            return replace(manner, takes_a_forced_tool=False)
        if is_chat and "max_completion_tokens" in refusal and manner.takes_max_tokens:
            return replace(manner, takes_max_tokens=False)
        if is_chat and re.search("responses|not a chat model|chat.?completion", refusal, re.I):
            return replace(manner, needs_responses=True)
        return None

    def _post(self, question: Question, manner: Manner) -> Answer:
        api, limit = MESSAGES, "max_tokens"
        if manner.needs_responses:
            api, limit = RESPONSES, "max_output_tokens"
        elif self._provider == "openai":
            is_older = manner.takes_max_tokens and self.connect().base_url.host != "api.openai.com"
            api, limit = CHAT, "max_tokens" if is_older else "max_completion_tokens"
        if (form := question.form) and form.how == "forced tool" and not manner.takes_a_forced_tool:
            instructions = f"{question.instructions}\n\nAnswer by calling the tool {form.name}."
            question = question._replace(instructions=instructions, form=form._replace(how="tool"))
        body: dict[str, Any] = {"model": self._name, limit: self._max_tokens}
        if self._temperature is not None and manner.takes_temperature:
            body["temperature"] = self._temperature
        body |= api.request(question) | self._connection.filled(self._connection.extra_body)
        reply = self.connect().post(api.path, body=body, cast_to=object)
        try:
            return api.answer(reply)
        except (LookupError, TypeError, AttributeError):
            raise ValueError(f"this is not a model's reply: {str(reply)[:200]}") from None

    def connect(self) -> Any:
        with self._lock:
            if self._client is None:
                self._client = self._connection.client(self._provider)
            return self._client


def refuses_the_form(error: Exception) -> bool:
    """Whether asking the same again would be refused again, whatever the account's state."""
    status = getattr(error, "status_code", 0)
    return status in _OF_THE_FORM and not by_status(status, None, str(error))
