"""`compare`, `check` and `gate` in the terminal."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace
from rich.console import RenderableType
from rich.text import Text

from samecase.compare.comparison import Comparison, Difference
from samecase.compare.queue import Pending
from samecase.compare.summary import metric_of
from samecase.content import as_text
from samecase.errors import count, some
from samecase.gate import Decision, Flip, RuleResult, slice_name
from samecase.model import MEASURES, Metric, Verdict
from samecase.model.concerns import at_level
from samecase.model.scores import SAME_AS_BASELINE
from samecase.report.blame import render_causes
from samecase.report.departures import render_departures, render_outputs
from samecase.report.ledger import render_amendments
from samecase.report.runs import render_failures, work_done
from samecase.report.steps import next_steps
from samecase.report.text import STYLES, brief, fields, grid, section, table, text

ANSWERS = {
    Verdict.PASS: "This change may ship.",
    Verdict.BLOCK: "Do not ship this change.",
    Verdict.REVIEW: "Do not ship yet: a person must decide.",
    Verdict.INVALID: "Do not ship yet: the check could not be completed.",
}
_FEW = 3
_NOTABLE_CHANGE = 0.1
_MOST_SLICES = 60
_MOST_FLIPS = 8
_MOST_DIFF_LINES = 30
_NOT_NEEDED = "The verdict was clear without proof for each of these, so they got no more trials."
_TOO_FEW = "The trials so far do not prove each of these on its own."


def render(
    result: Comparison, where: Sequence[str] = (), *, verbose: bool = False
) -> Iterator[RenderableType]:
    """`where` names the suite in a command."""
    if not isinstance(result, Decision):
        before, after = result.baseline, result.candidate
        names = f"{before.variant} ({before.run}) against {after.variant} ({after.run})"
        yield text(f"{names}, on {count(after.cases, 'case')}", "bold")
        yield from _whole(result)
        return
    yield from _verdict(result, where)
    if result.blame:
        yield from render_causes(result.blame)
    if result.amendments:
        yield section("The cases or rules have changed", render_amendments(result.amendments))
    if result.departures and (verbose or result.verdict is not Verdict.PASS):
        yield section("Why", *render_departures(result, verbose=verbose))
    yield from _whole(result) if verbose else _what_matters(result)
    yield from (text(f"\n{advice}") for advice in result.advice)
    yield text(f"\n{_record(result)}{'' if verbose else ' --verbose shows more.'}", "dim")


def _whole(result: Comparison) -> Iterator[RenderableType]:
    if result.outputs:
        yield from render_outputs(result.outputs)
    if any(row.cases for row in result.metrics):  # Otherwise every rule has the same to say.
        if isinstance(result, Decision) and (others := list(_other_rules(result))):
            yield section("Other rules" if _on_top(result) else "Rules", grid(others))
        yield _metrics(result, result.metrics)
    if moved := list(
        _flips(result) if isinstance(result, Decision) else _moved(result, result.candidate.metrics)
    ):
        yield section("Cases", grid(moved))
    if result.changes or result.other_files:
        yield section("What changed in the agent", *_changes(result))
    yield from _errors_and_notes(result)


def _what_matters(decision: Decision) -> Iterator[RenderableType]:
    """For one screen."""
    if decision.outputs and decision.verdict is Verdict.REVIEW and not decision.departures:
        yield from render_outputs(decision.outputs, most=_FEW)
    has_figures = any(row.cases for row in decision.metrics)
    # After a block, the other rules got no further trials, so their doubts say nothing.
    is_blocked = decision.verdict is Verdict.BLOCK
    settled = replace(
        decision, rules=[r for r in decision.rules if not (is_blocked and r.undecided)]
    )
    others = [row for row in _other_rules(settled) if row[0].plain != "pass" and has_figures]
    if others:
        more = [(text(""), text(f"and {len(others) - _FEW:,} more", "dim"))] * (len(others) > _FEW)
        yield section("Other rules", grid(others[:_FEW] + more))
    rows = [row for row in decision.metrics if not row.slice and _matters(row, decision)]
    # Outputs that differed by chance would look like a loss.
    noisy = [r for r in decision.rules if _has_passed_on_sameness(r, decision)]
    rows = [row for row in rows if all(row.metric != rule.metric for rule in noisy)]
    if has_figures and rows:
        yield _metrics(decision, rows)
    yield from (text(f"\n{rule.rule}: {rule.reason}") for rule in noisy)
    if not decision.blame and (names := decision.causes_of_a_difference + decision.other_files):
        yield text("\nChanged: ", "bold") + text(some(names))
    yield from _errors_and_notes(decision, most=_FEW)


def _has_passed_on_sameness(rule: RuleResult, decision: Decision) -> bool:
    metric = decision.candidate.metrics.get(rule.metric)
    is_quiet = rule.verdict is Verdict.PASS and not (rule.reviews or rule.warning or rule.slice)
    return is_quiet and bool(metric and metric.use == SAME_AS_BASELINE)


def _matters(row: Difference, decision: Decision) -> bool:
    is_at_fault = any(rule.metric == row.metric for rule in decision.causes)
    if row.metric not in decision.candidate.metrics:
        has_moved = abs(row.delta or 0) >= _NOTABLE_CHANGE * (row.baseline or math.inf)
        return is_at_fault or (has_moved and row.metric in ("cost", "tokens"))
    is_first = row.metric == next(iter(decision.candidate.metrics))
    return is_at_fault or is_first or bool(row.worse or row.better or row.missing)


def _errors_and_notes(result: Comparison, most: int | None = None) -> Iterator[RenderableType]:
    for side, summary in (("baseline", result.baseline), ("candidate", result.candidate)):
        if summary.failures:
            yield section(f"Errors in the {side}", render_failures(summary))
    # `next` has said how to go on with a check that was cut short.
    if notes := [str(c) for c in at_level("note", result.concerns) if c.kind != "cut short"]:
        more = [f"and {len(notes) - most:,} more"] if most and len(notes) > most else []
        yield section("Notes", *map(text, notes[:most] + more))


def _record(decision: Decision) -> str:
    before, after = decision.baseline, decision.candidate
    said = f"{before.variant} ({before.run}) against {after.variant} ({after.run})"
    said += f" on {cases_of(decision)}, dataset {after.dataset[:8]}."
    if decision.calls:
        said += f" It took {work_done(decision.calls, decision.model_calls, decision.spent)}."
    if decision.controls:
        said += f" The control took {count(decision.controls, 'more attempt')}, on stored replies."
    return f"Check {decision.check}: {said}" if decision.check else said


def cases_of(decision: Decision) -> str:
    planned = count(decision.candidate.cases, "case")
    is_cut_short = 0 < decision.cases_run < decision.candidate.cases
    return f"{decision.cases_run:,} of {planned}" if is_cut_short else planned


def next_step(result: Comparison) -> list[str]:
    before, after = result.baseline, result.candidate
    steps = next_steps(result) if isinstance(result, Decision) else []
    if own := [step for step in steps if step.action in ("show", "resume", "review")]:
        return own[0].arguments
    if not after.fingerprint:
        return ["compare", before.run, after.run, "--json"]
    cases = (
        [id for rule in result.causes for id in rule.cases] if isinstance(result, Decision) else []
    )
    cases += [id for row in result.metrics if row.metric not in MEASURES for id in row.worse]
    return ["show", after.run, *cases[:1]]


def rule_name(rule: RuleResult | Pending) -> str:
    return f"{rule.rule} [{slice_name(rule.slice)}]" if rule.slice else rule.rule


def headline(decision: Decision) -> str:
    """The cause of the verdict."""
    causes = decision.causes
    if decision.unrelated:
        return "Only unrelated files have changed."
    if decision.stopped and decision.verdict is not Verdict.BLOCK:
        return f"The check stopped early: {decision.stopped}."
    if causes:
        others = f" ({len(causes) - 1} more below)" if len(causes) > 1 else ""
        return f"{rule_name(causes[0])}: {causes[0].reason}{others}"
    if overridden := next((rule for rule in decision.rules if rule.overridden), None):
        return f"{rule_name(overridden)}: {overridden.reason}"
    if approved := next((rule for rule in decision.rules if rule.reviews), None):
        return f"{rule_name(approved)}: {approved.reason}"
    if warned := list(dict.fromkeys(rule.rule for rule in decision.rules if rule.warning)):
        return f"No rule stops it, but there is a warning from {some(warned)}."
    return "Every rule holds."


def _verdict(decision: Decision, where: Sequence[str]) -> Iterator[RenderableType]:
    label = text(decision.verdict.upper(), f"bold {STYLES[decision.verdict]}")
    yield grid([(label, text(ANSWERS[decision.verdict], "bold"))])
    lines = [f"{rule_name(rule)}: {rule.reason}" for rule in _on_top(decision)]
    if decision.stopped and decision.verdict is not Verdict.BLOCK:
        lines.insert(0, headline(decision))
    rows = [("why", text("\n".join(lines) or headline(decision)))]
    sureness = filter(None, [decision.certainty, *decision.assurances])
    rows += (
        [("how sure", text("\n".join(sureness)))]
        if decision.certainty or decision.assurances
        else []
    )
    if steps := next_steps(decision, where):
        rows.append(("next", text(" ".join(step.text for step in steps))))
    caveats = [("beware", text(caveat, "yellow")) for caveat in decision.caveats]
    yield fields([rows[0], *caveats, *rows[1:]])


def _on_top(decision: Decision) -> list[RuleResult]:
    """The first cause. A second is often the same cases under another rule."""
    decided = sorted((r for r in decision.rules if r.reviews), key=lambda r: not r.overridden)
    return (decision.causes or decided)[:1]


def _other_rules(decision: Decision) -> Iterator[tuple[Text, Text]]:
    """A rule's slices that pass take one line together."""
    said = {rule.reason: rule_name(rule) for rule in _on_top(decision)}
    named = [id for rule in _on_top(decision) for id in rule.cases]
    guards = [r for r in decision.rules if r.guard and r.verdict is Verdict.PASS and not r.reviews]
    shown = [*_on_top(decision), *guards]
    rest = (rule for rule in decision.rules if not any(rule is other for other in shown))
    for _, group in groupby(rest, key=lambda rule: rule.rule):
        results = list(group)
        quiet = [
            r
            for r in results
            if r.slice and r.verdict is Verdict.PASS and not (r.warning or r.reviews)
        ]
        loud = [r for r in results if not any(r is other for other in quiet)]
        whole = {r.reason for r in decision.rules if r.rule == results[0].rule and not r.slice}
        loud = [r for r in loud if not (r.slice and r.reason in whole and not r.cases)]
        for rule in loud[:_MOST_SLICES]:
            label = text(rule.label, STYLES["review" if rule.warning else rule.verdict])
            is_said = rule.reason in said and (rule.verdict is not Verdict.PASS or rule.reviews)
            reason = rule.summary if rule.cases and set(rule.cases) <= set(named) else rule.reason
            if is_said:
                reason = f"the same as for {said[rule.reason]}"
            said.setdefault(rule.reason, rule_name(rule))
            yield label, text(rule_name(rule), "bold") + text(f": {reason}")
        if quiet and not any(r.is_blind for r in decision.rules if r.rule == quiet[0].rule):
            slices = f"it holds for {count(len(quiet), 'value')} of {next(iter(quiet[0].slice))}"
            yield text("pass", STYLES["pass"]), text(quiet[0].rule, "bold") + text(f": {slices}")
    if guards:
        names = ", ".join(rule.rule for rule in guards)
        yield text("pass", STYLES["pass"]), text("guards", "bold") + text(f": {names}")


