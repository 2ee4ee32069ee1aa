"""The review queue, and labelling for calibration."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from samecase.check.records import find_check
from samecase.commands.judge.choice import Judged, all_judged, chosen_judge, judged_by
from samecase.commands.judge.labels import labels_for, save_label, to_label
from samecase.commands.record import author
from samecase.commands.review.decide import Subject, record_decision
from samecase.commands.review.queue import awaiting, groups_of
from samecase.commands.show import telling_trials
from samecase.compare.agreement import among_people
from samecase.compare.comparers import with_comparers
from samecase.compare.queue import Alike
from samecase.content import digest
from samecase.datasets import parse_json
from samecase.errors import UsageError
from samecase.gate import RuleResult
from samecase.ledger import entry_id
from samecase.model import Case, Check, Label, Manifest, Run, Trial
from samecase.report.pages.rendering import url
from samecase.report.text import command, suite_option
from samecase.viewer import verdicts
from samecase.viewer.page import Empty, Page, Redirect, chosen_check, chosen_run, numbers
from samecase.workspace import Workspace

_MOST_CASES = 25
_MOST_IN_A_GROUP = 200
_MOST_LABELS = 10
LABELLED = "samecase-labelled"
"""The cookie that lists this browser's latest labels, since two people may share a name."""
_MOST_LABELLED = 50


def _exact(form: QueryParams, name: str) -> str:
    """Names travel as JSON, since a browser would change their line ends and control characters."""
    return str(parse_json(form.get(name, '""'), name))


def _check_of(workspace: Workspace, query: QueryParams) -> Check:
    """Any site can link here, so only the ids of what is stored are passed on."""
    named = chosen_check(workspace, query)
    if not (named or "run" in query or any(check.verdict for check in workspace.store.checks())):
        raise Empty("There is no verdict yet. Run `samecase check`.")
    return find_check(workspace, named.id if named else chosen_run(workspace, query))


Shown = tuple[Case, list[Trial | None]]


class Awaiting(NamedTuple):
    rule: RuleResult
    groups: list[tuple[Alike, list[Shown]]]
    cases: list[Shown]
    more: int


def queue(workspace: Workspace, query: QueryParams) -> Page:
    standing = verdicts.standing(workspace, check := _check_of(workspace, query))
    decision = standing.decision
    stored = {manifest.id: manifest for manifest in workspace.store.manifests()}
    manifests = [stored[id] for id in check.runs if id in stored]
    awaited = {(rule.rule, id) for rule, ids in awaiting(decision.rules) for id in ids}
    entries = {entry_id(n): e for n, e in reversed(workspace.suite.ledger.decisions().items())}
    ended = {
        id
        for id, entry in entries.items()
        if entry.approved
        and any((seen.rule, case) in awaited for seen in entry.seen or () for case in seen.cases)
    }
    decided = {
        id: entry
        for id, entry in entries.items()
        if entry.fingerprint == decision.candidate.fingerprint or id in ended
    }
    where = suite_option(workspace.suite.path)
    values = {
        "standing": standing,
        "decision": decision,
        "address": verdicts.address,
        "manifests": manifests,
        "metrics": manifests[-1].metrics | check.comparers if manifests else {},
        "items": [
            _awaiting(workspace, check, manifests, *item) for item in awaiting(decision.rules)
        ],
        "decided": decided,
        "ended": ended,
        "confirmed": query.get("decided"),
        "undo": lambda id: command("review", "undo", id, *where),
        "author": author(workspace, query.get("by")),
    }
    return Page("review", values)


def _awaiting(
    workspace: Workspace,
    check: Check,
    manifests: Sequence[Manifest],
    rule: RuleResult,
    ids: list[str],
) -> Awaiting:
    is_compared = rule.metric in check.comparers and len(manifests) == 2
    runs: Sequence[Run] = [
        workspace.store.run(m, only=ids if is_compared else ids[:_MOST_CASES]) for m in manifests
    ]
    groups = []
    if is_compared:
        runs = pair = with_comparers((runs[0], runs[1]), check.comparers)
        groups = groups_of(pair, rule.metric, ids)

    def shown(ids: Sequence[str]) -> list[Shown]:
        cases = runs[-1].dataset.cases
        return [(cases[id], telling_trials(runs, id, rule.metric)) for id in ids if id in cases]

    grouped = {id for alike in groups for id in alike.cases}
    single = [id for id in ids if id not in grouped]
    return Awaiting(
        rule,
        [
            (alike, shown(alike.cases[: _MOST_IN_A_GROUP if alike.needs_samples else _MOST_CASES]))
            for alike in groups[:_MOST_CASES]
        ],
        shown(single[:_MOST_CASES]),
        len(single[_MOST_CASES:]) + sum(len(alike.cases) for alike in groups[_MOST_CASES:]),
    )


