"""The project's files beside a run's fingerprint, which covers only its modules and `sources`."""

from collections.abc import Mapping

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

    def __bool__(self) -> bool:
        return bool(self.task or self.evaluators)

    def __or__(self, later: "Reads") -> "Reads":
        return Reads(_merged(self.task, later.task), _merged(self.evaluators, later.evaluators))


def _merged(earlier: Hashes, later: Hashes) -> Hashes:
    return later | earlier | {name: hash for name, hash in later.items() if hash == NOT_COMPARED}


def differing_files(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Among those that both have."""
    both = (name for name in old if name in new)
    return sorted(n for n in both if old[n] != new[n] and NOT_COMPARED not in (old[n], new[n]))
