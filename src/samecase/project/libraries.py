"""The versions of the libraries around an agent."""

import sys

# Those that change what an agent does often enough to be the cause of a difference.
_LIBRARIES = (
    "anthropic",
    "openai",
    "langchain_core",
    "langchain_anthropic",
    "langchain_openai",
    "langgraph",
    "pydantic_ai",
    "litellm",
)


def library_versions() -> dict[str, str]:
    from importlib.metadata import PackageNotFoundError, version

    versions = {"python": sys.version.split()[0]}
    for module in ("samecase", *_LIBRARIES):
        try:
            versions[module.replace("_", "-")] = version(module)
        except PackageNotFoundError:
            continue
    return versions