def figures(row: Difference, metric: Metric) -> list[str]:
    """Baseline, candidate, change, interval, and the counts of cases worse and better."""
    if row.baseline is None or row.candidate is None or row.delta is None:
        return ["-", "-", "-", "", "", ""]
    values = [metric.format(row.baseline), metric.format(row.candidate)]
    changes = [row.delta, row.low, row.high]
    if metric.is_measure:
        shown = [
            _share(c / row.baseline) if c is not None and row.baseline else "" for c in changes
        ]
        shown[1] = shown[1] if row.worse or row.better else ""
        counts = ["", ""]
    else:
        shown = ["" if c is None else metric.format(c, signed=True) for c in changes]
        counts = [f"{len(row.worse):,}", f"{len(row.better):,}"]
    return [*values, shown[0], f"{shown[1]}, {shown[2]}" if shown[1] else "", *counts]


def _share(change: float) -> str:
    return f"{change:+.0%}" if change < 10 else ">+999%"


def _metrics(result: Comparison, rows: Sequence[Difference]) -> RenderableType:
    made = table("", "baseline", "candidate", "change", "95% interval", "worse", "better")
    remarks = []
    for name, group in groupby(rows, key=lambda row: row.metric):
        metric = metric_of(result.candidate, name)
        overall, *slices = group
        if isinstance(result, Decision):
            is_sliced = any(rule.slice and rule.metric == name for rule in result.rules)
            slices = [row for row in slices if is_sliced and (row.worse or row.better)]
        elif metric.is_measure:
            slices = []
        if len(slices) > _MOST_SLICES:
            remarks.append(
                f"{name}: the worst {_MOST_SLICES} of {len(slices):,} slices; --json has all."
            )
            slices = sorted(slices, key=lambda row: -metric.harm(row.delta or 0))[:_MOST_SLICES]
        for row in (overall, *slices):
            value = next(iter(row.slice.values()), None)
            label = f"  {'(none)' if value is None else as_text(value)} ({row.cases:,})"
            harm = 0 if metric.is_measure else metric.harm(row.delta or 0)
            styles = ["", "", "red" if harm > 0 else "green" if harm < 0 else "", "dim", "", ""]
            made.add_row(
                text(label if row.slice else name), *map(text, figures(row, metric), styles)
            )
        if not metric.is_measure:
            remarks += gaps(result, metric)
    title = (
        "Metrics, before reruns" if result.baseline.reruns or result.candidate.reruns else "Metrics"
    )
    return section(title, grid([[made], *([text(remark, "yellow")] for remark in remarks)]))


