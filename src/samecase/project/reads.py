"""Notices which of the project's files this process reads, through Python's audit events.

It misses reads by C code and by other programs. See `agents/world.py` for those.
"""

import os
import sys
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from samecase.model import Reads
from samecase.model.files import NOT_COMPARED
from samecase.project.files import content_hash, is_installed, is_tool
from samecase.threads import carried

_STARTING = {"subprocess.Popen", "os.posix_spawn", "os.exec", "os.system", "os.fork", "os.forkpty"}
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect", "import", *_STARTING})
_WRITING = os.O_WRONLY | os.O_RDWR
_NEVER_READ = {".git", ".samecase", "samecase-ledger", "__pycache__"}
_SAMECASE = Path(__file__).parent.parent
_MOST_FILES = 20_000
_AN_EVALUATOR = "an evaluator"

_readers: ContextVar[tuple[str, ...]] = carried(ContextVar("samecase_readers", default=()))
"""The modules that are being imported, the outermost first, or the evaluator that runs."""


@contextmanager
def importing(module: str, *, by_samecase: bool = False) -> Iterator[None]:
    """An import with no reader above it is made by the running task."""
    above = _readers.get()
    token = _readers.set((*above, module) if above or by_samecase else ())
    try:
        yield
    finally:
        _readers.reset(token)


def mark_as_evaluator() -> None:
    """For the rest of the current context."""
    _readers.set((_AN_EVALUATOR,))


@dataclass
class _File:
    state: tuple[int, int] | None
    """Its size and time when it was first read."""
    hash: str | None = None
    readers: set[tuple[str, ...]] = field(default_factory=set)


