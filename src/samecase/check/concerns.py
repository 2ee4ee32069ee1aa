"""The concerns that a check's runs, its suite and the ledger show."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import PurePosixPath

from msgspec.structs import replace

from samecase.check.context import calibrations, same_version
from samecase.check.contract import unrecorded_data
from samecase.check.reach import reached_cases, sent_the_same_requests
from samecase.compare.behaviour import shown_by, steady
from samecase.compare.changes import differing_keys
from samecase.compare.conditions import changed_files, may_run_another_language, used_libraries
from samecase.compare.fields import WHOLE_OUTPUT
from samecase.compare.readings import CANDIDATE
from samecase.content import as_text, digest, excerpt, same
from samecase.model import Check, Concern, Dataset, Hashes, Manifest, Rule, Run, Trial
from samecase.model.files import differing_files
from samecase.report import concerns
from samecase.suite import LoadedSuite
from samecase.workspace import Workspace

_FEWEST_CASES = 5
_TOO_UNLIKELY = 0.001


def concerns_of(
    workspace: Workspace, check: Check, runs: tuple[Run, Run], rules: Mapping[str, Rule]
) -> Iterator[Concern]:
    """They are found anew whenever the check is looked at."""
    baseline, candidate = runs
    stored = (*baseline.manifest.concerns, *candidate.manifest.concerns, *check.concerns)
    changed = [*baseline.manifest.changed_libraries, *candidate.manifest.changed_libraries]
    are_harmless = changed and all(each.is_tested for each in used_libraries(runs))
    for each in stored:
        if check.contract and each.files and _may_use(runs, each.files):
            yield replace(each, level="review", subject=digest(each.files)[:12])
        elif not (each.kind == "libraries" and are_harmless):
            yield each
    if check.contract:
        yield from _outside_cache(runs)
    yield from _untested_edits(baseline.manifest, candidate.manifest)
    for run in runs:
        if run.manifest.unfit_evaluators:
            yield concerns.unfit_evaluators(
                run.manifest.unfit_evaluators, run.manifest.variant.name
            )
    if not candidate.is_file:
        cases = workspace.suite.dataset if candidate.manifest.selection else candidate.dataset
        for name, rule in rules.items():
            yield from _unknown_values(name, rule, cases)
    old, new = (run.manifest.has_gateway and _has_no_model_call(run) for run in runs)
    if new:
        yield concerns.gateway_unused(is_new=baseline.manifest.has_gateway and not old)
    yield from _params_without_effect(workspace.suite, check, runs)
    if check.locked:
        yield from _of_the_contract(workspace, candidate)
        for left_out in (each for each in check.concerns if each.kind == concerns.JUDGES_LEFT_OUT):
            if check.contract and not same_version(check, runs) and behave_differently(runs):
                yield concerns.unjudged(left_out)
    yield from _of_the_judges(workspace, check, candidate.manifest)


def _has_no_model_call(run: Run) -> bool:
    return bool(run.trials) and not any(trial.models for trial in run.all_trials())


def _may_use(runs: tuple[Run, Run], files: Sequence[str]) -> bool:
    """`files` are named from the top of the repository, and a run's from the suite's folder."""
    old, new = (run.manifest for run in runs)
    used = {f"/{name}/" for run in (old, new) for name in (*run.reads.task, *run.variant.files)}
    names = [f"/{PurePosixPath(file).name}/" for file in files]
    return may_run_another_language(old, new) or any(n in path for n in names for path in used)


def _outside_cache(runs: tuple[Run, Run]) -> Iterator[Concern]:
    """The baseline's trial comes first, so it fills a cache that both sides can reach."""
    asking = [
        (old, new)
        for new in runs[CANDIDATE].first_pass_trials()
        if (old := runs[0].trial(new.case_id, new.number)) and old.models and not new.number
    ]
    cached = [
        new.case_id
        for old, new in asking
        if new.status == "ok" and not new.models and same(old.output, new.output)
    ]
    if len(cached) >= _FEWEST_CASES and 2 * len(cached) > len(asking):
        yield concerns.answered_without_the_model(cached, len(runs[CANDIDATE].dataset))


def _untested_edits(baseline: Manifest, candidate: Manifest) -> Iterator[Concern]:
    # A checkout brings back no server, so an edit to the server's files reaches both sides.
    is_sent_to_a_server = baseline.is_checkout and baseline.variant.kind == "endpoint"
    if is_sent_to_a_server and (files := changed_files(baseline, candidate)):
        hashes = [(candidate.tracked or {}).get(name) for name in files]
        yield concerns.one_server(files, digest([files, hashes])[:12])
    files = differing_files(baseline.variant.files, candidate.variant.files)
    if edited := _edited_code(baseline.replayed_code, candidate.replayed_code, files):
        yield concerns.replayed_code(edited)
    edited = _edited_code(baseline.shared_code, candidate.shared_code, files)
    # With the same files, a value differs only by the time or the machine.
    if edited and (files or changed_files(baseline, candidate)):
        yield concerns.shared_code(edited)


def _edited_code(old: Hashes, new: Hashes, edited_files: list[str]) -> list[str]:
    earlier, later = sorted((old, new), key=lambda hashes: any(":" in name for name in hashes))
    if any(":" in name for name in later) and not any(":" in name for name in earlier):
        # The hashes from before format 3 were made in another way, so only their files can tell.
        modules = {name.rpartition(".")[0].replace(".", "/") for name in earlier}
        stems = {file: file.removesuffix(".py").removesuffix("/__init__") for file in edited_files}
        return [file for file, stem in stems.items() if stem in modules]
    return [name.replace(":", ".").rstrip(".") for name in differing_files(old, new)]


