"""What commands do to the process that calls them, kept apart from what the caller did itself."""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NoReturn, Self
from weakref import WeakSet

from samecase.project.reads import watcher
from samecase.threads import current_command

_INVALID = 4
_LOOK_EVERY = 0.05
_real_exit = os._exit
_lock = threading.Condition()
_under_way: set["Visit"] = set()
_imported: "WeakSet[ModuleType]" = WeakSet()
"""The modules that commands imported, and that the caller has not asked for since."""
_variables: dict[str, tuple[str | None, str | None]] = {}
"""Each variable that was changed during a command, with its value before and after."""


class Visit:
    """One command's time in this process.

    A process has one set of modules and variables, so commands take turns. Only a command that runs
    no cases may join those of its own suite. `while_waiting` can end the wait by raising.
    """

    def __init__(
        self,
        suite: Path | None = None,
        *,
        runs_cases: bool = True,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self._suite, self._runs_cases, self._while_waiting = suite, runs_cases, while_waiting
        self._caller: Visit | None = current_command.get()

    def __enter__(self) -> Self:
        with _lock:
            while any(map(self._waits_for, _under_way)):
                _lock.wait(_LOOK_EVERY)
                self._while_waiting()
            _under_way.add(self)
            os._exit = partial(_refuse_to_exit_quietly, os.getpid())
        current_command.set(self)
        self._modules_before = dict(sys.modules)
        self._variables_before = dict(os.environ)
        self.environment = _as_the_caller_set_it(self._variables_before)
        """Without what the project's code has set, in this command or an earlier one."""
        return self

    def _waits_for(self, other: "Visit") -> bool:
        can_join = self._suite == other._suite and not (self._runs_cases and other._runs_cases)
        return not can_join and not self._is_called_by(other)

    def _is_called_by(self, other: "Visit") -> bool:
        """That command waits for this one, as when its task uses the API."""
        caller = self._caller
        return caller is not None and (caller is other or caller._is_called_by(other))

    def __exit__(self, *_: object) -> None:
        current_command.set(self._caller)
        for name, module in sys.modules.copy().items():
            if type(module) is ModuleType and module is not self._modules_before.get(name):
                _imported.add(module)
        now = dict(os.environ)
        for name in now.keys() | self._variables_before.keys():
            if now.get(name) != self._variables_before.get(name):
                _variables[name] = self.environment.get(name), now.get(name)
        with _lock:
            _under_way.discard(self)
            if not _under_way:
                os._exit = _real_exit
                watcher.rest()
            _lock.notify_all()

    def is_callers(self, name: str) -> bool:
        """Whether the calling program imported or made the module, and so may have changed it."""
        module = sys.modules.get(name)
        if module is None or module is not self._modules_before.get(name):
            return False
        return type(module) is not ModuleType or module not in _imported


class WatchedSpec(ModuleSpec):
    """Notices when the caller imports a module that a command had imported before.

    No import hook runs for a module that is loaded. But Python does ask its spec whether it is
    still being initialised.
    """

    _is_initializing = False

    @property
    def _initializing(self) -> bool:
        if not _under_way and (module := sys.modules.get(self.name)):
            _imported.discard(module)
        return self._is_initializing

    @_initializing.setter
    def _initializing(self, value: bool) -> None:
        self._is_initializing = value


def _as_the_caller_set_it(variables: Mapping[str, str]) -> dict[str, str]:
    undone = {name: old for name, (old, new) in _variables.items() if variables.get(name) == new}
    return {name: value for name, value in {**variables, **undone}.items() if value is not None}


def _refuse_to_exit_quietly(pid: int, code: int) -> NoReturn:
    """Stands in for `os._exit`, whose code CI would take for a verdict. A fork may use it."""
    if os.getpid() == pid:
        message = f"error: code of the agent or an evaluator ended the process: os._exit({code})."
        os.write(2, f"{message} There is no verdict.\n".encode())
        code = _INVALID
    _real_exit(code)
