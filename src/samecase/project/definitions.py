"""The functions, classes and constants of the project that a function uses, however deep."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import resolve_name
from pathlib import Path

from samecase.content import digest
from samecase.project.source import parsed

Name = tuple[str, str]
"""A module, and a name at its top level."""


class Definitions:
    """It reads the source of these modules, and runs nothing."""

    def __init__(self, modules: Mapping[str, Path]) -> None:
        self._statements: dict[Name, list[ast.stmt]] = {}
        self._imported: dict[Name, str] = {}
        """The dotted name that each imported name stands for."""
        for module, path in modules.items():
            package = module if path.name == "__init__.py" else module.rpartition(".")[0]
            tree = _without_docstrings(parsed(path))
            self._imported |= {(module, name): full for name, full in _imports(tree, package)}
            for statement in tree.body:
                for name in _defined_by(statement):
                    self._statements.setdefault((module, name), []).append(statement)

    def holding(self, function: str) -> list[Name]:
        """Those that are or contain a function with this name, or decorated with this name."""
        return [
            name
            for name, statements in self._statements.items()
            if any(function in _names_of(node) for s in statements for node in ast.walk(s))
        ]

    def reached(self, starts: Iterable[Name]) -> set[Name]:
        found: set[Name] = set()
        queue = [".".join(start) for start in starts]
        for dotted in queue:
            if (name := self._resolve(dotted)) and name not in found:
                found.add(name)
                queue += [
                    f"{name[0]}.{used}" for s in self._statements[name] for used in _used_by(s)
                ]
        return found

    def hashes(self, names: Iterable[Name]) -> dict[str, str]:
        """Layout, comments and docstrings make no difference."""
        return {
            ".".join(name): digest(list(map(ast.unparse, self._statements[name])))[:12]
            for name in sorted(names)
            if name in self._statements
        }

    def _resolve(self, dotted: str, imports_left: int = 10) -> Name | None:
        parts = dotted.split(".")
        for at in range(len(parts) - 1, 0, -1):
            name = ".".join(parts[:at]), parts[at]
            if name in self._statements:
                return name
            if name in self._imported and imports_left:
                return self._resolve(
                    ".".join([self._imported[name], *parts[at + 1 :]]), imports_left - 1
                )
        return None


_Function = ast.FunctionDef | ast.AsyncFunctionDef


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, _Function | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return tree


def _imports(tree: ast.Module, package: str) -> Iterator[tuple[str, str]]:
    depth = len(package.split(".")) if package else 0
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom) and node.level <= depth:
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from (
                (alias.asname or alias.name, f"{origin}.{alias.name}") for alias in node.names
            )


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, _Function | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        nodes = ast.walk(statement)
        return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return []


def _names_of(node: ast.AST) -> list[object]:
    """LangChain's `@tool("name")` gives a function another name."""
    if not isinstance(node, _Function):
        return []
    given = (arg for call in node.decorator_list if isinstance(call, ast.Call) for arg in call.args)
    return [node.name, *(arg.value for arg in given if isinstance(arg, ast.Constant))]


def _used_by(statement: ast.stmt) -> set[str]:
    """Dotted names, without those that start with one of its own variables."""
    nodes = list(ast.walk(statement))
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    used = (ast.unparse(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute))
    return {name for name in used if name.partition(".")[0] not in own}
