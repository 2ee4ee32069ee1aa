"""`review`: what awaits a person."""

from collections import defaultdict
from collections.abc import Sequence

from samecase.check.records import checked_runs, find_check
from samecase.check.verdict import LoadedCheck
from samecase.compare.behaviour import Runs
from samecase.compare.comparers import for_people, outputs_of
from samecase.compare.fields import TOOLS, is_of_a_tool, name_of
from samecase.compare.queue import Alike, Answer, Exhibit, Pending, Queue
from samecase.compare.readings import SIDES
from samecase.content import digest, excerpt
from samecase.errors import UsageError, some
from samecase.gate import Decision, RuleResult
from samecase.model import Metric, Trial, Verdict
from samecase.model.scores import SAME_AS_BASELINE
from samecase.privacy import Secrets
from samecase.workspace import Workspace

_LONGEST_VALUE = 80


def load_check(workspace: Workspace, name: str | None) -> LoadedCheck:
    """The latest check, the one with that id, or the latest one of that candidate."""
    check = find_check(workspace, name)
    runs = checked_runs(workspace, check)
    if runs[1].is_file:
        raise UsageError(f"{check.candidate} has no fingerprint that a decision could be tied to.")
    return LoadedCheck.of_stored(workspace, check, runs)


def awaiting(results: Sequence[RuleResult]) -> list[tuple[RuleResult, list[str]]]:
    """Each rule that awaits a person, with its open cases. A slice's are not listed again."""
    found: dict[int, tuple[RuleResult, list[str]]] = {}
    listed: set[tuple[str, str]] = set()
    for at, rule in sorted(enumerate(results), key=lambda pair: not pair[1].slice):
        if (ids := rule.awaited) is not None:
            found[at] = rule, [id for id in ids if (rule.rule, id) not in listed]
            listed.update((rule.rule, id) for id in ids)
    return [found[at] for at in sorted(found)]


def groups_of(runs: Runs, metric: str, ids: Sequence[str]) -> list[Alike]:
    """Each case is in one group, so that a decision covers no change that it does not name."""
    known = runs[1].manifest.metrics.get(metric)
    if not known or known.use != SAME_AS_BASELINE:
        return []
    alike, outputs = defaultdict(list), {id: outputs_of(runs, id, known) for id in ids}
    for id in ids:
        alike[outputs[id].description].append(id)
    return [
        Alike(
            group=digest([metric, description])[:6],
            description=description,
            cases=cases,
            needs_samples=not outputs[cases[0]].names_its_values,
        )
        for description, cases in sorted(alike.items(), key=lambda pair: -len(pair[1]))
        if description
    ]


def review_queue(workspace: Workspace, name: str | None = None) -> Queue:
    loaded = load_check(workspace, name)
    return queue_of(loaded, loaded.ruling().rules)


def decide_again(workspace: Workspace, before: LoadedCheck) -> Queue:
    """With the ledger as it is now. The check keeps the new verdict."""
    check, store = before.check, workspace.store
    loaded = LoadedCheck.of_stored(workspace, check, before.runs)
    stored, decision = store.decision(check, Decision), loaded.decision()
    decision.calls, decision.spent, decision.stopped = stored.calls, stored.spent, stored.stopped
    decision.reached_a_limit, decision.controls = stored.reached_a_limit, stored.controls
    decision.model_calls, check.verdict = stored.model_calls, decision.verdict
    store.save_check(check, decision, as_latest=False)
    return queue_of(loaded, decision.rules)


def queue_of(loaded: LoadedCheck, results: Sequence[RuleResult]) -> Queue:
    baseline, candidate = runs = loaded.compared
    return Queue(
        baseline=baseline.id,
        candidate=candidate.id,
        fingerprint=candidate.manifest.variant.fingerprint,
        verdict=Verdict.worst(result.verdict for result in results),
        check=loaded.check.id,
        items=[
            Pending(
                rule=rule.rule,
                metric=rule.metric,
                slice=rule.slice,
                reason=rule.reason,
                cases=[_exhibit(id, rule.metric, runs, loaded.runs) for id in cases],
                groups=groups_of(runs, rule.metric, cases),
            )
            for rule, cases in awaiting(results)
        ],
        notes=[
            f"{rule.rule} needs more trials, and no decision. The next `samecase check` runs them."
            for rule in results
            if rule.needs_only_trials
        ],
    )


def _calls(trial: Trial) -> str:
    endings = [f"a model call: {ending}" for ending in dict.fromkeys(trial.bad_endings or ())]
    tools = [
        f"{call.name}({excerpt(call.input, 60) if call.input else ''})"
        for call in trial.tools or ()
    ]
    done = {"it called": tools, "it sent": trial.writes}
    return "; ".join([*endings, *(f"{verb} {some(own)}" for verb, own in done.items() if own)])


def _details(runs: Runs, real: Runs, case_id: str, metric: Metric | None) -> list[str]:
    """For each side, the changed values that its output does not show, such as a tool's."""
    if not (metric and metric.use == SAME_AS_BASELINE):
        return ["", ""]
    changes = outputs_of(runs, case_id, metric).changes
    unseen = {
        path: shift
        for path, shift in changes.items()
        if shift.hides_a_value or (is_of_a_tool(path) and path != TOOLS)
    }
    shifts = for_people(unseen, real, case_id, metric).items()
    return [
        some([f"{name_of(path)} = {shift[side][:_LONGEST_VALUE]}" for path, shift in shifts], 3)
        for side in SIDES
    ]


def _exhibit(case_id: str, metric: str, runs: Runs, real: Runs) -> Exhibit:
    baseline, candidate = runs
    known = candidate.manifest.metrics.get(metric)
    before, after = _details(runs, real, case_id, known)

    def side(trial: Trial | None, details: str) -> Answer | None:
        if not trial:
            return None
        if known and (score := trial.scores.get(metric)):
            reason = details or score.reason or trial.error or ""
            return Answer(output=trial.judged_by(known), score=score.value, reason=reason)
        value = getattr(trial, metric, None)
        return Answer(output=trial.output, score=value, reason=trial.error or _calls(trial))

    case = Secrets().scrub_case(candidate.dataset.cases[case_id])
    return Exhibit(
        case=case_id,
        input=case.asked,
        expected_output=case.expected_output if case.has_expectation else None,
        baseline=side(baseline.telling_trial(case_id, metric, best=True), before),
        candidate=side(candidate.telling_trial(case_id, metric, best=False), after),
    )
