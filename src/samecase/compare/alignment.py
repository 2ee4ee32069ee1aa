"""Only like is compared with like."""

from dataclasses import replace

import msgspec

from samecase.compare.conditions import Condition, changed_evaluator_data, differing_conditions
from samecase.errors import UsageError, count, some
from samecase.model import Case, Dataset, Run


def align(baseline: Run, candidate: Run, *, common: bool = False) -> tuple[Run, Run, int]:
    """Both runs over one dataset and one set of metrics, and how many cases were left out.

    Raises `UsageError` if their evaluators differ, or their cases do and `common` is not set.
    """
    _require_same_evaluators(baseline, candidate)
    differing = differing_conditions(baseline.manifest, candidate.manifest)
    if Condition.RECORDING in differing and not (baseline.is_file or candidate.is_file):
        raise UsageError(
            f"Runs {baseline.id} and {candidate.id} were not answered by the same recording, so "
            "they cannot be compared. Run both again: `samecase check`."
        )
    if Condition.HARNESS in differing and not (baseline.is_file or candidate.is_file):
        raise UsageError(
            f"Runs {baseline.id} and {candidate.id} had another simulated user or final_state. "
            "Run both again: `samecase check`."
        )
    if Condition.TIMEOUT in differing:
        _require_timeouts_not_to_matter(baseline, candidate)
    # A results file knows only its cases' ids, so the other side's cases and metrics stand.
    are_pulled = baseline.manifest.source and candidate.manifest.source
    by_id = (baseline.is_file or candidate.is_file) and not are_pulled
    candidate_leads = baseline.is_file and not candidate.is_file
    lead, other = (candidate, baseline) if candidate_leads else (baseline, candidate)
    dataset, left_out = lead.dataset, 0
    if by_id or Condition.CASES in differing:
        theirs = other.dataset.cases
        shared = [c for c in dataset if c.id in theirs and (by_id or _same(c, theirs[c.id]))]
        left_out = len(dataset.cases.keys() | theirs.keys()) - len(shared)
        if not shared or (left_out and not common):
            raise UsageError(_explain_cases(baseline, candidate, by_id, bool(shared)))
        dataset = Dataset(shared) if left_out else dataset

    def aligned(run: Run) -> Run:
        version = dataset.version if left_out else lead.manifest.dataset
        metrics = lead.manifest.metrics
        manifest = msgspec.structs.replace(run.manifest, dataset=version, metrics=metrics)
        return replace(run, manifest=manifest, dataset=dataset)

    return aligned(baseline), aligned(candidate), left_out


def _same(one: Case, other: Case) -> bool:
    return one.version == other.version


def _rescore(*runs: Run) -> str:
    return " and ".join(f"`samecase score {run.id}`" for run in runs if not run.is_file)


def _require_same_evaluators(baseline: Run, candidate: Run) -> None:
    before, after = baseline.manifest.metrics, candidate.manifest.metrics
    problems = [
        f"only {run.id} has {some(names)}"
        for run, own, others in ((baseline, before, after), (candidate, after, before))
        if (names := [name for name in own if name not in others])
    ]
    if baseline.is_file or candidate.is_file:
        opposed = [n for n in before if n in after and before[n].better != after[n].better]
        problems += (
            [f"a high {some(opposed)} is good in one and bad in the other"] if opposed else []
        )
        remedy = "Give both the same scores: a column score.NAME holds the metric NAME."
    else:
        changed = [n for n in before if n in after and before[n].version != after[n].version]
        changed += changed_evaluator_data(baseline.manifest, candidate.manifest)
        problems += [f"{some(changed)} changed in between"] if changed else []
        remedy = f"Score both with today's evaluators: {_rescore(baseline, candidate)}."
    if problems:
        raise UsageError(f"The runs have different evaluators: {'; '.join(problems)}. {remedy}")


def _explain_cases(baseline: Run, candidate: Run, by_id: bool, any_shared: bool) -> str:
    before, after = baseline.dataset.cases, candidate.dataset.cases
    edited = [] if by_id else [i for i in before if i in after and not _same(before[i], after[i])]
    relabelled = [i for i in edited if before[i].question == after[i].question]
    groups = {
        f"only in {baseline.id}": [i for i in before if i not in after],
        f"only in {candidate.id}": [i for i in after if i not in before],
        "with another input or context": sorted(set(edited) - set(relabelled)),
        "with another expectation or metadata": relabelled,
    }
    lines = ["The runs have different cases:"]
    lines += [f"  {count(len(v), 'case')} {how}: {some(v)}" for how, v in groups.items() if v]
    if relabelled and not baseline.is_file:
        lines.append(f"To use today's expectations on both: {_rescore(baseline, candidate)}.")
    if any_shared:
        lines.append("To use only the cases that are identical in both, add --common.")
    elif not relabelled:
        lines.append("They have no case in common. Run both on the same cases.")
    return "\n".join(lines)


def _require_timeouts_not_to_matter(baseline: Run, candidate: Run) -> None:
    """The candidate's timeout is the standard. Another one may have made the baseline fail."""
    if not baseline.is_file and not baseline.holds_under(timeout := candidate.manifest.timeout):
        raise UsageError(
            f"Run {baseline.id} had another timeout than {timeout:g} s, and some of its trials "
            "would have ended differently. Run both sides again: `samecase check`."
        )
