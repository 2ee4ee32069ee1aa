"""The table `[task]`."""

from typing import Any, Literal, Self

from msgspec import UNSET
from pydantic import Field, JsonValue, model_validator

from samecase import template
from samecase.content import digest, pick
from samecase.errors import UsageError, some, suggest
from samecase.model import Case, Dataset, Table

_WHOLE_CASE: Any = {"input": "{{input}}", "context": "{{context}}", "params": "{{params}}"}
_MEMORY = {"session": "{{session}}", "history": "{{history}}"}
_HTTP_KEYS = {"method", "headers", "otlp_port", "otlp_wait", "start"}
_NO_BEHAVIOUR = {"otlp_port", "otlp_wait", "start_timeout", "processes"}


class TaskTable(Table):
    """An agent behind an address, or a command. Texts may hold {{placeholders}}."""

    url: str | None = None
    method: Literal["POST", "PUT", "GET"] = "POST"
    headers: dict[str, str] = {}
    command: list[str] | None = Field(
        None, min_length=1, description="A program and its arguments. No shell reads them."
    )
    start: list[str] | None = Field(
        None, min_length=1, description="Starts the server behind `url` for each side, on PORT."
    )
    start_timeout: float = Field(60, gt=0, description="Seconds until that server must listen.")
    processes: int = Field(4, ge=1, le=64, description="How many of it a side may run at most.")
    body: JsonValue = Field(
        _WHOLE_CASE,
        description="Sent as JSON: the request's body, or the command's standard input.",
    )
    reply: Literal["json", "text", "events", "lines"] = Field(
        "json", description="events are server-sent events, and lines are JSON Lines."
    )
    output: str | None = Field(
        None, description="The path of the output in a JSON reply, or of its text in each event."
    )
    otlp_port: int | None = Field(
        None, ge=1, le=65535, description="The loopback port to which the server exports spans."
    )
    otlp_wait: float = Field(10, gt=0, description="Seconds to wait for spans after a reply.")

    @property
    def name(self) -> str:
        """What a run keeps of it. A hash, since an address or an argument may hold a secret."""
        behaviour = self.model_dump(exclude=_NO_BEHAVIOUR, exclude_defaults=True)
        return f"{'HTTP task' if self.url else 'command'} {digest(behaviour)[:12]}"

    @property
    def program(self) -> list[str] | None:
        """What samecase runs in a side's own files."""
        return self.command or self.start

    @property
    def paths(self) -> list[str]:
        body = None if self.method == "GET" else self.body
        return list(template.paths([self.url, self.headers, self.program, body]))

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError('give either url = "https://…" or command = ["program", "argument"]')
        if self.command and (keys := sorted(_HTTP_KEYS & self.model_fields_set)):
            raise ValueError(f"{keys[0]} is for a url, and this is a command. Remove it")
        if self.output and self.reply == "text":
            raise ValueError('output is a path in JSON, and reply is "text". Remove one of them')
        if self.reply == "lines" and not self.output:
            raise ValueError('add the path of the text in each line, such as output = "delta"')
        if self.method == "GET" and "body" in self.model_fields_set:
            raise ValueError("a GET request has no body. Put the case into the url")
        if bool(self.start) != ("port" in template.paths(self.url)):
            raise ValueError(
                'give start = ["program", "argument"] and {{port}} together, as in '
                'url = "http://127.0.0.1:{{port}}/chat"'
            )
        return self

    @model_validator(mode="after")
    def _has_known_placeholders(self) -> Self:
        of_the_start = set(map(template.source_of, template.paths(self.start)))
        if others := sorted(of_the_start - {"params", "env", "port"}):
            raise ValueError(f"one server serves many cases, so start cannot hold {others[0]}")
        if "port" in self.paths and not self.start:
            raise ValueError("{{port}} is that of a server that samecase starts. Add `start`")
        for source in map(template.source_of, self.paths):
            if source not in template.SOURCES:
                hint = suggest(source, template.SOURCES)
                raise ValueError(f"a placeholder cannot start with {source!r}. {hint}")
        if "env" in self.paths:
            raise ValueError("{{env}} would send every variable. Name one: {{env.NAME}}")
        if any(map(template.is_case_text, template.paths(self.command))):
            raise ValueError(
                "case text cannot be an argument, which the program might take for an option or "
                "for code. Read it from standard input"
            )
        template.refuse_written_keys(self.headers)
        return self

    def body_for(self, case: Case) -> Any:
        is_whole_case = case.is_conversation and "body" not in self.model_fields_set
        return _WHOLE_CASE | _MEMORY if is_whole_case else self.body

    def require_fit(self, cases: Dataset, place: str) -> None:
        wanted = [path for path in self.paths if template.source_of(path) in ("input", "context")]
        for path in wanted:
            if lacking := [case.id for case in cases if not _has(case, path)]:
                raise UsageError(
                    f"{place}: task: these cases have no {path}: {some(lacking)}. Correct the "
                    "placeholder, or the cases."
                )
        has_own_body = "body" in self.model_fields_set or self.method == "GET"
        sources = set(map(template.source_of, self.paths))
        is_forgetful = has_own_body and sources.isdisjoint([*_MEMORY, "trace_id", "reply"])
        if is_forgetful and (long := [case.id for case in cases if case.most_turns > 1]):
            raise UsageError(
                f"{place}: task: the agent could not tell which turns belong together in "
                f"{some(long)}. Send it {{{{session}}}} or {{{{history}}}}."
            )


def _has(case: Case, path: str) -> bool:
    asked = ({"input": input, "context": case.context} for input in case.script or [""])
    return all(pick(values, path) is not UNSET for values in asked)