def _unknown_values(name: str, rule: Rule, cases: Dataset) -> Iterator[Concern]:
    """In a list, one value may match no case, and the rule is still valid."""
    for key, wanted in rule.where.items():
        for value in wanted if isinstance(wanted, list) else ():
            if not cases.matching({key: value}):
                meant = get_close_matches(as_text(value), _left_out(cases, key, wanted), cutoff=0.8)
                yield concerns.unknown_value(name, key, value, next(iter(meant), None))


def _left_out(cases: Dataset, key: str, wanted: list[object]) -> list[str]:
    """Without values like `tier2`, which is no misspelling of `tier1`."""
    others = (
        value for value, ids in cases.slices(key) if not cases.cases[ids[0]].matches({key: wanted})
    )
    return [text for text in map(as_text, others) if not re.search(r"\d", text)]


def _params_without_effect(
    suite: LoadedSuite, check: Check, runs: tuple[Run, Run]
) -> Iterator[Concern]:
    """A misspelt param changes nothing, so the check would compare the baseline with itself."""
    old, new = (run.manifest.variant for run in runs)
    names = [name for name in differing_keys(old.params, new.params) if name in new.params]
    if (
        not (names := [name for name in names if name != "version"])
        or runs[0].is_file
        or reached_cases(*runs)
    ):
        return
    # A change of the code may well have moved a constant into a param.
    is_all_the_change = check.has_same_code or "baseline" in suite.variants or bool(check.sweep)
    added = [name for name in names if name not in old.params]
    if added and is_all_the_change and check.contract and not behave_differently(runs):
        yield concerns.new_params_without_effect(added)
    elif check.contract and _ran_in_one_process(check) and not behave_differently(runs):
        yield concerns.params_in_one_process(names)
    elif sent_the_same_requests(*runs):
        yield concerns.params_without_effect(names)


def _ran_in_one_process(check: Check) -> bool:
    """Without the user's asking for it."""
    return any((each.kind, each.level) == ("one process", "caveat") for each in check.concerns)


def behave_differently(runs: tuple[Run, Run]) -> bool:
    before, after = steady(runs)
    pairs = (
        (before.trial(trial.case_id, trial.number), trial) for trial in after.first_pass_trials()
    )
    return any(
        old and (old.status, shown_by(old)) != (new.status, shown_by(new)) for old, new in pairs
    )


def _of_the_contract(workspace: Workspace, candidate: Run) -> Iterator[Concern]:
    recorded = workspace.suite.ledger.contract().get("settings:run", {}).get("repeats", 1)
    if (repeats := min(map(candidate.repeats, candidate.dataset.cases))) < recorded:
        yield concerns.too_few_repeats(repeats, recorded)
    unrecorded, edited = unrecorded_data(workspace, candidate.manifest)
    if edited:
        hashes = digest([candidate.manifest.reads.evaluators[name] for name in edited])
        yield concerns.evaluator_data_edited(edited, hashes[:12])
    elif unrecorded:
        yield concerns.evaluator_data_unrecorded(unrecorded)


def _of_the_judges(workspace: Workspace, check: Check, candidate: Manifest) -> Iterator[Concern]:
    judges = calibrations(workspace.suite.ledger, candidate.metrics | check.comparers)
    if unknown := [name for name, entry in judges.items() if entry is None]:
        yield concerns.judges_not_calibrated(unknown)
    for name, entry in judges.items():
        if entry and entry.accepted and entry.sensitivity and entry.specificity:
            share = entry.sensitivity + entry.specificity - 1
            yield concerns.judge_shrinks_differences(name, share)


def failed_part(runs: Sequence[Run], cases: Iterable[str], name: str) -> Iterator[Concern]:
    """Some cases ran in another shell or on another machine, which may have lacked a key."""
    part, trials = set(cases), [trial for run in runs for trial in run.first_pass_trials()]
    for sign, signs in _signs_of_failure(trials, runs[CANDIDATE], part):
        inside = [shows for trial, shows in signs if trial.case_id in part]
        outside = [shows for trial, shows in signs if trial.case_id not in part]
        usual_share = (sum(outside) + 1) / (len(outside) + 2)
        if inside and all(inside) and usual_share ** len(part) < _TOO_UNLIKELY:
            yield concerns.failed_part(sign, sorted(part), name)
            return


def _signs_of_failure(
    trials: Sequence[Trial], candidate: Run, part: Collection[str]
) -> Iterator[tuple[str, list[tuple[Trial, bool]]]]:
    """Each with the trials that could show it, and whether they do."""
    for name, metric in candidate.manifest.metrics.items():
        scored = (trial for trial in trials if trial.value(name) is not None)
        yield f"{name} fails", [(trial, trial.value(name) == metric.worst) for trial in scored]
    answered = [trial for trial in trials if trial.status == "ok"]
    own = [trial for trial in answered if trial.case_id in part]
    # With no expectations, the sign is one reply to every case.
    has_expectations = any(candidate.dataset.cases[trial.case_id].has_expectation for trial in own)
    if len(part) >= _FEWEST_CASES and own and not has_expectations:
        reply = own[0].judged_by(WHOLE_OUTPUT)
        sign = f"the output is {excerpt(reply, 60)}"
        yield sign, [(trial, same(trial.judged_by(WHOLE_OUTPUT), reply)) for trial in answered]
