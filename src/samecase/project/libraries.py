"""The versions of the libraries around an agent."""

import re
import sys

# Those that change what an agent does often enough to be the cause of a difference.
_LIBRARIES = (
    "anthropic",
    "openai",
    "langchain-core",
    "langchain-anthropic",
    "langchain-openai",
    "langgraph",
    "pydantic-ai",
    "litellm",
)


def library_versions(path: list[str] | None = None) -> dict[str, str]:
    """Those that every run records. `path` stands in for `sys.path`."""
    from importlib.metadata import distributions

    versions = {"python": sys.version.split()[0]}
    for name in ("samecase", *_LIBRARIES):
        if found := next(iter(distributions(name=name, path=path or sys.path)), None):
            versions[name] = _version(found.read_text("METADATA")) or found.version
    return versions


def installed_versions(path: list[str]) -> dict[str, str]:
    """Of every library that a process with this `sys.path` would import."""
    from importlib.metadata import distributions

    from packaging.utils import canonicalize_name

    versions: dict[str, str] = {}
    for found in distributions(path=path):
        if name := found.name:
            versions.setdefault(canonicalize_name(name), found.version)
    return versions


def _version(metadata: str | None) -> str | None:
    """Parsing all of the metadata, which holds a whole README, takes milliseconds."""
    line = re.search(r"^Version: *(\S+)", metadata or "", re.MULTILINE)
    return line[1] if line else None
