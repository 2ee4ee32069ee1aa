"""What "the same conditions" means for two runs."""

from enum import StrEnum

from samecase.model import Manifest


class Condition(StrEnum):
    """Each value is the name that messages use."""

    AGENT = "code, params or sources"
    CASES = "cases"
    EVALUATORS = "evaluators"
    REPEATS = "repeats"
    TIMEOUT = "timeout"
    RECORDING = "recording"
    LIBRARIES = "library versions"


def conditions(run: Manifest) -> dict[Condition, object]:
    return {
        Condition.AGENT: run.variant.fingerprint,
        Condition.CASES: run.dataset,
        Condition.EVALUATORS: {name: metric.version for name, metric in run.metrics.items()},
        Condition.REPEATS: run.repeats,
        Condition.TIMEOUT: run.timeout,
        Condition.RECORDING: run.recording,
        Condition.LIBRARIES: (run.libraries, run.library_changes, run.untested_libraries),
    }


def differing_conditions(one: Manifest, other: Manifest) -> list[Condition]:
    """With none, either run may stand in for the other."""
    theirs = conditions(other)
    return [name for name, value in conditions(one).items() if value != theirs[name]]
