"""What "the same conditions" means for two runs."""

from enum import StrEnum

from samecase.content import digest
from samecase.model import Hashes, Manifest
from samecase.model.concerns import at_level
from samecase.model.files import ABSENT, NOT_COMPARED, differing_files


class Condition(StrEnum):
    """Each value is the name that messages use."""

    AGENT = "code, params or sources"
    FILES = "other files of the project"
    CASES = "cases"
    EVALUATORS = "evaluators"
    EVALUATOR_DATA = "files that evaluators read"
    REPEATS = "repeats"
    TIMEOUT = "timeout"
    RECORDING = "recording"
    HARNESS = "simulated user or final_state"
    LIBRARIES = "library versions"


def conditions(run: Manifest) -> dict[Condition, object]:
    return {
        Condition.AGENT: run.variant.fingerprint,
        Condition.CASES: run.dataset,
        Condition.EVALUATORS: {name: metric.version for name, metric in run.metrics.items()},
        Condition.REPEATS: run.repeats,
        Condition.TIMEOUT: run.timeout,
        Condition.RECORDING: run.recording,
        Condition.HARNESS: run.harness,
        Condition.LIBRARIES: (run.libraries, run.library_changes, at_level("review", run.concerns)),
    }


def differing_conditions(one: Manifest, other: Manifest) -> list[Condition]:
    """With none, either run may stand in for the other."""
    theirs = conditions(other)
    differing = [name for name, value in conditions(one).items() if value != theirs[name]]
    if changed_files(one, other):
        differing.append(Condition.FILES)
    if changed_evaluator_data(one, other):
        differing.append(Condition.EVALUATOR_DATA)
    return differing


def changed_files(old: Manifest, new: Manifest) -> list[str]:
    """Those beside the fingerprint that the agent read, or may have read."""
    changed = set(differing_files(old.reads.task, new.reads.task))
    if old.tracked is not None and new.tracked is not None:
        read = old.reads | new.reads
        written = {name for name, hash in read.task.items() if hash == NOT_COMPARED}
        every = dict.fromkeys(old.tracked | new.tracked, ABSENT)
        tracked = differing_files(every | old.tracked, every | new.tracked)
        changed |= set(tracked) - written - (read.evaluators.keys() - read.task.keys())
    return sorted(changed - old.variant.files.keys() - new.variant.files.keys())


def unseen_reads(run: Manifest) -> Hashes:
    """A command may read any tracked file unseen, so one hash stands for them all."""
    if run.variant.kind != "command" or run.tracked is None:
        return {}
    compared = {name: hash for name, hash in run.tracked.items() if hash != NOT_COMPARED}
    return {"(tracked files)": digest(compared)[:12]}


def changed_evaluator_data(old: Manifest, new: Manifest) -> list[str]:
    return differing_files(old.reads.evaluators, new.reads.evaluators)
