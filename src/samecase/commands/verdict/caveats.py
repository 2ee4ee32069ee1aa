"""What limits the meaning of a verdict, and so belongs in its first lines."""

from collections.abc import Iterator

from samecase.commands.workspace import Workspace
from samecase.errors import count, some
from samecase.model import Check, Manifest, Run, Verdict
from samecase.model.files import differing_files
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
    manifests = {run.id: run for run in store.manifests()}

    def is_same_version(id: str, now: Manifest) -> bool:
        if not (then := manifests.get(id)) or not now.variant.fingerprint:
            return id == now.id
        is_edited = differing_files(then.reads.task, now.reads.task)
        return then.variant.fingerprint == now.variant.fingerprint and not is_edited

    earlier = [
        other
        for other in store.checks()
        if other.command == "check"
        and other.created < check.created
        and other.runs != check.runs
        and not other.selection.shard
        and len(other.runs) == 2
        and all(map(is_same_version, other.runs, (baseline.manifest, candidate.manifest)))
    ]
    return sorted(earlier, key=lambda other: (other.verdict or Verdict.INVALID).rank)
