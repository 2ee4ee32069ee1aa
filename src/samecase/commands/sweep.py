"""`sweep`: every variant of the matrix against one run of the baseline.

Each gets a quick check. The best of many is partly lucky, so the one that is preferred among those
that pass must pass a full check too, on trials that had no part in choosing it.
"""

from collections.abc import Iterator
from datetime import UTC, datetime

from samecase.check.contract import require_appended
from samecase.check.first_pass import finish, first_pass, store_runs, suite_concerns
from samecase.check.life_cycle import Checker, OpenCheck
from samecase.check.records import new_check_id
from samecase.check.verdict import LoadedCheck, require_whole
from samecase.compare.behaviour import is_unreached
from samecase.compare.summary import summarize
from samecase.errors import UsageError, some, suggest
from samecase.gate import decide
from samecase.gate.sweep import Sweep, Swept, ranked
from samecase.model import MEASURES, Check, Concern, Run, Selection, Verdict
from samecase.model.checks import ContractChange
from samecase.model.concerns import as_notes, at_level
from samecase.model.scores import PAIRWISE, TIE
from samecase.report import concerns
from samecase.report.comparisons import headline
from samecase.runner import Side
from samecase.sides import VariantRef, parse_side, spec_of
from samecase.sides.specs import edited_files
from samecase.store import SWEEP_RECORDS
from samecase.store.replies import remove_those_of_checks
from samecase.workspace import Workspace


def sweep(workspace: Workspace, baseline: str | None, *, prefer: str | None) -> Sweep:
    suite = workspace.suite
    if not suite.matrix:
        raise UsageError(
            f"{suite.path} has nothing to sweep. Add a table [matrix], with a line such as model = "
            '["large", "small"].'
        )
    stored = (
        list(workspace.store.records(SWEEP_RECORDS, Sweep).values())
        if workspace.options.resume
        else []
    )
    is_meant = stored and baseline in (None, stored[-1].baseline.variant)
    return _Sweeper(workspace, baseline, prefer, stored[-1] if is_meant else None).run()


