"""`merge`: makes whole runs of shards."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce
from itertools import pairwise
from operator import or_
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from samecase.bundle import Bundle, opened
from samecase.check.concerns import failed_part
from samecase.check.first_pass import finish, new_runner
from samecase.compare.conditions import Condition, differing_conditions
from samecase.compare.summary import FirstPass
from samecase.content import digest
from samecase.errors import UsageError, count, some
from samecase.model import Check, Concern, Manifest, Run, Trace, Trial
from samecase.runner import Side
from samecase.sides import with_prompt_versions
from samecase.store import Store
from samecase.workspace import Workspace


class _Part(NamedTuple):
    manifest: Manifest
    bundle: Bundle
    check: Check | None
    """For the candidate of a check."""

    @property
    def shard(self) -> tuple[int, int]:
        assert self.manifest.selection.shard
        return self.manifest.selection.shard

    def __str__(self) -> str:
        return f"shard {self.shard[0]}/{self.shard[1]} ({self.bundle.path})"


def merge(workspace: Workspace, files: Sequence[Path]) -> FirstPass:
    """Nothing is stored unless every side is whole."""
    workspace.suite.validate()
    sides = _sides([workspace.enter_context(opened(file)) for file in files])
    ids = {part.manifest.id: _merged_id(side) for side in sides for part in side}
    is_unrelated = all(part.check and part.check.unrelated for part in sides[-1])
    for side in sides:
        _require_alike(side)
        _require_all_once(side)
        for part in [] if is_unrelated else side:
            _require_complete(workspace, part)
    runner = new_runner(workspace, planned=0)
    runs = [Side(workspace.store.run(_stored(workspace, side, ids))) for side in sides]
    summaries = [finish(workspace, runner, side) for side in runs]
    for summary in summaries if is_unrelated else ():
        summary.planned = 0
    candidates = [side for side in sides if side[0].check]
    by_id = {side.run.id: side.run for side in runs}
    for side in candidates:
        checks = [part.check for part in side if part.check]
        pair = [by_id[ids[run]] for run in checks[0].runs]
        failed = [each for part in side for each in _if_it_failed(workspace, pair, part)]
        _store_check(workspace.store, checks, ids, failed)
    return FirstPass(runs=summaries, is_check=bool(candidates))


def _sides(bundles: Sequence[Bundle]) -> list[list[_Part]]:
    """The parts of each run, baselines first."""
    parts: dict[str, _Part] = {}
    for bundle in bundles:
        found = [m for m in bundle.manifests if m.selection.shard and not m.superseded_by]
        if not found:
            raise UsageError(f"{bundle.path} holds no shard. Export after `check --shard I/N`.")
        checks = {check.candidate: check for check, _ in bundle.checks}
        parts |= {m.id: _Part(m, bundle, checks.get(m.id)) for m in found}
    sides: dict[tuple[bool, str], list[_Part]] = defaultdict(list)
    for part in sorted(parts.values(), key=lambda part: part.shard):
        if part.check and part.check.baseline not in parts:
            raise UsageError(f"{part} lacks its baseline. Run that shard again.")
        sides[part.check is not None, part.manifest.variant.name].append(part)
    return [sides[key] for key in sorted(sides)]


def _differences(one: Manifest, other: Manifest) -> Iterator[str]:
    """Shards of one run differ in their cases alone."""
    yield from (name for name in differing_conditions(one, other) if name != Condition.CASES)
    if one.is_checkout and one.commit != other.commit:
        yield "baseline's commit"
    if replace(one.selection, shard=None) != replace(other.selection, shard=None):
        yield "selection of cases"


def _require_alike(side: list[_Part]) -> None:
    for part in side:
        differing = list(_differences(side[0].manifest, part.manifest))
        if part.shard[1] != side[0].shard[1]:
            differing.insert(0, "number of shards")
        if differing:
            raise UsageError(
                f"{part.manifest.variant.name}: {side[0]} and {part} differ in: "
                f"{'; '.join(differing)}. Run every shard from one commit, with the same options."
            )


def _require_all_once(side: list[_Part]) -> None:
    name, total = side[0].manifest.variant.name, side[0].shard[1]
    for one, other in pairwise(side):
        if one.shard == other.shard:
            raise UsageError(
                f"{name}: {one} and {other} cover the same cases. Give one run of each shard, "
                "exported from a store that holds no other."
            )
    present = {part.shard[0] for part in side}
    if absent := [f"{n}/{total}" for n in range(1, total + 1) if n not in present]:
        raise UsageError(
            f"{name}: these shards are missing: {some(absent)}. Give their bundles too."
        )


def _require_complete(workspace: Workspace, part: _Part) -> None:
    manifest = part.manifest
    dataset = workspace.suite.dataset.select(manifest.selection)
    if dataset.version != manifest.dataset:
        raise UsageError(
            f"{part} ran other cases than this suite's. Merge at the commit that it ran."
        )
    planned = {(id, number) for id in dataset.cases for number in range(manifest.repeats)}
    if gaps := planned - {(t.case_id, t.number) for t, _ in part.bundle.trials(manifest)}:
        raise UsageError(
            f"{manifest.variant.name}: {part} stopped with {count(len(gaps), 'trial')} to go. "
            "Finish it with --resume, and export it again."
        )


def _merged_id(side: list[_Part]) -> str:
    return digest([part.manifest.id for part in side])[:8]


def _stored(workspace: Workspace, side: list[_Part], ids: dict[str, str]) -> Manifest:
    store, first = workspace.store, side[0].manifest
    store.claim(ids[first.id])
    if known := [manifest for manifest in store.manifests() if manifest.id == ids[first.id]]:
        return known[0]  # It may have had reruns since.
    selection = replace(first.selection, shard=None)
    dataset = workspace.suite.dataset.select(selection)
    manifest = replace(
        first,
        id=ids[first.id],
        variant=with_prompt_versions(workspace, first.variant),
        dataset=dataset.version,
        selection=selection,
        reads=reduce(or_, (part.manifest.reads for part in side)),
        against=None,
        finished=False,
    )

    def trials() -> Iterator[tuple[Trial, list[Trace]]]:
        for part in side:
            yield from part.bundle.trials(part.manifest)

    store.save_dataset(dataset)
    store.replace_run(manifest, trials())
    return manifest


def _if_it_failed(workspace: Workspace, runs: Sequence[Run], part: _Part) -> Iterator[Concern]:
    cases = workspace.suite.dataset.select(part.manifest.selection).cases
    return failed_part(runs, cases, f"shard {part.shard[0]}/{part.shard[1]}")


def _store_check(
    store: Store, parts: Sequence[Check], ids: Mapping[str, str], failed: list[Concern]
) -> None:
    """The check that `check --resume` then takes."""
    spent = [part.spent for part in parts]
    merged = replace(
        parts[0],
        id=digest([part.id for part in parts])[:8],
        created=datetime.now(UTC),
        baseline=ids[parts[0].baseline],
        candidate=ids[parts[0].candidate],
        selection=replace(parts[0].selection, shard=None),
        locked=any(part.locked for part in parts),
        concerns=list(dict.fromkeys([*(c for part in parts for c in part.concerns), *failed])),
        state="stopped",
        reruns_pending=True,
        calls=sum(part.calls for part in parts),
        spent=None if None in spent else sum(filter(None, spent), 0.0),
    )
    store.save_check(next((check for check in store.checks() if check.id == merged.id), merged))
