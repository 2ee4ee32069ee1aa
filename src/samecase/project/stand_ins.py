"""Finds what a test or a notebook has patched into a library. A new process would not have it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType

from samecase.project.files import is_installed

_HTTP_CLIENTS = ("httpx", "httpx2", "httpcore", "requests", "urllib3", "aiohttp", "botocore")
_MOCKING = {"respx", "responses", "vcr", "pytest_httpx", "requests_mock", "aioresponses", "moto"}
_PLAIN = {str, int, float, bool, NoneType, tuple, list, dict, BuiltinFunctionType, ModuleType}


def patched_name(libraries: Iterable[str], is_callers: Callable[[str], bool]) -> str | None:
    """The first stand-in in those libraries or in an HTTP client, as far as they are loaded."""
    wanted = {*libraries, *_HTTP_CLIENTS}
    for name, module in sys.modules.copy().items():
        library = name.partition(".")[0]
        if library not in wanted or module is None:
            continue
        if name == library and _is_made_up(module):
            return name
        variables = getattr(module, "__dict__", {})
        for path, value in _members(name, variables):
            is_its_own = type(value) is FunctionType and value.__globals__ is variables
            if not (is_its_own or type(value) in _PLAIN) and _is_stand_in(
                value, library, is_callers
            ):
                return path
    return None


def _is_made_up(module: object) -> bool:
    return _is_mock(module) or getattr(module, "__spec__", None) is None


def _members(name: str, variables: dict[str, object]) -> Iterator[tuple[str, object]]:
    """It reads no attribute, since a lazy one might import or connect."""
    for key, value in list(variables.items()):
        yield f"{name}.{key}", value
        if issubclass(type(value), type) and vars(value).get("__module__") == name:
            yield from ((f"{name}.{key}.{inner}", each) for inner, each in vars(value).items())


def _is_mock(value: object) -> bool:
    mock = sys.modules.get("unittest.mock")
    return mock is not None and issubclass(type(value), mock.NonCallableMock)


def _is_stand_in(value: object, library: str, is_callers: Callable[[str], bool]) -> bool:
    if type(value) is partial:
        value = value.func
    if _is_mock(value) or (type(value) is FunctionType and _is_mock(vars(value).get("mock"))):
        return True
    home, file = _origin(value)
    package = home.partition(".")[0]
    if package in (library, "samecase") or package in sys.stdlib_module_names:
        return False
    if package in _MOCKING or home == "__main__":
        return True
    is_theirs = is_callers(home) or home not in sys.modules
    return is_theirs and isinstance(file, str) and _is_local(file)


@cache
def _is_local(file: str) -> bool:
    return not is_installed(Path(file))


def _origin(value: object) -> tuple[str, object]:
    """The module and the file that define a function, a class, or an object's class."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__")), value.__globals__.get("__file__")
    kind = value if issubclass(type(value), type) else type(value)
    home = str(vars(kind).get("__module__"))
    return home, getattr(sys.modules.get(home), "__dict__", {}).get("__file__")
