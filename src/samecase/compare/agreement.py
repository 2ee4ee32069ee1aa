"""A judge's verdicts beside people's."""

from collections.abc import Sequence
from itertools import permutations

from msgspec import Struct

from samecase.model import Result
from samecase.stats.agreement import Confusion, confusion, corrected_rate, kappa, wilson

REQUIRED = 0.75
NO_VERDICT = "(none)"


class Labelled(Struct):
    case: str
    human: str
    judge: str
    """`NO_VERDICT` if the judge gave none, which counts as a disagreement."""
    reason: str = ""


class Rate(Struct):
    rate: float
    low: float
    high: float


class People(Struct):
    """How far people agree with each other, on the outputs that several have labelled."""

    outputs: int
    agreed: int
    kappa: float | None


class Agreement(Result, kw_only=True):
    judge: str | None = None
    version: str | None = None
    labels: int
    positive: str | None
    confusion: Confusion
    """Counts by the person's label, then by the judge's."""
    accuracy: float
    kappa: float | None
    sensitivity: float | None
    specificity: float | None
    intervals: dict[str, tuple[float, float]]
    accepted: bool
    reason: str
    disagreements: list[Labelled]
    judged_pass_rate: float | None
    corrected_pass_rate: Rate | None
    people: People | None = None
    entry: str | None = None
    """The file that was written to the ledger."""


def agreement(
    labels: Sequence[Labelled], positive: str | None, verdicts: Sequence[str]
) -> Agreement:
    """`verdicts` are all that the judge gave in the run whose pass rate is to be corrected."""
    passes = [label for label in labels if label.human == positive]
    failures = [label for label in labels if positive and label.human != positive]
    counts = {
        "sensitivity": (sum(label.judge == positive for label in passes), len(passes)),
        "specificity": (
            sum(f.judge not in (positive, NO_VERDICT) for f in failures),
            len(failures),
        ),
    }
    shares = {name: hits / total if total else None for name, (hits, total) in counts.items()}
    intervals = {name: wilson(*pair) for name, pair in counts.items() if pair[1]}
    faults = [_fault(name, *pair) for name, pair in counts.items()]
    judged = sum(verdict == positive for verdict in verdicts), len(verdicts)
    beats_chance = sum(share or 0 for share in shares.values()) > 1
    corrected = corrected_rate(judged, *counts.values()) if beats_chance else None
    pairs = [(label.human, label.judge) for label in labels]
    disagreements = [label for label in labels if label.human != label.judge]
    return Agreement(
        labels=len(labels),
        positive=positive,
        confusion=confusion(pairs),
        accuracy=1 - len(disagreements) / len(labels),
        kappa=kappa(pairs),
        sensitivity=shares["sensitivity"],
        specificity=shares["specificity"],
        intervals=intervals,
        accepted=not any(faults),
        reason=("; ".join(filter(None, faults)) or f"both lower bounds are at least {REQUIRED}")
        if positive
        else "no label is known to mean a pass: name it with --positive",
        disagreements=disagreements,
        judged_pass_rate=judged[0] / judged[1] if positive and verdicts else None,
        corrected_pass_rate=Rate(*corrected) if corrected else None,
    )


def among_people(labels: Sequence[Sequence[str]]) -> People | None:
    """`labels` has every person's label for each output."""
    if not (shared := [own for own in labels if len(own) > 1]):
        return None
    pairs = [pair for own in shared for pair in permutations(own, 2)]
    return People(len(shared), sum(len(set(own)) == 1 for own in shared), kappa(pairs))


def _fault(name: str, hits: int, total: int) -> str | None:
    kind = "passed" if name == "sensitivity" else "failed"
    if not total:
        return f"people {kind} no output, so {name} is unknown"
    if (low := wilson(hits, total)[0]) >= REQUIRED:
        return None
    remedy = f" (label more outputs that people {kind})" if hits / total >= 0.88 else ""
    return f"{name} is {hits} of {total}, and may be as low as {low:.2f}{remedy}"
