"""The types that public calls return. Their fields are the keys that `--json` prints."""

from samecase.bundle import Unpacked
from samecase.compare.agreement import Agreement
from samecase.compare.comparison import Comparison
from samecase.compare.details import CaseDetail, RunEntry, Runs, Snapshot
from samecase.compare.queue import Queue, Undone
from samecase.compare.summary import FirstPass, Summary
from samecase.datasets.lint import Lint
from samecase.datasets.summaries import Added, Exported, Generated, Imported
from samecase.gate import Decision, Plan
from samecase.gate.sweep import Sweep
from samecase.langfuse.results import Diagnosis, Pulled, Pushed, Queued, Synced
from samecase.ledger.results import Approved, History, Recorded
from samecase.model.audit import Audit
from samecase.model.blame import Blame
from samecase.replay.recording import Frozen
from samecase.store import PromptVersion
from samecase.store.upkeep import Pruned, Verified

__all__ = [
    "Added",
    "Agreement",
    "Approved",
    "Audit",
    "Blame",
    "CaseDetail",
    "Comparison",
    "Decision",
    "Diagnosis",
    "Exported",
    "FirstPass",
    "Frozen",
    "Generated",
    "History",
    "Imported",
    "Lint",
    "Plan",
    "PromptVersion",
    "Pruned",
    "Pulled",
    "Pushed",
    "Queue",
    "Queued",
    "Recorded",
    "RunEntry",
    "Runs",
    "Snapshot",
    "Summary",
    "Sweep",
    "Synced",
    "Undone",
    "Unpacked",
    "Verified",
]
