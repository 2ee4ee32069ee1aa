"""A variant's params, files and fingerprint, and the variants that a `[matrix]` makes."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from glob import glob
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from samecase.agents import AgentSpec
from samecase.agents.remote import variables
from samecase.agents.spec import Build
from samecase.content import as_text, digest, plain
from samecase.datasets import read_text
from samecase.errors import UsageError
from samecase.langfuse import connect
from samecase.model import Prompt, Variant
from samecase.privacy import Secrets
from samecase.project import Project, file_hash, is_tool
from samecase.suite.config import SuiteFile

ADAPTER = "samecase_task"
"""The module that `init` writes, to pass a case's input on to the user's function."""

_NEVER_SOURCES = {".samecase", "samecase-ledger", "__pycache__", ".git"}
_LONGEST_LABEL = 40


def read_variant(
    name: str,
    own_params: Mapping[str, Any],
    suite: SuiteFile,
    project: Project,
    secrets: Secrets,
    place: str,
    built_among: Callable[[Iterable[Path]], Container[Path]] = lambda _: (),
) -> AgentSpec:
    """What a build makes is no part of the fingerprint: it may not be there, or be out of date."""
    root = project.roots[0]
    params: dict[str, Any] = plain({**suite.params, **own_params})
    prompts = {}
    for param, value in params.items():
        if is_from_file(value):
            params[param] = read_text(root / str(value["file"]))
            prompts[param] = Prompt(str(value["file"]), digest(params[param]))
        elif is_on_server(value):
            if suite.langfuse is None:
                raise UsageError(f"The param {param} comes from Langfuse. Add a table [langfuse].")
            params[param], prompts[param] = server_prompt(**_reference(param, value))
    secrets.read_params(params)
    sources = {name: file_hash(root / name) for name in _sources(suite, root)}
    if isinstance(suite.task, str):
        task, remote = suite.task, None
        code = project.files(*filter(None, [task, suite.setup]))
    else:
        task, remote = suite.task.name, suite.task
        code = {name: file_hash(root / name) for name in named_files(remote.program or (), root)}
        for variable, value in variables(remote).items():
            secrets.add(variable, value)
    build = None
    if suite.build:
        build = Build(suite.build.command, suite.build.timeout)
        code |= {name: file_hash(root / name) for name in named_files(build.command, root)}
        paths = {name: project.find(name) or root / name for name in code | sources}
        built = built_among(paths.values())
        code = {name: hash for name, hash in code.items() if paths[name] not in built}
        sources = {name: hash for name, hash in sources.items() if paths[name] not in built}
    variant = Variant(
        name,
        task=task,
        kind=("command" if remote.program else "endpoint") if remote else "function",
        setup=suite.setup,
        params=secrets.scrub(params),
        prompts=prompts,
        files=code | sources,
        snapshot=digest(sources) if sources else None,
        build=digest(build.command)[:12] if build else None,
    )
    hashed = secrets.scrub_declared(params)
    return AgentSpec(
        variant=variant.fingerprinted(hashed),
        params=params,
        hashed_params=hashed,
        place=place,
        project=project,
        remote=remote,
        gateway=suite.gateway,
        build=build,
    )


def is_from_file(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"file"}


def is_on_server(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("langfuse"), str)


def server_prompt(
    name: str, version: int | None = None, label: str | None = None
) -> tuple[Any, Prompt]:
    with closing(connect()) as server:
        from samecase.langfuse.prompts import read_prompt

        content, version = read_prompt(server, name, version=version, label=label)
    return content, Prompt(name, digest(content), version, origin=name)


def _reference(param: str, value: dict[str, Any]) -> dict[str, Any]:
    kinds = {"langfuse": str, "version": int, "label": str}
    if not all(type(given) is kinds.get(key) for key, given in value.items()):
        raise UsageError(
            f'The param {param}: write {{ langfuse = "NAME" }}, with version = N or label = "TEXT".'
        )
    return {"name" if key == "langfuse" else key: given for key, given in value.items()}


def named_files(command: Sequence[str], root: Path) -> list[str]:
    """The project's files that a command names."""
    relative = [Path(word) for word in command if not Path(word).is_absolute()]
    relative = [path for path in relative if not is_tool(path)]
    # Unlike `Path.is_file`, this takes a word that is too long for a name.
    return [path.as_posix() for path in relative if os.path.isfile(root / path)]  # noqa: PTH113


def _sources(suite: SuiteFile, root: Path) -> Iterator[str]:
    for pattern in suite.sources:
        patterns = (pattern, f"{pattern}/**")
        # pathlib's glob refuses patterns that leave the folder.
        found = (Path(n) for p in patterns for n in glob(p, root_dir=root, recursive=True))  # noqa: PTH207
        files = [p for p in found if (root / p).is_file() and _NEVER_SOURCES.isdisjoint(p.parts)]
        if not files and not suite.build:
            raise UsageError(
                f"sources: no file in {root} matches {pattern!r}. Correct or remove it."
            )
        yield from sorted(path.as_posix() for path in files)


def combinations(matrix: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """The params of each, by a name such as `model=small,prompt=v2`."""
    choices = [
        [
            (f"{param}={label}", param, value)
            for label, value in zip(_labels(values), values, strict=True)
        ]
        for param, values in matrix.items()
    ]
    return {
        ",".join(name for name, _, _ in chosen): {param: value for _, param, value in chosen}
        for chosen in (product(*choices) if matrix else ())
    }


def _labels(values: Sequence[Any]) -> list[str]:
    """The shortest that tell the values apart. Else their places in the list, from 1."""
    stems = [PurePath(str(v["file"])).stem if is_from_file(v) else as_text(v) for v in values]
    paths = [as_text(v["file"] if is_from_file(v) else v) for v in values]
    for labels in (stems, paths):
        are_plain = all(0 < len(x) <= _LONGEST_LABEL and x.isprintable() for x in labels)
        if are_plain and len(set(labels)) == len(labels):
            return labels
    return [str(place) for place in range(1, len(values) + 1)]
