"""What a module's source says, whatever its layout, comments and version of Python."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any

from samecase.content import digest

_Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = _Function | ast.ClassDef
_COMPUTED_IMPORTS = (b"import_module", b"__import__", b"sys.path", b"from_file_location", b"runpy")


def has_code(path: Path) -> bool:
    return any(not isinstance(node, ast.Expr) for node in parsed(path).body)


def imports_by_name(path: Path) -> bool:
    source = path.read_bytes()
    return any(sign in source for sign in _COMPUTED_IMPORTS)


def parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])  # Importing it will say so.


class Source:
    """Without docstrings, and without the annotations of functions."""

    def __init__(self, path: Path) -> None:
        self.tree = parsed(path)
        for node in ast.walk(self.tree):
            if isinstance(node, Definition | ast.Module) and ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.copy_location(ast.Pass(), node.body[0])]
            if isinstance(node, _Function):
                node.returns = None
            elif isinstance(node, ast.arg):
                node.annotation = None

    @cached_property
    def code(self) -> CodeType | None:
        try:
            return compile(self.tree, "", "exec")
        except SyntaxError:
            return None

    @cached_property
    def statements(self) -> dict[str, list[ast.stmt]]:
        """By each name at its top level: the statements that define it, or fill it."""
        found = defaultdict(list)
        for statement in self.tree.body:
            for name in set(_set_by(statement)):
                found[name].append(statement)
        return dict(found)

    def holding(self, function: str) -> list[str]:
        """The names at its top level that are or contain a function with this name."""
        return [
            name
            for name, statements in self.statements.items()
            if any(function in _names_of(node) for each in statements for node in ast.walk(each))
        ]

    def origins(self, name: str) -> list[tuple[str, str]]:
        """Where `from ... import` may have taken it from: a module, maybe relative, and a name."""
        return [*self._imported.get(name, ()), *((m, name) for m, _ in self._imported.get("*", ()))]

    @cached_property
    def _imported(self) -> dict[str, list[tuple[str, str]]]:
        found = defaultdict(list)
        for node in _at_import(self.tree):
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                for alias in node.names:
                    found[alias.asname or alias.name].append((module, alias.name))
        return dict(found)


def mentions(tree: ast.AST) -> Iterator[str]:
    """Every word by which this code could get at a value."""
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=word, ctx=ast.Load()) | ast.Attribute(attr=word):
                yield word
            case ast.alias(name=word) | ast.Constant(str(word)):
                yield word


def code_hash(node: Any) -> str:
    return digest(_structure(node))


def _structure(node: Any) -> Any:
    """Without empty fields, since each version of Python has some more of them."""
    if isinstance(node, list):
        return list(map(_structure, node))
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = {name: _structure(part) for name, part in ast.iter_fields(node) if part or part == 0}
    return [type(node).__name__, fields]


def _at_import(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()])):
            return
    yield node
    if not isinstance(node, Definition | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _at_import(child)


def _set_by(statement: ast.stmt) -> Iterator[str]:
    for node in _at_import(statement):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.Name() | ast.Attribute() | ast.Subscript() if isinstance(node.ctx, ast.Store):
                yield from _first_name(node)
            case ast.Expr(value=ast.Call(func=ast.Attribute() as method)):
                yield from _first_name(method)


def _names_of(node: ast.AST) -> list[object]:
    """LangChain's `@tool("name")` gives a function another name."""
    if not isinstance(node, _Function):
        return []
    given = (arg for call in node.decorator_list if isinstance(call, ast.Call) for arg in call.args)
    return [node.name, *(arg.value for arg in given if isinstance(arg, ast.Constant))]


def _first_name(node: ast.expr) -> list[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []
