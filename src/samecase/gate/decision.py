"""A comparison with its verdict."""

from collections.abc import Iterable, Iterator

from msgspec import field

from samecase.compare.comparison import Comparison
from samecase.compare.departure import Departure
from samecase.content import as_text
from samecase.errors import some
from samecase.gate.findings import RuleResult
from samecase.gate.flips import Flip
from samecase.model import Amendment, Concern, Result, Slice, Verdict
from samecase.model.bases import Rows
from samecase.model.blame import Blame
from samecase.model.concerns import at_level
from samecase.model.replies import ModelCalls


class NextStep(Result):
    action: str
    """fix, blame, view, show, resume, review or edit."""
    text: str
    command: str | None
    """For a shell. `None` if it takes a person's own edit."""
    arguments: list[str]
    """Those of that command."""


class Decision(Comparison, kw_only=True):
    verdict: Verdict
    conditions: str = ""
    certainty: str = ""
    """For a verdict other than pass: how far it can be relied on."""
    next: list[NextStep] = []
    rules: list[RuleResult]
    flips: list[Flip]
    departures: list[Departure] = []
    """For each case that regressed, where its trace first leaves the baseline's."""
    blame: Blame | None = None
    """If `blame` has run on this check."""
    amendments: list[Amendment] = []
    """The changes to cases, evaluators and rules since the baseline."""
    disputes: dict[str, list[str]] = {}
    """For each judge of several models, the cases on which they disagree."""
    drifted: list[str] = []
    """The cases on which new trials of the baseline contradict its own scores."""
    failing_on_both_sides: list[str] = []
    flaky: list[str] = []
    """The cases that both passed and failed in the baseline, those with the most trials first."""
    check: str | None = None
    """The id of its record in the store. Two results files have none."""
    caveats: list[str] = []
    """Those of the notes that limit what the verdict means. Reports give them first."""
    unrelated: list[str] = []
    """The changed files, if all are `unrelated`. No case was then run."""
    locked: bool = False
    calls: int = 0
    """The attempts that this command made, retries and reruns included."""
    controls: int = 0
    """The further attempts that showed what varies by itself. They cost no model call."""
    model_calls: ModelCalls = field(default_factory=ModelCalls)
    """Those of this command, judges included."""
    reach: str | None = None
    """With shared replies: how many cases the change reached, and how old the replies were."""
    spent: float | None = 0.0
    """The dollars that this command spent, judges included; `None` if a price is unknown."""
    stopped: str | None = None
    """Why the command stopped early."""
    reached_a_limit: bool = False
    """Whether that was `max_calls` or `max_cost`."""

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

    def set_concerns(self, concerns: Iterable[Concern]) -> None:
        super().set_concerns(concerns)
        self.caveats = list(dict.fromkeys(map(str, at_level("caveat", self.concerns))))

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
    def cases_run(self) -> int:
        """Fewer than were planned, if it stopped early."""
        run = self.candidate
        return -(-run.cases * run.trials // run.planned) if run.planned else 0

    @property
    def advice(self) -> list[str]:
        return list(dict.fromkeys(rule.advice for rule in self.rules if rule.advice))

    @property
    def causes(self) -> list[RuleResult]:
        """The rules that gave a verdict other than pass. Failures lead: they explain the rest."""
        is_failure = self.verdict is not Verdict.PASS
        rules = (rule for rule in self.rules if is_failure and rule.verdict is self.verdict)
        return sorted(rules, key=lambda rule: rule.guard not in ("crashes", "model_calls"))


def slice_name(slice: Slice) -> str:
    return ", ".join(f"{k}={'(none)' if v is None else as_text(v)}" for k, v in slice.items())
