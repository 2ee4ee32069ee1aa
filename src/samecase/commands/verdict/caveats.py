"""What limits the meaning of a verdict, and so belongs in its first lines."""

from collections.abc import Iterator

from samecase.commands.workspace import Workspace
from samecase.errors import count, some
from samecase.model import Check, Run, Verdict
from samecase.store import Store


def caveats(workspace: Workspace, check: Check, baseline: Run, candidate: Run) -> Iterator[str]:
    """The runs are aligned, and so have only the cases that were compared."""
    yield from (*baseline.manifest.caveats, *candidate.manifest.caveats)
    if not candidate.is_file and (check.locked or check.common or candidate.manifest.selection):
        every = workspace.suite.dataset.cases
        covered = sum(id in every for id in candidate.dataset.cases)
        if covered < len(every):
            yield f"This verdict covers only {covered:,} of {count(len(every), 'case')}."
    earlier = _earlier_checks(workspace.store, check, baseline, candidate)
    if listed := some([f"{each.id} ({each.verdict or 'unfinished'})" for each in earlier]):
        note = f"The same two versions were checked before: {listed}."
        if all(each.verdict is Verdict.PASS for each in earlier):
            workspace.notes.append(note)
        else:
            yield note


def _earlier_checks(store: Store, check: Check, baseline: Run, candidate: Run) -> list[Check]:
    """The worst first."""
    fingerprints = {run.id: run.variant.fingerprint or run.id for run in store.manifests()}
    versions = [run.manifest.variant.fingerprint or run.id for run in (baseline, candidate)]
    earlier = [
        other
        for other in store.checks()
        if other.command == "check"
        and other.created < check.created
        and other.runs != check.runs
        and not other.selection.shard
        and [fingerprints.get(run, run) for run in other.runs] == versions
    ]
    return sorted(earlier, key=lambda other: (other.verdict or Verdict.INVALID).rank)
