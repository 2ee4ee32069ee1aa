"""samecase: the release gate for LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from samecase.errors import Unavailable, UsageError

if TYPE_CHECKING:
    from samecase.api import (
        Suite,
        compare_files,
        gate_files,
        import_bundle,
        import_dataset,
        init,
        write_reports,
    )
    from samecase.api.results import (
        Added,
        Agreement,
        Approved,
        Audit,
        Blame,
        CaseDetail,
        Comparison,
        Decision,
        Diagnosis,
        Exported,
        FirstPass,
        Frozen,
        Generated,
        History,
        Imported,
        Lint,
        Plan,
        PromptVersion,
        Pruned,
        Pulled,
        Pushed,
        Queue,
        Queued,
        Recorded,
        RunEntry,
        Runs,
        Snapshot,
        Summary,
        Sweep,
        Synced,
        Undone,
        Unpacked,
        Verified,
    )
    from samecase.model import Case, File, Score, Span, Trace, Trial, Verdict
    from samecase.replay.tools import tool
    from samecase.report.terminal import print_report

__all__ = [
    "Added",
    "Agreement",
    "Approved",
    "Audit",
    "Blame",
    "Case",
    "CaseDetail",
    "Comparison",
    "Decision",
    "Diagnosis",
    "Exported",
    "File",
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
    "Score",
    "Snapshot",
    "Span",
    "Suite",
    "Summary",
    "Sweep",
    "Synced",
    "Trace",
    "Trial",
    "Unavailable",
    "Undone",
    "Unpacked",
    "UsageError",
    "Verdict",
    "Verified",
    "compare_files",
    "gate_files",
    "import_bundle",
    "import_dataset",
    "init",
    "print_report",
    "tool",
    "write_reports",
]

# Loaded on first use, which keeps `import samecase` and `samecase --help` quick.
_HOMES = ("model", "replay.tools", "api", "api.results", "report.terminal")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"samecase.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'samecase' has no attribute {name!r}")
