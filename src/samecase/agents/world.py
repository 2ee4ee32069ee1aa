"""Where a side's programs run, and what they were seen to do there."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from importlib.util import source_from_cache
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from samecase.agents.base import Agent, Attempt
from samecase.model import Case, Hashes, Reads
from samecase.model.files import NOT_COMPARED
from samecase.model.replies import TrialReplies
from samecase.project import content_hash, is_tool
from samecase.scheduler import Steps
from samecase.scratch import ScratchPaths

_STARTUP = Path(__file__).with_name("startup")
_NEVER_READ = {".git", ".samecase", "__pycache__"}


class World(Struct, kw_only=True):
    """Files are named by their paths from the suite's folder, as in `Reads`."""

    work_tree: str
    tree: str
    """The side's counterpart of that folder. Without git and a build, it is the same one."""
    original: str
    """The copy that it was made from. Files that were built there may hold its path."""
    folder: str
    """The suite's, in `tree`."""
    cwd: str
    path: list[str]
    """The task's `sys.path`."""
    log: str
    """The file in which its Python programs list what they open and import."""
    began: int
    """When it was made, in nanoseconds since 1970."""
    ignored: list[str] = []
    """What git ignores, and it has from the work tree."""
    unrelated: list[str] = []
    built: list[str] = []
    build_reads: Reads = field(default_factory=Reads)

    @property
    def is_copy(self) -> bool:
        return self.tree != self.work_tree

    def moved(self, path: str) -> str:
        """The counterpart of a path in the work tree or the original."""
        for other in (self.original, self.work_tree):
            if Path(path).is_relative_to(other) and not Path(path).is_relative_to(self.tree):
                return str(self.tree / Path(path).relative_to(other))
        return path

    def variables(self, given: Mapping[str, str], roots: list[Path]) -> dict[str, str]:
        """With these, `startup/sitecustomize.py` keeps every Python program in this world."""
        variables = with_hash_seed(given)
        for name in {"PATH", "PYTHONPATH", "PWD"} & given.keys():
            entries = given[name].split(os.pathsep)
            variables[name] = os.pathsep.join(
                entry if _is_of_a_library(Path(entry)) else self.moved(entry) for entry in entries
            )
        settings = {
            "tree": self.tree,
            "others": [other for other in (self.original, self.work_tree) if other != self.tree],
            "roots": list(map(str, roots)),
            "prefix": sys.prefix,
            "log": self.log,
        }
        path = filter(None, [str(_STARTUP), variables.get("PYTHONPATH")])
        return variables | {
            "SAMECASE_WORLD": json.dumps(settings),
            "PYTHONPATH": os.pathsep.join(path),
        }

    def name(self, path: str | Path) -> str:
        """It is the same in every world."""
        own = self.moved(os.path.normpath(Path(self.folder, path)))
        return Path(os.path.relpath(own, self.folder)).as_posix()

    def comparable(self, reads: Reads) -> Reads:
        """Two builds of one version may differ, so the build's own reads stand for its files."""
        built = {*self.built, *(f"{Path(name).parent.as_posix()}/" for name in self.built)}

        def renamed(hashes: Hashes) -> Hashes:
            named = {self.name(n) + "/" * n.endswith("/"): hash for n, hash in hashes.items()}
            return {name: NOT_COMPARED if name in built else hash for name, hash in named.items()}

        return replace(reads, task=renamed(reads.task), evaluators=renamed(reads.evaluators))

    def reads_of_programs(self) -> Reads:
        """Those of Python programs. A task's own process reports its reads itself."""
        hashes: Hashes = {}
        for path, is_written in self._logged():
            if is_written or self.has_changed(path):
                hashes[str(path)] = NOT_COMPARED
            elif str(path) not in hashes and not path.is_dir():
                hashes[str(path)] = content_hash(path)
        imports = tuple(sorted(name for name, is_written in self._lines() if is_written is None))
        return self.comparable(Reads(hashes, packages_of_programs=imports))

    def has_changed(self, path: Path) -> bool:
        """Since it began. SQLite may hold its changes in a second file."""
        files = (path, path.with_name(f"{path.name}-wal"))
        states = (file.stat() for file in files if file.is_file())
        return any(state.st_mtime_ns >= self.began and state.st_size for state in states)

    def was_read(self, name: str) -> bool:
        """By any program. Copies start with no time of access, which most file systems then set."""
        path = Path(self.folder, name)
        is_own = self.is_copy and path.is_file() and path.resolve().is_relative_to(self.tree)
        return is_own and path.stat().st_atime_ns > 0 and not self.has_changed(path)

    def _lines(self) -> Iterator[tuple[str, bool | None]]:
        """The last one may still be being written."""
        log = Path(self.log)
        return map(json.loads, set(log.read_bytes().split(b"\n")[:-1]) if log.exists() else ())

    def _logged(self) -> Iterator[tuple[Path, bool]]:
        for name, is_written in self._lines():
            if is_written is None:
                continue
            path = Path(source_from_cache(name) if _is_bytecode(name) else name)
            if _is_bytecode(name) and (is_written or not path.exists()):
                continue
            inside = Path(self.name(path))
            is_setting = path.name.startswith(".env") or path.name == ":memory:"
            if _NEVER_READ.isdisjoint(inside.parts) and not (is_setting or is_tool(inside)):
                yield path, is_written


class InScratch:
    """A command that runs in a copy."""

    def __init__(self, agent: Agent, paths: ScratchPaths) -> None:
        self._agent, self._paths = agent, paths

    def attempt(self, case: Case, timeout: float, replies: TrialReplies | None) -> Steps[Attempt]:
        attempt = yield from self._agent.attempt(case, timeout, replies)
        encoded = msgspec.json.encode(replace(attempt, trace=attempt.trace.packed()))
        hidden = self._paths.hidden_in_results(encoded)
        return attempt if hidden == encoded else msgspec.json.decode(hidden, type=Attempt)


def with_hash_seed(variables: Mapping[str, str]) -> dict[str, str]:
    """With a seed for each process, a set of texts would have another order on each side."""
    return {**variables, "PYTHONHASHSEED": variables.get("PYTHONHASHSEED") or "0"}


def _is_bytecode(name: str) -> bool:
    path = Path(name)
    return path.parent.name == "__pycache__" and path.suffix == ".pyc" and len(path.suffixes) == 2


def _is_of_a_library(path: Path) -> bool:
    return is_tool(path) or (path.parent / "pyvenv.cfg").exists()
