"""What `runs` and `show` return."""

from datetime import datetime

from samecase.model import Case, CheckState, Metric, Prompt, Result, Trace, Trial, Verdict
from samecase.model.bases import Rows, Tabular


class Snapshot(Result):
    dataset: str
    cases: int
    prompts: dict[str, Prompt]
    is_unsent: bool = False
    """Whether Langfuse should have it, and does not."""

    @property
    def exit_code(self) -> int:
        return 4 if self.is_unsent else 0


class CheckEntry(Result):
    check: str
    created: datetime
    baseline: str
    state: CheckState
    verdict: Verdict | None
    spent: float | None
    """Dollars for both sides and the judges; `None` if a price is unknown."""


class RunEntry(Result):
    run: str
    name: str | None
    variant: str
    created: datetime | None
    dataset: str
    fingerprint: str
    prompts: dict[str, int]
    """The version of each."""
    trials: int
    """Reruns included."""
    finished: bool
    means: dict[str, float | None]
    """Each metric's mean, once the run is finished."""
    cost: float | None = None
    """Dollars for all of its trials and their judges; `None` if unknown."""
    verdict: Verdict | None = None
    """The latest in `checks`."""
    checks: list[CheckEntry] = []
    """Those in which it is the candidate, the latest first."""


class Runs(list[RunEntry], Tabular):
    def rows(self) -> Rows:
        """One for each run."""
        columns: tuple[str, ...] = (
            "run",
            "name",
            "variant",
            "created",
            "dataset",
            "trials",
            "finished",
        )
        columns += ("verdict", "cost")
        return [
            {column: getattr(run, column) for column in columns}
            | {f"score.{name}": mean for name, mean in run.means.items()}
            for run in self
        ]


class TrialDetail(Result):
    trial: Trial
    is_rerun: bool
    traces: list[Trace]
    """One for each attempt. The last gave the trial its outcome."""


class CaseDetail(Result):
    run: str
    variant: str
    case: Case
    metrics: dict[str, Metric]
    trials: list[TrialDetail]
