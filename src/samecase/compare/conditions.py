"""What "the same conditions" means for two runs."""

from enum import StrEnum

from samecase.content import digest, same
from samecase.model import ChangedLibrary, Hashes, Manifest, Run
from samecase.model.concerns import at_level
from samecase.model.files import ABSENT, NOT_COMPARED, differing_files, is_among

# Python and the SDKs ask these about the machine. They run none of a project's libraries.
_SYSTEM_PROGRAMS = {"uname", "file", "git", "ldconfig", "lsb_release", "sw_vers", "sysctl"}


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


def changed_files(old: Manifest, new: Manifest, *, with_written: bool = False) -> list[str]:
    """Those beside the fingerprint that the agent read, or may have read."""
    changed = set(differing_files(old.reads.task, new.reads.task))
    if old.tracked is not None and new.tracked is not None:
        read = old.reads | new.reads
        written = {name for name, hash in read.task.items() if hash == NOT_COMPARED}
        every = dict.fromkeys(old.tracked | new.tracked, ABSENT)
        tracked = differing_files(every | old.tracked, every | new.tracked)
        changed |= written.intersection(tracked) if with_written else set()
        changed |= set(tracked) - written - (read.evaluators.keys() - read.task.keys())
    return sorted(changed - old.variant.files.keys() - new.variant.files.keys())


def change_hash(old: Manifest, new: Manifest) -> str:
    """Of what the candidate has in place of the baseline's. An edit on both sides leaves it."""
    files = (new.tracked or {}) | new.reads.task | new.variant.files
    names = [*differing_files(old.variant.files, new.variant.files), *changed_files(old, new)]
    params = {k: v for k, v in new.variant.params.items() if not same(old.variant.params.get(k), v)}
    libraries = sorted(each.name for each in old.changed_libraries)
    return digest([{name: files.get(name) for name in names}, params, libraries])[:12]


def may_run_another_language(old: Manifest, new: Manifest) -> bool:
    programs = {*old.reads.programs, *new.reads.programs} - _SYSTEM_PROGRAMS
    is_remote = old.variant.is_remote or new.variant.is_remote
    return is_remote or any(not name.startswith("python") for name in programs)


def new_programs(old: Manifest, new: Manifest) -> list[str]:
    """Those that only the candidate's task starts, and whose model calls are not seen."""

    def started(run: Manifest) -> set[str]:
        names = {*run.reads.programs} - _SYSTEM_PROGRAMS
        return {"python" if name.startswith("python") else name for name in names}

    has_same_build = old.variant.build == new.variant.build  # Its command is among the programs.
    is_known = bool(old.reads.packages) and has_same_build and not new.has_gateway
    return sorted(started(new) - started(old)) if is_known else []


def used_libraries(runs: tuple[Run, Run]) -> list[ChangedLibrary]:
    """The changed ones that either side loaded, or may have loaded unseen."""
    old, new = (run.manifest for run in runs)
    if not (changed := [*old.changed_libraries, *new.changed_libraries]):
        return []
    reads = old.reads | new.reads
    programs = {*reads.programs} - _SYSTEM_PROGRAMS
    packages = (*reads.packages, *reads.packages_of_programs)
    has_unseen_programs = may_run_another_language(old, new) or (
        programs and not (old.reads.packages_of_programs and new.reads.packages_of_programs)
    )
    # A process that crashes does not say what it had loaded.
    has_crashed = any(trial.crash for run in runs for trial in run.all_trials())
    is_unseen = (
        has_unseen_programs or has_crashed or not (old.reads.packages and new.reads.packages)
    )

    def is_used(library: ChangedLibrary) -> bool:
        if library.name in programs or any(is_among(m, packages) for m in library.modules or ()):
            return True
        may_be_used = may_run_another_language(old, new)
        if library.is_python:
            may_be_used = bool(is_unseen) or library.modules is None
        return may_be_used and not library.is_development

    return list(filter(is_used, changed))


def unseen_reads(run: Manifest) -> Hashes:
    """A command may read any tracked file unseen, so one hash stands for them all."""
    if run.variant.kind != "command" or run.tracked is None:
        return {}
    compared = {name: hash for name, hash in run.tracked.items() if hash != NOT_COMPARED}
    return {"(tracked files)": digest(compared)[:12]}


def changed_evaluator_data(old: Manifest, new: Manifest) -> list[str]:
    return differing_files(old.reads.evaluators, new.reads.evaluators)
