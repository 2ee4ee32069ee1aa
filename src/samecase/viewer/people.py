"""The review queue, and labelling for calibration."""

import re
from collections import Counter
from typing import NamedTuple

from starlette.datastructures import QueryParams

from samecase.commands.judge.choice import chosen_judge, judged_run, judges
from samecase.commands.judge.sample import to_label
from samecase.commands.labels import Label, save_label
from samecase.commands.record import author
from samecase.commands.review.decide import record_decision
from samecase.commands.review.queue import awaiting
from samecase.commands.show import telling_trials
from samecase.commands.verdict import find_check
from samecase.commands.workspace import Workspace
from samecase.datasets import parse_json
from samecase.errors import UsageError
from samecase.evaluators import Judge
from samecase.evaluators.parts import Part
from samecase.gate import Decision, RuleResult
from samecase.model import Case, Trial
from samecase.report.pages.rendering import url
from samecase.viewer.page import Page, Redirect, chosen_run, numbers

_MOST_CASES = 25


def _exact(form: QueryParams, name: str) -> str:
    """Names travel as JSON, since a browser would change their line ends and control characters."""
    return str(parse_json(form.get(name, '""'), name))


def _chosen_check(workspace: Workspace, query: QueryParams) -> str | None:
    """A check's id or a candidate's. Any site can link here, so nothing else is passed on."""
    if not (id := query.get("check")):
        return chosen_run(workspace, query)
    if all(check.id != id for check in workspace.store.checks()):
        raise UsageError(f"There is no check {id!r} in this store. Choose one under Runs.")
    return id


class Awaiting(NamedTuple):
    rule: RuleResult
    cases: list[tuple[Case, list[Trial | None]]]
    more: int


def queue(workspace: Workspace, query: QueryParams) -> Page:
    """From the verdict as it is stored. Judging again is slow, and would make it the latest."""
    store = workspace.store
    decision = store.decision(find_check(workspace, _chosen_check(workspace, query)), Decision)
    stored = {manifest.id: manifest for manifest in store.manifests()}
    sides = [decision.baseline.run, decision.candidate.run]
    manifests = [stored[id] for id in sides if id in stored]
    items = []
    for rule, ids in awaiting(decision.rules):
        runs = [store.run(manifest, only=ids[:_MOST_CASES]) for manifest in manifests]
        cases = runs[-1].dataset.cases
        shown = [id for id in ids[:_MOST_CASES] if id in cases]
        rows = [(cases[id], telling_trials(runs, id, rule.metric)) for id in shown]
        items.append(Awaiting(rule, rows, len(ids) - len(rows)))
    values = {
        "decision": decision,
        "manifests": manifests,
        "items": items,
        "author": author(workspace, None),
    }
    return Page("review", values)


def decide(workspace: Workspace, form: QueryParams) -> Redirect:
    if form.get("decision") not in ("approve", "reject"):
        raise UsageError("Approve or reject.")
    check = _chosen_check(workspace, form)
    record_decision(
        workspace,
        approved=form["decision"] == "approve",
        case=_exact(form, "case") or None,
        rule=_exact(form, "rule"),
        reason=form.get("reason", ""),
        by=form.get("by", ""),
        run=check,
        # A page from before must not override what has become a block since.
        only_if_awaited=True,
    )
    return Redirect(url("/review", run=form.get("run"), check=form.get("check")))


def next_to_label(workspace: Workspace, query: QueryParams) -> Page:
    if not (tables := judges(workspace)):
        raise UsageError(
            "Here you label outputs without seeing a judge's verdicts, to learn how far it can be "
            'trusted. Add an evaluator with `use = "judge"` to the suite, and run it.'
        )
    usable = [name for name in tables if name in workspace.suite.metrics]
    name = chosen_judge(workspace, query.get("judge") or next(iter(usable), None))
    run, table = judged_run(workspace, name, chosen_run(workspace, query)), tables[name]
    left = to_label(workspace, name, run)
    labels = [x for x in workspace.store.records("label", Label).values() if x.metric == name]
    latest = [t for x in labels if x.run == run.id and (t := run.trial(x.case, x.trial))][-1:]
    shown = latest if latest and "again" in query else left[:1]
    values = {
        "judge": name,
        "judges": usable,
        "run": run.id,
        "levels": table.levels,
        "done": Counter(label.human for label in labels),
        "left": len(left),
        "trial": shown[0] if shown else None,
        "can_go_back": bool(latest) and "again" not in query,
    }
    for trial in shown:
        judge = Judge(name, table, table.rubric_text(workspace.suite.folder))
        case, trace = run.dataset.cases[trial.case_id], workspace.store.traces(run.id, trial)[-1]
        whole = Part(case, trial.output, trace, trial.conversation, trial.state)
        rubric = "\n\n".join([judge.rubric(case), *table.criteria.values()])
        rubric = re.sub(r"\n(?=[a-z])", " ", rubric)  # It was wrapped for an editor.
        values |= {"rubric": rubric, "material": judge.material(whole)}
    return Page("label", values)


def label(workspace: Workspace, form: QueryParams) -> Redirect:
    name, case = chosen_judge(workspace, _exact(form, "judge")), _exact(form, "case")
    run = judged_run(workspace, name, chosen_run(workspace, form))
    levels = judges(workspace)[name].levels
    level, number = [*numbers(form, "level"), len(levels)][0], [*numbers(form, "trial"), -1][0]
    if level >= len(levels) or not run.trial(case, number):
        raise UsageError("That trial or verdict does not exist. Open the page again.")
    save_label(workspace, Label(run.id, case, number, name, levels[level]))
    return Redirect(url("/label", judge=name, run=run.id))
