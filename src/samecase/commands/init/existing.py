"""A suite around the user's own function or endpoint, with cases from a log of its requests."""

import inspect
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
_ADAPTER_CODE = '''\
"""Gives a case's input to the agent."""

from {module} import {name}


{prefix}def samecase_task(input):
    return {wait}{call}({arguments})
'''


class Written(NamedTuple):
    files: list[Path]
    left_out: list[str]
    """The log's columns that the cases do not hold."""
    input_keys: list[str]
    """Of the inputs that are objects."""


def around(
    folder: Path,
    task: str,
    log: Path,
    *,
    input: Sequence[str],
    metadata: Sequence[str],
    baseline_url: str | None,
    encoding: str,
) -> Written:
    def read(columns: Sequence[str], given: Task) -> Conversion:
        options = Options(
            encoding, is_log=True, redact=True, sample=MOST_CASES, metadata=metadata, task=given
        )
        return import_cases(log, {"input": columns}, options)

    contents: dict[Path, bytes] = {}
    if task.startswith(("http://", "https://")):
        found = read(input, Task())
        table = _endpoint(task, baseline_url, found.dataset, found.format.rpartition(" from ")[2])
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
    suite = _SUITE.format(name=name, dataset=as_json(cases.name), task=table)
    written = {
        folder / "samecase.toml": suite.encode(),
        cases: cases_as(found.dataset, cases, is_foreign=True),
    }
    keys = (key for case in found.dataset if isinstance(case.input, dict) for key in case.input)
    return Written(write_new(written | contents), found.uncopied, list(dict.fromkeys(keys)))


def _endpoint(candidate: str, baseline: str | None, dataset: Dataset, column: str) -> str:
    if not baseline:
        raise UsageError(
            "A check needs both versions at once. Give the address of the old one: "
            "--baseline-url URL."
        )
    for url in (candidate, baseline):
        if Secrets().scrub(url) != url or "@" in url.split("/")[2 if "//" in url else 0]:
            raise UsageError("The address holds a secret. Leave it out, and add it as a header.")
    are_objects = all(isinstance(case.input, dict) for case in dataset)
    key = as_json(column.rpartition(".")[2])
    body = '"{{input}}"' if are_objects else f'{{ {key} = "{{{{input}}}}" }}'
    return _ENDPOINT.format(body=body, baseline=as_json(baseline), candidate=as_json(candidate))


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
    if "input" in needed and {"input", "context", "params"}.issuperset(needed):
        return None
    keys = inspect.signature(function).parameters.keys()
    inputs = [case.input for case in dataset]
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
        arguments="**input" if by_name else "input",
    )
