"""A verdict as a pull request comment: of a bounded length, and with users' text inert."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from samecase.compare.departure import differing_parts
from samecase.compare.summary import metric_of
from samecase.content import as_text
from samecase.errors import count, some
from samecase.gate import Decision
from samecase.model import Verdict
from samecase.model.blame import Blame
from samecase.report import blame, departures
from samecase.report.comparisons import (
    ANSWERS,
    figures,
    gaps,
    headline,
    rule_name,
)
from samecase.report.departures import describe_departure
from samecase.report.ledger import amendment_lines, why
from samecase.report.steps import from_the_pull_request
from samecase.report.text import printable

_SIGNS = {"pass": "✅", "block": "⛔", "review": "👀", "invalid": "⚠️", "error": "⚠️"}
_MOST_LINES = 10
_MOST_METRICS = 20
_MOST_EXAMPLES, _MOST_CHANGES, _MOST_DIFF_LINES = 3, 5, 20
_LONGEST_MESSAGE = 4000
_LONGEST_COMMENT = 55_000  # GitHub takes 65,536 characters.
_MARKUP = r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])"
# Escaping does not stop GitHub from making a mention, a reference, a link or an emoji of these.
_LINKING = r"@|(?:#|(?<=\bgh)-)(?=\d)|:(?=//|[\w+-]+:)|(?<=www)\."
_ACTIVE = re.compile(f"({_LINKING})|{_MARKUP}", re.IGNORECASE)


def markdown(decision: Decision) -> str:
    amendments = [
        f"**{first.how}** {_plain(what)} — {_plain(why(first))}"
        for first, what in amendment_lines(decision.amendments)
    ]
    blocks = [
        _heading(decision.verdict, _plain(headline(decision))),
        *(f"**{_plain(caveat)}**" for caveat in decision.caveats),
        _line(" ".join(filter(None, [ANSWERS[decision.verdict], decision.certainty]))),
        *map(_line, decision.assurances[:_MOST_LINES]),
        *filter(None, [from_the_pull_request(decision)]),
        *(_blame(decision.blame) if decision.blame else ()),
        *_section("The cases or rules have changed", amendments),
        *_why(decision),
        *_outputs(decision),
        *_changes(decision),
        *_section("Rules", _rules(decision)),
        *_section("Errors", list(_errors(decision))),
        "### Metrics",
        "\n".join(_metrics(decision)),
        *_section("Notes", [_line(note) for note in _notes(decision)]),
        *(f"```toml\n# {advice}\n```" for advice in decision.advice),
        _plain(decision.conditions, 1500),
    ]
    while sum(map(len, blocks)) > _LONGEST_COMMENT:
        blocks.remove(max(blocks, key=len))
    return "\n\n".join(blocks) + "\n"


def failure(status: str, message: str) -> str:
    text, half = printable(message), _LONGEST_MESSAGE // 2
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[:half]}\n…\n{text[-half:]}"
    # An indented block has no fence that the text could close.
    block = "\n".join(f"    {line}" for line in text.splitlines())
    return f"{_heading(status, 'nothing was judged')}\n\n{block}\n"


def _heading(status: str, cause: str) -> str:
    return f"## {_SIGNS[status]} {status.upper()}: {cause}"


def _plain(text: str, length: int = 400) -> str:
    """For the inside of a line."""

    def inert(match: re.Match[str]) -> str:
        return f"{match[0]}\u200b" if match[1] else f"\\{match[0]}"

    line = _ACTIVE.sub(inert, " ".join(printable(text).split())[: length + 1])
    return line if len(line) <= length else line[: length - 1].rstrip("\\") + "…"


def _line(text: str) -> str:
    """For the start of a line, where `- ` and `1. ` would open a list."""
    return re.sub(r"^(\d*)([-+.)])", r"\1\\\2", _plain(text))


def _section(title: str, lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _MOST_LINES:,} more"] if lines[_MOST_LINES:] else []
    listed = "\n".join(f"- {line}" for line in lines[:_MOST_LINES] + more)
    return [f"### {title}", listed] if lines else []


def _rules(decision: Decision) -> list[str]:
    said = _plain(headline(decision))
    loud = [r for r in decision.rules if r.verdict is not Verdict.PASS or r.warning or r.reviews]
    lines = [
        f"**{r.label}** {_plain(rule_name(r), 120)}"
        + ("" if _plain(r.reason) in said else f": {_plain(r.reason)}")
        for r in sorted(loud, key=lambda rule: (not rule.overridden, rule.verdict.rank))
    ]
    named = {rule.rule for rule in loud}
    if quiet := list(dict.fromkeys(r.rule for r in decision.rules if r.rule not in named)):
        lines.append(f"**pass** {_plain(some(quiet, 12))}")
    return lines


def _blame(found: Blame) -> Iterator[str]:
    yield "### The cause"
    yield _line(f"{blame.summary(found)} {blame.gains(found)}")
    for causes in found.groups[:_MOST_EXAMPLES]:
        places = some([cause.place for cause in causes], 3)
        yield f"**{_plain(places)}**: {_plain(blame.harm(causes))}"
        yield _diff([line for cause in causes for line in blame.diff_lines(cause)])


def _why(decision: Decision) -> list[str]:
    lines = [
        f"Case {_plain(d.case, 80)}: {_plain(describe_departure(d), 200)}. "
        + _plain("; ".join([d.reason, *d.other_reasons.values()]), 400)
        for d in decision.departures
    ]
    examples = [(d.input, d.baseline, d.candidate) for d in decision.departures[:_MOST_EXAMPLES]]
    return [*_section("Why", lines), *_examples(examples)]


def _outputs(decision: Decision) -> Iterator[str]:
    if not (decision.outputs and decision.outputs.changed):
        return
    yield f"### {_plain(departures.title(decision.outputs))}"
    for group in departures.largest(decision.outputs):
        yield _line(departures.line(group))
        values = {sample.case: (sample.baseline, sample.candidate) for sample in group.samples}
        named = group.baseline, group.candidate
        if decision.verdict is Verdict.REVIEW:
            yield from _examples([(i, *values.get(id, named)) for id, i in group.inputs.items()])


def _examples(examples: Sequence[tuple[str, Any, Any]]) -> list[str]:
    rows = ["| Input | Baseline | Candidate |", "|---|---|---|"]
    for input, before, after in examples:
        cells = (input, *differing_parts(before, after))
        shown = (_plain("nothing" if cell is None else as_text(cell), 300) for cell in cells)
        rows.append(f"| {' | '.join(shown)} |")
    return ["\n".join(rows)] if examples else []


def _changes(decision: Decision) -> Iterator[str]:
    if decision.changes or decision.other_files:
        yield "### What changed in the agent"
    for change in decision.changes[:_MOST_CHANGES]:
        values = f"{_plain(change.baseline, 120)} → {_plain(change.candidate, 120)}"
        yield f"**{_plain(change.name, 120)}**" + ("" if change.diff else f": {values}")
        if change.diff:
            yield _diff(change.diff.rstrip().split("\n"))
    others = [change.name for change in decision.changes[_MOST_CHANGES:]] + decision.other_files
    if others:
        yield f"Also: {_plain(some(others, _MOST_LINES))}"


def _diff(lines: list[str]) -> str:
    """The fence is longer than any in the text, so that no line can close it."""
    shown = [printable(line)[:160] for line in lines[:_MOST_DIFF_LINES]]
    shown += [f"@@ and {len(lines) - len(shown):,} more lines"] * (len(lines) > len(shown))
    fence = "`" * max([3, *(len(run) + 1 for line in shown for run in re.findall("`+", line))])
    return "\n".join([f"{fence}diff", *shown, fence])


def _errors(decision: Decision) -> Iterator[str]:
    for side, summary in (("candidate", decision.candidate), ("baseline", decision.baseline)):
        alike = Counter((each.kind, each.message) for each in summary.failures)
        for (kind, message), number in alike.most_common():
            yield f"{count(number, f'{kind} error')} in the {side}: {_plain(message, 200)}"


def _metrics(decision: Decision) -> Iterator[str]:
    yield "| Metric | Baseline | Candidate | Change | 95% interval | Worse | Better |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    rows = [row for row in decision.metrics if not row.slice]
    for row in rows[:_MOST_METRICS]:
        cells = [row.metric, *figures(row, metric_of(decision.candidate, row.metric))]
        yield f"| {' | '.join(_plain(cell, 80) for cell in cells)} |"
    if rest := rows[_MOST_METRICS:]:
        yield f"| and {len(rest):,} more |"


def _notes(decision: Decision) -> Iterator[str]:
    yield from decision.other_notes
    for name in decision.candidate.metrics:
        yield from gaps(decision, metric_of(decision.candidate, name))
