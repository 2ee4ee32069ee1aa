"""Walks loaded functions, to find the project's values that they can reach. It calls nothing."""

import ast
import builtins
import dis
import inspect
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from functools import cached_property, partial
from importlib.util import resolve_name
from logging import Logger
from numbers import Number
from pathlib import Path, PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any
from uuid import UUID

from samecase.content import digest
from samecase.project.files import is_installed, is_tool
from samecase.project.modules import Project
from samecase.project.source import Definition, Source

Variables = dict[str, Any]
"""Those of a module."""

_SCALARS = (NoneType, Number, bytes, range, date, time, timedelta, tzinfo, UUID)
_METHODS = (FunctionType, staticmethod, classmethod, property, cached_property)
_BY_COMPUTED_NAME = {"globals", "eval", "exec", "__import__", "import_module"}
_DEEPEST = 40
_SHORTEST_VARIABLE = 8


@dataclass
class Value:
    """One at the top level of a module, or an attribute of that."""

    module: str
    path: tuple[str, ...]
    content: str = ""
    mutable: list[type] = field(default_factory=list)
    """The type of each part that could change in place, the outermost first."""
    is_plain: bool = True
    """Whether `content` says all about it. Of code and libraries' objects it has only the name."""
    is_code: bool = False

    @property
    def name(self) -> str:
        return f"{self.module}:{'.'.join(self.path)}"


