"""From a check's first pass to its stored verdict."""

from collections.abc import Iterable, Iterator

from samecase.commands.verdict import Hearing
from samecase.commands.workspace import Workspace
from samecase.compare.comparers import unscored_pairs
from samecase.errors import UsageError, some
from samecase.gate import Decision, Want
from samecase.model import Check, Dataset, Doubt, Verdict
from samecase.model.checks import METHOD
from samecase.runner import Job, Runner, Side

Sides = tuple[Side, Side]


def require_outputs(check: Check, sides: Sides) -> None:
    for name, side in zip(check.names, sides, strict=True):
        if check.comparers and not all(map(side.run.has_output, side.run.all_trials())):
            raise UsageError(
                f"{some(list(check.comparers))} compares outputs, and {name} has only scores here. "
                "Name a variant or git:REF in its place, or import a bundle that has its run."
            )


def conclude(workspace: Workspace, hearing: Hearing, sides: Sides, runner: Runner) -> Decision:
    check, budget = hearing.check, runner.budget
    check.doubts = [*check.doubts, *_shared_files(workspace, check, sides[1].run.dataset)]
    _supply(hearing, sides, runner)
    check.reruns_pending = runner.stopped is not None
    workspace.notes += runner.notes
    decision = hearing.decision()
    decision.calls, decision.spent = budget.calls, budget.spent
    decision.stopped, decision.model_calls = runner.stopped, budget.model_calls
    check.verdict = decision.verdict
    close(check, runner, is_done=decision.verdict is not Verdict.INVALID)
    workspace.store.save_check(check, decision)
    return decision


def _shared_files(workspace: Workspace, check: Check, dataset: Dataset) -> Iterator[Doubt]:
    """Both sides get the files of a case in one folder."""
    is_known = any(doubt.kind == "shared files" for doubt in check.doubts)
    if not is_known and (strays := workspace.store.files.strays(dataset)):
        yield Doubt(
            "shared files",
            f"the task wrote {some([path.name for path in strays], 2)} beside the files of the "
            "cases, so one side may have read the other's work. Write to a temporary folder",
        )


def _supply(hearing: Hearing, sides: Sides, runner: Runner) -> None:
    """Gives the gate the trials that it wants, as far as the budget goes."""
    check, budget = hearing.check, runner.budget
    while True:
        _compare(check, sides, runner)
        if not (ruling := hearing.ruling()).wanted:
            return
        jobs = _reruns(ruling.wanted, sides)
        is_too_much = runner.stopped or len(jobs) > budget.calls_left
        is_suspected = any(rule.undecided and rule.cases for rule in ruling.rules)
        if is_too_much and check.method > 1 and not is_suspected and not runner.has_given_up:
            # The first method may decide with what there is. Its pass promises less.
            check.method = 1
            if hearing.ruling().wanted and runner.stopped:
                check.method = METHOD
                return
            runner.stopped = None
        elif runner.stopped or not jobs:
            return
        else:
            runner.execute("reruns", jobs, len(jobs))


def _compare(check: Check, sides: Sides, runner: Runner) -> None:
    pairs = unscored_pairs((sides[0].run, sides[1].run), check.comparers)
    jobs = [Job(sides[p.side], p.trial.case_id, p.trial.number, sides[0], p) for p in pairs]
    if jobs and not runner.stopped:
        runner.execute("comparing", jobs, len(jobs))


def _reruns(wanted: Iterable[Want], sides: Sides) -> list[Job]:
    in_turns = sorted(wanted, key=lambda want: (want.case_id, want.number, want.side))
    return [
        Job(sides[side], id, number, beside=sides[1 - side])
        for side, id, number in in_turns
        if sides[side].agent
    ]


def close(check: Check, runner: Runner, *, is_done: bool) -> None:
    spent = runner.budget.spent
    check.state = "finished" if is_done and not runner.stopped else "stopped"
    check.calls += runner.budget.calls
    check.spent = None if spent is None or check.spent is None else check.spent + spent
