"""`store verify` and `store prune`."""

import math
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

from samecase.commands.judge.labels import labelled_runs
from samecase.errors import UsageError
from samecase.ledger import Approval
from samecase.privacy import Secrets
from samecase.store import FILE, upkeep
from samecase.store.files import Files
from samecase.store.replies import REPLIES, ReplyStore
from samecase.store.upkeep import Pruned, Verified
from samecase.workspace import Workspace


def verify(workspace: Workspace) -> Verified:
    folder = workspace.suite.folder / ".samecase"
    verified = upkeep.verify(folder / FILE)
    verified.problems += Files(folder, Secrets()).damaged()
    return verified


def prune(
    workspace: Workspace, *, keep: int | None, older_than: float | None, dry_run: bool
) -> Pruned:
    limits = [limit for limit in (keep, older_than) if limit is not None]
    replies = workspace.store.folder / REPLIES
    if not (limits or replies.exists()) or not all(0 <= limit < 10**5 for limit in limits):
        raise UsageError("Say what to prune: --keep N, --older-than DAYS, or both.")
    manifests = workspace.store.manifests()
    kept = _kept(workspace, keep or 0, timedelta(days=older_than or 0))
    ids, freed = [manifest.id for manifest in manifests if limits and manifest.id not in kept], 0
    if ids and not dry_run:
        checks = [c.id for c in workspace.store.checks() if not set(c.runs).isdisjoint(ids)]
        freed = upkeep.remove(workspace.store.folder / FILE, set(ids), checks, manifests)
        datasets = map(workspace.store.dataset, {m.dataset for m in manifests if m.id in kept})
        workspace.store.files.keep_only({hash for d in datasets for hash in d.files.values()})
    pruned = Pruned(removed=ids, kept=len(manifests) - len(ids), freed=freed, dry_run=dry_run)
    if replies.exists():
        age = min(
            workspace.settings.reuse_seconds,
            math.inf if older_than is None else older_than * 86_400,
        )
        with closing(ReplyStore(replies)) as store:
            pruned.replies = store.expire(time.time() - age, dry_run=dry_run)
    return pruned


def _kept(workspace: Workspace, newest: int, age: timedelta) -> set[str]:
    store, since = workspace.store, datetime.now(UTC) - age
    current = store.current_manifests()
    kept = [manifest.id for manifest in current[:newest]]
    kept += [m.id for m in current if m.created and m.created > since]
    kept += [entry.run.id for entry in workspace.suite.ledger.of(Approval).values()]
    kept += labelled_runs(store)
    needs: dict[str, set[str]] = {}
    for check in store.checks():
        needs.setdefault(check.candidate, set()).add(check.baseline)
    for manifest in store.manifests():
        needs.setdefault(manifest.superseded_by or manifest.id, set()).add(manifest.id)
    for run in kept:
        kept += needs.pop(run, ())
    return set(kept)
