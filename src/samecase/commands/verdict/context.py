"""What the ledger and the store say of a candidate, beside its own trials."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from samecase.commands.contract import unrecorded_data
from samecase.commands.verdict.unread_params import unread_params
from samecase.commands.workspace import Workspace
from samecase.compare.conditions import Condition, changed_files, differing_conditions, unseen_reads
from samecase.content import as_text, digest
from samecase.errors import count, some
from samecase.gate import GateContext, Origin, ScopedReview
from samecase.ledger import Calibration, Ledger, Reviewed, case_terms
from samecase.model import Check, Doubt, Manifest, Metric, Rule, Run
from samecase.model.files import differing_files
from samecase.store import Store

_ANOTHER_AGENT = {
    Condition.AGENT,
    Condition.FILES,
    Condition.EVALUATOR_DATA,
    Condition.RECORDING,
    Condition.HARNESS,
    Condition.LIBRARIES,
}


def gate_context(
    workspace: Workspace, check: Check, runs: tuple[Run, Run], rules: Mapping[str, Rule]
) -> GateContext:
    baseline, candidate = runs
    return GateContext(
        check=check.sweep or check.id,
        baseline=_origin(baseline.manifest, check),
        distrusted=_distrusted(
            workspace, candidate.manifest.metrics | check.comparers, locked=check.locked
        ),
        reviews=list(_reviews(workspace.suite.ledger, candidate)),
        breaches=_breaches(workspace.store, check, candidate, rules),
        doubts=[
            *check.doubts,
            *baseline.manifest.doubts,
            *candidate.manifest.doubts,
            *_one_server(baseline.manifest, candidate.manifest),
            *_untested_edits(baseline.manifest, candidate.manifest),
            *_misspelt_values(workspace, rules, candidate),
            *unread_params(workspace, check, baseline, candidate),
            *_of_the_contract(workspace, check, candidate),
        ],
    )


def _origin(baseline: Manifest, check: Check) -> Origin:
    if baseline.approval:
        return "approved"
    return "stored" if check.has_stored_baseline else "fresh"


def _distrusted(
    workspace: Workspace, metrics: Mapping[str, Metric], *, locked: bool
) -> dict[str, str]:
    distrusted: dict[str, str] = {}
    entries = workspace.suite.ledger.of(Calibration).values()
    calibrations = {entry.version: entry for entry in entries}
    judges = {
        n: calibrations.get(metric.version) for n, metric in metrics.items() if metric.is_judge
    }
    if unknown := [name for name, entry in judges.items() if entry is None]:
        subject = f"judges {some(unknown)} are" if unknown[1:] else f"judge {unknown[0]} is"
        workspace.notes.append(
            f"The {subject} not calibrated. To learn how far you can trust a judge, run "
            "`samecase judge calibrate`."
        )
    for name, entry in judges.items():
        if entry is None:
            if locked:
                distrusted[name] = f"the judge {name} is not calibrated"
        elif not entry.accepted:
            distrusted[name] = f"the judge {name} failed its calibration"
        elif entry.sensitivity and entry.specificity:
            workspace.notes.append(
                f"The judge {name} shows about {entry.sensitivity + entry.specificity - 1:.0%} of "
                "a true difference, if it errs alike on both sides."
            )
    return distrusted


def _reviews(ledger: Ledger, candidate: Run) -> Iterator[ScopedReview]:
    names = list(ledger.entries)
    reads = candidate.manifest.reads.task | unseen_reads(candidate.manifest)
    for name, entry in ledger.of(Reviewed).items():
        is_edited = differing_files(entry.reads, reads)
        if is_edited or entry.fingerprint != candidate.manifest.variant.fingerprint:
            continue
        unchanged = set()
        if entry.seen is None:
            then = ledger.contract(names[: names.index(name)])
            unchanged = {
                c.id for c in candidate.dataset if then.get(f"case:{c.id}") == case_terms(c)
            }
        yield from (ScopedReview(review, seen, unchanged) for review, seen in entry.reviews)


def _breaches(
    store: Store, check: Check, candidate: Run, rules: Mapping[str, Rule]
) -> dict[str, dict[str, str]]:
    """The failures under `always` that earlier runs of the same agent showed.

    A crash is left out: its cause, such as a missing key, is often outside the agent.
    """
    now = candidate.manifest
    names = {rule.metric for rule in rules.values() if rule.require == "always"}
    floors = {metric for name, metric in now.metrics.items() if name in names}
    found: dict[str, dict[str, str]] = defaultdict(dict)
    if not floors or candidate.is_file or now.is_callers or not now.variant.is_pinned:
        return found
    for run in store.manifests():
        is_earlier = run.id != now.id and run.created and run.created <= check.created
        differing = set(differing_conditions(run, now))
        if not is_earlier or run.approval or run.is_callers or differing & _ANOTHER_AGENT:
            continue
        metrics, then = floors & set(run.metrics.values()), store.dataset(run.dataset).cases
        for trial in store.outcomes(run.id) if metrics else ():
            for metric in metrics:
                score, case = (
                    trial.scores.get(metric.name),
                    candidate.dataset.cases.get(trial.case_id),
                )
                has_failed = score and score.value not in (None, metric.best)
                if has_failed and trial.status != "task_error" and case == then[trial.case_id]:
                    found[metric.name].setdefault(trial.case_id, run.id)
    return found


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


def _misspelt_values(workspace: Workspace, rules: Mapping[str, Rule], run: Run) -> Iterator[Doubt]:
    """In a list, one value may match no case, and the rule is still valid."""
    lists = [
        (n, k, v) for n, rule in rules.items() for k, v in rule.where.items() if isinstance(v, list)
    ]
    for name, key, values in lists if not run.is_file else ():
        cases = workspace.suite.dataset if run.manifest.selection else run.dataset
        left_out = [
            as_text(v)
            for v, ids in cases.slices(key)
            if not cases.cases[ids[0]].matches({key: values})
        ]
        for value in (as_text(value) for value in values if not cases.matching({key: value})):
            # `tier1` and `tier2` are alike, and neither is a mistake.
            alike = [
                v for v in get_close_matches(value, left_out, cutoff=0.8) if not re.search(r"\d", v)
            ]
            said = f"the rule {name} names {key} = {value}, which no case has"
            if alike:
                yield Doubt(
                    f"value {value}", f"{said}. It may mean {alike[0]}. Correct its `where`"
                )
            else:
                workspace.notes.append(f"{said[0].upper()}{said[1:]}.")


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
