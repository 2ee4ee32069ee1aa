"""What keeps a check from passing although its trials show nothing wrong."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from samecase.commands.contract import unrecorded_data
from samecase.commands.verdict.unread_params import unread_params
from samecase.commands.workspace import Workspace
from samecase.compare.conditions import changed_files
from samecase.content import as_text, digest
from samecase.errors import count, some
from samecase.model import Check, Dataset, Doubt, Manifest, Rule, Run
from samecase.model.files import differing_files


def doubts(
    workspace: Workspace, check: Check, runs: tuple[Run, Run], rules: Mapping[str, Rule]
) -> Iterator[Doubt]:
    baseline, candidate = runs
    yield from (*check.doubts, *baseline.manifest.doubts, *candidate.manifest.doubts)
    yield from _one_server(baseline.manifest, candidate.manifest)
    yield from _untested_edits(baseline.manifest, candidate.manifest)
    if not candidate.is_file:
        cases = workspace.suite.dataset if candidate.manifest.selection else candidate.dataset
        for name, rule in rules.items():
            yield from _misspelt_values(workspace, name, rule, cases)
    yield from unread_params(workspace, check, baseline, candidate)
    yield from _of_the_contract(workspace, check, candidate)


def _one_server(baseline: Manifest, candidate: Manifest) -> Iterator[Doubt]:
    """A checkout brings back no server, so an edit to the server's files reaches both sides."""
    is_sent_to_a_server = baseline.is_checkout and baseline.variant.is_endpoint
    if is_sent_to_a_server and (files := changed_files(baseline, candidate)):
        hashes = [(candidate.tracked or {}).get(name) for name in files]
        yield Doubt(
            f"server {digest([files, hashes])[:12]}",
            f"{some(files)} changed, and a side from git cannot bring back the server of that "
            "commit. If the server uses these files, check against `approved`",
        )


def _untested_edits(baseline: Manifest, candidate: Manifest) -> Iterator[Doubt]:
    if edited := differing_files(baseline.replayed_code, candidate.replayed_code):
        yield Doubt(
            "replayed code",
            f"{some(edited)} changed, and did not run as part of a tool, since that tool is "
            "replayed. Test it in another way, or take the tool out of [replay]",
        )
    if edited := differing_files(baseline.shared_code, candidate.shared_code):
        yield Doubt(
            "shared code",
            f"{some(edited)} changed, and an evaluator uses it too. So the evaluator would agree "
            "with a mistake in it. Give the evaluator its own copy",
        )


def _misspelt_values(
    workspace: Workspace, name: str, rule: Rule, cases: Dataset
) -> Iterator[Doubt]:
    """In a list, one value may match no case, and the rule is still valid."""
    for key, wanted in rule.where.items():
        for value in wanted if isinstance(wanted, list) else ():
            if cases.matching({key: value}):
                continue
            said = f"rule {name} names {key} = {as_text(value)}, which no case has"
            if meant := get_close_matches(
                as_text(value), _left_out(cases, key, wanted), cutoff=0.8
            ):
                yield Doubt(
                    f"value {value}", f"the {said}. It may mean {meant[0]}. Correct its `where`"
                )
            else:
                workspace.notes.append(f"The {said}.")


def _left_out(cases: Dataset, key: str, wanted: list[object]) -> list[str]:
    """Without values like `tier2`, which is no misspelling of `tier1`."""
    others = (
        value for value, ids in cases.slices(key) if not cases.cases[ids[0]].matches({key: wanted})
    )
    return [text for text in map(as_text, others) if not re.search(r"\d", text)]


def _of_the_contract(workspace: Workspace, check: Check, candidate: Run) -> Iterator[Doubt]:
    if check.locked:
        recorded = workspace.suite.ledger.contract().get("settings:run", {}).get("repeats", 1)
        if (repeats := min(map(candidate.repeats, candidate.dataset.cases))) < recorded:
            yield Doubt(
                f"repeats {repeats}",
                f"each case ran {count(repeats, 'time')}, and the recorded contract asks for "
                f"{recorded}. Run the check with {recorded} repeats",
            )
        unrecorded, edited = unrecorded_data(workspace, candidate.manifest)
        step = '`samecase record --reason "…"`'
        if edited:
            hashes = digest([candidate.manifest.reads.evaluators[name] for name in edited])
            yield Doubt(
                f"evaluator data {hashes[:12]}",
                f"an evaluator reads {some(edited)}, which changed after the contract was "
                f"recorded. Undo that, or say why with {step}",
            )
        elif unrecorded:
            workspace.notes.append(
                f"An evaluator reads {some(unrecorded)}. To add that to the contract, run {step}."
            )
