"""A suite around the user's own function or endpoint, with cases from a log of its requests."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from samecase.commands.init.starter import write_new
from samecase.content import as_json
from samecase.datasets.exporting import cases_as
from samecase.datasets.importing import Options, import_cases
from samecase.errors import UsageError, some
from samecase.model import Dataset
from samecase.privacy import Secrets, read_env_files
from samecase.project import Project, Visit
from samecase.project.modules import module_of

MOST_CASES = 300
_ADAPTER = "samecase_task"
_SUITE = """\
name = {name}
dataset = {dataset}
{task}
[run]
reuse = "7d"  # pay once for an identical request to a model

# With no [evaluators], a check compares each output with the baseline's,
# and with the case's expected_output where it has one.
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


def around(
    folder: Path,
    task: str,
    log: Path,
    *,
    input: Sequence[str],
    baseline_url: str | None,
    encoding: str,
) -> list[Path]:
    def read(columns: Sequence[str]) -> tuple[Dataset, str]:
        options = Options(encoding, is_log=True, redact=True, sample=MOST_CASES)
        return import_cases(log, {"input": columns}, options)[:2]

    contents: dict[Path, bytes] = {}
    if task.startswith(("http://", "https://")):
        dataset, described = read(input)
        table = _endpoint(task, baseline_url, dataset, described.rpartition(" from ")[2])
    elif baseline_url or ":" not in task:
        raise UsageError(
            f"--task {task}: write module:function, or an address with --baseline-url."
        )
    else:
        function = _function(folder, task)
        needed = _required(function)
        dataset = _cases_for(needed, input, read)
        if adapter := _adapter(task, function, needed, dataset):
            contents[folder / f"{_ADAPTER}.py"], task = adapter.encode(), f"{_ADAPTER}:{_ADAPTER}"
        table = _FUNCTION.format(task=as_json(task))
    cases = folder / (
        "samecase-cases.jsonl" if (folder / "cases.jsonl").exists() else "cases.jsonl"
    )
    name = as_json(folder.resolve().name or "agent")
    suite = _SUITE.format(name=name, dataset=as_json(cases.name), task=table)
    written = {
        folder / "samecase.toml": suite.encode(),
        cases: cases_as(dataset, cases, is_foreign=True),
    }
    return write_new(written | contents)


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
    needed: list[str], input: Sequence[str], read: Callable[[Sequence[str]], tuple[Dataset, str]]
) -> Dataset:
    """The log's columns often have the names of the function's arguments."""
    if needed and not input and "input" not in needed:
        try:
            return read(needed)[0]
        except UsageError:
            pass
    return read(input)[0]


def _adapter(
    task: str, function: Callable[..., Any], needed: list[str], dataset: Dataset
) -> str | None:
    """`None` for a function that samecase can call as it is."""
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
