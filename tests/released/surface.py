"""Describes the public surface of whichever samecase is imported.

A type that release 0.1.0 did not export is named by the way to it, as in `Decision.rules.verdict`, so
it may move or be renamed.
"""

import inspect
from enum import Enum
from functools import cache
from importlib import import_module
from pkgutil import walk_packages
from typing import Unpack, get_args, get_origin, get_type_hints

import typer

import samecase

_BUILT_BY_USERS = ("Case", "Score", "Span", "Suite", "Trace", "Trial")
_RELEASED_TYPES = (
    *_BUILT_BY_USERS,
    "CaseDetail",
    "Comparison",
    "Decision",
    "Plan",
    "Summary",
    "Verdict",
)


def python_names():
    """Each name, with its parameters if it can be called, or its value if it is an enum's."""
    found = {}
    for name in samecase.__all__:
        value = getattr(samecase, name)
        if not inspect.isclass(value):
            found |= _function(name, value)
            continue
        found[name] = _parameters(value) if name in _BUILT_BY_USERS else None
        found |= _members(name, value, with_methods=True)
    for name, value in vars(samecase.Suite()).items():
        if not name.startswith("_"):
            found[f"Suite.{name}"] = None
            if _is_ours(type(value)):
                found |= _members(f"Suite.{name}", type(value), with_methods=True)
    return found


def _is_ours(value):
    return (getattr(value, "__module__", None) or "").split(".")[0] == "samecase"


def _hints(value):
    try:
        return get_type_hints(value)
    except NameError:  # The name is imported only for the type checker.
        return get_type_hints(value, localns=_classes() | vars(inspect.getmodule(value)))


@cache
def _classes():
    names = [module.name for module in walk_packages(samecase.__path__, "samecase.")]
    modules = [import_module(name) for name in names if not name.endswith("__main__")]
    return dict(pair for module in modules for pair in inspect.getmembers(module, inspect.isclass))


def _parameters(function):
    """As `NAME KIND`, with `required` after those that have no default."""
    found = []
    for name, parameter in inspect.signature(function).parameters.items():
        kind = parameter.kind.name.lower()
        if get_origin(parameter.annotation) is Unpack:
            (options,) = get_args(parameter.annotation)
            found += [f"{option} keyword_only" for option in options.__annotations__]
        elif name != "self":
            is_required = parameter.default is parameter.empty and not kind.startswith("var_")
            found.append(f"{name} {kind}" + (" required" if is_required else ""))
    return found


def _function(path, function, parents=()):
    returned = _hints(function).get("return")
    return {path: _parameters(function)} | _inside(f"{path}()", returned, parents)


def _members(path, cls, parents=(), *, with_methods=False):
    if issubclass(cls, Enum):
        return {f"{path}.{member.name}": member.value for member in cls}
    found, parents = {}, (*parents, cls)
    for name, hint in _hints(cls).items():
        if not name.startswith("_"):
            found |= {f"{path}.{name}": None} | _inside(f"{path}.{name}", hint, parents)
    for owner in filter(_is_ours, cls.__mro__):
        for name in (name for name in vars(owner) if not name.startswith("_")):
            member = getattr(cls, name)
            if isinstance(member, property):
                found[f"{path}.{name}"] = None
            elif inspect.isroutine(member) and (with_methods or name == "rows"):
                found |= _function(f"{path}.{name}", member, parents)
    return found


def _inside(path, hint, parents):
    found = {}
    is_ours = inspect.isclass(hint) and _is_ours(hint)
    if is_ours and hint.__name__ not in _RELEASED_TYPES and hint not in parents:
        found |= _members(path, hint, parents)
    for argument in get_args(hint):
        found |= _inside(path, argument, parents)
    return found


def commands():
    return dict(_commands("samecase", typer.main.get_command(import_module("samecase.cli").app)))


def _commands(path, command):
    arguments, options, required = [], {}, []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            arguments.append("many" if parameter.nargs == -1 else "one")
            name = f"argument {len(arguments)}"
        else:
            kind = "flag" if parameter.is_flag else "many" if parameter.multiple else "value"
            options |= dict.fromkeys(parameter.opts + parameter.secondary_opts, kind)
            name = parameter.opts[0]
        if parameter.required:
            required.append(name)
    yield path, {"arguments": arguments, "options": options, "required": required}
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", subcommand)


def suite_keys(schema):
    """Each key as `rules.*.metric`, and each of its fixed choices as `rules.*.stat=p95`."""

    def walk(path, node):
        if not isinstance(node, dict):
            return
        if "$ref" in node:
            yield from walk(path, schema["$defs"][node["$ref"].split("/")[-1]])
        for choice in node.get("enum", [node["const"]] if "const" in node else []):
            yield f"{path}={choice}"
        for key, child in node.get("properties", {}).items():
            yield f"{path}.{key}"
            yield from walk(f"{path}.{key}", child)
        for child in [
            node.get("additionalProperties"),
            *node.get("patternProperties", {}).values(),
        ]:
            yield from walk(f"{path}.*", child)
        for child in [*node.get("anyOf", []), *node.get("oneOf", []), *node.get("allOf", [])]:
            if use := child.get("$ref") and _use(schema, child["$ref"]):
                yield from walk(f"{path}[{use}]", child)
            else:
                yield from walk(path, child)

    return sorted({key.removeprefix(".") for key in walk("", schema)})


def _use(schema, reference):
    table = schema["$defs"][reference.split("/")[-1]]
    return table.get("properties", {}).get("use", {}).get("const")


def action(file):
    from ruamel.yaml import YAML

    described = YAML(typ="safe").load(file)
    defaults = {name: input["default"] for name, input in described["inputs"].items()}
    return {"inputs": defaults, "outputs": list(described["outputs"])}
