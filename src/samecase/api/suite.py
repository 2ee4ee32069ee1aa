import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

from samecase.api.dataset import Cases
from samecase.api.langfuse import Langfuse
from samecase.api.people import Judges, Reviews
from samecase.api.store import Upkeep
from samecase.compare.comparison import Comparison
from samecase.compare.details import CaseDetail, Runs, Snapshot
from samecase.compare.summary import FirstPass, Summary, summarize
from samecase.datasets.summaries import Exported
from samecase.gate import Decision, Plan
from samecase.gate.sweep import Sweep
from samecase.ledger.results import Approved, Recorded
from samecase.model import Selection
from samecase.model.audit import Audit
from samecase.model.blame import Blame
from samecase.model.cases import parse_shard
from samecase.replay.recording import Frozen
from samecase.store import PromptVersion
from samecase.workspace import CommandOptions, Workspace

if TYPE_CHECKING:
    from samecase.report.progress import ProgressDisplay

T = TypeVar("T")


class Options(TypedDict, total=False):
    """What every command that runs cases takes. `None` leaves the suite's own setting."""

    cases: Sequence[str]
    where: Mapping[str, Any] | None
    repeats: int | None
    concurrency: int | None
    max_calls: int | None
    max_cost: float | None
    dask: str | None
    """`local`, or the address of a Dask scheduler."""


class RunOptions(Options, total=False):
    fresh: bool
    """Use no stored model reply."""
    resume: bool
    prompts: Mapping[str, int] | None
    """An earlier version for a prompt, by the name of its param."""
    name: str | None
    """`{PARAM}` in it stands for that prompt's version."""
    shard: str | None
    """`I/N`: one of N parts of the cases, for `merge`."""


class SweepOptions(Options, total=False):
    fresh: bool
    resume: bool
    locked: bool


class CheckOptions(SweepOptions, total=False):
    reuse_baseline: bool
    common: bool


class Limits(TypedDict, total=False):
    concurrency: int | None
    max_calls: int | None
    max_cost: float | None
    resume: bool


class AuditOptions(Limits, total=False):
    cases: Sequence[str]
    where: Mapping[str, Any] | None


