"""What renders each result that has no next step. `run` and `check` need none of them."""

from collections.abc import Callable, Iterable
from typing import Any

from rich.console import RenderableType

from samecase.bundle import Unpacked
from samecase.compare.agreement import Agreement
from samecase.compare.details import Snapshot
from samecase.datasets.lint import Lint
from samecase.datasets.summaries import Added, Exported, Generated, Imported
from samecase.gate import Plan
from samecase.langfuse.results import Diagnosis, Pulled, Pushed, Queued, Synced
from samecase.ledger.results import Approved, History, Recorded
from samecase.model.blame import Blame
from samecase.replay.recording import Frozen
from samecase.report import (
    blame,
    files,
    langfuse,
    ledger,
    people,
    plans,
)
from samecase.store.upkeep import Pruned, Verified

RENDERERS: dict[type, Callable[[Any], Iterable[RenderableType]]] = {
    Plan: plans.render,
    Recorded: ledger.render_recorded,
    History: ledger.render_history,
    Approved: ledger.render_approved,
    Imported: files.render_imported,
    Exported: files.render_exported,
    Unpacked: files.render_unpacked,
    Verified: files.render_verified,
    Pruned: files.render_pruned,
    Generated: files.render_generated,
    Blame: blame.render,
    Added: files.render_added,
    Lint: files.render_lint,
    Snapshot: files.render_snapshot,
    Frozen: files.render_frozen,
    Agreement: people.render_agreement,
    Queued: people.render_queued,
    Synced: langfuse.render_synced,
    Pushed: langfuse.render_pushed,
    Pulled: langfuse.render_pulled,
    Diagnosis: langfuse.render_diagnosis,
}
