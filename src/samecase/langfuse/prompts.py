"""Prompts on the server. A text has one version there, however often it is synced."""

import re
from typing import Any

from langfuse.api import CreateTextPromptRequest

from samecase.errors import UsageError
from samecase.langfuse.server import Server, in_path, unless_absent

_STRIPPED_IN_TRANSIT = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f]")


def sync_prompt(
    server: Server, name: str, text: str, *, commit: str | None, is_current: bool
) -> tuple[int, bool]:
    """The text's version, and whether it is new. Only a current text takes the label `staging`."""
    prompts, forms = server.api.prompts, (text, _STRIPPED_IN_TRANSIT.sub("", text))
    for version in sorted(_versions(server, name), reverse=True):
        if (found := prompts.get(in_path(name), version=version, resolve=False)).prompt in forms:
            if is_current and "staging" not in found.labels:
                server.api.prompt_version.update(in_path(name), version, new_labels=["staging"])
            return version, False
    request = CreateTextPromptRequest(
        name=name, prompt=text, labels=["staging"] if is_current else [], commit_message=commit
    )
    return prompts.create(request=request).version, True


def read_prompt(
    server: Server, name: str, *, version: int | None = None, label: str | None = None
) -> tuple[Any, int]:
    """The text, or the messages of a chat prompt, with its version."""
    if version is not None and label is not None:
        raise UsageError(f"Give the prompt {name!r} a version or a label, not both.")
    _ = server.project
    get = server.api.prompts.get
    if found := unless_absent(lambda: get(in_path(name), version=version, label=label)):
        return found.dict()["prompt"], found.version
    listed = server.api.prompts.list(name=name).data
    if not listed:
        raise UsageError(f"{server.url} has no prompt {name!r}. Check its name.")
    wanted = f"label {label or 'production'!r}" if version is None else f"version {version}"
    raise UsageError(
        f"The prompt {name!r} has no {wanted} on {server.url}. Its versions are "
        f"{', '.join(map(str, sorted(listed[0].versions)))}, and its labels "
        f"{', '.join(sorted(listed[0].labels))}."
    )


def _versions(server: Server, name: str) -> list[int]:
    listed = server.api.prompts.list(name=name).data
    return [version for prompt in listed if prompt.name == name for version in prompt.versions]
