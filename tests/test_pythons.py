"""What would work on some of the Pythons that the package allows, and fail on others."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
INLINED = (ast.ListComp, ast.SetComp, ast.DictComp)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def variables_of(comprehension):
    targets = (node for loop in comprehension.generators for node in ast.walk(loop.target))
    return {node.id for node in targets if isinstance(node, ast.Name)}


def own_nodes(node):
    """Those of one function, without those of the functions inside it."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, FUNCTIONS):
            yield from own_nodes(child)


def outer_names(node, bound):
    """The names in `node` that neither it nor `bound` gives a value."""
    if isinstance(node, (*INLINED, ast.GeneratorExp)):
        yield from outer_names(node.generators[0].iter, bound)
        bound = bound | variables_of(node)
    elif isinstance(node, FUNCTIONS):
        bound = bound | locals_of(node)
    elif isinstance(node, ast.Name) and node.id not in bound:
        yield node.id
    for child in ast.iter_child_nodes(node):
        yield from outer_names(child, bound)


def locals_of(function):
    nodes = list(own_nodes(function))
    loops = [node for node in nodes if isinstance(node, ast.comprehension)]
    of_loops = {node for loop in loops for node in ast.walk(loop.target)}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in of_loops]
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    caught = {node.name for node in nodes if isinstance(node, ast.ExceptHandler)}
    return assigned | caught | {node.arg for node in nodes if isinstance(node, ast.arg)}


def hidden_names(source):
    """Python 3.12.0 to 3.12.3 can take these for a comprehension's variable, outside of it."""
    for function in ast.walk(ast.parse(source)):
        if isinstance(function, FUNCTIONS):
            inlined = [node for node in own_nodes(function) if isinstance(node, INLINED)]
            if variables := set().union(*map(variables_of, inlined)):
                for name in sorted(variables.intersection(outer_names(function, set()))):
                    yield function.lineno, name


@pytest.mark.parametrize(
    ("body", "hidden"),
    [
        ("return [id for id in a], [id(one) for one in a]", ["id"]),
        ("return {b: 1 for b in a}, {b for _ in a}", ["b"]),
        ("return [id for id in a], [lambda: id for _ in a]", ["id"]),
        ("return [id for id in id(a)]", ["id"]),
        ("return [id for id in a], {id for id in a}", []),
        ("return [a for a in a], [a for _ in a]", []),
        ("return sum(id for id in a), [id(one) for one in a]", []),
    ],
)
def test_hidden_names_are_found(body, hidden):
    source = f"def outer(b):\n def inner(a):\n  {body}"
    assert [name for _, name in hidden_names(source)] == hidden


def test_no_comprehension_hides_a_name_that_its_function_uses():
    folders = ("src", "action", "examples", "benchmarks", "tests")
    found = [
        f"{path.relative_to(ROOT)}:{line}: rename the comprehension's variable `{name}`"
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        for line, name in hidden_names(path.read_text("utf-8"))
    ]
    assert not found, "\n".join(found)
