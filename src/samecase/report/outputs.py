"""The outputs that changed, in words and in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from samecase.compare.departure import differing_parts
from samecase.compare.outputs import Group, OutputChanges
from samecase.content import as_json
from samecase.errors import count
from samecase.report.text import brief, fields, section, text

_MOST_VALUE_GROUPS, _MOST_TEXT_GROUPS, _SAMPLES = 8, 2, 2


def title(changes: OutputChanges) -> str:
    said = f"{changes.changed:,} of {count(changes.compared, 'output')} differed before reruns"
    fields = [f"{name} in {cases:,}" for name, cases in changes.fields.items()]
    return f"{said}: {', '.join(fields[:5])}{', …' * bool(fields[5:])}" if fields[1:] else said


def line(group: Group) -> str:
    return f"{group.description}, {count(len(group.cases), 'case')}"


def largest(changes: OutputChanges) -> list[Group]:
    """Free text is always among them, since one such group stands for many changes."""
    values = [group for group in changes.groups if not group.samples]
    texts = [group for group in changes.groups if group.samples]
    return values[:_MOST_VALUE_GROUPS] + texts[:_MOST_TEXT_GROUPS]


def render_outputs(changes: OutputChanges) -> Iterator[RenderableType]:
    if not changes.changed:
        return
    parts: list[RenderableType] = []
    for group in (shown := largest(changes)):
        parts.append(brief(line(group), 230))
        pairs = (differing_parts(sample.baseline, sample.candidate) for sample in group.samples)
        for before, after in list({as_json(pair): pair for pair in pairs}.values())[:_SAMPLES]:
            parts.append(fields([("  before", brief(before, 130)), ("  now", brief(after, 130))]))
    if rest := len(changes.groups) - len(shown):
        parts.append(text(f"and {count(rest, 'more group')}; --json has all", "dim"))
    yield section(title(changes), *parts)
