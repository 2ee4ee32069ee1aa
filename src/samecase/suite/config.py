"""`samecase.toml`."""

import math
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Union

from pydantic import (
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
)
from pydantic_core import ErrorDetails

from samecase import template
from samecase.agents.conversation import UserTable
from samecase.agents.remote import TaskTable
from samecase.content import excerpt, plain
from samecase.datasets import read_text
from samecase.errors import UsageError
from samecase.evaluators import EvaluatorTable, RunEvaluatorTable, every_kind
from samecase.langfuse import LangfuseTable
from samecase.model import Rule, Table
from samecase.model.bases import UnknownKey
from samecase.model.rules import Guards
from samecase.model.scores import RESERVED_NAMES
from samecase.replay import ReplayTable
from samecase.runner import RunSettings
from samecase.tracing import Price

FORMAT = 1
_MOST_COMBINATIONS = 256
_EXAMPLES = {
    "name": 'name = "support"',
    "dataset": 'dataset = "cases.jsonl"',
    "task": 'task = "agent:answer"',
}


_Task = Annotated[
    Annotated[str, Field(pattern=":"), Tag("<function>")] | Annotated[TaskTable, Tag("<table>")],
    Discriminator(lambda task: "<table>" if isinstance(task, dict | TaskTable) else "<function>"),
]


