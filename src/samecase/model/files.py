"""The project's files beside a run's fingerprint, which covers only its modules and `sources`."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

NOT_COMPARED = ""
"""In place of a hash: the run writes this file, or another version already stands for it."""

ABSENT = "(absent)"

Hashes = dict[str, str]
"""By each file's path from the suite's folder. A folder's path ends with a slash."""


class Reads(Struct, omit_defaults=True):
    """The files that Python code was seen to read."""

    task: Hashes = {}
    evaluators: Hashes = {}
    packages: tuple[str, ...] = ()
    """What the task's process imported, or tried to, beyond the standard library."""
    programs: tuple[str, ...] = ()
    """The names of those that it started."""
    packages_of_programs: tuple[str, ...] = ()
    """What those in Python imported, or tried to."""

    def __bool__(self) -> bool:
        return self != Reads()

    def __or__(self, later: "Reads") -> "Reads":
        return Reads(
            _merged(self.task, later.task),
            _merged(self.evaluators, later.evaluators),
            packages=tuple(sorted({*self.packages, *later.packages})),
            programs=tuple(sorted({*self.programs, *later.programs})),
            packages_of_programs=tuple(
                sorted({*self.packages_of_programs, *later.packages_of_programs})
            ),
        )


class ChangedLibrary(Struct, frozen=True, omit_defaults=True):
    """One that a commit's lock and requirement files have in another version than today's."""

    name: str
    """Empty for a change of no library in particular, such as of the index."""
    is_python: bool = True
    is_development: bool = False
    modules: tuple[str, ...] | None = None
    """A task that uses it loads one of these. `None` if its use cannot be seen."""
    is_tested: bool = False
    """Whether each side ran with the version that it asks for."""


def is_among(module: str, names: Iterable[str]) -> bool:
    """Or a package that holds it."""
    return any(f"{module}.".startswith(f"{name}.") for name in names)


def _merged(earlier: Hashes, later: Hashes) -> Hashes:
    return later | earlier | {name: hash for name, hash in later.items() if hash == NOT_COMPARED}


def differing_files(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Among those that both have."""
    both = (name for name in old if name in new)
    return sorted(n for n in both if old[n] != new[n] and NOT_COMPARED not in (old[n], new[n]))
