"""What the task has in common with evaluators and replayed tools, found in the loaded code."""

import ast
import dis
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from weakref import WeakKeyDictionary

from samecase.content import digest
from samecase.model.files import NOT_COMPARED, Hashes
from samecase.project.modules import Project, full_name, module_of
from samecase.project.reads import importing
from samecase.project.source import Definition, code_hash, imports_by_name, mentions
from samecase.project.values import Value, Walk, codes_in

_ANY_NAME = "*"
_READING_METHODS = {"get", "items", "keys", "values", "count", "index", "copy", "isdisjoint"}
_READING_FUNCTIONS = {"len", "sorted", "set", "list", "tuple", "dict", "sum", "min", "max", "join"}
_DISPLAYS = ast.List | ast.Set | ast.Dict | ast.ListComp | ast.SetComp | ast.DictComp

_first_hashes: "WeakKeyDictionary[ModuleType, Hashes]" = WeakKeyDictionary()
"""By the task's module, whose values an earlier command of this process may have changed."""


class Sharing:
    """`evaluators` are those that share a module with the `task`, each as `module:function`."""

    def __init__(self, project: Project, task: Sequence[str], evaluators: Sequence[str]) -> None:
        self._project, self._task, self._evaluators = project, task, evaluators
        self._packages = {module_of(each).partition(".")[0] for each in (*task, *evaluators)}
        self._walks: dict[tuple[str, ...], Walk] = {}

    def can_reach_state(self, *starts: str) -> bool:
        """True unless all that they reach is known to stay as it was after import."""
        walk = self._walk(*starts)
        if not walk.is_complete or not all(map(self._is_constant, walk.values.values())):
            return True
        rebound = self._rebound(walk.names)
        has_data = not all(value.is_code for value in walk.values.values())
        return not rebound.isdisjoint(walk.names) or (has_data and _ANY_NAME in rebound)

    def version(self, evaluator: str) -> str:
        """It also changes with a function that has no file, as in a notebook."""
        if files := self._project.files(evaluator):
            return digest(files)[:12]
        codes = self._walk(evaluator).codes
        constants = [ascii(c) for code in codes for c in code.co_consts if type(c) is not CodeType]
        return digest([constants, [[code.co_code.hex(), code.co_names] for code in codes]])[:12]

    def names(self, evaluator: str) -> list[str]:
        """Of what it takes from the task's modules, when it runs or when it is imported."""
        values = self._traced(full_name(evaluator)).values.values()
        names = {value.name for value in values if value.module not in self._apart}
        return sorted(names - {full_name(evaluator)})

    def lacking(self, evaluator: str, names: Sequence[str]) -> list[str]:
        """Those of today's `names` that it would look for in vain in this version of the task."""
        return sorted(self._walk(evaluator).missing.intersection(map(_top_name, names)))

    def import_modules_of(self, names: Iterable[str]) -> None:
        """The task may import them only when it runs."""
        for module in dict.fromkeys(map(module_of, names)):
            if module not in self._apart and self._project.holds(f"{module}:"):
                with suppress(Exception, SystemExit), importing(module, by_samecase=True):
                    import_module(module)

    def shared(self, state_readers: Iterable[str]) -> Hashes:
        """What each side must report, with today's hash where another process should get the same.

        A commit's `state_readers` score with that commit's code, so all that they use counts.
        """
        starts = list(map(full_name, state_readers))
        walk = self._traced(*map(full_name, self._evaluators))
        hashes = self.hashes([*starts, *self._used_by_the_task(walk)])
        if not all(module_of(each) in sys.modules for each in self._task):
            # Importing the task may still fill them.
            rebound = self._rebound(walk.names)
            for name, value in walk.values.items():
                if name in hashes and (value.mutable or rebound & {*value.path, _ANY_NAME}):
                    hashes[name] = NOT_COMPARED
        return dict.fromkeys(starts, NOT_COMPARED) | hashes

    def hashes(self, names: Iterable[str], folders: Sequence[str] = ()) -> Hashes:
        """Of these values and all that they reach in the task's modules, as they were at import."""
        walk = self._traced(*names, folders=folders)
        hashes = _of_unloaded(self._project, walk)
        for name, value in walk.values.items():
            source = None if value.is_plain else code_hash(walk.statements_of(value))
            hashes[name] = digest([value.content, source])[:12]
        hashes = {name: hash for name, hash in hashes.items() if module_of(name) not in self._apart}
        task = sys.modules.get(module_of(self._task[0]))
        first = _first_hashes.setdefault(task, {}) if isinstance(task, ModuleType) else {}
        return {name: first.setdefault(name, hash) for name, hash in sorted(hashes.items())}

    def _used_by_the_task(self, walk: Walk) -> list[str]:
        """Without an evaluator in the task's own file, and what only that uses."""
        values = [value for value in walk.values.values() if value.module not in self._apart]
        paths = self._project.sources(*self._task)
        if any(map(imports_by_name, paths)):
            return [value.name for value in values]
        whole = (value for value in values if len(value.path) == 1)
        reached = {s for v in whole for s in walk.statements_of(v) if isinstance(s, Definition)}
        statements = (each for path in paths for each in self._project.source(path).tree.body)
        words = {word for each in statements if each not in reached for word in mentions(each)}
        words |= {full_name(each).partition(":")[2].partition(".")[0] for each in self._task}
        return [value.name for value in values if not words.isdisjoint(value.path)]

    def _rebound(self, names: set[str]) -> set[str]:
        return {name for code in self._codes for name in _rebound_by(code, names)}

    def _walk(self, *starts: str) -> Walk:
        if starts not in self._walks:
            walk = Walk(self._project, self._packages)
            self._walks[starts] = walk.start_at(map(full_name, starts))
        return self._walks[starts]

    def _traced(self, *starts: str, folders: Sequence[str] = ()) -> Walk:
        walk = Walk(self._project, self._packages, folders=folders, traces_back=self._needs_source)
        return walk.start_at(starts)

    def _needs_source(self, value: Value) -> bool:
        return not value.is_plain or value.module in self._apart

    @cached_property
    def _apart(self) -> dict[str, Path]:
        return self._project.apart_from(self._task, self._evaluators)

    @cached_property
    def _trees(self) -> list[ast.Module]:
        paths = self._project.sources(*self._task, *self._evaluators)
        return [self._project.source(path).tree for path in paths]

    @cached_property
    def _codes(self) -> list[CodeType]:
        """All that could run in the task's process. Without a file, it is taken as loaded."""
        paths = self._project.sources(*self._task, *self._evaluators)
        codes = [code for path in paths if (code := self._project.source(path).code)]
        elsewhere = {module_of(each) for each in self._task if not self._project.holds(each)}
        packages = {name.partition(".")[0] for name in elsewhere}
        for name, module in sys.modules.copy().items():
            if name.partition(".")[0] in packages:
                things = list(vars(module).values())
                things += [m for t in things if isinstance(t, type) for m in vars(t).values()]
                codes += [thing.__code__ for thing in things if type(thing) is FunctionType]
        return [part for code in codes for part in codes_in(code)]

    def _is_constant(self, value: Value) -> bool:
        if value.mutable in ([list], [set], [dict]):
            return _is_only_read(value.path[-1], self._trees)
        return not value.mutable


