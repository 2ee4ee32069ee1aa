"""Keeps secrets out of all that is stored or printed.

The value of a variable or param becomes `[secret:NAME]`, and can be put back where it is known.
Any other key of a known shape, or password in an address, becomes `[secret#3fa]`.
"""

import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import msgspec

from samecase.content import digest, encodable
from samecase.model import Case, Conversation, Span, ToolCall, Trace, Trial
from samecase.privacy.credentials import covered, known_shapes
from samecase.privacy.env_files import env_file_variables

T = TypeVar("T")

_UNNAMED = re.compile(rb"\[secret#[0-9a-f]{3}\]")
_MASK = re.compile(rb"\[secret:([\w.-]+)\]")
_SECRET_NAME = re.compile(r"(^|[_-])((API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD)$", re.IGNORECASE)
# As in API_KEY_EU or PGPASSWORD, but also in KEY_FILE. So the value must look random too.
_MAY_BE_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|(^|_)(PAT|SK|AUTH)(_|$)|_PWD", re.I)
_ABOUT_A_SECRET = re.compile(r"_(ID|NAME|FILE|PATH|DIR|URL|URI|MODEL|PREFIX)$|TOKENIZER", re.I)
_RANDOM = re.compile(r"(?![./~]|.*://)(?=.*\d[A-Za-z])(?=.*[A-Za-z]\d)\S{10,}")
# A param named `key` or `sort_key` is more often a field's name than a credential.
_SECRET_PARAM = re.compile(
    r"((api|secret|access|private)[_-]?key|token|secret|password|authorization|cookie)$",
    re.IGNORECASE,
)
_MODELS_TOKEN = re.compile(r"(stop|start|end|eos|bos|pad|sep|unk|mask)_?token", re.IGNORECASE)
_SHORTEST = 8
_SHORTEST_PART = 12
_LONGEST_WORD = 12

_elsewhere: dict[str, str] = {}
"""The name of each secret that the project has, but this process's variables do not."""


def read_env_files(folders: Iterable[Path]) -> None:
    """From here on, every `Secrets` knows the keys of this project."""
    global _elsewhere
    found = _secrets_among(env_file_variables(folders))
    _elsewhere = {secret: name for secret, name in found.items() if not _is_word(secret)}