class Suite:
    """A suite file and its results. Each call reads the files as they are then.

    `baseline`, `candidate` and `run` each take a variant, a run id, `approved`, `git:REF` or a
    results file.
    Mistakes raise `UsageError`; a verdict, whichever it is, is returned.
    """

    def __init__(self, path: str | PathLike[str] = "samecase.toml", *, progress: bool = False):
        self.path = Path(path)
        self.dataset = Cases(self.path)
        self.judge = Judges(self.path)
        self.review = Reviews(self.path)
        self.langfuse = Langfuse(self.path)
        self.store = Upkeep(self.path)
        self._progress = progress
        self._cancel: threading.Event | None = None

    def check(
        self,
        baseline: str | None = None,
        candidate: str | None = None,
        **options: Unpack[CheckOptions],
    ) -> Decision:
        """Runs both sides, reruns the cases that flip, and gives the verdict."""
        from samecase.check.command import check

        with self._open(options, CheckOptions) as workspace:
            return self._with_steps(check(workspace, (baseline, candidate)))

    def check_shard(
        self,
        shard: str,
        baseline: str | None = None,
        candidate: str | None = None,
        **options: Unpack[CheckOptions],
    ) -> FirstPass:
        """Part `I/N` of a check's first pass, with no verdict. `export` it for `merge`."""
        from samecase.check.command import check_shard

        with self._open(options, CheckOptions, shard=shard) as workspace:
            return check_shard(workspace, (baseline, candidate))

    def sweep(
        self,
        baseline: str | None = None,
        *,
        prefer: str | None = None,
        **options: Unpack[SweepOptions],
    ) -> Sweep:
        """Finds the variant of `[matrix]` that is no worse and is best on `prefer`, or on cost."""
        from samecase.commands.sweep import sweep

        with self._open(options, SweepOptions) as workspace:
            return sweep(workspace, baseline, prefer=prefer)

    def blame(
        self,
        check: str | None = None,
        *,
        patch: str | PathLike[str] | None = None,
        **options: Unpack[Limits],
    ) -> Blame:
        """Finds the parts of a change that caused a block or a review. `patch` takes them back."""
        from samecase.commands.blame.command import blame

        with self._open(options, Limits) as workspace:
            return blame(workspace, check, Path(patch) if patch else None)

    def audit(
        self,
        variant: str | None = None,
        *,
        live_tools: bool = False,
        **options: Unpack[AuditOptions],
    ) -> Audit:
        """Damages the agent in small ways, and says which of them the suite notices.

        `live_tools` allows that for an agent whose tools are not replayed.
        """
        from samecase.commands.audit.command import audit

        with self._open(options, AuditOptions) as workspace:
            return audit(workspace, variant, live_tools=live_tools)

    def merge(self, *bundles: str | PathLike[str]) -> FirstPass:
        """Makes whole runs of the shards in these bundles. `check(resume=True)` judges them."""
        from samecase.commands.merge import merge

        with self._open() as workspace:
            return merge(workspace, [Path(bundle) for bundle in bundles])

    def run(self, variant: str | None = None, **options: Unpack[RunOptions]) -> Summary:
        """Runs one variant. Given a run id, it runs that run's params and cases again."""
        from samecase.commands.run import run

        with self._open(options, RunOptions) as workspace:
            return run(workspace, variant, prompts=options.get("prompts"), name=options.get("name"))

    async def acheck(
        self,
        baseline: str | None = None,
        candidate: str | None = None,
        **options: Unpack[CheckOptions],
    ) -> Decision:
        """`check`, without blocking the event loop. If cancelled, it can be resumed."""
        return await self._in_thread(lambda suite: suite.check(baseline, candidate, **options))

    async def arun(self, variant: str | None = None, **options: Unpack[RunOptions]) -> Summary:
        """`run`, without blocking the event loop. If cancelled, it can be resumed."""
        return await self._in_thread(lambda suite: suite.run(variant, **options))

    def score(self, run: str) -> Summary:
        """Scores a run's stored outputs with today's evaluators and expectations."""
        from samecase.commands.run import score

        with self._open() as workspace:
            return score(workspace, run)

    def compare(
        self, baseline: str, candidate: str, *, by: Sequence[str] = (), common: bool = False
    ) -> Comparison:
        """The paired differences between stored results, overall and `by` metadata keys."""
        from samecase.commands.gate import compare_stored

        with self._open() as workspace:
            keys = [by] if isinstance(by, str) else by
            return compare_stored(workspace, baseline, candidate, by=keys, common=common)

    def gate(
        self, baseline: str | None = None, candidate: str | None = None, *, common: bool = False
    ) -> Decision:
        """The verdict from stored results alone. One argument names a check; none, the latest."""
        from samecase.commands.gate import gate

        with self._open() as workspace:
            return self._with_steps(gate(workspace, baseline, candidate, common=common))

    def plan(self, *, max_drop: float | str | None = None, **options: Unpack[Options]) -> Plan:
        """What a check would take and detect, with its own tolerances or with `max_drop`."""
        from samecase.commands.plan import plan

        with self._open(options, Options) as workspace:
            return plan(workspace, max_drop)

    def record(self, reason: str, *, by: str | None = None) -> Recorded:
        """Writes the changes to cases, evaluators and rules into the ledger."""
        from samecase.commands.record import record

        with self._open() as workspace:
            workspace.suite.validate()
            return record(workspace, reason, by)

    def approve_baseline(self, run: str, *, reason: str = "", by: str | None = None) -> Approved:
        """Makes a run the baseline `approved`."""
        from samecase.commands.record import approve

        with self._open() as workspace:
            return approve(workspace, run, reason, by)

    def record_replay(
        self, *variants: str, fresh: bool = False, **options: Unpack[Options]
    ) -> Frozen:
        """Runs variants against their live dependencies, and records what the recording lacks."""
        from samecase.commands.replay import record_replay

        with self._open(options, Options, fresh=fresh) as workspace:
            return record_replay(workspace, variants)

    def export(
        self, file: str | PathLike[str], *, run: str | None = None, force: bool = False
    ) -> Exported:
        """Writes a bundle of everything, or one `run` as a results file."""
        from samecase.commands.export import export

        with Workspace(self.path) as workspace:
            return export(workspace, Path(file), run, force=force)

    def runs(self) -> Runs:
        """The newest first."""
        from samecase.commands.show import list_runs

        with Workspace(self.path) as workspace:
            return Runs(list_runs(workspace))

    def summary(self, run: str) -> Summary:
        from samecase.sides import stored_run

        with Workspace(self.path) as workspace:
            return summarize(stored_run(workspace, run))

    def details(self, run: str, case: str | None = None) -> list[CaseDetail]:
        """The trials and traces of a run's cases, or of one of them."""
        from samecase.commands.show import details

        with Workspace(self.path) as workspace:
            return list(details(workspace, run, case))

    def rows(self, run: str) -> list[dict[str, Any]]:
        """One for each trial of the first pass, for `pandas.DataFrame`."""
        from samecase.commands.export import trial_rows

        with Workspace(self.path) as workspace:
            return trial_rows(workspace, run)

    def snapshot(self, variant: str = "candidate") -> Snapshot:
        """Stores the variant's prompts and the cases, and syncs them, as a run does first."""
        from samecase.commands.run import snapshot

        with self._open() as workspace:
            return snapshot(workspace, variant)

    def prompts(self) -> list[PromptVersion]:
        """Every version of every prompt that the store has seen."""
        with Workspace(self.path) as workspace:
            return workspace.store.prompts()

    def adopt(self, bundle: str | PathLike[str]) -> str:
        """Adds a bundle's runs and checks to the store, and gives the id of its latest check.

        No file of the project changes. Use it to review or view a check that ran in CI.
        """
        from samecase.bundle import adopt

        with Workspace(self.path) as workspace:
            return adopt(Path(bundle), workspace.store)

    def _with_steps(self, decision: Decision) -> Decision:
        from samecase.report.steps import next_steps
        from samecase.report.text import suite_option

        decision.next = next_steps(decision, suite_option(self.path))
        return decision

    def _open(
        self, options: Mapping[str, Any] = {}, known: Any = Options, **more: Any
    ) -> Workspace:
        if unknown := options.keys() - known.__annotations__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        given = {**options, **more}
        cases = given.get("cases", ())
        selection = Selection(
            (cases,) if isinstance(cases, str) else tuple(cases),
            dict(given.get("where") or {}),
            parse_shard(given.get("shard")),
        )
        names = {field.name for field in fields(CommandOptions)} & given.keys()
        display = self._display()
        frozen = CommandOptions(
            selection=selection,
            on_progress=display.update if display else None,
            on_plan=display.announce if display else None,
            cancel=self._cancel,
            **{name: given[name] for name in names},
        )
        return Workspace(self.path, frozen)

    def _display(self) -> "ProgressDisplay | None":
        if not self._progress:
            return None
        from samecase.report.progress import ProgressDisplay

        return ProgressDisplay()

    async def _in_thread(self, command: Callable[["Suite"], T]) -> T:
        import asyncio

        suite = Suite(self.path, progress=self._progress)
        suite._cancel = threading.Event()
        try:
            return await asyncio.to_thread(command, suite)
        finally:
            suite._cancel.set()
