"""`check`: the first pass, then whatever the gate asks for, then the verdict."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from samecase.commands.contract import require_appended, require_recorded
from samecase.commands.first_pass import finish, first_pass
from samecase.commands.gate import judge, require_whole
from samecase.commands.gate_context import standing
from samecase.commands.langfuse.best_effort import BestEffortSync
from samecase.commands.sides import (
    Reference,
    Runnable,
    open_side,
    parse_side,
    resumed_side,
    reused_side,
    stored_side,
)
from samecase.commands.workspace import Workspace
from samecase.compare.alignment import align
from samecase.compare.summary import FirstPass
from samecase.datasets import read_results
from samecase.errors import UsageError
from samecase.gate import Decision, decide, disputed
from samecase.gate.evidence import Want
from samecase.model import Rule, Run, Selection
from samecase.runner import Job, Side

Sides = tuple[Side, Side]


class Request(NamedTuple):
    baseline: str | None
    candidate: str | None
    selection: Selection
    repeats: int | None
    resume: bool
    reuse_baseline: bool
    common: bool
    locked: bool


def check_shard(workspace: Workspace, request: Request) -> FirstPass:
    """Only the first pass: which cases to rerun depends on all of them."""
    named = [parse_side(s, workspace.suite) for s in (request.baseline, request.candidate) if s]
    if request.reuse_baseline or not all(isinstance(side, Runnable) for side in named):
        raise UsageError(
            "A shard runs both of its sides. Against stored results, shard the candidate alone "
            "with `samecase run --shard I/N`, merge, and then check."
        )
    sides, _ = _ready(workspace, request)
    runner = first_pass(workspace, sides)
    summaries = [finish(workspace, runner, side) for side in sides]
    summaries[1].stopped, summaries[1].notes = runner.stopped, workspace.notes + runner.notes
    return FirstPass(runs=summaries, is_check=True)


def check(workspace: Workspace, request: Request) -> Decision:
    common, locked = request.common, request.locked
    sides, rules = _ready(workspace, request)
    runs = sides[0].run, sides[1].run
    require_whole(*runs)
    manifest = runs[1].manifest
    langfuse = BestEffortSync(workspace)
    runs[0].manifest.variant, manifest.variant = langfuse.before([r.manifest.variant for r in runs])
    runner = first_pass(workspace, sides, reruns=True)
    for side in sides:
        if not side.run.is_file:
            finish(workspace, runner, side)
    deterministic = workspace.settings.deterministic
    while not runner.stopped and not deterministic:
        before, after, _ = align(*runs, common=common)
        wanted = _wanted(workspace, before, after, rules, locked=locked)
        in_turns = sorted(wanted, key=lambda want: (want.case_id, want.number, want.side))
        jobs = [Job(sides[side], id, number) for side, id, number in in_turns if sides[side].agent]
        if not jobs:
            break
        runner.execute("reruns", jobs, len(jobs))
    manifest.reruns_pending = runner.stopped is not None
    if not runs[1].is_file:
        workspace.store.save_manifests(manifest)

    workspace.notes += runner.notes
    decision = judge(workspace, *runs, rules, common=common, locked=locked)
    budget = runner.budget
    decision.calls, decision.stopped = budget.calls, runner.stopped
    decision.spent = None if budget.unpriced else budget.cost
    workspace.store.save_records("decision", {runs[1].id: decision})
    decision.link = langfuse.after(runs)
    return decision


def _ready(workspace: Workspace, request: Request) -> tuple[Sides, dict[str, Rule]]:
    """Refuses now all that would be refused after the calls."""
    baseline, candidate, selection, repeats, resume, _, common, locked = request
    if locked:
        require_recorded(workspace)
    rules = workspace.validate()
    sides = _resumed(workspace, baseline, candidate, selection, repeats) if resume else None
    if sides is None:
        sides = _started(workspace, request)
    before, after = (side.run for side in sides)
    if locked:
        require_appended(workspace, before.manifest)
    align(before, after, common=common)
    after.manifest.against, after.manifest.reruns_pending = before.id, True
    return sides, rules


def _wanted(
    workspace: Workspace, before: Run, after: Run, rules: Mapping[str, Rule], *, locked: bool
) -> frozenset[Want]:
    """A block ends the reruns, so one that a person or a doubt may lift must not count."""
    distrusted, reviews = standing(workspace, after.manifest, locked=locked, quietly=True)
    lifted = {rule for review in reviews if review.overrides for rule in review.rules}
    doubted = {*distrusted, *disputed(before, after)}
    softened = {
        name: rule.model_copy(update={"on_fail": "review"})
        for name, rule in rules.items()
        if name in lifted or rule.metric in doubted
    }
    return decide(before, after, {**rules, **softened}, rerun=True).wanted


def _started(workspace: Workspace, request: Request) -> Sides:
    baseline = _parsed(workspace, request.baseline or "baseline")
    candidate = _parsed(workspace, request.candidate or "candidate")
    opened = partial(open_side, workspace, selection=request.selection, common=request.common)
    before = opened(baseline, beside=candidate)
    if request.reuse_baseline and not before.run.trials:
        before = reused_side(workspace, before)
    return before, opened(candidate, beside=baseline)


def _parsed(workspace: Workspace, name: str) -> Reference:
    suite = workspace.suite
    reference = parse_side(name, suite)
    if name in ("baseline", "candidate") and not isinstance(reference, Runnable):
        raise UsageError(
            f"{suite.path} has no variant {name!r}; it has {', '.join(suite.variant_names)}. "
            "Name both sides: `samecase check BASELINE CANDIDATE`."
        )
    return reference


def _resumed(
    workspace: Workspace,
    baseline: str | None,
    candidate: str | None,
    selection: Selection,
    repeats: int | None,
) -> Sides | None:
    """The two runs of the latest check, or of the latest one between these sides."""
    manifests = {manifest.id: manifest for manifest in workspace.store.current_manifests()}
    for after in manifests.values():
        before = manifests.get(after.against or "")
        baseline_names = (None, after.against, before and before.variant.name)
        is_named = baseline in baseline_names and candidate in (None, after.variant.name)
        if after.against and is_named and selection.shard in (None, after.selection.shard):
            if not before:
                first = Side(read_results(Path(after.against), workspace.suite.metrics))
            elif baseline == before.id or before.source:
                first = stored_side(workspace, before)
            else:
                first = resumed_side(workspace, before, selection, repeats)
            return first, resumed_side(workspace, after, selection, repeats)
    workspace.notes.append("There was no check to resume, so this is a new one.")
    return None