def gaps(result: Comparison, metric: Metric) -> Iterator[str]:
    if metric.better == "lower":
        yield f"{metric.name}: lower is better."
    if change := _change_with_reruns(result, metric):
        yield f"{metric.name}: with the reruns, the change is {change}. The verdict goes by that."
    if preferences := result.preferences.get(metric.name):
        yield f"{metric.name}: {preferences}"
    before, after = (
        f"{own.scored:,} of {own.planned:,} scored" if own.scored < own.planned else None
        for own in (result.baseline.metrics[metric.name], result.candidate.metrics[metric.name])
    )
    sides = (
        {"on each side": before}
        if before == after
        else {"in the baseline": before, "in the candidate": after}
    )
    yield from (f"{metric.name}: {scored} {side}." for side, scored in sides.items() if scored)
    if outside := result.candidate.metrics[metric.name].not_applicable:
        yield f"{metric.name}: not applicable to {count(outside, 'trial')}."


def _change_with_reruns(result: Comparison, metric: Metric) -> str | None:
    """If that is not what the table shows."""
    rules = result.rules if isinstance(result, Decision) and result.candidate.reruns else []
    row = next((r for r in result.metrics if r.metric == metric.name and not r.slice), None)
    changes = [
        metric.format(rule.change, signed=True)
        for rule in rules
        if rule.metric == metric.name
        and rule.change is not None
        and not (rule.slice or rule.undecided)
    ]
    is_shown = (
        not row or row.delta is None or changes[:1] == [metric.format(row.delta, signed=True)]
    )
    return changes[0] if changes and not is_shown else None


