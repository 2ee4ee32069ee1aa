"""The tools of this process that leave a span whenever they run."""

import sys
import weakref
from typing import Any

_tools: dict[str, "weakref.ref[Any]"] = {}


def add(name: str, tool: Any) -> None:
    """`tool` is a function, or one of LangChain's tools."""
    _tools[name] = weakref.ref(tool)


def find(name: str) -> Any:
    tool = reference() if (reference := _tools.get(name)) else None
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool
    if (variables := getattr(function, "__globals__", None)) is None:
        return tool
    # A module that has been imported anew may linger, with the tools that it used to have.
    module = sys.modules.get(variables.get("__name__"))
    return tool if getattr(module, "__dict__", None) is variables else None


def exist() -> bool:
    return bool(_tools) and any(find(name) is not None for name in list(_tools))
