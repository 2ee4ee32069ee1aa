"""Reads a store for an export, row by row, and goes on past what is damaged.

What is left must not look better than the whole did. So a run gets a concern that needs a review,
if it lost a trial or could be taken for something that was lost.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from samecase.bundle.layout import RecordLine, TrialLine
from samecase.errors import Damaged, UsageError, some
from samecase.gate import Decision
from samecase.model import Check, Concern, Dataset, Manifest, Run
from samecase.store import PromptVersion, Store
from samecase.store.cases import may_have_version
from samecase.suite import LoadedSuite

T = TypeVar("T")


class Salvage:
    def __init__(self, suite: LoadedSuite, store: Store) -> None:
        self._suite, self._store = suite, store
        self._lost: list[str] = []
        self._lost_cases: dict[str, list[str]] = {}
        self.datasets: dict[str, Dataset] = {}

    @property
    def left_out(self) -> list[str]:
        named = [f"{place}: it is damaged or missing" for place in dict.fromkeys(self._lost)]
        return [*named, "To list all the damage, run `samecase store verify`"] if named else []

    def manifests(self) -> list[Manifest | None]:
        """The oldest first, with `None` in the place of each run that is lost."""
        found = [self._read(self._with_dataset, id) for id in self._store.run_ids()]
        return found + [self._read(self._with_dataset, id) for id in self._orphans()]

    def run(self, manifest: Manifest) -> Run:
        """Without the trials that are lost."""
        run = Run(manifest, self._dataset(manifest))
        for case, number in self._trial_keys(manifest):
            if trial := self._read(self._store.trial, manifest.id, case, number):
                run.add(trial)
        if manifest.source:  # It was planned as it ran, which includes the lost trials.
            counts = Counter(case for case, _ in self._store.trial_keys(manifest.id))
            run.uneven_repeats = {case: counts[case] or 1 for case in run.dataset.cases}
        return run

    def trials(self, manifest: Manifest) -> Iterator[TrialLine]:
        """A trial without its traces is left out too, since it could be scored on an empty one."""

        def whole(case: str, number: int) -> TrialLine:
            trial = self._store.trial(manifest.id, case, number)
            return TrialLine(
                trial, [each.packed() for each in self._store.traces(manifest.id, trial)]
            )

        for case, number in self._trial_keys(manifest):
            if line := self._read(whole, case, number):
                yield line
            else:
                self._lost_cases.setdefault(manifest.id, []).append(case)

    def checks(self) -> list[Check | None]:
        """The oldest first, with `None` in the place of each that is lost."""
        return [self._read(self._store.check, id) for id in self._store.check_ids()]

    def verdict(self, check: Check) -> object:
        """As it was stored. A check that has lost it no longer says that it has one."""
        if check.verdict and self._read(self._store.decision, check, Decision):
            return self._store.decision(check, object)
        check.verdict = None
        return None

    def prompts(self) -> Iterator[PromptVersion]:
        keys = self._store.prompt_keys()
        return filter(None, (self._read(self._store.prompt, *key) for key in keys))

    def records(self, kind: str, type: type) -> Iterator[RecordLine[Any]]:
        def line(key: str) -> RecordLine[Any]:
            return RecordLine(key, self._store.record(kind, key, type))

        return filter(None, (self._read(line, key) for key in self._store.record_keys(kind)))

    def file(self, name: str, hash: str) -> bytes | None:
        if (data := self._store.files.read(name, hash)) is None:
            self._lost.append(f"the file {name} ({hash[:8]})")
        return data

    def with_concerns(
        self, manifests: list[Manifest | None], checks: list[Check | None]
    ) -> Iterator[Manifest]:
        """Call it once their trials have been read."""
        stand_ins = _stand_ins(manifests, checks)
        for manifest in filter(None, manifests):
            concerns, is_whole = list(manifest.concerns), manifest.id not in self._lost_cases
            if not is_whole:
                cases = some(list(dict.fromkeys(self._lost_cases[manifest.id])))
                reason = f"run {manifest.id} lost trials of {cases} in a damaged store"
                concerns.append(Concern("lost trials", "review", reason, "Run a new check"))
            if manifest.id in stand_ins:
                reason = f"a damaged store lost a run or check that came after run {manifest.id}"
                concerns.append(Concern("lost results", "review", reason, "Run a new check"))
            yield replace(manifest, concerns=concerns, finished=manifest.finished and is_whole)

    def _read(self, read: Callable[..., T], *arguments: object) -> T | None:
        try:
            return read(*arguments)
        except Damaged as error:
            self._lost.append(error.place)
            return None

    def _orphans(self) -> list[str]:
        """The runs of which only trials are left."""
        known = set(self._store.run_ids())
        return [id for id in self._store.trial_counts() if id not in known]

    def _with_dataset(self, id: str) -> Manifest:
        self._dataset(manifest := self._store.manifest(id))
        return manifest

    def _dataset(self, manifest: Manifest) -> Dataset:
        """From the store, or else from the suite if that still has the same cases."""
        version = manifest.dataset
        if version not in self.datasets:
            with suppress(Damaged):
                if may_have_version(list(stored := self._store.dataset(version)), version):
                    self.datasets[version] = stored
        if version not in self.datasets:
            with suppress(UsageError):
                if (today := self._suite.dataset.select(manifest.selection)).version == version:
                    self.datasets[version] = today
        if version not in self.datasets:
            raise Damaged(f"run {manifest.id}, dataset {version[:8]}")
        return self.datasets[version]

    def _trial_keys(self, manifest: Manifest) -> Iterator[tuple[str, int]]:
        """Also of the trials that the run must have had."""
        numbers: dict[str, set[int]] = {}
        for case, number in self._store.trial_keys(manifest.id):
            numbers.setdefault(case, set()).add(number)
        has_all = manifest.finished and not (manifest.source or manifest.approval)
        for case in self._dataset(manifest).cases:
            planned = range(manifest.repeats if has_all else 0)
            yield from ((case, number) for number in sorted({*planned, *numbers.pop(case, ())}))
        for case in numbers:
            self._lost.append(f"run {manifest.id}, case {case}")
            self._lost_cases.setdefault(manifest.id, []).append(case)


def _stand_ins(manifests: list[Manifest | None], checks: list[Check | None]) -> set[str]:
    """The runs that `gate` would take in the place of a lost run, or without their lost check."""
    runs = [manifest for manifest in manifests if manifest and not manifest.superseded_by]
    latest = {name: run.id for run in runs for name in (run.variant.name, run.name) if name}
    last_lost = max((at for at, manifest in enumerate(manifests) if not manifest), default=0)
    found = {run.id for run in manifests[:last_lost] if run} & set(latest.values())
    if not all(checks):
        kept = [check for check in checks if check]
        found |= {run.id for run in runs} - {id for check in kept for id in check.runs}
        if kept and not checks[-1]:
            found.add(kept[-1].candidate)
    return found