def _secrets_among(variables: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The name of each. A variable that is named as a secret outranks another that holds it."""
    named: dict[str, str] = {}
    others: dict[str, str] = {}
    for name, value in variables:
        if _SECRET_NAME.search(name):
            named[value] = name
        elif parts := [value[start:end] for start, end in known_shapes(value)]:
            written = (form for part in parts for form in (part, unquote(part)))
            others |= {form: name for form in written if not _is_word(form)}
        elif _MAY_BE_SECRET.search(name) and not _ABOUT_A_SECRET.search(name):
            others |= {value: name} if _RANDOM.fullmatch(value) else {}
    return others | named


def _is_word(value: str) -> bool:
    """A local database's password is often a word, such as `postgres`, that outputs also use."""
    return value.isalpha() and value.islower() and len(value) <= _LONGEST_WORD


def _unnamed(secret: str) -> str:
    """Enough of a hash that a changed output stays changed, and too little to guess it by."""
    return f"[secret#{digest(encodable(secret))[:3]}]"


class Secrets:
    """It looks for new ones each time that it is used: an agent may load a key at any moment."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._beginnings: dict[str, bytes] = {}
        self._declared: dict[str, str] = {}
        """Those that a name or the suite declares. A fingerprint leaves out these and no others."""
        self._found_late: set[str] = set()
        """Their names yield to a param's, so that a fingerprint does not depend on timing."""
        self._variables = _undecoded_variables().copy()
        self._elsewhere: dict[str, str] = {}
        self._lock = threading.Lock()
        self.read_variables(_decoded(self._variables))
        self._catch_up()

    def _catch_up(self) -> None:
        with self._lock:
            if self._variables == _undecoded_variables() and self._elsewhere == _elsewhere:
                return
            self._variables, self._elsewhere = _undecoded_variables().copy(), _elsewhere.copy()
            exported = _secrets_among(_decoded(self._variables).items())
            for value, name in (*exported.items(), *self._elsewhere.items()):
                new = [form for form in _forms(value) if form not in self._declared]
                self._name(new, name, is_declared=bool(_SECRET_NAME.search(name)))
                self._found_late.update(new)

    def share(self, secrets: Mapping[str, str]) -> None:
        """Takes the name of each, for every `Secrets` to know."""
        _elsewhere.update(secrets)

    def read_variables(self, variables: Mapping[str, str]) -> None:
        for value, name in _secrets_among(variables.items()).items():
            if not _SECRET_NAME.search(name):
                new = [form for form in _forms(value) if form not in self._names]
                self._name(new, name, is_declared=False)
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
        new = [f for f in _forms(value) if f not in self._declared or f in self._found_late]
        self._name(new, name, is_declared=True)
        self._found_late.difference_update(new)

    def _name(self, secrets: list[str], name: str, *, is_declared: bool) -> None:
        for secret in secrets:
            self._names[secret] = name
            self._beginnings[secret] = _encoded(secret[:_SHORTEST_PART])
            if is_declared:
                self._declared[secret] = name

    def found_in(self, json: bytes) -> bool:
        """Whether it may hold one, whole or cut short."""
        return self.has_known_one(json) or bool(known_shapes(json.decode(errors="replace")))

    def has_known_one(self, json: bytes) -> bool:
        """The same for the values of variables and params alone."""
        self._catch_up()
        return bool(self._beginnings) and any(map(json.__contains__, [*self._beginnings.values()]))

    def among(self, json: bytes) -> dict[str, str]:
        """The name of each secret that may be in it."""
        self._catch_up()
        beginnings = self._beginnings.copy().items()
        return {secret: self._names[secret] for secret, start in beginnings if start in json}

    def scrub(self, value: Any, unnamed: Callable[[str], str] = _unnamed) -> Any:
        """JSON data with a mask in place of each secret."""
        self._catch_up()
        mask_known = _masker(self._names)

        def mask(text: str) -> str:
            text = mask_known(text)
            return covered(text, known_shapes(text), unnamed)

        return _in_texts(value, mask)

    def scrub_declared(self, value: Any) -> Any:
        """For a fingerprint, which must stay the same when more kinds of secrets are known."""
        self._catch_up()
        return _in_texts(value, _masker(self._declared))

    def scrub_json(self, json: bytes) -> bytes:
        if not self.found_in(json):
            return json
        return msgspec.json.encode(self.scrub(msgspec.json.decode(json)))

    def scrub_case(self, case: Case) -> Case:
        if not self.found_in(json := msgspec.json.encode(case)):
            return case
        masked = msgspec.json.decode(self.scrub_json(json), type=Case)
        return msgspec.structs.replace(masked, id=case.id)

    def restore(self, value: T, type: type[T]) -> T:
        """With the secrets that are known here back in place of their masks."""
        if not _MASK.search(json := msgspec.json.encode(value)):
            return value
        self._catch_up()
        known = {name.encode(): _encoded(secret) for secret, name in reversed(self._names.items())}
        return msgspec.json.decode(_MASK.sub(lambda m: known.get(m[1], m[0]), json), type=type)

    def scrub_trial(self, trial: Trial) -> Trial:
        replace = msgspec.structs.replace
        scores = {n: replace(s, reason=self.scrub(s.reason)) for n, s in trial.scores.items()}
        output, error = self.scrub(trial.output), self.scrub(trial.error)
        said = msgspec.json.encode(trial.conversation)
        conversation = msgspec.json.decode(self.scrub_json(said), type=Conversation | None)
        return replace(
            trial,
            output=output,
            error=error,
            scores=scores,
            conversation=conversation,
            state=self.scrub(trial.state),
            tools=trial.tools
            and [ToolCall(*map(self.scrub, msgspec.structs.astuple(call))) for call in trial.tools],
            sent_numbers=trial.sent_numbers and self.scrub(trial.sent_numbers),
            control=trial.control
            and replace(trial.control, values=self.scrub(trial.control.values)),
        )

    def scrub_trace(self, trace: Trace) -> Trace:
        def scrub_span(span: Span) -> Span:
            fields = ("name", "input", "output", "error", "params", "attributes")
            scrubbed = {name: self.scrub(getattr(span, name)) for name in fields}
            return msgspec.structs.replace(span, **scrubbed)

        packed = trace.packed()
        rest = self.scrub([packed.unseen, packed.requests, packed.messages, packed.sent_numbers])
        return Trace(trace.id, [scrub_span(span) for span in packed.spans], *rest)


def masked_name(value: Any) -> str | None:
    """The name of a secret that was taken out of it."""
    mask = _MASK.search(msgspec.json.encode(value))
    return mask[1].decode() if mask else None


def has_mask(value: Any) -> bool:
    return masked_name(value) is not None or bool(_UNNAMED.search(msgspec.json.encode(value)))


def _undecoded_variables() -> dict[Any, Any]:
    """They compare quickly enough to do it for every trial."""
    return os.environ._data  # type: ignore[attr-defined, no-any-return]


def _decoded(variables: dict[Any, Any]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


def _forms(value: str) -> list[str]:
    """The ways in which a secret may be written."""
    value = encodable(value.strip())
    if len(value) < _SHORTEST:
        return []
    # A key of several lines is often printed with its line ends changed.
    lines = [line for line in value.splitlines() if len(line) > 2 * _SHORTEST_PART]
    escaped = (quote(value), quote(value, safe=""), _encoded(value).decode(), escape(value))
    return [value, *escaped, *(line for line in lines if not line.startswith("-----"))]


def _encoded(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _in_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_in_texts(key, change): _in_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _masker(names: dict[str, str]) -> Callable[[str], str]:
    longest_first = sorted(names.copy().items(), key=lambda pair: len(pair[0]), reverse=True)

    def mask(text: str) -> str:
        for secret, name in longest_first:
            text = _masked(text, secret, f"[secret:{name}]")
        return text

    return mask


def _masked(text: str, secret: str, mask: str) -> str:
    """Messages are cut to length with "…", which may fall inside a secret."""

    def mask_if_cut(match: re.Match[str]) -> str:
        return f"{mask}…" if secret.startswith(match[0][:-1]) else match[0]

    text, beginning = text.replace(secret, mask), secret[:_SHORTEST_PART]
    if beginning not in text:
        return text
    return re.sub(f"{re.escape(beginning)}[^…]{{0,{len(secret)}}}…", mask_if_cut, text)