def _moved(result: Comparison, metrics: Collection[str]) -> Iterator[tuple[Text, Text]]:
    for row in result.metrics:
        if not row.slice and row.metric in metrics:
            for label, style, ids in (("worse", "red", row.worse), ("better", "green", row.better)):
                if ids:
                    yield text(label, style), text(f"{row.metric}: {some(ids, 12)}")


def _flips(decision: Decision) -> Iterator[tuple[Text, Text]]:
    """Each flipped case once under a label, with the counts of the first metric that has it."""
    styles = {
        "regressed": "red",
        "drifted": "red",
        "unconfirmed": "yellow",
        "flaky": "yellow",
        "fixed": "green",
    }
    worse_first = sorted(decision.flips, key=lambda flip: flip.direction)
    quoted = {(case, rule.metric) for rule in decision.rules for case in rule.quoted}
    listed = {(f.case, f.direction) for f in worse_first if (f.case, f.metric) in quoted}
    for label, style in styles.items():
        flips: dict[str, Flip] = {}
        for flip in worse_first:
            if flip.label == label and (flip.case, flip.direction) not in listed:
                flips.setdefault(flip.case, flip)
                listed.add((flip.case, flip.direction))
        lines = [f"{id} ({flip.counts})" for id, flip in list(flips.items())[:_MOST_FLIPS]]
        lines += [f"and {len(flips) - _MOST_FLIPS:,} more"] * (len(flips) > _MOST_FLIPS)
        if lines and label == "unconfirmed":
            lines.append(
                _NOT_NEEDED if decision.verdict in (Verdict.PASS, Verdict.BLOCK) else _TOO_FEW
            )
        if lines:
            yield text(label, style), text("\n".join(lines))
    graded = [name for name, metric in decision.candidate.metrics.items() if metric.passed is None]
    yield from _moved(decision, graded)


def _changes(result: Comparison) -> Iterator[RenderableType]:
    for change in result.changes:
        yield text(change.name, "bold") + brief(f": {change.baseline} -> {change.candidate}")
        lines = change.diff.rstrip().split("\n") if change.diff else []
        for line in lines[:_MOST_DIFF_LINES]:
            yield brief(f"  {line}", 230, {"+": "green", "-": "red"}.get(line[:1], "dim"))
        if len(lines) > _MOST_DIFF_LINES:
            yield text(f"  and {len(lines) - _MOST_DIFF_LINES:,} more lines, in --json", "dim")
    if result.other_files:
        yield text("other files that the agent may use", "bold") + brief(
            f": {some(result.other_files)}"
        )
