"""`samecase check`: it opens a new check or a stored one, and takes it through its life cycle."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from samecase.agents import AgentSpec
from samecase.check.files import unrelated_change
from samecase.check.life_cycle import Checker, OpenCheck
from samecase.check.records import check_to_resume, new_check_id
from samecase.check.verdict import require_whole
from samecase.compare.summary import FirstPass
from samecase.datasets import read_results
from samecase.errors import UsageError
from samecase.gate import Decision
from samecase.model import Check, Concern
from samecase.model.checks import ContractChange
from samecase.model.concerns import as_notes
from samecase.project.files import differ_only_in_comments
from samecase.report import concerns
from samecase.runner import Runner, Side
from samecase.sides import CommitRef, Reference, Runnable, SideOpener, default_baseline, parse_side
from samecase.sides.default_baseline import commit_before_change
from samecase.workspace import Workspace

Names = tuple[str | None, str | None]
"""The baseline and the candidate, as far as the user has named them."""


def check(workspace: Workspace, names: Names) -> Decision:
    checker, opened = _open(workspace, names)
    if opened.check.unrelated:
        return checker.pass_unrelated(opened)
    runner = _begin(checker, opened)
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
    checker, opened = _open(workspace, names)
    if opened.check.unrelated:
        decision = checker.pass_unrelated(opened)
        decision.baseline.planned = decision.candidate.planned = 0
        decision.candidate.notes = decision.notes
        return FirstPass(runs=[decision.baseline, decision.candidate], is_check=True)
    runner = _begin(checker, opened)
    summaries = checker.first_pass(opened, runner)
    checker.repeat_unreached_cases(opened, runner)
    opened.add(concerns.of_the_work(runner.take_observations()))
    summaries[1].stopped = runner.stopped
    summaries[1].notes = as_notes([*opened.of_the_command, *opened.check.concerns])
    checker.close(opened.check, runner, None, is_done=all(each.finished for each in summaries))
    return FirstPass(runs=summaries, is_check=True)


def _open(workspace: Workspace, names: Names) -> tuple[Checker, OpenCheck]:
    options = workspace.options
    stored = check_to_resume(workspace, *names) if options.resume else None
    checker = Checker(workspace, locked=options.locked or bool(stored and stored.locked))
    if stored and not stored.unrelated:
        return checker, _resumed(workspace, checker.opener, stored, names)
    # A check with no trials has nothing to go on with, and the files may have changed since.
    opened = _started(
        workspace, checker.opener, names if any(names) or not stored else _named(stored)
    )
    opened.check.locked |= bool(stored and stored.locked)
    if options.resume and not stored:
        opened = replace(opened, of_the_command=[concerns.nothing_to_resume("check")])
    return checker, opened


def _named(check: Check) -> Names:
    return (None, None) if check.names == ("baseline", "candidate") else check.names


def _begin(checker: Checker, opened: OpenCheck) -> Runner:
    checker.prepare(opened)
    planned = sum(run.planned for run in opened.runs if not run.is_file)
    return checker.runner(opened.check, opened.sides, planned)


def _started(workspace: Workspace, opener: SideOpener, names: Names) -> OpenCheck:
    options = workspace.options
    baseline = _parsed(workspace, names[0] or "baseline")
    candidate = _parsed(workspace, names[1] or "candidate")
    is_default = not any(names) or (baseline, candidate.text) == (
        CommitRef("baseline"),
        "candidate",
    )
    of_the_baseline: list[Concern] = []
    if is_default:
        baseline, of_the_baseline = default_baseline(workspace, opener)
    versions = _versions(workspace, opener, baseline, candidate, is_default=is_default)
    unrelated = unrelated_change(workspace.suite, *versions) if versions else []
    if versions and unrelated:
        dataset = workspace.suite.dataset.select(options.selection)
        before, after = (Side(opener.new_run(s, dataset, options.selection)) for s in versions)
    else:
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
        unrelated=unrelated,
        is_quick=not (before.agent and after.agent),
        has_same_code=_have_same_code(before, after),
        repeats_replies=True,
        contract=ContractChange(),
        has_stored_baseline=bool(before.run.trials) and not after.run.trials,
    )
    return OpenCheck(new, before, after)


def _versions(
    workspace: Workspace,
    opener: SideOpener,
    baseline: Reference,
    candidate: Reference,
    *,
    is_default: bool,
) -> tuple[AgentSpec, AgentSpec] | None:
    """The agent before the change and after it, if `unrelated` may spare their attempts."""
    suite = workspace.suite
    if not (
        suite.file.unrelated and isinstance(baseline, Runnable) and isinstance(candidate, Runnable)
    ):
        return None
    if is_default and "baseline" in suite.variants:
        # That the two variants differ is no part of this change.
        try:
            before = CommitRef("baseline", commit_before_change(suite), "candidate")
            return opener.spec(before, beside=candidate), opener.spec(candidate, beside=baseline)
        except UsageError:
            return None
    return opener.spec(baseline, beside=candidate), opener.spec(candidate, beside=baseline)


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
    opened = OpenCheck(stored, before, after, [concerns.resumed(stored)])
    is_known = all(run.is_file or run.manifest.variant.is_pinned for run in opened.runs)
    if stored.state == "finished" and stored.verdict and not is_known:
        opened.add([concerns.unknown_version(stored.id)])
    return opened


def _have_same_code(before: Side, after: Side) -> bool:
    if not (before.spec and after.spec) or before.spec.gateway != after.spec.gateway:
        return False
    old, new = before.spec.variant, after.spec.variant
    entry_points = {(variant.task, variant.setup, variant.build) for variant in (old, new)}
    if len(entry_points) > 1 or old.files.keys() != new.files.keys():
        return False
    paths = before.spec.paths(), after.spec.paths()
    edited = (name for name in old.files if old.files[name] != new.files[name])
    return all(differ_only_in_comments(paths[0][name], paths[1][name]) for name in edited)
