"""Everything that differs between the conditions of two runs."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from samecase.compare.conditions import changed_files
from samecase.content import as_json, same
from samecase.model import Manifest, Result, Variant
from samecase.model.files import ABSENT


class Change(Result):
    name: str
    kind: Literal["prompt", "param", "task", "file", "model", "library", "repeats", "timeout"]
    baseline: str
    candidate: str
    diff: str | None = None
    """For a prompt or another text of several lines: a unified diff."""


def variant_changes(old: Variant, new: Variant) -> Iterator[Change]:
    for name in differing_keys(old.params, new.params):
        yield _param_change(name, old, new)
    entry_points = [{"task": v.task, "setup": v.setup, "build": v.build} for v in (old, new)]
    for name in differing_keys(*entry_points):
        before, after = (points[name] or ABSENT for points in entry_points)
        yield Change(name=name, kind="task", baseline=before, candidate=after)
    for name in differing_keys(old.files, new.files):
        before, after = (variant.files.get(name, ABSENT)[:8] for variant in (old, new))
        yield Change(name=name, kind="file", baseline=before, candidate=after)


def changes(old: Manifest, new: Manifest, models: tuple[list[str], list[str]]) -> list[Change]:
    """`models` are those that each side's traces show, which no file of the suite may name."""
    found: list[Change] = []
    if old.variant.fingerprint and new.variant.fingerprint:
        found += variant_changes(old.variant, new.variant)
        found += _file_changes(old, new)
        explained = any("model" in change.name for change in found if change.kind == "param")
        if all(models) and models[0] != models[1] and not explained:
            before, after = (", ".join(names) for names in models)
            found.append(Change(name="models", kind="model", baseline=before, candidate=after))
        found += _library_changes(old, new)
    if old.repeats != new.repeats:
        before, after = str(old.repeats), str(new.repeats)
        found.append(Change(name="repeats", kind="repeats", baseline=before, candidate=after))
    if old.timeout and new.timeout and old.timeout != new.timeout:
        before, after = f"{old.timeout:g} s", f"{new.timeout:g} s"
        found.append(Change(name="timeout", kind="timeout", baseline=before, candidate=after))
    return found


def unread_changes(old: Manifest, new: Manifest) -> list[str]:
    """The changed files that no side was seen to read."""
    read = old.reads.task | new.reads.task
    return [name for name in changed_files(old, new) if name not in read]


def _file_changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    for name in changed_files(old, new):
        before, after = (side.reads.task.get(name) for side in (old, new))
        if before or after:
            before, after = ((hash or "(not read)")[:10] for hash in (before, after))
            yield Change(name=name, kind="file", baseline=before, candidate=after)


def _library_changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    pairs: dict[str, tuple[str | None, str | None]] = {
        name: (version, new.libraries.get(name, version)) for name, version in old.libraries.items()
    }
    # A side that lists no version of its own has the work tree's.
    for name, (_, todays) in (old.library_changes | new.library_changes).items():
        before, after = (side.library_changes.get(name, [todays])[0] for side in (old, new))
        pairs[name] = before, after
    for name, (before, after) in pairs.items():
        if before != after:
            yield Change(
                name=name, kind="library", baseline=before or ABSENT, candidate=after or ABSENT
            )


def differing_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        name
        for name in {**old, **new}
        if name not in old or name not in new or not same(old[name], new[name])
    ]


def _param_change(name: str, old: Variant, new: Variant) -> Change:
    before, after = old.params.get(name, ""), new.params.get(name, "")
    diff = None
    are_texts = isinstance(before, str) and isinstance(after, str)
    if are_texts and (name in old.prompts or name in new.prompts or "\n" in before + after):
        diff = text_diff(before, after)
    return Change(
        name=name,
        kind="param" if diff is None else "prompt",
        baseline=_shown(name, old),
        candidate=_shown(name, new),
        diff=diff,
    )


def text_diff(before: str, after: str) -> str:
    lines = difflib.unified_diff(before.split("\n"), after.split("\n"), n=1, lineterm="")
    return "\n".join(list(lines)[2:])


def _shown(name: str, variant: Variant) -> str:
    if prompt := variant.prompts.get(name):
        return f"{prompt.alias} ({prompt.path})" if prompt.version else prompt.path
    return as_json(variant.params[name]) if name in variant.params else ABSENT