class InstallTable(Table):
    """How a side from git gets that commit's own libraries."""

    command: list[str] = Field(
        min_length=1,
        description="It runs in the commit's copy of this folder, in a new virtual environment.",
    )
    files: list[str] = Field([], description="Further files that say what to install, as globs.")
    timeout: float = Field(600, gt=0, le=86_400, description="Seconds for the command.")

    @field_validator("command", mode="before")
    @classmethod
    def _is_a_list(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError('give each argument its own item, as in ["uv", "sync", "--frozen"]')
        return command

    @field_validator("command")
    @classmethod
    def _spares_the_users_libraries(cls, command: list[str]) -> list[str]:
        if found := {"--system", "--user"}.intersection(" ".join(command).split()):
            raise ValueError(f"{found.pop()} would change your own libraries. Remove it")
        return command

    @field_validator("files")
    @classmethod
    def _are_relative(cls, files: list[str]) -> list[str]:
        if any(
            Path(pattern).is_absolute() or re.search(r"[^/]\*\*|\*\*[^/]", pattern)
            for pattern in files
        ):
            raise ValueError('write each from the suite\'s folder, as in "deps/**/*.txt"')
        return files


class BuildTable(Table):
    """What makes the files that git ignores and that the agent needs, such as an index."""

    command: list[str] = Field(
        min_length=1, description="It runs for each side, in that side's copy of this folder."
    )
    timeout: float = Field(600, gt=0, le=86_400, description="Seconds for the command.")

    @field_validator("command", mode="before")
    @classmethod
    def _is_a_list(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError('give each argument its own item, as in ["python", "build.py"]')
        return command


class SuiteFile(Table):
    """A dataset, a task, variants, evaluators and rules. Paths are relative to this file."""

    format: Literal[1] = Field(1, description="The version of this file's format.")
    name: str = Field(min_length=1)
    dataset: str = Field(description="The cases, as JSON Lines.")
    task: _Task = Field(description="The agent: module:function, or a table with url or command.")
    setup: str | None = Field(
        None, pattern=":", description="A context manager around each attempt, as module:function."
    )
    final_state: str | None = Field(
        None, pattern=":", description="Reads the state after the last turn, as module:function."
    )
    files: bool = Field(False, description='Whether {"$file": PATH} in a case stands for a file.')
    user: UserTable | None = None
    sources: list[str] = Field([], description="Further files that the agent depends on, as globs.")
    shared: list[str] = Field(
        [], description="Files and folders that git ignores, and that no change rebuilds."
    )
    unrelated: list[str] = Field(
        [], description="Tracked files and folders that the agent cannot use, as globs."
    )
    params: dict[str, Any] = Field(
        {}, description='Shared by every variant. { file = "PATH" } stands for the text of a file.'
    )
    variants: dict[str, dict[str, Any]] = Field({}, description="The params of each variant.")
    matrix: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        {}, description="For `sweep`: the values to try for each param."
    )
    gateway: dict[str, str] = Field(
        {}, description="For other programs: each variable, and the address that it stands for."
    )
    install: InstallTable | None = None
    build: BuildTable | None = None
    run: RunSettings = Field(default_factory=RunSettings)
    evaluators: dict[str, EvaluatorTable] = Field(
        {}, description="Left out: outputs are compared with the baseline's, and with expectations."
    )
    run_evaluators: dict[str, RunEvaluatorTable] = {}
    rules: dict[str, Rule] = {}
    guards: Guards = Field(default_factory=Guards)
    replay: ReplayTable | None = None
    langfuse: LangfuseTable | None = None
    prices: dict[str, Price] = Field({}, description="By model name, before the known prices.")

    @field_validator("setup", "replay")
    @classmethod
    def _has_a_function(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(info.data.get("task"), TaskTable):
            raise ValueError("it works inside a Python task, and this task is elsewhere. Remove it")
        return value

    @field_validator("shared", "unrelated")
    @classmethod
    def _are_relative(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            if not entry.strip() or entry.startswith(("/", "!")) or Path(entry).is_absolute():
                raise ValueError(f'{entry!r} is no path from this folder. Write one like "docs/"')
        return entries

    @field_validator("install", "build", "gateway")
    @classmethod
    def _has_an_agent_to_start(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(task := info.data.get("task"), TaskTable) and not task.program:
            raise ValueError(
                "samecase does not start this server. Add `start` to [task], or remove it"
            )
        return value

    @field_validator("gateway")
    @classmethod
    def _has_addresses(cls, gateway: dict[str, str]) -> dict[str, str]:
        for name, address in gateway.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"{name!r} is no name of a variable, such as OPENAI_BASE_URL")
            if not all(path.startswith("env.") for path in template.paths(address)):
                raise ValueError("the only placeholder here is {{env.NAME}}")
        return gateway

    @field_validator("matrix")
    @classmethod
    def _is_not_too_large(cls, matrix: dict[str, list[Any]]) -> dict[str, list[Any]]:
        if (size := math.prod(map(len, matrix.values()))) > _MOST_COMBINATIONS:
            raise ValueError(
                f"it has {size:,} combinations, and the limit is {_MOST_COMBINATIONS}. Remove some"
            )
        return matrix

    @field_validator("evaluators")
    @classmethod
    def _has_free_names(cls, evaluators: dict[str, Any]) -> dict[str, Any]:
        if taken := [name for name in evaluators if name in RESERVED_NAMES]:
            raise ValueError(f"{taken[0]} is a built-in metric. Give the evaluator another name")
        return evaluators


def json_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    tables: Any = Union[*every_kind()]
    described = create_model(
        "SuiteFile",
        __base__=SuiteFile,
        __doc__=SuiteFile.__doc__,
        evaluators=(dict[str, tables], SuiteFile.model_fields["evaluators"]),
    )
    return dialect | described.model_json_schema() | {"title": "samecase.toml"}


def suite_path(given: Path) -> Path:
    """A suite is named by its file or by its folder."""
    return given / "samecase.toml" if given.is_dir() else given


def read_suite_file(path: Path) -> SuiteFile:
    if not path.is_file():
        raise UsageError(
            f"There is no {path}. Name the suite with --suite, or run `samecase init`."
        )
    text = read_text(path)
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        quoted = text.split("\n")[int(line[1]) - 1].partition("=")[0].strip()[:60] if line else ""
        where = f", starting {excerpt(quoted)}" if quoted else ""
        fix = "Text goes in straight quotes, and a Windows path in single ones."
        raise UsageError(f"{path}: this is not TOML: {error}{where}. {fix}") from None
    except RecursionError:
        raise UsageError(f"{path}: its values are nested too deeply. Flatten them.") from None
    if isinstance(tables.get("format"), int) and tables["format"] > FORMAT:
        raise UsageError(f"{path} has format {tables['format']}. Upgrade samecase to read it.")
    try:
        return SuiteFile.model_validate(tables)
    except ValidationError as invalid:
        problems = dict.fromkeys(_explain(error, path, text) for error in invalid.errors())
        raise UsageError("\n".join(problems)) from None


def _explain(error: ErrorDetails, path: Path, text: str) -> str:
    places = (part for part in error["loc"] if part not in ("<function>", "<table>"))
    keys = [part for part in places if isinstance(part, str)]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKey):
        keys.append(cause.key)
    if cause:
        problem = str(cause)
    elif error["type"] == "missing":
        problem = f"it is missing. Add {_EXAMPLES.get('.'.join(keys), 'it')}"
    elif error["type"] == "string_pattern_mismatch":
        problem = f'write it as "module:function", not {excerpt(error["input"], 60)}'
    else:
        wanted = re.sub(
            r"a valid (dictionary.*)?", lambda m: "a table" if m[1] else "a ", error["msg"]
        )
        wanted = wanted.replace("Input", "it").replace("a integer", "a whole number")
        problem = f"{wanted}, not {excerpt(plain(error['input'], str), 60)}"
    line = _line_of(keys, text)
    place = f"{path}, line {line}" if line else path
    return f"{place}: {'.'.join(keys)}: {problem}{'' if problem[-1] in '.?' else '.'}"


def _line_of(keys: Sequence[str], text: str) -> int | None:
    """The line of the key, or else of the nearest table around it. tomllib keeps no positions."""
    table: list[str] = []
    best, depth = None, 0
    for number, line in enumerate(text.split("\n"), 1):
        if not (match := re.match(r"\s*(?:\[+([^\]]+)\]|([^=#\[]+)=)", line)):
            continue
        parts = [part.strip(" \t\"'") for part in (match[1] or match[2]).split(".")]
        table, here = (parts, parts) if match[1] else (table, table + parts)
        shared = min(len(here), len(keys))
        if shared > depth and here[:shared] == list(keys[:shared]):
            best, depth = number, shared
    return best