def replayed_hashes(project: Project, task: Sequence[str], tools: Mapping[str, object]) -> Hashes:
    """Of the code that these tools would run. Each name has its tool, if that exists by now.

    It goes by source, since a tool's settings differ between machines, and none of them is used.
    """
    walk = Walk(project, traces_back=lambda value: True)
    for tool in tools.values():
        walk.add(tool)
    modules = {name: found[1] for name, found in project.imports(*task).items() if found}
    walk.start_at(
        f"{module}:{name}"
        for module, path in modules.items()
        for tool in tools
        if tool.encode() in path.read_bytes()
        for name in project.source(path).holding(tool)
    )
    hashes = _of_unloaded(project, walk)
    for value in walk.values.values():
        hashes[_top_name(value.name)] = code_hash(walk.statements_of(value))[:12]
    return dict(sorted(hashes.items()))


def _of_unloaded(project: Project, walk: Walk) -> Hashes:
    """A module that is imported only later counts whole. The walk goes on to what it uses."""
    hashes: Hashes = {}
    while module := next((name for name in walk.unloaded if f"{name}:" not in hashes), None):
        imports = {name: found[1] for name, found in project.imports(f"{module}:").items() if found}
        trees = [project.source(imports[module]).tree] if module in imports else []
        hashes[f"{module}:"] = code_hash(trees)[:12]
        words = {word for tree in trees for word in mentions(tree)}
        walk.start_at(f"{name}:{word}" for name in imports for word in words)
    return hashes


def _top_name(name: str) -> str:
    module, _, path = name.partition(":")
    return f"{module}:{path.partition('.')[0]}"


def _rebound_by(code: CodeType, names: set[str]) -> Iterator[str]:
    """It may leave out what is not among `names`."""
    if {"setattr", "globals", "vars"}.intersection(code.co_names):
        yield _ANY_NAME
    if names.isdisjoint([*code.co_names, *code.co_freevars]):
        return
    for before, step in pairwise(dis.get_instructions(code)):
        match step.opname.replace("DELETE", "STORE"):
            case "STORE_GLOBAL":
                yield step.argval
            case "STORE_DEREF" if step.argval in code.co_freevars:
                yield step.argval
            # Later versions of Python load two variables in one step.
            case "STORE_ATTR" if before.argrepr.rpartition(" ")[2] != "self":
                yield step.argval


def _is_only_read(name: str, trees: Sequence[ast.Module]) -> bool:
    """Whether a list, set or dictionary of that name is written out, and then only looked into."""
    is_written_out = False
    for parent in (node for tree in trees for node in ast.walk(tree)):
        for child in ast.iter_child_nodes(parent):
            match child:
                case ast.Name(id=found) | ast.Attribute(attr=found) if found == name:
                    if _writes_out(parent):
                        is_written_out = True
                    elif not _reads(parent, child):
                        return False
                case ast.alias(name=found, asname=str()) | ast.Constant(found) if found == name:
                    return False
    return is_written_out


def _writes_out(node: ast.AST) -> bool:
    match node:
        case ast.Assign(targets=[_], value=value) | ast.AnnAssign(value=value):
            return isinstance(value, _DISPLAYS)
    return False


def _reads(parent: ast.AST, child: ast.AST) -> bool:
    match parent:
        case ast.Compare() | ast.BinOp() | ast.FormattedValue():
            return True
        case ast.For(iter=holder) | ast.comprehension(iter=holder):
            return holder is child
        case ast.Subscript(ctx=ast.Load()):
            return True
        case ast.Attribute(attr=method):
            return method in _READING_METHODS
        case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function)):
            return function in _READING_FUNCTIONS
    return False
