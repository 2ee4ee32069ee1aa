"""`same_as_baseline`: which outputs have changed for good, and which only vary.

The first pass picks the fields that differ. Only fresh trials decide on them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from samecase.compare.behaviour import is_reached, is_unreached
from samecase.compare.comparers import NO_OUTPUTS
from samecase.compare.fields import (
    Path,
    is_of_a_tool,
    name_of,
)
from samecase.compare.readings import BASELINE, CANDIDATE, SIDES
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Evidence, Extent, Settings, Want
from samecase.gate.findings import Finding
from samecase.gate.procedures.sameness_case import FRESH_PAIRS, PAIRS_FOR_ALL, CaseOutputs, Standing
from samecase.gate.procedures.tolerance import deeper, depth_for
from samecase.gate.rules import DEFAULT_TOLERANCE
from samecase.model import Metric, Verdict
from samecase.stats.flips import at_least
from samecase.stats.losses import Loss
from samecase.stats.power import allowed_losses, loss_to_catch, trials_to_catch
from samecase.stats.samples import shuffled_error, z_for

CHANGES = "changes"
ADD_A_JUDGE = (
    "To compare free text, add a judge to the suite:\n"
    '[evaluators.better]\nuse = "pairwise"\nmodel = "anthropic:claude-haiku-4-5"\n'
    'rubric = "Which reply helps the user more?"'
)
_LONGEST_TEXT = 4000
_OFTEN = 0.34
_FALSE_ALARMS, _FALSE_ALARMS_AT_LAST = 0.005, 0.02
_STEADY_BY_CHANCE = 1 / 8
"""At most, the chance that noise alone repeats the first pass in two fresh pairs."""


def decide_sameness(clause: Clause, evidence: Evidence, settings: Settings) -> Finding:
    runs = evidence.pairs.runs
    if not all(run.has_output(trial) for run in runs for trial in run.first_pass_trials()):
        return Finding(clause, Verdict.INVALID, NO_OUTPUTS, clause.cases)
    cases = [CaseOutputs(id, evidence, settings) for id in clause.cases]
    if not any(any(side) for case in cases for side in case.first.sides):
        field = evidence.metric.field
        reason = f"no output has {field}" if field else "no case has an output on both sides"
        return Finding(clause, Verdict.INVALID, reason, clause.cases)
    wanted = _settle([case for case in cases if case.standing == "open"])
    unreached = _unreached(cases, evidence, settings)
    depth = trials_to_catch(loss_to_catch(DEFAULT_TOLERANCE, len(cases)))
    for on_the_same_replies in (True, False):
        _find_rare_changes(unreached, on_the_same_replies=on_the_same_replies)
    found: dict[Standing, list[str]] = defaultdict(list)
    for case in cases:
        found[case.standing].append(case.id)
    allowed = _allowed(clause)
    changed = f"{len(found['changed']):,} of {count(len(cases), 'output')} changed"
    changed += f". The rule allows {allowed}" if allowed else ""

    # A person decides on all changes at once, so a review waits until every case is settled.
    is_waiting = wanted and settings.rerun and clause.rule.on_fail != "block"
    spare = allowed - len(found["changed"])
    unjudged = None if is_waiting else _unjudged(clause, cases, evidence, settings, spare)
    if spare < 0 and not is_waiting:
        ids = found["changed"] + found["open"]
        if unjudged and clause.rule.on_fail != "block":
            ids, changed = [*ids, *unjudged.cases], f"{changed}; {unjudged.reason}"
        return Finding(clause, Verdict.BLOCK, changed, ids, kind=CHANGES)
    if found["open"]:
        ids = found["changed"] + found["open"]
        reason = (
            f"{count(len(ids), 'output')} differed, with too few trials to tell that from noise"
        )
        return Finding(clause, Verdict.REVIEW, reason, ids, wanted, kind=CHANGES)
    if len(found["changed"] + found["missing"]) > allowed:
        reason = f"a trial is missing for {some(found['missing'], 3)}, and its output may differ"
        return Finding(clause, Verdict.INVALID, reason, found["missing"])
    if doubt := unjudged or _doubt(clause, cases, found, spare):
        return doubt
    if thin := _now_and_then(clause, cases, evidence, settings, spare):
        return thin
    if not settings.is_quick and (
        more := frozenset().union(*(c.further(depth) for c in unreached))
    ):
        reason = "each case needs more trials, to show a change that comes and goes"
        return Finding(clause, Verdict.REVIEW, reason, wanted=more, is_deepening=True)
    return _passed(clause, cases, found, changed, allowed)


def _unreached(
    cases: Sequence[CaseOutputs], evidence: Evidence, settings: Settings
) -> list[CaseOutputs]:
    """Of those that show no change so far. More trials of them cost no model call."""
    if settings.deterministic or not settings.repeats_replies:
        return []
    quiet = (case for case in cases if case.standing in ("same", "noise"))
    return [case for case in quiet if is_unreached(evidence.pairs.runs, case.id)]


def _now_and_then(
    clause: Clause, cases: Sequence[CaseOutputs], evidence: Evidence, settings: Settings, spare: int
) -> Finding | None:
    """In a small suite, one pass would often miss a change that the model makes half the time.

    So the sequential test compares how often each side's new trials leave the baseline's first.
    """
    runs, to_catch = evidence.pairs.runs, loss_to_catch(DEFAULT_TOLERANCE, len(cases)) + spare
    depth = depth_for(to_catch)
    if settings.deterministic or settings.is_quick or depth <= runs[CANDIDATE].manifest.repeats:
        return None
    noisy = [
        case
        for case in cases
        if case.standing in ("same", "noise")
        and case.asks_a_model
        and not is_unreached(runs, case.id)
    ]
    while noisy:
        if wanted := frozenset().union(*(case.further(depth) for case in noisy)):
            reason = "each case needs more trials, to show a change that comes and goes"
            return Finding(clause, Verdict.REVIEW, reason, wanted=wanted, is_deepening=True)
        losses = {case.id: case.loss(depth) for case in noisy}
        total = Loss.total(losses.values())
        ids = sorted((id for id in losses if losses[id].size > 0), key=lambda id: -losses[id].size)
        proved = [id for id in ids if losses[id].is_past(0, chances=len(noisy))]
        if len(proved) > spare or total.is_past(spare, chances=1):
            ids = proved if len(proved) > spare else ids
            reason = f"in {count(len(ids), 'case')}, the candidate often gives another output"
            return Finding(clause, Verdict.BLOCK, reason, ids, kind=CHANGES)
        is_bounded = total.at_most(depth) < max(
            to_catch, total.least_to_decide(spare, depth, chances=1)
        )
        if is_bounded and sum(losses[id].size > _OFTEN for id in ids) <= spare:
            break
        depth = deeper(depth)
    return None


def _find_rare_changes(unreached: Sequence[CaseOutputs], *, on_the_same_replies: bool) -> None:
    """On the same replies, a difference that repeats and that the baseline lacks is the code's.

    A rerun that sent a new request has the model's noise, so those count only if they are many.
    """
    unusual = {case: case.unusual(on_the_same_replies=on_the_same_replies) for case in unreached}
    before, after = (sum((own[side] for own in unusual.values()), Counter()) for side in SIDES)
    for path, times in after.items():
        cases = [case for case, own in unusual.items() if own[CANDIDATE][path]]
        is_proved = at_least(times, times + before[path], 0.5) <= _FALSE_ALARMS
        # A duration is now and then far from the others, on either side.
        is_new = times > 1 and not before[path] and not cases[0].may_have_a_duration_at(path)
        for case in cases if is_proved or (is_new and on_the_same_replies) else ():
            case.standing = "changed"


def _settle(cases: Sequence[CaseOutputs]) -> frozenset[Want]:
    """Gives the trials that the next look needs, if some case is still open."""
    chances = 0
    for pairs in FRESH_PAIRS:
        open = [case for case in cases if case.standing == "open"]
        if wanted := frozenset().union(*(case.absent(pairs) for case in open)):
            return wanted
        if pairs > PAIRS_FOR_ALL:
            chances = chances or len(open)
        level = _FALSE_ALARMS_AT_LAST if pairs == FRESH_PAIRS[-1] else _FALSE_ALARMS
        for case in open:
            case.look(pairs, level / max(1, chances))
        steady = [case for case in open if case.is_steady] if pairs == PAIRS_FOR_ALL else []
        # So many cannot be chance, and proving each one would only cost more.
        if at_least(len(steady), len(open), _STEADY_BY_CHANCE) <= _FALSE_ALARMS / 50:
            for case in steady:
                case.standing = "changed"
    return frozenset()


def _allowed(clause: Clause) -> int:
    rule, share = clause.rule, 0.0
    if clause.requirement == "tolerance" and rule.tolerance:
        share = rule.tolerance.amount
    elif clause.requirement == "limit":
        share = 1 - (rule.min or 0)
    return allowed_losses(share, len(clause.cases))


def _doubt(
    clause: Clause, cases: Sequence[CaseOutputs], found: dict[Standing, list[str]], spare: int
) -> Finding | None:
    """Why there is no pass, although few enough outputs changed for good."""
    if len(ids := found["drifted"]) > spare:
        reason = (
            f"the baseline itself has changed: on {count(len(ids), 'case')} ({some(ids, 3)}), it "
            "no longer gives its stored output. The cause is outside both sides, as with a change "
            "of the provider's model, or a key that is not set"
        )
        return Finding(clause, Verdict.REVIEW, reason, ids, kind="drift")
    if len(ids := found["crashed"]) > spare:
        return Finding(
            clause, Verdict.REVIEW, f"both sides crashed on {some(ids)}", ids, kind="crashed"
        )
    noisy = [case for case in cases if case.standing == "noise"]
    if finding := _varying_more(clause, noisy, spare):
        return finding
    if len(keys := [case.passing_key for case in cases if case.passing_key]) > spare:
        reason = (
            f"samecase cannot compare {count(len(keys), 'output')}: each trial has keys that no "
            f"other has, such as {name_of(keys[0])}. Return their values as a list"
        )
        return Finding(clause, Verdict.REVIEW, reason, extent=Extent(), kind="passing keys")
    if len(blind := _with_only_free_text(cases)) > spare:
        names = list(dict.fromkeys(name_of(path) for case in blind for path in case.free_text))
        where = f" in {count(len(blind), 'case')}" if len(blind) < len(cases) else ""
        reason = (
            f"samecase cannot tell whether anything changed{where}: {some(names)} is different in "
            "every trial, also in the baseline"
        )
        return Finding(
            clause, Verdict.REVIEW, reason, extent=Extent(), kind="free text", advice=ADD_A_JUDGE
        )
    return None


def _unjudged(
    clause: Clause, cases: Sequence[CaseOutputs], evidence: Evidence, settings: Settings, spare: int
) -> Finding | None:
    """Free text that may well have changed, and that nothing reads."""
    runs = evidence.pairs.runs
    judges = [metric for metric in runs[CANDIDATE].manifest.metrics.values() if metric.is_judge]
    texts = {
        case: paths
        for case in cases
        if case.standing != "changed"
        and (paths := [path for path in case.free_text if not _is_judged(path, judges)])
    }
    unread = [
        case for case in texts if is_reached(runs, case.id) or settings.asks_otherwise(case.id)
    ]
    why = "the candidate sent the model another request"
    if not unread and (unread := _with_texts_of_another_kind(list(texts))):
        why = "each side's texts are more like each other than like the other side's"
    if len(unread) <= max(0, spare):
        return None
    names = list(dict.fromkeys(name_of(path) for case in unread for path in texts[case]))
    reason = (
        f"in {count(len(unread), 'case')}, {why}, and nothing judges the free text in {some(names)}"
    )
    ids = [case.id for case in unread]
    return Finding(clause, Verdict.REVIEW, reason, ids, kind=CHANGES, advice=ADD_A_JUDGE)


def _is_judged(path: Path, judges: Sequence[Metric]) -> bool:
    """Where the answer is judged, the wording of a search or the like needs no person."""
    name = f".{name_of(path)}."
    return any(
        not judge.field or is_of_a_tool(path) or f".{judge.field}." in name for judge in judges
    )


def _with_texts_of_another_kind(cases: Sequence[CaseOutputs]) -> list[CaseOutputs]:
    """Two texts of each side make three pairings. With no change, each is as often the closest."""
    if not cases:
        return []
    from rapidfuzz.distance.Indel import normalized_similarity as alike

    def is_apart(case: CaseOutputs) -> bool:
        (a, b), (c, d) = ([text[:_LONGEST_TEXT] for text in side[:2]] for side in case.texts[0])
        return alike(a, b) + alike(c, d) > max(alike(a, c) + alike(b, d), alike(a, d) + alike(b, c))

    apart = list(filter(is_apart, cases))
    return list(cases) if at_least(len(apart), len(cases), 1 / 3) <= _FALSE_ALARMS else []


def _varying_more(clause: Clause, noisy: Sequence[CaseOutputs], spare: int) -> Finding | None:
    """No single case shows a change that is spread thinly over many."""
    tested = [(case, *case.agreement) for case in noisy if case.agreement]
    gaps = {case.id: fmean(before) - fmean(after) + case.lean for case, before, after in tested}
    error = math.hypot(
        *(shuffled_error(before, after) for _, before, after in tested),
        *(case.lean for case in noisy),
    )
    if (gap := sum(gaps.values())) <= max(spare, z_for(_FALSE_ALARMS) * error):
        return None
    ids = [id for id in gaps if gaps[id] > 0]
    reason = (
        f"outputs change now and then: the candidate gave an unusual output more often than the "
        f"baseline in {count(len(ids), 'case')}, and less often in "
        f"{sum(own < 0 for own in gaps.values()):,}"
    )
    return Finding(clause, Verdict.BLOCK, reason, ids, extent=Extent(gap, 3 * error), kind="varies")


def _with_only_free_text(cases: Sequence[CaseOutputs]) -> list[CaseOutputs]:
    """A field says nothing about the answers if it never varies, or only repeats the case."""
    if not any(case.free_text for case in cases):
        return []
    compared = {
        case: {p: v for p, v in fields.items() if p not in case.free_text}
        for case in cases
        for fields in case.first.sides[BASELINE][:1]
    }
    values = defaultdict(set)
    origins: dict[Path, set[Path]] = {}  # A choice among the inputs has no one place of origin.
    for case, fields in compared.items():
        for path, value in fields.items():
            values[path].add(value)
            if origins.get(path, True):
                places = case.places_of(value)
                origins[path] = origins.get(path, places) & places
    telling = {path for path, own in values.items() if len(own) > 1 and not origins[path]}
    return [case for case in compared if case.free_text and telling.isdisjoint(compared[case])]


def _passed(
    clause: Clause,
    cases: Sequence[CaseOutputs],
    found: dict[Standing, list[str]],
    reason: str,
    allowed: int,
) -> Finding:
    if varying := Counter(path for case in cases for path in case.free_text):
        names = some([name_of(path) for path, _ in varying.most_common()], 3)
        reason = f"apart from the free text in {names}, which was not compared, {reason}"
    if noisy := sum(case.standing == "noise" and bool(case.agreement) for case in cases):
        reason += f"; {noisy:,} gave mixed results"
    size = f"{count(allowed + 1, 'output')} or more" if allowed else "Any output"
    catches = f"{size} that changed in every trial would have been caught."
    if not varying:
        return Finding(clause, Verdict.PASS, reason, catches=catches)
    left_out = some([f"{name_of(p)} in {count(n, 'case')}" for p, n in varying.most_common()], 3)
    catches += f" Not compared, since it is different in every trial: {left_out}."
    return Finding(clause, Verdict.PASS, reason, catches=catches, advice=ADD_A_JUDGE)
