"""A comparison with its verdict, and the sentence that says what the verdict rests on."""

from collections.abc import Iterator, Mapping

from msgspec import field
from msgspec.structs import asdict

from samecase.compare.comparison import Comparison, Difference, compare
from samecase.compare.departure import Departure
from samecase.compare.readings import CANDIDATE
from samecase.content import as_text, digest
from samecase.errors import count, some
from samecase.gate.disputes import disputed
from samecase.gate.flips import Flip
from samecase.gate.outcomes import RuleResult
from samecase.gate.rules import clusters_of, mark_tolerances
from samecase.gate.ruling import Ruling
from samecase.model import MEASURES, Amendment, Manifest, Metric, Rule, Slice, Verdict
from samecase.model.notebook import Rows
from samecase.model.replies import ModelCalls

CUT_SHORT = "The check stopped before it was done. To go on: `samecase check --resume`."
_NOTABLE_CHANGE = 0.05
_ZERO_TOLERANCE_CASES = 200


class Decision(Comparison, kw_only=True):
    verdict: Verdict
    conditions: str
    certainty: str = ""
    """For a verdict other than pass: how far it can be relied on."""
    rules: list[RuleResult]
    flips: list[Flip]
    departures: list[Departure]
    """For each case that regressed, where its trace first leaves the baseline's."""
    amendments: list[Amendment] = []
    """The changes to cases, evaluators and rules since the baseline."""
    disputes: dict[str, list[str]] = {}
    """For each judge of several models, the cases on which they disagree."""
    drifted: list[str] = []
    """The cases on which new trials of the baseline contradict its own scores."""
    check: str | None = None
    """The id of its record in the store. Two results files have none."""
    caveats: list[str] = []
    """Those of the notes that limit what the verdict means. Reports give them first."""
    locked: bool = False
    calls: int = 0
    """The attempts that this command made, retries and reruns included."""
    model_calls: ModelCalls = field(default_factory=ModelCalls)
    """Those of this command, judges included."""
    reach: str | None = None
    """With reuse: how many cases the change reached, and how old the reused replies were."""
    spent: float | None = 0.0
    """The dollars that this command spent, judges included; `None` if a price is unknown."""
    stopped: str | None = None
    """Why the command stopped early."""

    def _shown(self) -> Iterator[str | Rows]:
        yield f"{self.verdict.upper()}. {self.conditions}"
        yield from (*self.caveats, *self.assurances)
        yield [
            {
                "rule": rule.rule,
                "slice": slice_name(rule.slice),
                "verdict": rule.label,
                "reason": rule.reason,
            }
            for rule in sorted(self.rules, key=lambda rule: rule.verdict.rank)
        ]
        yield self.rows()
        yield from self.other_notes

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code

    @property
    def other_notes(self) -> list[str]:
        return [note for note in self.notes if note not in self.caveats]

    @property
    def assurances(self) -> list[str]:
        """What a pass would have caught, and what the verdict took from stored replies."""
        is_pass = self.verdict is Verdict.PASS
        rules: dict[str, list[str]] = {}
        for rule in self.rules if is_pass else ():
            if rule.catches and not rule.slice:
                rules.setdefault(rule.catches, []).append(rule.rule)
        lines = [f"{some(names, 3)}: {catches}" for catches, names in rules.items()]
        return [*lines, self.reach] if self.reach and not self.stopped else lines

    def metric_at_fault(self, case: str) -> str | None:
        """That of the worst rule that names the case."""
        rules = sorted(self.rules, key=lambda rule: rule.verdict.rank)
        metrics = [d.metric for d in self.departures if d.case == case]
        metrics += [
            r.metric for r in rules if case in r.cases and r.metric in self.candidate.metrics
        ]
        return next(iter(metrics), None)

    @property
    def advice(self) -> list[str]:
        return list(dict.fromkeys(rule.advice for rule in self.rules if rule.advice))

    @property
    def causes(self) -> list[RuleResult]:
        """The rules that gave a verdict other than pass."""
        is_failure = self.verdict is not Verdict.PASS
        return [rule for rule in self.rules if is_failure and rule.verdict is self.verdict]


def slice_name(slice: Slice) -> str:
    return ", ".join(f"{k}={'(none)' if v is None else as_text(v)}" for k, v in slice.items())