class Walk:
    """It goes by what functions name when they run.

    Where `traces_back` says so, it also follows the statements that made a value at import.
    """

    def __init__(
        self,
        project: Project,
        packages: Iterable[str] = (),
        *,
        folders: Sequence[str] = (),
        traces_back: Callable[[Value], bool] | None = None,
    ) -> None:
        """`packages` count as the project's wherever they are. `folders` stand for its top."""
        self.values: dict[str, Value] = {}
        self.names: set[str] = set()
        """Those of the variables and attributes through which it went."""
        self.missing: set[str] = set()
        self.unloaded: set[str] = set()
        """The project's modules that a function would import when it runs."""
        self.codes: list[CodeType] = []
        self.is_complete = True
        """False if some code finds a value in a way that cannot be followed for certain."""
        self._project, self._packages, self._traces_back = project, set(packages), traces_back
        self._top = project.top
        self._folders = sorted({*folders, str(self._top)}, key=len, reverse=True)
        self._environment = {v for v in os.environ.values() if len(v) >= _SHORTEST_VARIABLE}
        self._queue: deque[tuple[Variables, tuple[str, ...], frozenset[str]]] = deque()
        self._seen: set[object] = set()
        self._own: dict[int, bool] = {}

    def start_at(self, names: Iterable[str]) -> "Walk":
        """Each is a `module:name`."""
        for module, _, path in (name.partition(":") for name in names):
            if module in sys.modules:
                self._queue.append((vars(sys.modules[module]), tuple(path.split(".")), frozenset()))
            else:
                self.unloaded.add(module)
        while self._queue:
            variables, chain, words = self._queue.popleft()
            if self._is_new((id(variables), chain, words)):
                self._look_up(variables, chain, words)
        return self

    def add(self, thing: object) -> None:
        """For one that has no name at a module's top level. `start_at` goes on from it."""
        self._describe(thing, Value("", ()), {})

    def source_of(self, module: str) -> Source | None:
        file = _attributes(sys.modules.get(module)).get("__file__")
        return self._project.source(Path(file)) if isinstance(file, str) else None

    def statements_of(self, value: Value) -> list[ast.stmt]:
        source = self.source_of(value.module)
        return source.statements.get(value.path[0], []) if source else []

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _is_own(self, variables: Variables) -> bool:
        if id(variables) not in self._own:
            package = str(variables.get("__name__")).partition(".")[0]
            file = variables.get("__file__")
            places = [Path(each) for each in ([file] if file else variables.get("__path__", ()))]
            inside = [p for p in places if p.is_relative_to(self._top) and not is_installed(p)]
            is_inside = any(not is_tool(place.relative_to(self._top)) for place in inside)
            is_own = is_inside or package in self._packages
            self._own[id(variables)] = is_own and package != "samecase"
        return self._own[id(variables)]

    def _home(self, kind: type) -> Variables | None:
        """The module of one of the project's classes."""
        module = sys.modules.get(kind.__module__)
        return vars(module) if module and self._is_own(vars(module)) else None

    def _look_up(self, variables: Variables, chain: tuple[str, ...], words: frozenset[str]) -> None:
        """`chain` is a name and its attributes. `words` are all those of the code that has it."""
        module, name, rest = variables["__name__"], chain[0], chain[1:]
        thing = variables.get(name)
        if name not in variables and name in vars(builtins):
            return
        if _is(thing, ModuleType) and not self._is_own(_attributes(thing)):
            return
        self.names.add(name)
        if name not in variables:
            self.missing.add(f"{module}:{name}")
            self.is_complete &= "__getattr__" not in variables
        elif _is(thing, ModuleType) and rest:
            self._queue.append((_attributes(thing), rest, words))
        elif _is(thing, ModuleType):
            self._guess(_attributes(thing), words)
        elif origin := self._origin(variables, name):
            self._queue.append((origin[0], (origin[1], *rest), words))
        else:
            self._record(variables, chain)

    def _origin(self, variables: Variables, name: str) -> tuple[Variables, str] | None:
        """Where `from ... import` took it from."""
        source = self.source_of(variables["__name__"]) if self._traces_back else None
        for module, original in source.origins(name) if source else ():
            theirs = _attributes(sys.modules.get(_absolute(module, variables)))
            if original in theirs and theirs[original] is variables[name] and self._is_own(theirs):
                return theirs, original
        return None

    def _record(self, variables: Variables, chain: tuple[str, ...]) -> None:
        thing, value = variables[chain[0]], Value(variables["__name__"], chain[:1])
        if _is(thing, (type, FunctionType)):
            self.names.update(chain)
        # Of `SETTINGS.limit`, the other settings are not reached.
        for name in chain[1:]:
            is_class, attributes = _is(thing, type), _attributes(thing)
            if not self._home(thing if is_class else type(thing)) or name not in attributes:
                break
            if hasattr(type(attributes[name]), "__get__"):
                break
            value.mutable += [] if is_class or _is_frozen(thing) else [type(thing)]
            thing, value.path = attributes[name], (*value.path, name)
        if value.name in self.values:
            return
        self.values[value.name] = value
        value.is_code = callable(thing)
        value.content = self._describe(thing, value, {})
        if self._traces_back and self._traces_back(value):
            for statement in map(_without_decorators, self.statements_of(value)):
                with suppress(SyntaxError):  # It may need a `from __future__` above it.
                    self._follow(compile(ast.Module([statement], []), "", "exec"), variables)

    def _follow(self, code: CodeType, variables: Variables) -> None:
        for part in codes_in(code):
            if not self._is_new((id(variables), part)):
                continue
            self.codes.append(part)
            steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
            words = frozenset([*part.co_names, *(c for c in part.co_consts if isinstance(c, str))])
            self._queue += ((variables, chain, words) for chain in _chains(steps))
            for at, step in enumerate(steps):
                if step.opname == "IMPORT_NAME":
                    module = _absolute("." * steps[at - 2].argval + step.argval, variables)
                    self._import(module, words)
                    for name in steps[at - 1].argval or ():
                        self._import(f"{module}.{name}", words)
            if _BY_COMPUTED_NAME & words or {"sys", "modules"} <= words:
                self._guess(variables, words)
                for word in filter(re.compile(r"\w[\w.]{,80}").fullmatch, words):
                    self._import(word, words)

    def _import(self, module: str, words: frozenset[str]) -> None:
        if module in sys.modules:
            if (variables := _attributes(sys.modules[module])) and self._is_own(variables):
                self._guess(variables, words)
        elif self._project.holds(f"{module}:"):
            self.is_complete = False
            self.unloaded.add(module)

    def _guess(self, variables: Variables, words: frozenset[str]) -> None:
        """The code has the module itself in hand, so any of its words may name a value there."""
        self.is_complete = False
        names = (word for word in sorted(words) if word in variables and word[:2] != "__")
        self._queue += ((variables, (name,), words) for name in names)

    def _describe(self, thing: Any, value: Value, met: dict[int, Any], depth: int = 0) -> str:
        """The same in every process for equal data. It notes in `value` what else it meets."""
        if _is(thing, (str, PurePath)) and not _is(thing, Enum):
            return self._text(str(thing))
        if _is(thing, _SCALARS) and not _is(thing, Enum):
            return hex(thing) if type(thing) is int else repr(thing)
        if id(thing) not in met:
            met[id(thing)] = thing, "(itself)"
            parts = self._parts(thing, value) if depth < _DEEPEST else _unknown(thing, value)
            described = [self._describe(part, value, met, depth + 1) for part in parts]
            described = sorted(described) if _is(thing, (set, frozenset, dict)) else described
            met[id(thing)] = thing, digest(described)
        return str(met[id(thing)][1])

    def _text(self, text: str) -> str:
        if text in self._environment:
            return "(a variable)"  # It is no part of a change, and it may be a secret.
        for folder in self._folders:
            text = text.replace(folder, "(top)")
        return ascii(text)

    def _parts(self, thing: Any, value: Value) -> list[Any]:
        kind = type(thing)
        own_class = [kind] if self._home(kind) else []
        if _is(thing, (tuple, frozenset)):
            return [*thing, *own_class]
        if _is(thing, (list, set, deque, bytearray, dict, MappingProxyType)):
            value.mutable.append(kind)
            items = thing.items() if _is(thing, (dict, MappingProxyType)) else thing
            return [*items, *own_class]
        if _is(thing, re.Pattern):
            return [thing.pattern, thing.flags]
        if _is(thing, Enum):
            return [thing.name, thing.value, *own_class]
        if _is(thing, Logger):
            return []
        if (parts := self._parts_of_code(thing, value)) is not None:
            value.is_plain = False
            return parts
        if own_class or kind is SimpleNamespace:
            value.mutable += [] if _is_frozen(thing) else [kind]
            return [*sorted(_attributes(thing).items(), key=lambda item: str(item[0])), *own_class]
        # A library's object may hold the project's function, as a tool or a cache does.
        held = (part for part in _attributes(thing).values() if _is(part, FunctionType))
        return [*_unknown(thing, value), *(f for f in held if self._is_own(_globals_of(f)))]

    def _parts_of_code(self, thing: Any, value: Value) -> list[Any] | None:
        if _is(thing, FunctionType):
            return self._parts_of_function(thing)
        if _is(thing, type):
            return self._parts_of_class(thing)
        if _is(thing, partial):
            return [thing.func, thing.args, *thing.keywords.items()]
        if _is(thing, MethodType):
            return [thing.__func__, thing.__self__]
        if _is(thing, (BuiltinFunctionType, MethodWrapperType)):
            return [thing.__name__, None if _is(thing.__self__, ModuleType) else thing.__self__]
        if _is(thing, (staticmethod, classmethod)):
            return [thing.__func__]
        if _is(thing, property):
            return [thing.fget, thing.fset]
        if _is(thing, cached_property):
            return [thing.func]
        if _is(thing, ModuleType):
            self.is_complete &= not self._is_own(vars(thing))
            return [thing.__name__]
        return None

    def _parts_of_function(self, function: FunctionType) -> list[Any]:
        code, variables = function.__code__, function.__globals__
        if not self._is_own(variables):
            return [vars(function).get("__wrapped__", function.__name__)]
        self._follow(code, variables)
        self._trace_definition(variables, code.co_qualname)
        self.names.update(code.co_freevars)
        parts: list[Any] = [code.co_qualname, function.__defaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is still empty.
                parts.append(cell.cell_contents)
        return [*parts, *(function.__kwdefaults__ or {}).items(), *vars(function).items()]

    def _parts_of_class(self, kind: type) -> list[Any]:
        """Without what Python or a library's base class has put into it."""
        if not (variables := self._home(kind)):
            return [kind.__name__]
        self._trace_definition(variables, kind.__qualname__)
        members = vars(kind).items()
        methods = [part for _, part in members if _is(part, _METHODS) and self._is_written(part)]
        words = {word for m in methods for c in codes_in(_code_of(m)) for word in c.co_names}
        inherited = {name for base in kind.__mro__ if not self._home(base) for name in vars(base)}
        data = {
            name: part
            for name, part in members
            if name not in inherited and not hasattr(type(part), "__get__")
            if name[0] != "_" or (name in words and name[:2] != "__")
        }
        self.names.update(data)
        return [kind.__qualname__, *methods, *data.items(), *filter(self._home, kind.__bases__)]

    def _is_written(self, method: Any) -> bool:
        """In the project, and not generated, as the `__init__` of a dataclass is."""
        function = _function_of(method)
        if not _is(function, FunctionType) or not self._is_own(_globals_of(function)):
            return False
        code = _code_of(method)
        is_generated = code.co_filename == "<string>" and code.co_name.startswith("__")
        return not is_generated and code.co_name != "__annotate__"

    def _trace_definition(self, variables: Variables, qualified_name: str) -> None:
        if self._traces_back and (name := qualified_name.partition(".")[0]) in variables:
            self._queue.append((variables, (name,), frozenset()))


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _without_decorators(statement: ast.stmt) -> ast.stmt:
    """But with their arguments. One that registers a function leads to all the others."""
    if isinstance(statement, Definition):
        calls = [each for each in statement.decorator_list if isinstance(each, ast.Call)]
        statement = copy(statement)
        statement.decorator_list = [argument for call in calls for argument in call.args]
        statement.decorator_list += [word.value for call in calls for word in call.keywords]
    return statement


def _chains(steps: Iterable[dis.Instruction]) -> Iterator[tuple[str, ...]]:
    """Each global name, with the attributes that follow it."""
    chain: list[str] = []
    for step in steps:
        if chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(step.argval)
            continue
        if chain and not (chain[0].startswith("__") and chain[0].endswith("__")):
            yield tuple(chain)
        chain = [step.argval] if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") else []


def _is(thing: object, kinds: type | tuple[type, ...]) -> bool:
    """`isinstance` asks the thing itself, which a mock would answer and a proxy would act on."""
    return issubclass(type(thing), kinds)


def _attributes(thing: object) -> Variables:
    found: Variables = {}
    if _is(thing, type):
        return dict(vars(thing))
    with suppress(AttributeError, TypeError):
        found = object.__getattribute__(thing, "__dict__")
    for kind in type(thing).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if inspect.ismemberdescriptor(slot) and name[:2] != "__":
                with suppress(AttributeError):
                    found = found | {name: slot.__get__(thing)}
    return found


def _is_frozen(thing: object) -> bool:
    options = getattr(type(thing), "__dataclass_params__", None)
    return _is(thing, Enum) or bool(options and options.frozen)


def _unknown(thing: object, value: Value) -> list[Any]:
    value.mutable.append(type(thing))
    value.is_plain = False
    return []


def _function_of(method: Any) -> Any:
    holders = (getattr(method, name, None) for name in ("__func__", "fget", "func"))
    return next(filter(None, holders), method)


def _code_of(method: Any) -> CodeType:
    function = _function_of(method)
    code: CodeType = getattr(inspect.unwrap(function), "__code__", function.__code__)
    return code


def _globals_of(function: FunctionType) -> Variables:
    return getattr(inspect.unwrap(function), "__globals__", function.__globals__)


def _absolute(module: str, variables: Variables) -> str:
    try:
        return resolve_name(module, variables.get("__package__"))
    except ImportError:
        return ""
