"""A virtual environment with a commit's own libraries. The user's environment is never touched."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import Literal

from samecase.agents.process_group import ProcessGroup
from samecase.content import digest
from samecase.errors import UsageError
from samecase.git import outside_hooks
from samecase.printing import last_words
from samecase.project.libraries import installed_versions
from samecase.suite.config import InstallTable

_KEPT_SECONDS = 7 * 24 * 3600
_READY = "samecase-ready"
# These would send an installer to another place, or show it today's libraries as installed.
_MISLEADING = {"UV_SYSTEM_PYTHON", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PYTHONPATH"}


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = str(folder / ("Scripts" if sys.platform == "win32" else "bin") / "python")

    def activate(self, variables: Mapping[str, str]) -> dict[str, str]:
        """The variables with which `python`, uv, pip and Poetry all use this environment."""
        programs = [str(Path(self.python).parent), variables.get("PATH", os.defpath)]
        kept = {name: value for name, value in variables.items() if name not in _MISLEADING}
        return kept | {
            "PATH": os.pathsep.join(programs),
            "VIRTUAL_ENV": str(self.folder),
            "CONDA_PREFIX": str(self.folder),
            "UV_PROJECT_ENVIRONMENT": str(self.folder),
            "UV_PYTHON": self.python,
            "PIP_PYTHON": self.python,
            "PIP_USER": "0",
        }


@contextmanager
def installed(
    table: InstallTable,
    *,
    tree: Path,
    cwd: Path,
    cache: Path,
    key: object,
    variables: Mapping[str, str],
) -> Iterator[Environment]:
    """It is kept for other commits with the same `key`, unless that is `None`."""
    name = digest([key, table.command, sys.version, sys.base_prefix, str(cache)])[:16]
    cache.mkdir(parents=True, exist_ok=True)
    _remove_unused(cache)
    if ready := next(cache.glob(f"{name}-*/{_READY}"), None):
        os.utime(ready.parent)
        yield Environment(ready.parent)
        return
    # A folder of its own, so that commands that run at the same time need no lock.
    environment = Environment(Path(mkdtemp(prefix=f"{name}-", dir=cache)))
    ready = environment.folder / _READY
    try:
        files = set(tree.rglob("*"))
        _install(table, environment, cwd, variables)
        if key is not None and set(tree.rglob("*")) == files and not _holds_code(environment, tree):
            ready.touch()
        yield environment
    finally:
        if not ready.exists():
            shutil.rmtree(environment.folder, ignore_errors=True)


def search_path(python: str, variables: Mapping[str, str], *, importing: str = "sys") -> list[str]:
    """That interpreter's `sys.path`."""
    program = f"import json, sys, {importing}; print(); print(json.dumps(sys.path))"
    done = subprocess.run(
        [python, "-c", program], env=variables, cwd=Path(python).parent, capture_output=True
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition(b"\n")[2]
        raise UsageError(f"{Path(python).name} could not import {importing}{last_words(cause)}")
    return list(filter(None, json.loads(done.stdout.splitlines()[-1])))


def _install(
    table: InstallTable, environment: Environment, cwd: Path, variables: Mapping[str, str]
) -> None:
    variables, before = environment.activate(outside_hooks(variables)), installed_versions(sys.path)
    # Adding pip takes seconds, and any pip on the PATH will do unless it is called as a module.
    needs_pip = "-m pip" in " ".join(table.command)
    create = [sys.executable, "-m", "venv", *([] if needs_pip else ["--without-pip"])]
    try:
        folder = environment.folder
        run_to_its_end([*create, str(folder)], folder, variables, timeout=None, table="install")
        run_to_its_end(table.command, cwd, variables, table.timeout, table="install")
    except UsageError as error:
        raise UsageError(f"its libraries were not installed. {error}") from None
    if installed_versions(sys.path) != before:
        raise UsageError(
            "install.command changed the environment that samecase runs in. Install today's "
            "libraries again, and have the command install into $VIRTUAL_ENV."
        )


def run_to_its_end(
    command: Sequence[str],
    cwd: Path,
    variables: Mapping[str, str],
    timeout: float | None,
    *,
    table: Literal["install", "build"],
) -> None:
    """`table` is the suite's that has the command."""
    shown = f"`{shlex.join(command)}`"
    example = '["uv", "sync", "--frozen"]' if table == "install" else '["python", "build.py"]'
    with TemporaryFile() as output, ExitStack() as cleanup:
        try:
            group = ProcessGroup(
                command,
                cleanup,
                cwd=cwd,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        except OSError as error:
            raise UsageError(
                f"{shown} could not start: {error.strerror}. Install the program, and give each "
                f"argument its own item: command = {example}."
            ) from None
        try:
            if not (code := group.process.wait(timeout)):
                return
            problem = f"ended with exit code {code}. Check {table}.command. Its last words"
        except subprocess.TimeoutExpired:
            problem = f"did not end within {timeout:g} s. Raise {table}.timeout. Its last words"
        finally:
            group.end()
            group.process.wait()
        output.seek(0)
        raise UsageError(f"{shown} {problem}{last_words(output.read()) or ': none.'}")


def _holds_code(environment: Environment, tree: Path) -> bool:
    """Whether it has a package from the commit's folder, which another commit may have changed."""
    folders = [str(each) for each in environment.folder.glob("[Ll]ib/**/site-packages")]
    origins = (each.read_text("direct_url.json") or "" for each in distributions(path=folders))
    return any(tree.as_uri() in origin for origin in origins)


def _remove_unused(cache: Path) -> None:
    for folder in cache.iterdir():
        with suppress(OSError):  # Another command may be removing it too.
            if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                (folder / _READY).unlink(missing_ok=True)
                shutil.rmtree(folder)