def explain(
    ruling: Ruling, rules: Mapping[str, Rule], *, left_out: int, deterministic: bool
) -> Decision:
    """The ruling with the figures behind it."""
    before, after = ruling.paired.runs
    by = dict.fromkeys(rule.by for rule in rules.values() if rule.by)
    comparison = compare(ruling.paired, by=by, clusters=clusters_of(rules), left_out=left_out)
    mark_tolerances(comparison, rules)
    decision = Decision(
        **asdict(comparison),
        verdict=ruling.verdict,
        conditions="",
        rules=ruling.rules,
        flips=ruling.flips,
        drifted=ruling.drifted,
        departures=[],
        disputes=disputed(before, after),
    )
    decision.conditions = _conditions(decision, before.manifest, after.manifest)
    if causes := decision.causes:
        decision.certainty = _certainty(causes[0], rules[causes[0].rule], deterministic)
    decision.notes += [
        f"The judges of {name} disagree on {count(len(cases), 'case')}: {some(cases)}."
        for name, cases in decision.disputes.items()
    ]
    trials = ruling.paired.sheets[CANDIDATE].first_pass
    if replayed := [trial.replayed for trial in trials if trial.replayed is not None]:
        decision.notes.append(
            f"{count(len(replayed), 'trial')} of the candidate had replayed dependencies. Their "
            f"latency counts those calls as they were recorded: {sum(replayed):.2f} s in all."
        )
    if not deterministic and len(before.dataset) >= _ZERO_TOLERANCE_CASES:
        decision.notes += [
            f"{name} tolerates nothing. On so many cases, noise alone often makes that a review."
            for name, rule in rules.items()
            if rule.tolerance and not rule.tolerance.amount and not rule.where
        ]
    return decision


def _certainty(cause: RuleResult, rule: Rule, deterministic: bool) -> str:
    if cause.verdict is Verdict.INVALID:
        return "The check could not compare the two versions, so it says nothing about the change."
    if cause.reviews:
        return "A person decided this."
    if cause.undecided:
        return "There were too few trials to tell this from noise."
    if not cause.is_broken:
        return "The trials do not show whether the candidate is good or bad."
    if not rule.tolerance and rule.require != "no_regression":
        return "It was seen directly. This rule makes no allowance for noise."
    if deterministic:
        return "The agent is declared deterministic, so one trial counts as proof."
    return "The difference is too large and too steady to be noise."


def _conditions(decision: Decision, baseline: Manifest, candidate: Manifest) -> str:
    rows = [row for row in decision.metrics if not row.slice]
    findings = [*_scores(rows, baseline.metrics), *_measures(rows)]
    causes = list(dict.fromkeys(rule.rule for rule in decision.causes))
    because = f" on {_listed(causes)}" if causes else ""
    if overridden := list(dict.fromkeys(rule.rule for rule in decision.rules if rule.overridden)):
        because += f", with {_listed(overridden)} overridden"
    versions = ", ".join(_versions(baseline, candidate))
    return (
        f"On {count(decision.candidate.cases, 'case')} ({versions}), "
        f"from {_named(baseline)} to {_named(candidate)}, {'; '.join(findings)}; "
        f"so the verdict is {decision.verdict}{because}."
    )


def _versions(baseline: Manifest, candidate: Manifest) -> Iterator[str]:
    yield f"dataset {candidate.dataset[:8]}"
    snapshots = (manifest.variant.snapshot for manifest in (baseline, candidate))
    if known := list(dict.fromkeys(snapshot[:8] for snapshot in snapshots if snapshot)):
        yield f"snapshot {' then '.join(known)}"
    if candidate.recording:
        yield f"recording {candidate.recording[:8]}"
    metrics = candidate.metrics.values()
    if all(metric.version for metric in metrics):
        yield f"evaluators {digest({metric.name: metric.version for metric in metrics})[:8]}"
    yield from (f"judge {m.name} {m.version[:8]}" for m in metrics if m.is_judge)


def _named(manifest: Manifest) -> str:
    details = [f"{param} {prompt.alias}" for param, prompt in manifest.variant.prompts.items()]
    if manifest.is_checkout and manifest.commit:
        details.insert(0, f"commit {manifest.commit[:8]}")
    return manifest.variant.name + (f" ({', '.join(details)})" if details else "")


def _scores(rows: list[Difference], metrics: dict[str, Metric]) -> Iterator[str]:
    level = []
    for row in rows:
        if not (metric := metrics.get(row.metric)):
            continue
        missing = f", {row.missing:,} unscored" if row.missing else ""
        if row.baseline is None or row.candidate is None:
            yield f"{row.metric} has no score to compare"
        elif row.worse or row.better or row.missing:
            figures = f"{metric.format(row.baseline)} to {metric.format(row.candidate)}"
            counts = f"{len(row.better):,} better, {len(row.worse):,} worse{missing}"
            yield f"{row.metric} went from {figures} ({counts})"
        else:
            level.append(row.metric)
    if level:
        yield f"{_listed(level)} did not change"


def _measures(rows: list[Difference]) -> Iterator[str]:
    for row in rows:
        if row.metric in ("cost", "latency") and row.baseline and row.delta is not None:
            share, metric = row.delta / row.baseline, MEASURES[row.metric]
            is_clear = row.low is not None and row.high is not None and row.low * row.high > 0
            if abs(share) >= _NOTABLE_CHANGE and (is_clear or row.metric == "cost"):
                each = metric.format(row.baseline + row.delta)
                way = "rose" if share > 0 else "fell"
                yield f"{row.metric} {way} {abs(share):.0%} to {each} a case"
            elif row.metric == "cost":
                yield f"cost stayed near {metric.format(row.baseline)} a case"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
