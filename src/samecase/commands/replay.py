"""`replay record`: runs variants against their live dependencies, and keeps the replies."""

from collections.abc import Sequence

from samecase.check.first_pass import finish, first_pass, new_runner, store_runs
from samecase.errors import UsageError, suggest
from samecase.model.concerns import as_notes
from samecase.replay import Recording, exchanges_in
from samecase.replay.recording import Frozen
from samecase.report import concerns
from samecase.sides import Runnable, SideOpener, parse_side, spec_of
from samecase.workspace import Workspace


def record_replay(workspace: Workspace, variants: Sequence[str]) -> Frozen:
    suite, store = workspace.suite, workspace.store
    selection, fresh = workspace.options.selection, workspace.options.fresh
    if not (table := suite.file.replay):
        raise UsageError(
            f"{suite.path}: add a table [replay] with the `tools` or `hosts` to freeze."
        )
    workspace.lock("recording")
    workspace.suite.validate()
    dataset, path = suite.dataset.select(selection), suite.folder / table.file
    before = suite.recording
    others = [e for e in before.exchanges if not (fresh and e.case in dataset.cases)]
    stale = Recording(e for e in before.exchanges if fresh and e.case in dataset.cases)
    suite.recording, opener = Recording(others), SideOpener(workspace, is_recording=True)
    failed: list[str] = []
    whole = set(dataset.cases)
    """The cases that every trial so far has answered."""
    variants = variants or suite.variant_names
    runner = new_runner(workspace, len(variants) * len(dataset) * workspace.settings.repeats)
    # One after the other, so that a request that both make has one reply.
    for variant in variants:
        if not isinstance(reference := parse_side(variant, suite), Runnable):
            hint = suggest(variant, suite.variant_names)
            raise UsageError(f"{suite.path} has no variant {variant!r}. {hint}")
        side = opener.new(spec_of(workspace, reference), dataset, selection)
        side.run.manifest.name, side.run.manifest.recording = "recording", None
        try:
            store_runs(workspace, [side])
            first_pass(runner, [side])
            finish(workspace, runner, side)
        finally:
            reached = [t for t in side.run.all_trials() if t.status != "environment_error"]
            attempts = (exchanges_in(store.traces(side.run.id, trial)[-1]) for trial in reached)
            suite.recording = suite.recording.extended(attempts)
            stale.renewed(suite.recording).write(path)
        done = {trial.case_id for trial in reached}
        failed += [id for id in dataset.cases if id not in done and id not in failed]
        whole = {id for id in whole if all(t and t.status == "ok" for t in side.run.first_pass(id))}

    fetched = suite.recording
    suite.recording = stale.renewed(fetched, whole)
    suite.recording.write(path)
    kept = [e for e in suite.recording.exchanges if e not in fetched.replies(e.case, e.request)]
    found = []
    if cases := list(dict.fromkeys(exchange.case for exchange in kept)):
        found.append(concerns.earlier_replies_kept(cases))
    requests = [exchange.request for exchange in suite.recording.exchanges]
    seen = {request.get("tool") or table.host_of(request["url"]) for request in requests}
    if unseen := [name for name in (*table.tools, *table.hosts) if name not in seen]:
        found.append(concerns.never_called(unseen))
    if runner.stopped:
        found.append(concerns.stopped_early(runner.stopped))
    if failed:
        found.append(concerns.not_run(failed))
    return Frozen(
        file=str(path),
        version=suite.recording.version,
        requests=len(requests),
        added=len(requests) - len(others) - len(kept),
        failed=failed,
        notes=as_notes(found),
    )
