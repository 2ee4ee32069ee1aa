"""Keeps the values of secret variables and params out of all that is stored or printed."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from samecase.content import encodable
from samecase.model import Span, Trace, Trial

T = TypeVar("T")

_MASK = re.compile(rb"\[secret:([\w.-]+)\]")
_SECRET_NAME = re.compile(r"(^|[_-])((API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD)$", re.IGNORECASE)
# A param named `key` or `sort_key` is more often a field's name than a credential.
_SECRET_PARAM = re.compile(
    r"((api|secret|access|private)[_-]?key|token|secret|password|authorization|cookie)$",
    re.IGNORECASE,
)
_MODELS_TOKEN = re.compile(r"(stop|start|end|eos|bos|pad|sep|unk|mask)_?token", re.IGNORECASE)
_SHORTEST = 8
_SHORTEST_PART = 12


class Secrets:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._beginnings: list[bytes] = []
        self._variables: dict[Any, Any] = {}
        self.read_environment()

    def read_environment(self) -> None:
        """Call it again after importing an agent, which may load a `.env` file."""
        # The undecoded variables, which compare quickly enough to do it for every trial.
        variables = os.environ._data  # type: ignore[attr-defined]
        if variables == self._variables:
            return
        self._variables = variables.copy()
        self.read_variables(os.environ.copy())

    def read_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if _SECRET_NAME.search(name):
                self.add(name, value)

    def read_params(self, value: Any, name: str = "") -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self.read_params(item, key)
        elif isinstance(value, list):
            for item in value:
                self.read_params(item, name)
        elif (
            isinstance(value, str) and _SECRET_PARAM.search(name) and not _MODELS_TOKEN.match(name)
        ):
            self.add(name, value.removeprefix("Bearer "))

    def add(self, name: str, value: str) -> None:
        value = encodable(value.strip())
        # A key of several lines is often printed with its line ends changed.
        lines = [line for line in value.splitlines() if len(line) > 2 * _SHORTEST_PART]
        escaped = (quote(value), quote(value, safe=""), _encoded(value).decode())
        forms = escaped if len(value) >= _SHORTEST else ()
        for secret in (value, *forms, *(line for line in lines if not line.startswith("-----"))):
            if len(secret) >= _SHORTEST and secret not in self._names:
                self._names[secret] = name
                self._beginnings.append(_encoded(secret[:_SHORTEST_PART]))

    def found_in(self, json: bytes) -> bool:
        """Whether it may hold one, whole or cut short."""
        return any(map(json.__contains__, self._beginnings))

    def among(self, json: bytes) -> dict[str, str]:
        """The name of each secret that may be in it."""
        pairs = zip(self._names.items(), self._beginnings, strict=True)
        return {secret: name for (secret, name), beginning in pairs if beginning in json}

    def scrub(self, value: Any) -> Any:
        """JSON data with `[secret:NAME]` in place of each secret."""
        if isinstance(value, str):
            for secret in sorted(self._names, key=len, reverse=True):
                value = _masked(value, secret, f"[secret:{self._names[secret]}]")
        elif isinstance(value, dict):
            return {self.scrub(key): self.scrub(item) for key, item in value.items()}
        elif isinstance(value, list):
            return [self.scrub(item) for item in value]
        return value

    def restore(self, value: T, type: type[T]) -> T:
        """With the secrets that are known here back in place of their masks."""
        if not _MASK.search(json := msgspec.json.encode(value)):
            return value
        known = {name.encode(): _encoded(secret) for secret, name in reversed(self._names.items())}
        return msgspec.json.decode(_MASK.sub(lambda m: known.get(m[1], m[0]), json), type=type)

    def scrub_trial(self, trial: Trial) -> Trial:
        replace = msgspec.structs.replace
        scores = {n: replace(s, reason=self.scrub(s.reason)) for n, s in trial.scores.items()}
        output, error = self.scrub(trial.output), self.scrub(trial.error)
        return replace(trial, output=output, error=error, scores=scores)

    def scrub_trace(self, trace: Trace) -> Trace:
        def scrub_span(span: Span) -> Span:
            fields = ("name", "input", "output", "error", "params", "attributes")
            scrubbed = {name: self.scrub(getattr(span, name)) for name in fields}
            return msgspec.structs.replace(span, **scrubbed)

        return Trace(trace.id, [scrub_span(span) for span in trace.spans])


def masked_name(value: Any) -> str | None:
    """The name of a secret that was taken out of it."""
    mask = _MASK.search(msgspec.json.encode(value))
    return mask[1].decode() if mask else None


def _encoded(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _masked(text: str, secret: str, mask: str) -> str:
    """Messages are cut to length with "…", which may fall inside a secret."""

    def mask_if_cut(match: re.Match[str]) -> str:
        return f"{mask}…" if secret.startswith(match[0][:-1]) else match[0]

    text, beginning = text.replace(secret, mask), secret[:_SHORTEST_PART]
    if beginning not in text:
        return text
    return re.sub(f"{re.escape(beginning)}[^…]{{0,{len(secret)}}}…", mask_if_cut, text)
