"""Keeps a Python program in the world of the side that started it.

Python runs this file at start-up, since its folder is on PYTHONPATH. That may be any Python with
any libraries, so it imports nothing of samecase, and keeps to the syntax of Python 3.8.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from functools import wraps
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_FOLDER = os.path.dirname(__file__)
_PASSED_ON = ("SAMECASE_WORLD", "PYTHONHASHSEED", "UV_NO_SYNC")
_LIBRARIES = {".venv", "venv", "node_modules", "site-packages"}
_WRITING = os.O_WRONLY | os.O_RDWR
_CHANGING = ("os.remove", "os.rmdir", "os.mkdir", "os.rename", "os.truncate", "shutil.rmtree")


def _is_in(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


class _World:
    def __init__(self, settings: dict[str, Any], is_worker: bool) -> None:
        self._tree, self._others = settings["tree"], settings["others"]
        self._roots = settings["roots"] if settings["prefix"] == sys.prefix else []
        self._log = None if is_worker else settings["log"]
        self._variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        self._logged: set[str] = set()
        self._scratch, self._lock = os.path.dirname(settings["log"]), threading.RLock()

    def moved(self, word: Any) -> Any:
        """For a path in the user's own files: this side's counterpart."""
        path = os.fspath(word) if isinstance(word, os.PathLike) else word
        for other in self._others if isinstance(path, str) else ():
            if _is_in(path, other) and _LIBRARIES.isdisjoint(path[len(other) :].split(os.sep)):
                is_interpreters = _is_in(path, sys.prefix) and _is_in(sys.prefix, other)
                return word if is_interpreters else self._tree + path[len(other) :]
        return word

    def pass_on(self) -> None:
        """Also to a program that gets only a few variables, as an MCP server does."""
        start = subprocess.Popen.__init__

        @wraps(start)
        def in_this_world(process: Any, args: Any, *rest: Any, **options: Any) -> None:
            if isinstance(args, (list, tuple)):
                args = [self.moved(word) for word in args]
            if options.get("cwd"):
                options["cwd"] = self.moved(options["cwd"])
            given = options.get("env")
            if given is not None or _FOLDER not in os.environ.get("PYTHONPATH", ""):
                variables = os.environ if given is None else given
                options["env"] = self._with_own({**variables})
            start(process, self.moved(args), *rest, **options)

        subprocess.Popen.__init__ = in_this_world  # type: ignore[assignment, method-assign]

    def _with_own(self, given: dict[Any, Any]) -> dict[Any, Any]:
        variables = {**self._variables, **{os.fsdecode(name): given[name] for name in given}}
        entries = os.fsdecode(variables.get("PYTHONPATH", "")).split(os.pathsep)
        others = [entry for entry in entries if entry and entry != _FOLDER]
        return {**variables, "PYTHONPATH": os.pathsep.join([_FOLDER, *others])}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """An install of the project leads to the user's files, or to a copy that is older."""
        if path is not None or name == "samecase":
            return None
        self._note(name, None)
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, None) for each in finders if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if not (spec and spec.origin):
            return spec
        if "site-packages" in spec.origin:
            own = PathFinder.find_spec(name, self._roots)
            return own if own and own.origin else spec
        moved = self.moved(spec.origin)
        if moved == spec.origin:
            return spec
        if not os.path.exists(moved):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec_from_file_location(name, moved)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" and event != "sqlite3.connect" and event not in _CHANGING:
            return
        # An exception becomes the program's. That is right only if a file could not be copied.
        with suppress(FileNotFoundError, TypeError, ValueError):
            if event == "open":
                self._notice(arguments[0], is_written=bool(arguments[2] & _WRITING))
            elif event == "sqlite3.connect":
                name, _, query = os.fsdecode(arguments[0]).partition("?")
                name = name[len("file:") :] if name.startswith("file:") else name
                if "mode=ro" not in query:
                    self._take_over(os.path.abspath(name))
                self._notice(name, is_written=False)
            else:
                for name in arguments[: 2 if event == "os.rename" else 1]:
                    self._take_over(os.path.dirname(os.path.abspath(os.fsdecode(name))))
                if event == "os.truncate":
                    self._notice(arguments[0], is_written=True)

    def _notice(self, name: Any, is_written: bool) -> None:
        path = os.path.abspath(os.fsdecode(name))
        if "site-packages" in path or not any(_is_in(path, f) for f in (self._tree, *self._others)):
            return
        if is_written:
            self._take_over(path)
        self._note(path, is_written)

    def _note(self, name: str, is_written: bool | None) -> None:
        """With `None`, the name is that of an import."""
        line = json.dumps([name, is_written]) + "\n"
        if self._log and line not in self._logged:
            self._logged.add(line)
            with suppress(OSError), open(self._log, "a") as log:
                log.write(line)

    def _take_over(self, path: str) -> None:
        """What is too large to copy is a link to the user's file, until it is about to change."""
        if not self._others or not _is_in(path, self._tree) or "__pycache__" in path:
            return
        place = self._tree
        for part in path[len(self._tree) + 1 :].split(os.sep):
            place = os.path.join(place, part)
            if part in _LIBRARIES:
                return
            with self._lock:
                if os.path.islink(place) and (os.path.isfile(place) or os.path.isdir(place)):
                    self._replace_link(place, os.path.realpath(place))

    def _replace_link(self, link: str, source: str) -> None:
        if _is_in(source, self._tree):
            return
        copy = os.path.join(self._scratch, os.urandom(8).hex())
        if os.path.isdir(source):
            os.mkdir(copy)
            for name in os.listdir(link):
                os.symlink(os.path.join(source, name), os.path.join(copy, name))
            os.unlink(link)
        else:
            shutil.copy2(link, copy)
        if os.path.islink(link) or not os.path.exists(link):  # Else another process was quicker.
            os.replace(copy, link)


def _enter() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    # A task's own process has samecase in it, which finds its modules and sees its reads.
    is_worker = bool(os.environ.pop("SAMECASE_WORKER", None))
    if "SAMECASE_WORLD" in os.environ:
        world = _World(json.loads(os.environ["SAMECASE_WORLD"]), is_worker)
        world.pass_on()
        sys.addaudithook(world.audit)
        if not is_worker:
            sys.path[:] = map(world.moved, sys.path)
            sys.meta_path.insert(0, world)
    hidden = PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules["sitecustomize"])


if __name__ == "sitecustomize":
    _enter()
