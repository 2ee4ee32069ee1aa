"""`sweep`: every variant of the matrix against one run of the baseline.

Each gets a quick check. The best of many is partly lucky, so the one that is preferred among those
that pass must pass a full check too, on trials that had no part in choosing it.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from samecase.agents.process import SeparateAgent
from samecase.commands.check.concluding import conclude, require_outputs
from samecase.commands.contract import require_appended, require_recorded
from samecase.commands.first_pass import finish, first_pass
from samecase.commands.langfuse.best_effort import BestEffortSync
from samecase.commands.sides import (
    VariantRef,
    await_agents,
    new_side,
    open_side,
    parse_side,
    resumed_side,
    spec_of,
    stored_side,
)
from samecase.commands.sides.edits import edited_files
from samecase.commands.verdict import Hearing, new_check_id
from samecase.commands.workspace import Workspace
from samecase.compare.alignment import align
from samecase.compare.summary import summarize
from samecase.errors import UsageError, some, suggest
from samecase.gate import decide
from samecase.gate.sweep import Sweep, Swept, ranked
from samecase.model import MEASURES, Check, Run, Selection, Verdict
from samecase.model.checks import METHOD
from samecase.model.scores import PAIRWISE, TIE
from samecase.report.comparisons import headline
from samecase.runner import Side
from samecase.store import SWEEP_RECORDS

KIND = SWEEP_RECORDS


def sweep(
    workspace: Workspace,
    baseline: str | None,
    selection: Selection,
    *,
    prefer: str | None,
    resume: bool,
    locked: bool,
) -> Sweep:
    suite = workspace.suite
    if not suite.matrix:
        raise UsageError(
            f"{suite.path} has nothing to sweep. Add a table [matrix], with a line such as model = "
            '["large", "small"].'
        )
    earlier = list(workspace.store.records(KIND, Sweep).values())[-1:] if resume else []
    earlier = [each for each in earlier if baseline in (None, each.baseline.variant)]
    if resume and not earlier:
        workspace.notes.append("There was no sweep to resume, so this is a new one.")
    if locked := locked or any(each.locked for each in earlier):
        require_recorded(workspace)
    return _Sweeper(workspace, baseline, selection, prefer, *earlier, locked=locked).run()


class _Sweeper:
    def __init__(
        self,
        workspace: Workspace,
        baseline: str | None,
        selection: Selection,
        prefer: str | None,
        earlier: Sweep | None = None,
        *,
        locked: bool,
    ) -> None:
        suite, secrets = workspace.suite, workspace.store.secrets
        self._workspace, self._rules = workspace, workspace.validate()
        metrics = suite.metrics | suite.evaluators.comparers
        prefer = prefer or (earlier.prefer if earlier else "cost")
        if prefer not in (known := MEASURES | metrics):
            raise UsageError(f"--prefer: there is no metric {prefer!r}. {suggest(prefer, known)}")
        self._prefer = known[prefer]
        self._specs = {name: spec_of(workspace, VariantRef(name)) for name in suite.matrix}
        self._manifests = {manifest.id: manifest for manifest in workspace.store.manifests()}
        workspace.isolates = workspace.settings.isolate
        name = earlier.baseline.variant if earlier else baseline or _usual_baseline(workspace)
        self._baseline = self._open_baseline(name, selection, earlier)
        if locked:
            require_appended(workspace, self._baseline.run.manifest)
        self._selection = self._baseline.run.manifest.selection if earlier else selection
        self._dataset = suite.dataset.select(self._selection)
        self._langfuse, self._runs = BestEffortSync(workspace), [self._baseline.run]
        self.result = Sweep(
            variants=[
                Swept(variant=n, params=secrets.scrub(own)) for n, own in suite.matrix.items()
            ],
            baseline=Swept(variant=name, params={}, verdict=None, reason="", run=self._runs[0].id),
            prefer=prefer,
            metrics=metrics,
            locked=locked,
            sweep=earlier.sweep if earlier else new_check_id(),
            created=earlier.created if earlier else datetime.now(UTC),
        )
        workspace.prepare_reuse(self.result.sweep, [self._baseline.run.manifest], always=True)
        each = workspace.settings.repeats * len(self._dataset)
        self._runner = workspace.runner((len(self._specs) + 1) * each)

    def run(self) -> Sweep:
        workspace, result = self._workspace, self.result
        self._save()
        self._run_baseline()
        for row in result.variants:
            if not result.stopped:
                self._try(row, confirming=False)
        workspace.stop_reusing()
        for row in ranked(result.variants, self._prefer):
            is_ranked = row.means.get(result.prefer) is not None
            if row.verdict is Verdict.PASS and is_ranked and not (result.best or result.stopped):
                self._try(row, confirming=True)
                row.confirmed = row.verdict is Verdict.PASS
                result.best = row.variant if row.confirmed else None
        result.finished = not result.stopped
        result.notes = list(dict.fromkeys([*self._doubts(), *workspace.caveats, *workspace.notes]))
        result.link = self._langfuse.after(self._runs)
        self._save()
        return result

    def _open_baseline(self, name: str, selection: Selection, earlier: Sweep | None) -> Side:
        workspace, reference = self._workspace, parse_side(name, self._workspace.suite)
        manifest = self._manifests.get(earlier.baseline.run or "") if earlier else None
        if manifest and (manifest.id.startswith(name) or manifest.source):
            side = stored_side(workspace, manifest)
        elif manifest:
            side = resumed_side(workspace, manifest, selection, None)
        else:
            side = open_side(workspace, reference, selection, beside=reference, common=False)
        await_agents(workspace, [side])
        return side

    def _run_baseline(self) -> None:
        side, run = self._baseline, self._baseline.run
        (run.manifest.variant,) = self._langfuse.before([run.manifest.variant])
        first_pass(self._workspace, [side], runner=self._runner)
        summary = summarize(run) if run.is_file else finish(self._workspace, self._runner, side)
        self.result.baseline.measure(summary)
        for name, metric in self._workspace.suite.evaluators.comparers.items():
            self.result.baseline.means[name] = TIE if metric.use == PAIRWISE else None
        if summary.errors["task"] > summary.planned / 5:
            self.result.stopped = f"the baseline crashes ({summary.failures[0].message})"
        self.result.stopped = self.result.stopped or self._runner.stopped
        self._settle_up()

    def _try(self, row: Swept, *, confirming: bool) -> None:
        workspace, runner, baseline = self._workspace, self._runner, self._baseline
        spec, manifest = self._specs[row.variant], baseline.run.manifest
        is_alike = (
            spec.variant.fingerprint == manifest.variant.fingerprint and spec.variant.is_pinned
        )
        if is_alike and not edited_files(workspace, manifest, spec):
            self._stand_for_baseline(row)
            return
        check, side = self._open(row.variant, confirming=confirming)
        hear = partial(Hearing, workspace, check, (baseline.run, side.run), self._rules)

        def is_blocked() -> bool:
            ruling = hear().ruling()
            return ruling.verdict is Verdict.BLOCK and not ruling.wanted

        first_pass(
            workspace, [side], check=check, reruns=True, runner=runner, is_settled=is_blocked
        )
        finish(workspace, runner, side)
        said, workspace.notes = workspace.notes, []
        decision = conclude(workspace, hear(), (baseline, side), runner)
        workspace.notes = said  # Those of one variant are in its own check.
        row.measure(decision.candidate)
        row.verdict, row.check, row.reason = decision.verdict, check.id, headline(decision)
        if confirming and decision.verdict is not Verdict.PASS:
            row.reason = f"It passed once, but not on fresh trials. {row.reason}"
        if runner.has_given_up:  # One model may be down while the others work.
            runner.stopped, runner.has_given_up = None, False
        self.result.stopped = runner.stopped
        if isinstance(side.agent, SeparateAgent):
            side.agent.close()
        self._settle_up()

    def _open(self, name: str, *, confirming: bool) -> tuple[Check, Side]:
        workspace, baseline = self._workspace, self._baseline
        own = (
            c
            for c in workspace.store.checks()
            if (c.sweep, c.names[1]) == (self.result.sweep, name)
        )
        earlier = sorted(own, key=lambda check: check.created)[int(confirming) :]
        if earlier and earlier[0].candidate in self._manifests:
            check = earlier[0]
            side = resumed_side(workspace, self._manifests[check.candidate], Selection(), None)
        else:
            side = new_side(workspace, self._specs[name], self._dataset, self._selection)
            side.run.manifest.shares_replies = (
                baseline.run.manifest.shares_replies and not confirming
            )
            check = Check(
                id=new_check_id(),
                created=datetime.now(UTC),
                command="sweep",
                sweep=self.result.sweep,
                baseline=baseline.run.id,
                candidate=side.run.id,
                names=(self.result.baseline.variant, name),
                selection=self._selection,
                method=METHOD if confirming and baseline.agent else 1,
            )
        check.comparers = workspace.suite.evaluators.comparers
        check.state, check.reruns_pending, check.locked = "started", True, self.result.locked
        align(baseline.run, side.run)
        require_outputs(check, (baseline, side))
        await_agents(workspace, [side])
        (side.run.manifest.variant,) = self._langfuse.before([side.run.manifest.variant])
        self._runs.append(side.run)
        return check, side

    def _stand_for_baseline(self, row: Swept) -> None:
        """It is no worse than itself, but must still meet the rules that need no baseline."""
        run: Run = self._baseline.run
        comparers = self._workspace.suite.evaluators.comparers
        rules = {name: rule for name, rule in self._rules.items() if rule.metric not in comparers}
        row.measure(summarize(run))
        row.means = self.result.baseline.means
        row.verdict, row.reason = Verdict.PASS, "It is the baseline."
        ruling = decide(run, run, rules, deterministic=True)
        if failed := [rule for rule in ruling.rules if rule.verdict is not Verdict.PASS]:
            row.verdict = ruling.verdict
            row.reason += f" {failed[0].rule}: {failed[0].reason}"

    def _settle_up(self) -> None:
        result, budget = self.result, self._runner.budget
        result.calls += budget.calls
        result.model_calls.live += budget.model_calls.live
        result.model_calls.reused += budget.model_calls.reused
        is_known = result.spent is not None and budget.spent is not None
        result.spent = (result.spent or 0) + budget.cost if is_known else None
        self._runner.budget = budget.continued()
        self._save()

    def _save(self) -> None:
        self._workspace.store.save_records(KIND, {self.result.sweep: self.result})

    def _doubts(self) -> Iterator[str]:
        result = self.result
        rows = [] if result.stopped else ranked(result.variants, self._prefer)
        passed = (row for row in rows if row.verdict is Verdict.PASS)
        if unranked := [row.variant for row in passed if row.means.get(result.prefer) is None]:
            yield (
                f"The {result.prefer} of {some(unranked)} is unknown, so it could not win. A cost "
                "needs a traced model call and a price under [prices]. To choose by another "
                "figure: `samecase sweep --resume --prefer latency`."
            )
        ahead = rows[: [row.variant for row in rows].index(result.best)] if result.best else []
        if undecided := [row.variant for row in ahead if row.verdict is not Verdict.BLOCK]:
            yield f"These would be preferred, but were not decided: {some(undecided)}."


def _usual_baseline(workspace: Workspace) -> str:
    """The variant `baseline`, or in a suite with no variants its own params."""
    names = workspace.suite.variant_names
    if "baseline" not in names and names != ["candidate"]:
        raise UsageError(
            f"Name the baseline: `samecase sweep BASELINE`. Choose from: {some(names)}."
        )
    return "baseline" if "baseline" in names else "candidate"
