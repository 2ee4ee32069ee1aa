"""`samecase check`: it opens a new check or a stored one, and takes it through its life cycle."""

from datetime import UTC, datetime
from pathlib import Path

from samecase.check.life_cycle import Checker, OpenCheck
from samecase.check.records import check_to_resume, new_check_id
from samecase.check.verdict import require_whole
from samecase.compare.summary import FirstPass
from samecase.datasets import read_results
from samecase.errors import UsageError
from samecase.gate import Decision
from samecase.model import Check, Concern
from samecase.model.checks import METHOD
from samecase.model.concerns import as_notes
from samecase.report import concerns
from samecase.runner import Runner, Side
from samecase.sides import CommitRef, Reference, Runnable, SideOpener, default_baseline, parse_side
from samecase.workspace import Workspace

Names = tuple[str | None, str | None]
"""The baseline and the candidate, as far as the user has named them."""


def check(workspace: Workspace, names: Names) -> Decision:
    checker, opened, runner = _begin(workspace, names)
    require_whole(*opened.runs)
    checker.first_pass(opened, runner)
    decision = checker.conclude(opened, runner)
    decision.link = checker.langfuse.after(opened.runs)
    return decision


def check_shard(workspace: Workspace, names: Names) -> FirstPass:
    """Only the first pass: which cases to rerun depends on all of them."""
    named = [parse_side(name, workspace.suite) for name in names if name]
    if workspace.options.reuse_baseline or not all(isinstance(side, Runnable) for side in named):
        raise UsageError(
            "A shard runs both of its sides. Against stored results, shard the candidate alone "
            "with `samecase run --shard I/N`, merge, and then check."
        )
    checker, opened, runner = _begin(workspace, names)
    summaries = checker.first_pass(opened, runner)
    opened.add(concerns.of_the_work(runner.take_observations()))
    summaries[1].stopped = runner.stopped
    summaries[1].notes = as_notes([*opened.of_the_command, *opened.check.concerns])
    checker.close(opened.check, runner, None, is_done=all(each.finished for each in summaries))
    return FirstPass(runs=summaries, is_check=True)


def _begin(workspace: Workspace, names: Names) -> tuple[Checker, OpenCheck, Runner]:
    options = workspace.options
    stored = check_to_resume(workspace, *names) if options.resume else None
    checker = Checker(workspace, locked=options.locked or bool(stored and stored.locked))
    if stored:
        opened = _resumed(workspace, checker.opener, stored, names)
    else:
        opened = _started(workspace, checker.opener, names)
    checker.prepare(opened)
    planned = sum(run.planned for run in opened.runs if not run.is_file)
    return checker, opened, checker.runner(opened.check.id, opened.sides, planned)


def _started(workspace: Workspace, opener: SideOpener, names: Names) -> OpenCheck:
    options = workspace.options
    baseline = _parsed(workspace, names[0] or "baseline")
    candidate = _parsed(workspace, names[1] or "candidate")
    of_the_baseline: list[Concern] = []
    if not any(names) or (baseline, candidate.text) == (CommitRef("baseline"), "candidate"):
        baseline, of_the_baseline = default_baseline(workspace, opener)
    before = opener.open(baseline, beside=candidate)
    if options.reuse_baseline and not before.run.trials:
        before = opener.with_stored_trials(before)
    after = opener.open(candidate, beside=baseline)
    new = Check(
        id=new_check_id(),
        created=datetime.now(UTC),
        baseline=before.run.id,
        candidate=after.run.id,
        names=(baseline.text, candidate.text),
        selection=options.selection,
        concerns=of_the_baseline,
        common=options.common,
        locked=options.locked,
        method=METHOD if before.agent and after.agent else 1,
        has_stored_baseline=bool(before.run.trials) and not after.run.trials,
    )
    said = [concerns.nothing_to_resume("check")] if options.resume else []
    return OpenCheck(new, before, after, said)


def _parsed(workspace: Workspace, name: str) -> Reference:
    suite = workspace.suite
    reference = parse_side(name, suite)
    if name in ("baseline", "candidate") and not isinstance(reference, Runnable):
        raise UsageError(
            f"{suite.path} has no variant {name!r}; it has {', '.join(suite.variant_names)}. "
            "Name both sides: `samecase check BASELINE CANDIDATE`."
        )
    return reference


def _resumed(workspace: Workspace, opener: SideOpener, stored: Check, names: Names) -> OpenCheck:
    options = workspace.options
    manifests = {manifest.id: manifest for manifest in workspace.store.manifests()}

    def reopened(run: str, name: str) -> Side:
        if not (manifest := manifests.get(run)):
            return Side(read_results(Path(run), workspace.suite.metrics))
        is_given_by_id = run.startswith(name) or run in names
        if manifest.source or (is_given_by_id and manifest.finished):
            return opener.stored(manifest)
        return opener.resumed(manifest, options.selection, options.repeats)

    before, after = map(reopened, stored.runs, stored.names)
    stored.selection = after.run.manifest.selection
    stored.common |= options.common
    stored.locked |= options.locked
    return OpenCheck(stored, before, after, [concerns.resumed(stored)])