class _Sweeper:
    def __init__(
        self, workspace: Workspace, baseline: str | None, prefer: str | None, earlier: Sweep | None
    ) -> None:
        suite, options, secrets = workspace.suite, workspace.options, workspace.store.secrets
        locked = options.locked or bool(earlier and earlier.locked)
        self._workspace, self._checker = workspace, Checker(workspace, locked=locked)
        metrics = suite.metrics | suite.evaluators.comparers
        prefer = prefer or (earlier.prefer if earlier else "cost")
        if prefer not in (known := MEASURES | metrics):
            raise UsageError(f"--prefer: there is no metric {prefer!r}. {suggest(prefer, known)}")
        self._prefer = known[prefer]
        self._specs = {name: spec_of(workspace, VariantRef(name)) for name in suite.matrix}
        self._manifests = {manifest.id: manifest for manifest in workspace.store.manifests()}
        name = earlier.baseline.variant if earlier else baseline or _usual_baseline(workspace)
        self._baseline = self._open_baseline(name, earlier)
        if locked:
            require_appended(workspace, self._baseline.run.manifest)
        self._selection = self._baseline.run.manifest.selection if earlier else options.selection
        self._dataset = suite.dataset.select(self._selection)
        self._runs = [self._baseline.run]
        self._unreached: set[str] = set()
        """The variants that reach no case. The model's noise had no part in their results."""
        self._concerns = [*suite_concerns(suite), *self._baseline.concerns]
        if options.resume and not earlier:
            self._concerns.append(concerns.nothing_to_resume("sweep"))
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
        planned = (len(self._specs) + 1) * workspace.settings.repeats * len(self._dataset)
        self._runner = self._checker.runner(self.result, [self._baseline], planned)

    def run(self) -> Sweep:
        result = self.result
        self._save()
        self._run_baseline()
        for row in result.variants:
            if not result.stopped:
                self._try(row, confirming=False)
        for row in ranked(result.variants, self._prefer):
            is_ranked = row.means.get(result.prefer) is not None
            if row.verdict is Verdict.PASS and is_ranked and not (result.best or result.stopped):
                self._try(row, confirming=True)
                row.confirmed = row.verdict is Verdict.PASS
                result.best = row.variant if row.confirmed else None
        result.finished = not result.stopped
        if result.finished:
            remove_those_of_checks(self._workspace.store.folder, result.sweep)
        result.notes = as_notes([*self._of_the_ranking(), *self._concerns])
        result.link = self._checker.langfuse.after(self._runs)
        self._save()
        return result

    def _open_baseline(self, name: str, earlier: Sweep | None) -> Side:
        opener, reference = self._checker.opener, parse_side(name, self._workspace.suite)
        manifest = self._manifests.get(earlier.baseline.run or "") if earlier else None
        if manifest and (manifest.id.startswith(name) or manifest.source):
            side = opener.stored(manifest)
        elif manifest:
            side = opener.resumed(manifest, self._workspace.options.selection, None)
        else:
            side = opener.open(reference, beside=reference)
        require_whole(side.run)
        opener.agents.wait_for([side])
        return side

    def _run_baseline(self) -> None:
        workspace, runner, side = self._workspace, self._runner, self._baseline
        self._checker.langfuse.before([side.run.manifest])
        store_runs(workspace, [side])
        first_pass(runner, [side], of_check=(side, side))
        summary = finish(workspace, runner, side)
        self._concerns += concerns.of_the_work(runner.take_observations())
        self.result.baseline.measure(summary)
        for name, metric in workspace.suite.evaluators.comparers.items():
            self.result.baseline.means[name] = TIE if metric.use == PAIRWISE else None
        if summary.errors["task"] > summary.planned / 5:
            self.result.stopped = f"the baseline crashes ({summary.failures[0].message})"
        self.result.stopped = self.result.stopped or runner.stopped
        self._settle_up()

    def _try(self, row: Swept, *, confirming: bool) -> None:
        checker, runner = self._checker, self._runner
        spec, baseline = self._specs[row.variant], self._baseline.run.manifest
        is_alike = spec.variant.fingerprint == baseline.variant.fingerprint
        if (
            is_alike
            and spec.variant.is_pinned
            and not edited_files(self._workspace, baseline, spec)
        ):
            self._stand_for_baseline(row)
            return
        if confirming:
            runner.confirm_a_sweep(on_the_same_replies=row.variant in self._unreached)
        opened = self._open(row.variant, confirming=confirming)
        self._runs.append(opened.candidate.run)
        if opened.check.state == "finished" and opened.check.is_closed_earlier:
            decision = LoadedCheck(
                self._workspace, opened.check, opened.runs, checker.rules
            ).decision()
        else:
            checker.prepare(opened)
            checker.first_pass(opened, runner, of_the_candidate=True)
            decision = checker.conclude(opened, runner)
        if all(is_unreached(opened.runs, id) for id in self._dataset.cases):
            self._unreached.add(row.variant)
        row.measure(decision.candidate)
        row.verdict, row.check, row.reason = decision.verdict, decision.check, headline(decision)
        if confirming and decision.verdict is not Verdict.PASS:
            row.reason = f"It passed once, but not on fresh trials. {row.reason}"
        own = [each for each in at_level("caveat", decision.concerns) if each not in self._concerns]
        self._concerns += [concerns.of_a_variant(row.variant, each) for each in own]
        if runner.stop and runner.stop.kind == "outage":
            runner.stop = None  # One model may be down while the others work.
        self.result.stopped = runner.stopped
        checker.opener.agents.end(opened.candidate)
        self._settle_up()

    def _open(self, name: str, *, confirming: bool) -> OpenCheck:
        opener, baseline, result = self._checker.opener, self._baseline, self.result
        checks = self._workspace.store.checks()
        own = (check for check in checks if (check.sweep, check.names[1]) == (result.sweep, name))
        earlier = sorted(own, key=lambda check: check.created)[int(confirming) :]
        if earlier and (manifest := self._manifests.get(earlier[0].candidate)):
            earlier[0].locked = result.locked
            return OpenCheck(earlier[0], baseline, opener.resumed(manifest, Selection(), None))
        side = opener.new(self._specs[name], self._dataset, self._selection)
        shares = not confirming or name in self._unreached
        side.run.manifest.shares_replies = baseline.run.manifest.shares_replies and shares
        check = Check(
            id=new_check_id(),
            created=datetime.now(UTC),
            command="sweep",
            sweep=result.sweep,
            baseline=baseline.run.id,
            candidate=side.run.id,
            names=(result.baseline.variant, name),
            selection=self._selection,
            locked=result.locked,
            contract=ContractChange(),
            repeats_replies=confirming and shares,
            is_quick=not (confirming and baseline.agent),
        )
        return OpenCheck(check, baseline, side)

    def _stand_for_baseline(self, row: Swept) -> None:
        """It is no worse than itself, but must still meet the rules that need no baseline."""
        run: Run = self._baseline.run
        comparers = self._workspace.suite.evaluators.comparers
        rules = {
            name: rule for name, rule in self._checker.rules.items() if rule.metric not in comparers
        }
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
        self._workspace.store.save_records(SWEEP_RECORDS, {self.result.sweep: self.result})

    def _of_the_ranking(self) -> Iterator[Concern]:
        result = self.result
        rows = [] if result.stopped else ranked(result.variants, self._prefer)
        passed = (row for row in rows if row.verdict is Verdict.PASS)
        if unranked := [row.variant for row in passed if row.means.get(result.prefer) is None]:
            yield concerns.unranked(result.prefer, unranked)
        ahead = rows[: [row.variant for row in rows].index(result.best)] if result.best else []
        if undecided := [row.variant for row in ahead if row.verdict is not Verdict.BLOCK]:
            yield concerns.preferred_but_undecided(undecided)


def _usual_baseline(workspace: Workspace) -> str:
    """The variant `baseline`, or in a suite with no variants its own params."""
    names = workspace.suite.variant_names
    if "baseline" not in names and names != ["candidate"]:
        raise UsageError(
            f"Name the baseline: `samecase sweep BASELINE`. Choose from: {some(names)}."
        )
    return "baseline" if "baseline" in names else "candidate"
