"""`judge calibrate`: a judge's verdicts against people's, and the ledger's entry for it."""

from os import PathLike
from pathlib import Path

from samecase.commands.judge.choice import chosen_judge, judged_run, judged_trials, judges
from samecase.commands.labels import (
    FAILURES,
    PASSES,
    has_verdicts,
    paired,
    read_labels,
    refuse_strays,
    stored_labels,
    word,
)
from samecase.commands.langfuse.annotations import annotated_labels
from samecase.commands.record import author
from samecase.commands.workspace import Workspace
from samecase.compare.agreement import NO_VERDICT, Agreement, Labelled, agreement
from samecase.content import as_text
from samecase.datasets.files import Row
from samecase.errors import UsageError, suggest
from samecase.ledger import Calibration
from samecase.model import Run, Score


def calibrate(
    suite: Path,
    labels: str | PathLike[str] | None,
    *,
    judge: str | None,
    run: str | None,
    langfuse: str | None,
    positive: str | None,
    encoding: str,
) -> Agreement:
    """It opens the suite only if the labels need it."""
    if labels and langfuse:
        raise UsageError("Give --labels or --langfuse, not both.")
    rows = read_labels(Path(labels), encoding) if labels else None
    if rows and has_verdicts(rows) and judge is None and not _are_about_suite(suite, rows):
        return _from_rows(rows, positive)
    with Workspace(suite) as workspace:
        source = Path(labels or "").name
        return _calibrate_judge(
            workspace, judge, rows, source=source, langfuse=langfuse, run=run, positive=positive
        )


def _from_rows(rows: list[Row], positive: str | None) -> Agreement:
    """Of rows that hold the judge's verdicts too."""
    if positive is None:
        refuse_strays(rows)
    labels = paired(rows)
    classes = {label.human for label in labels} | {label.judge for label in labels}
    if positive is not None:
        positive = word(positive)
        positive = "pass" if positive in PASSES and positive not in classes else positive
        if positive not in classes:
            raise UsageError(f"--positive: no label is {positive!r}. {suggest(positive, classes)}")
    positive = positive or next((label for label in PASSES if label in classes), None)
    return agreement(labels, positive, [label.judge for label in labels])


def _are_about_suite(suite: Path, rows: list[Row]) -> bool:
    if not suite.exists():
        return False
    ids = {as_text(row.cells["case_id"]).strip() for row in rows}
    with Workspace(suite) as workspace:
        return bool(judges(workspace)) and ids <= workspace.suite.dataset.cases.keys()


def _calibrate_judge(
    workspace: Workspace,
    judge: str | None,
    rows: list[Row] | None,
    *,
    source: str,
    langfuse: str | None,
    run: str | None,
    positive: str | None,
) -> Agreement:
    """Against the `rows` of the file `source`, a score in Langfuse, or else the store's labels."""
    judge = chosen_judge(workspace, judge)
    if langfuse:
        rows = annotated_labels(workspace, judged_run(workspace, judge, run), langfuse)
        source = f"Langfuse's {langfuse}"
    elif not rows:
        rows, source = stored_labels(workspace, judge), "reviews"
    if has_verdicts(rows):
        result = _from_rows(rows, positive)
        source += ", with the judge's verdicts as given there"
    else:
        result = _against_store(workspace, judge, rows, run, positive)
    result.judge, result.version = judge, workspace.suite.metrics[judge].version
    ledger = workspace.suite.ledger
    entry = Calibration(
        at=ledger.now(),
        by=author(workspace, None),
        reason=f"{result.labels:,} labels from {source}: {result.reason}",
        judge=judge,
        version=result.version,
        accepted=result.accepted,
        confusion=result.confusion,
        sensitivity=result.sensitivity,
        specificity=result.specificity,
        kappa=result.kappa,
    )
    result.entry = str(ledger.append(entry))
    return result


def _against_store(
    workspace: Workspace, judge: str, rows: list[Row], reference: str | None, positive: str | None
) -> Agreement:
    levels = [word(level) for level in judges(workspace)[judge].levels]
    synonyms = dict.fromkeys(PASSES, levels[-1]) | dict.fromkeys(FAILURES, levels[0])

    runs: dict[str | None, Run] = {}
    labels: dict[tuple[str, str, int], Labelled] = {}
    for place, cells in rows:
        named = as_text(cells.get("run") or reference or "").strip() or None
        run = runs[named] = runs.get(named) or judged_run(workspace, judge, named)
        case, number = as_text(cells["case_id"]).strip(), as_text(cells.get("trial") or 0).strip()
        if not number.isdecimal() or not (trial := run.trial(case, int(number))):
            raise UsageError(
                f"{place}: run {run.id} has no such trial. {suggest(case, run.trials)}"
            )
        human = word(cells["human"])
        if (human := human if human in levels else synonyms.get(human, human)) not in levels:
            raise UsageError(f"{place}: {human!r} is no verdict. Choose from: {', '.join(levels)}.")
        if (run.id, case, trial.number) in labels:
            raise UsageError(f"{place}: an earlier row labels the same output. Keep one of them.")
        # A crash gets the worst score without any judge.
        if trial.status == "ok":
            score = trial.scores.get(judge)
            labels[run.id, case, trial.number] = Labelled(
                case, human, _level(score, levels), score.reason if score else ""
            )
    if not labels:
        raise UsageError("None of the labelled trials has an output. Label some that do.")
    whole = judged_run(workspace, judge, reference) if reference else next(iter(runs.values()))
    verdicts = [_level(trial.scores[judge], levels) for trial in judged_trials(whole, judge)]
    return agreement(list(labels.values()), word(positive) if positive else levels[-1], verdicts)


def _level(score: Score | None, levels: list[str]) -> str:
    if score is None or score.value is None:
        return NO_VERDICT
    return levels[round(score.value * (len(levels) - 1))]