def decide(workspace: Workspace, form: QueryParams) -> Redirect:
    if form.get("decision") not in ("approve", "reject"):
        raise UsageError("Approve or reject.")
    if not (form.get("reason", "").strip() and form.get("by", "").strip()):
        raise UsageError("A decision needs a reason and your name. Go back, and fill in both.")
    check, slice = _check_of(workspace, form), parse_json(form.get("slice", "null"), "slice")
    subject = Subject(
        case=_exact(form, "case") or None,
        rule=_exact(form, "rule"),
        group=form.get("group"),
        slice=slice if isinstance(slice, dict) else None,
        size=next(iter(numbers(form, "size")), None),
    )
    after = record_decision(
        workspace,
        subject,
        approved=form["decision"] == "approve",
        reason=form["reason"],
        by=form["by"],
        check=check.id,
        keep="keep" in form,
        only_if_awaited=True,
    )
    place = "".join(f"#item-{at}" for at in numbers(form, "at")[:1])
    return Redirect(url("/review", check=check.id, decided=after.decision) + place)


def _judged(workspace: Workspace, name: str | None, query: QueryParams) -> Judged:
    judge, check = chosen_judge(workspace, name), chosen_check(workspace, query)
    reference = check.id if check else chosen_run(workspace, query)
    if reference:
        return judged_by(workspace, judge, reference)
    if found := next(all_judged(workspace, judge), None):
        return found
    raise Empty(f"Today's version of {judge.metric.name} has scored nothing. Run `samecase check`.")


def _place(judged: Judged) -> dict[str, str]:
    return {"judge": judged.judge.metric.name, "check" if judged.baseline else "run": judged.id}


def _choices(judged: Judged, trial: Trial) -> dict[str, str]:
    """The label that each button gives."""
    if not judged.baseline:
        return {level: level for level in judged.judge.levels}
    return {f"{place} is better": side for place, side in judged.sides(trial).items()} | {
        "tie": "tie"
    }


def next_to_label(workspace: Workspace, query: QueryParams) -> Page:
    if not (judges := list(workspace.suite.evaluators.judges)):
        raise Empty(
            "Here you label outputs without seeing a judge's verdicts, to learn how far it can be "
            'trusted. Add an evaluator with `use = "judge"` to the suite, and run it.'
        )
    judged = _judged(workspace, query.get("judge") or judges[0], query)
    labels, by = labels_for(workspace, judged.judge), author(workspace, query.get("by"))
    own = {output: given[by] for output, given in labels.items() if by in given}
    trials = {judged.output(trial): trial for trial in judged.trials()} if own else {}
    recent = [
        output
        for output in sorted(own, key=lambda output: own[output].at)[::-1]
        if output in trials
    ]
    labelled = query.get("labelled", "").split("_")
    mine = [output for output in recent if _stamp(own[output]) in labelled] or recent
    left, again = to_label(judged, own), query.get("again")
    again = mine[0] if again == "1" and mine else again
    trial = trials.get(again or "") or next(iter(left), None)
    earlier = mine[mine.index(again) + 1 :] if again in mine else mine
    values: dict[str, Any] = {
        "place": _place(judged),
        "judges": judges,
        "judged": judged,
        "author": by,
        "done": Counter(label.human for label in own.values()),
        "left": len(left),
        "trial": trial,
        "is_taken": False,
        "recent": [(output, own[output]) for output in earlier[:_MOST_LABELS]],
        "people": among_people([[x.human for x in given.values()] for given in labels.values()]),
        "disputes": [
            (output, list(labels[output].values()))
            for output in recent
            if len({label.human for label in labels[output].values()}) > 1
        ],
    }
    if trial:
        rubric = judged.judge.rubric_for_people(judged.run.dataset.cases[trial.case_id])
        values |= {
            "rubric": re.sub(r"\n(?=[a-z])", " ", rubric),  # It was wrapped for an editor.
            "material": judged.material(workspace.store, trial),
            "choices": _choices(judged, trial),
            "given": own[again].human if again in own else None,
            "replaces": _stamp(own[again]) if again in own else "",
            "output": judged.output(trial),
        }
    return Page("label", values)


def _stamp(label: Label) -> str:
    """Tells this label from any that replaces it."""
    return digest([label.output, label.by, label.at])[:8]


def label(workspace: Workspace, form: QueryParams) -> Redirect | Page:
    judged = _judged(workspace, _exact(form, "judge"), form)
    trial = judged.run.trial(_exact(form, "case"), [*numbers(form, "trial"), -1][0])
    choices = list(_choices(judged, trial).values()) if trial else []
    if not trial or (level := [*numbers(form, "level"), len(choices)][0]) >= len(choices):
        raise UsageError("That trial or verdict does not exist. Open the page again.")
    by, output = author(workspace, form.get("by")), judged.output(trial)
    workspace.lock("labels")
    earlier = labels_for(workspace, judged.judge).get(output, {}).get(by)
    # Only the page that showed a label may replace it.
    if earlier and form.get("replaces") != _stamp(earlier):
        if earlier.human == choices[level]:
            return Redirect(url("/label", **_place(judged)))
        page = next_to_label(workspace, QueryParams(_place(judged), by=by, again=output))
        # The other label stays hidden, so that it does not sway this person.
        page.values.update(is_taken=True, given=None, replaces="", recent=[], disputes=[])
        return page._replace(status=409)
    saved = save_label(workspace.store, judged, trial, choices[level], by)
    labelled = [_stamp(saved), *form.get("labelled", "").split("_")][:_MOST_LABELLED]
    return Redirect(url("/label", **_place(judged)), ((LABELLED, "_".join(labelled)),))