class _Watcher:
    """What it has seen outlives a command, since a module reads a file once and keeps its text."""

    def __init__(self) -> None:
        self.changes = 0
        """Grows whenever `reads` has something new to say."""
        self._files: dict[Path, _File] = {}
        self._databases: set[Path] = set()
        self._roots: Sequence[Path] = ()
        self._tops: set[Path] = set()
        self._own_threads: set[int] = set()
        self._imported: set[str] = set()
        self._programs: set[str] = set()
        self._modules_seen = 0
        self._since = 0
        self._is_hooked = False

    def watch(self, roots: Sequence[Path], top: Path) -> None:
        """The calling thread is samecase's own. Its reads count only during an import."""
        self._since = self._since or time.time_ns()
        self._roots = roots
        self._tops.add(top)
        self._own_threads.add(threading.get_ident())
        if not self._is_hooked:
            self._is_hooked = True
            sys.addaudithook(_audit)

    def also_watch(self, *folders: Path) -> None:
        self._tops.update(folders)

    def rest(self) -> None:
        """At the end of a command. A later change to a file is then no longer the run's own."""
        self._settle(list(self._files))
        self._since = 0
        self._own_threads.clear()

    def forget(self) -> None:
        self._files, self._databases, self._tops = {}, set(), set()
        self._imported, self._programs = set(), set()

    @property
    def is_stale(self) -> bool:
        """Whether a file was edited between two commands, after a module may have read it."""
        seen = () if self._since else self._seen()
        return any(f.hash != NOT_COMPARED and f.state != _state(path) for path, f in seen)

    def paths(self) -> list[Path]:
        """Without those that only a running evaluator has read."""
        seen = ((path, file) for path, file in self._seen() if file.readers != {(_AN_EVALUATOR,)})
        return [path for path, file in seen if file.hash != NOT_COMPARED]

    def look_again(self) -> int:
        """C code writes to a database unseen. Gives `changes`."""
        if self._databases:
            self._settle(list(self._databases))
        if (modules := len(sys.modules)) != self._modules_seen:
            self._modules_seen, self.changes = modules, self.changes + 1
        return self.changes

    def reads(
        self, folder: Path, task_modules: Collection[str], without: Collection[Path]
    ) -> Reads:
        """What a module of the task reads is the task's, even if an evaluator imported it."""
        self._settle([path for path, file in self._seen() if file.hash is None])
        reads = Reads(packages=self._packages(), programs=tuple(sorted(self._programs.copy())))
        for path, file in self._seen():
            name = Path(os.path.relpath(path, folder)).as_posix() + "/" * path.is_dir()
            if file.hash is None or path in without:
                continue
            for readers in list(file.readers):
                is_tasks = not readers or any(reader in task_modules for reader in readers)
                (reads.task if is_tasks else reads.evaluators)[name] = file.hash
        return reads

    def notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        readers = _readers.get()
        if not self._since or (not readers and threading.get_ident() in self._own_threads):
            return
        if program := _program(event, arguments):
            self.changes += program not in self._programs
            self._programs.add(program)
        if event == "import":
            self.changes += arguments[0] not in self._imported
            self._imported.add(arguments[0])
        elif event == "open":
            self._add(arguments[0], readers, is_written=bool(arguments[2] & _WRITING))
        elif event == "sqlite3.connect":
            if path := self._add(_database_file(os.fsdecode(arguments[0])), readers):
                self._databases.add(path)
        elif event == "subprocess.Popen":
            _, words, cwd, _ = arguments
            for word in (part for each in words for part in os.fsdecode(each).split()):
                if (path := Path(os.fsdecode(cwd or ""), word)).is_file():
                    self._add(path, readers)
        elif event not in _STARTING and "importlib" not in sys._getframe(2).f_code.co_filename:
            self._add(arguments[0], readers)

    def _packages(self) -> tuple[str, ...]:
        """A namespace such as `google` holds several libraries, so its packages stand for it."""
        modules = sys.modules.copy()
        names = self._imported.copy() | modules.keys()
        namespaces = {"", *(name for name, module in modules.items() if _is_namespace(module))}
        outermost = (name for name in names - namespaces if name.rpartition(".")[0] in namespaces)
        return tuple(sorted(n for n in outermost if n not in sys.stdlib_module_names))

    def _seen(self) -> list[tuple[Path, _File]]:
        """A copy, since other threads add to them."""
        return list(self._files.copy().items())

    def _add(self, name: Any, readers: tuple[str, ...], is_written: bool = False) -> Path | None:
        if name is None or isinstance(name, int):
            return None
        text = os.path.abspath(os.fsdecode(name))  # noqa: PTH100 (A link must keep its own name.)
        if "site-packages" in text:  # Most of what a process reads, so this must be quick.
            return None
        path = Path(source_from_cache(text) if text.endswith(".pyc") else text)
        if path not in self._files:
            if not self._is_the_projects(path) or len(self._files) > _MOST_FILES:
                return None
            self._files[path] = _File(_state(path))
        file = self._files[path]
        if readers not in file.readers or (is_written and file.hash != NOT_COMPARED):
            file.readers.add(readers)
            file.hash = NOT_COMPARED if is_written else file.hash
            self.changes += 1
        return path

    def _is_the_projects(self, path: Path) -> bool:
        top = next((top for top in self._tops if path.is_relative_to(top)), None)
        if not top or is_installed(path) or path.is_relative_to(_SAMECASE):
            return False
        inside = path.relative_to(top)
        is_near = any(path.is_relative_to(root) for root in self._roots)
        is_hidden = any(part.startswith(".") for part in inside.parts)
        # Keys are no part of a version, and the folder of a suite also holds its reports.
        is_beside = path.name.startswith(".env") or path in self._roots or path == top
        is_ours = is_tool(inside) or not _NEVER_READ.isdisjoint(inside.parts)
        return not (is_beside or is_ours or (is_hidden and not is_near))

    def _settle(self, paths: list[Path]) -> None:
        """Hashing waits until here, outside the time of any trial."""
        for path in paths:
            if not (file := self._files.get(path)) or file.hash == NOT_COMPARED:
                continue
            log = _state(path.with_name(f"{path.name}-wal")) if path in self._databases else None
            is_new = file.hash is None and file.state and file.state[1] >= self._since
            if is_new or file.state != _state(path) or (log and log[0]):
                file.hash = NOT_COMPARED
                self.changes += 1
            elif file.hash is None:
                file.hash = content_hash(path)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS:
        # An exception here would become the agent's.
        with suppress(OSError, ValueError, TypeError):
            watcher.notice(event, arguments)


def _program(event: str, arguments: tuple[Any, ...]) -> str | None:
    if event == "import":
        # `multiprocessing` starts Python with no event, through a module that it imports then.
        return "python" if ".popen_" in arguments[0] else None
    if event not in _STARTING:
        return None
    if event == "os.system":
        return "sh"
    # Only Windows leaves the program out, and a fork has no arguments.
    return Path(os.fsdecode(arguments[0] or "cmd")).stem if arguments else "python"


def _is_namespace(module: object) -> bool:
    try:
        names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
    except AttributeError:
        return False
    return "__path__" in names and not names.get("__file__")


def _state(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _database_file(name: str) -> str | None:
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    return None if path in ("", ":memory:") else path


watcher = _Watcher()
