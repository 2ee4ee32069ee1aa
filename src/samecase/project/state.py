"""Reads source code for signs that an evaluator depends on what the task leaves in memory."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_COMPUTED_IMPORTS = (b"import_module", b"__import__", b"sys.path", b"from_file_location", b"runpy")
_CHANGING = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put"}


def has_code(path: Path) -> bool:
    return any(not isinstance(node, ast.Expr) for node in parsed(path).body)


def imports_by_name(path: Path) -> bool:
    source = path.read_bytes()
    return any(sign in source for sign in _COMPUTED_IMPORTS)


def reads_state(evaluator: str, its_files: Iterable[Path], tasks_files: Iterable[Path]) -> bool:
    """It goes by names alone. What the evaluator's helpers fill, such as a cache, is its own."""
    functions = [function for path in its_files for function in _functions(path)]
    mentioned = set(evaluator.split("."))
    while reached := [function for function in functions if function.name in mentioned]:
        functions = [function for function in functions if function not in reached]
        mentioned.update(name for function in reached for name in _mentions(function))
    of_the_task = (function for path in tasks_files for function in _functions(path))
    return any(
        not mentioned.isdisjoint(_changes(function))
        for function in of_the_task
        if function.name not in mentioned and function.name != "__init__"
    )


def parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return ast.Module([], [])  # Importing it will say so.


def _functions(path: Path) -> list[_Function]:
    return [node for node in ast.walk(parsed(path)) if isinstance(node, _Function)]


def _mentions(function: _Function) -> set[str]:
    local = _local_names(function)
    return set(filter(None, (_outer_name(node, local) for node in ast.walk(function))))


def _changes(function: _Function) -> Iterator[str | None]:
    local = _local_names(function)
    for node in ast.walk(function):
        match node:
            case ast.Call(func=ast.Attribute(value=holder, attr=method)) if method in _CHANGING:
                yield _outer_name(holder, local)
            case ast.Name() | ast.Attribute() | ast.Subscript() if isinstance(node.ctx, ast.Store):
                yield _outer_name(node, local)


def _outer_name(node: ast.AST, local: set[str]) -> str | None:
    """The last name in `db.refunds[0]`, unless it is one of the function's own variables."""
    match node:
        case ast.Subscript(value=holder):
            return _outer_name(holder, local)
        case ast.Attribute(attr=name):
            return name
        case ast.Name(id=name) if name not in local:
            return name
    return None


def _local_names(function: _Function) -> set[str]:
    nodes = list(ast.walk(function))
    assigned = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    arguments = {node.arg for node in nodes if isinstance(node, ast.arg)}
    declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return (assigned | arguments) - declared
