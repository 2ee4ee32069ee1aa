"""A suite around the user's own function or endpoint, with cases from a log of its requests."""

import inspect
import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from samecase.commands.init.starter import write_new
from samecase.content import as_json
from samecase.datasets.exporting import cases_as
from samecase.datasets.importing import Conversion, Options, Task, import_cases
from samecase.errors import UsageError, some
from samecase.model import Dataset
from samecase.privacy import Secrets, read_env_files
from samecase.project import Project, Visit
from samecase.project.modules import module_of
from samecase.suite.variants import ADAPTER

MOST_CASES = 300
_SUITE = """\
name = {name}
dataset = {dataset}
{task}
[run]
reuse = "7d"  # pay once for an identical request to a model

[evaluators.outputs]
use = "same_as_baseline"  # a person decides on each change of an output or a tool call

[evaluators.expected]
use = "json_subset"  # the output has all that is in the case's expected_output
optional = true
"""
_FUNCTION = """\
task = {task}  # the baseline is this function as your default branch has it
"""
_ENDPOINT = """\

[task]
url = "{{{{params.url}}}}"
body = {body}  # change this if your server wants other keys

[variants.baseline]
url = {baseline}
version = "1"  # approvals end when this changes

[variants.candidate]
url = {candidate}
version = "2"
"""
_COMMAND = """\

[task]
command = {command}
body = {body}  # on standard input, as JSON
reply = "text"  # standard output. If that is JSON, write "json"
"""
_SERVICE = """\

[task]
start = {start}  # for each side, in its own files. It must listen on PORT
url = {url}
body = {body}  # change this if your server wants other keys
"""
_PROVIDERS = {"OPENAI": "https://api.openai.com/v1", "ANTHROPIC": "https://api.anthropic.com"}
_MEMORY = ("session", "history")
_ADAPTER_CODE = '''\
"""Gives a case's input to the agent."""

from {module} import {name}


{prefix}def samecase_task({taken}):
    return {wait}{call}({arguments})
'''


class Written(NamedTuple):
    files: list[Path]
    left_out: list[str]
    """The log's columns that the cases do not hold."""
    input_keys: list[str]
    """Of the inputs that are objects."""


class Target(NamedTuple):
    """The agent, as the user has named it."""

    task: str
    baseline_url: str | None
    command: str | None
    start: str | None


def around(
    folder: Path,
    target: Target,
    log: Path,
    *,
    input: Sequence[str],
    metadata: Sequence[str],
    encoding: str,
) -> Written:
    def read(columns: Sequence[str], given: Task) -> Conversion:
        options = Options(
            encoding,
            is_log=True,
            redact=True,
            sample=MOST_CASES,
            metadata=metadata,
            task=given,
            suite=folder,
        )
        return import_cases(log, {"input": columns}, options)

    contents: dict[Path, bytes] = {}
    task, baseline_url, *_ = target
    if target.command or target.start:
        found = read(input, Task())
        table = _program(target, _body(found)) + _gateway(folder)
    elif task.startswith(("http://", "https://")):
        found = read(input, Task())
        table = _endpoint(task, baseline_url, _body(found))
    elif baseline_url or ":" not in task:
        raise UsageError(
            f"--task {task}: write module:function, or an address with --baseline-url."
        )
    else:
        function = _function(folder, task)
        found = _cases_for(function, input, read)
        if adapter := _adapter(task, function, found.dataset):
            contents[folder / f"{ADAPTER}.py"], task = adapter.encode(), f"{ADAPTER}:{ADAPTER}"
        table = _FUNCTION.format(task=as_json(task))
    cases = folder / (
        "samecase-cases.jsonl" if (folder / "cases.jsonl").exists() else "cases.jsonl"
    )
    name = as_json(folder.resolve().name or "agent")
    table = "files = true  # the cases name images\n" * bool(found.images.named) + table
    found.images.copy()
    suite = _SUITE.format(name=name, dataset=as_json(cases.name), task=table)
    written = {
        folder / "samecase.toml": suite.encode(),
        cases: cases_as(found.dataset, cases, is_foreign=True),
    }
    keys = (key for case in found.dataset if isinstance(case.input, dict) for key in case.input)
    return Written(write_new(written | contents), found.uncopied, list(dict.fromkeys(keys)))


def _endpoint(candidate: str, baseline: str | None, body: str) -> str:
    if not baseline:
        raise UsageError(
            "A check needs both versions at once. Give the address of the old one: "
            "--baseline-url URL. Or let samecase start each: --start COMMAND."
        )
    for url in (candidate, baseline):
        if Secrets().scrub(url) != url or "@" in url.split("/")[2 if "//" in url else 0]:
            raise UsageError("The address holds a secret. Leave it out, and add it as a header.")
    return _ENDPOINT.format(body=body, baseline=as_json(baseline), candidate=as_json(candidate))


def _body(found: Conversion) -> str:
    are_objects = all(isinstance(case.opening, dict) for case in found.dataset)
    key = as_json(found.format.rpartition(" from ")[2].rpartition(".")[2])
    return '"{{input}}"' if are_objects else f'{{ {key} = "{{{{input}}}}" }}'


def _program(target: Target, body: str) -> str:
    line = target.command or target.start or ""
    if Secrets().scrub(line) != line:
        raise UsageError("The command holds a secret. Leave it out, and set a variable for it.")
    try:
        words = as_json([re.sub(r"\$\{?PORT\}?", "{{port}}", word) for word in shlex.split(line)])
    except ValueError as error:
        raise UsageError(f"{line}: {error}. Correct its quotes.") from None
    if target.command:
        return _COMMAND.format(command=words, body=body)
    path = re.sub(r"^http://[^/]*", "", target.task)
    return _SERVICE.format(start=words, url=as_json("http://127.0.0.1:{{port}}" + path), body=body)


def _gateway(folder: Path) -> str:
    """A line is switched on only if the environment shows which address the agent uses."""
    lines = ["", "[gateway]  # each variable with the address of a model, or of a backend to watch"]
    with Visit():
        read_env_files([folder.resolve(), Path.cwd()])
        for provider, address in _PROVIDERS.items():
            name = f"{provider}_BASE_URL"
            is_used = os.environ.get(name) or os.environ.get(f"{provider}_API_KEY")
            value = f"{{{{env.{name}}}}}" if os.environ.get(name) else address
            lines.append(f'{"" if is_used else "# "}{name} = "{value}"')
    return "\n".join([*lines, ""])


def _function(folder: Path, task: str) -> Callable[..., Any]:
    with Visit():
        project = Project.around(folder.resolve())
        read_env_files([*project.roots, Path.cwd()])
        return project.load(task, "--task")


def _required(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return [parameter.name for parameter in named if parameter.default is parameter.empty]


def _cases_for(
    function: Callable[..., Any],
    input: Sequence[str],
    read: Callable[[Sequence[str], Task], Conversion],
) -> Conversion:
    """The log's columns, or the keys of its requests, often have the names of the arguments."""
    needed, taken = _required(function), inspect.signature(function).parameters.keys()
    if not needed or input or "input" in needed:
        return read(input, Task(takes=taken))
    try:
        return read(needed, Task(takes=taken))
    except UsageError:
        return read((), Task(needed, taken))


def _adapter(task: str, function: Callable[..., Any], dataset: Dataset) -> str | None:
    """`None` for a function that samecase can call as it is."""
    needed = _required(function)
    if "input" in needed and {"input", "context", "params", *_MEMORY}.issuperset(needed):
        return None
    keys = inspect.signature(function).parameters.keys()
    inputs = [message for case in dataset for message in case.script]
    is_a_chat = any(case.is_conversation for case in dataset)
    memory = [name for name in _MEMORY if is_a_chat and name in list(keys)[1:]]
    needed = [name for name in needed if name not in memory]
    by_name = all(isinstance(own, dict) and set(needed) <= own.keys() <= keys for own in inputs)
    if not by_name and (len(needed) > 1 or not keys):
        raise UsageError(
            f"{task} takes {some(needed) or 'no argument'}, and the log does not have these. Write "
            "a function of one argument, `input`, that calls it, and name that one."
        )
    module, call = module_of(task), task.rpartition(":")[2]
    is_async = inspect.iscoroutinefunction(function)
    return _ADAPTER_CODE.format(
        module=module,
        name=call.partition(".")[0],
        prefix="async " if is_async else "",
        wait="await " if is_async else "",
        call=call,
        taken=", ".join(["input", *memory]),
        arguments=", ".join(["**input" if by_name else "input", *(f"{n}={n}" for n in memory)]),
    )
