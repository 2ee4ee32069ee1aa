"""A verdict as a pull request comment: of a bounded length, and with users' text inert."""

import re
from collections import Counter
from collections.abc import Iterator

from samecase.compare.summary import metric_of
from samecase.errors import count, some
from samecase.gate import Decision
from samecase.model import Verdict
from samecase.report import departures
from samecase.report.comparisons import (
    ANSWERS,
    figures,
    gaps,
    headline,
    rule_name,
    what_to_do,
)
from samecase.report.departures import describe_departure
from samecase.report.ledger import amendment_lines, why
from samecase.report.text import printable

_SIGNS = {"pass": "✅", "block": "⛔", "review": "👀", "invalid": "⚠️", "error": "⚠️"}
_MOST_LINES = 10
_MOST_METRICS = 20
_LONGEST_MESSAGE = 4000
_MARKUP = r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])"
# Escaping does not stop GitHub from making a mention, a reference, a link or an emoji of these.
_LINKING = r"@|(?:#|(?<=\bgh)-)(?=\d)|:(?=//|[\w+-]+:)|(?<=www)\."
_ACTIVE = re.compile(f"({_LINKING})|{_MARKUP}", re.IGNORECASE)


def markdown(decision: Decision) -> str:
    amendments = [
        f"**{first.how}** {_plain(what)} — {_plain(why(first))}"
        for first, what in amendment_lines(decision.amendments)
    ]
    departures = [
        f"Case {_plain(d.case, 80)}: {_plain(describe_departure(d), 200)}. "
        + _plain("; ".join([d.reason, *d.other_reasons.values()]), 400)
        for d in decision.departures
    ]
    blocks = [
        _heading(decision.verdict, _plain(headline(decision))),
        *(f"**{_plain(caveat)}**" for caveat in decision.caveats),
        _line(" ".join(filter(None, [ANSWERS[decision.verdict], decision.certainty]))),
        *map(_line, decision.assurances[:_MOST_LINES]),
        *filter(None, [what_to_do(decision)]),
        *_section("The cases or rules have changed", amendments),
        *_section("Why", departures),
        *_outputs(decision),
        *_section("Rules", _rules(decision)),
        *_section("Errors", list(_errors(decision))),
        "### Metrics",
        "\n".join(_metrics(decision)),
        *_section("Notes", [_line(note) for note in _notes(decision)]),
        *(f"```toml\n# {advice}\n```" for advice in decision.advice),
        _plain(decision.conditions, 1500),
    ]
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


def _outputs(decision: Decision) -> list[str]:
    if not decision.outputs:
        return []
    lines = [_line(departures.line(group)) for group in departures.largest(decision.outputs)]
    return _section(_plain(departures.title(decision.outputs)), lines)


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
