"""`judge calibrate`: a judge's verdicts against people's, and the ledger's entry for it."""

from collections import Counter
from itertools import chain
from os import PathLike
from pathlib import Path

from samecase.commands.judge.choice import Judged, all_judged, chosen_judge, judged_by
from samecase.commands.judge.label_files import (
    FAILURES,
    PASSES,
    has_verdicts,
    paired,
    read_labels,
    refuse_strays,
    word,
)
from samecase.commands.judge.labels import labels_for
from samecase.commands.langfuse.annotations import annotated_labels
from samecase.commands.record import author
from samecase.compare.agreement import NO_VERDICT, Agreement, Labelled, agreement, among_people
from samecase.content import as_text
from samecase.datasets.files import Row
from samecase.errors import UsageError, suggest
from samecase.evaluators import Judge
from samecase.ledger import Calibration
from samecase.model import Trial
from samecase.workspace import Workspace

_IS_WORSE = {"baseline": "worse", "tie": "not worse", "candidate": "not worse"}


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
        return (
            bool(workspace.suite.evaluators.judges) and ids <= workspace.suite.dataset.cases.keys()
        )


def _calibrate_judge(
    workspace: Workspace,
    name: str | None,
    rows: list[Row] | None,
    *,
    source: str,
    langfuse: str | None,
    run: str | None,
    positive: str | None,
) -> Agreement:
    """Against the `rows` of the file `source`, a score in Langfuse, or else the store's labels."""
    judge = chosen_judge(workspace, name)
    if langfuse:
        rows = annotated_labels(workspace, judged_by(workspace, judge, run).run, langfuse)
        source = f"Langfuse's {langfuse}"
    if not rows:
        result, source = _from_viewer(workspace, judge, run, positive), "the viewer"
    elif has_verdicts(rows):
        result = _from_rows(rows, positive)
        source += ", with the judge's verdicts as given there"
    else:
        result = _against_store(workspace, judge, rows, run, positive)
    result.judge, result.version = judge.metric.name, judge.metric.version
    ledger = workspace.suite.ledger
    entry = Calibration(
        at=ledger.now(),
        by=author(workspace, None),
        reason=f"{result.labels:,} labels from {source}: {result.reason}",
        judge=judge.metric.name,
        version=result.version,
        accepted=result.accepted,
        confusion=result.confusion,
        sensitivity=result.sensitivity,
        specificity=result.specificity,
        kappa=result.kappa,
    )
    result.entry = str(ledger.append(entry))
    return result


def _from_viewer(
    workspace: Workspace, judge: Judge, reference: str | None, positive: str | None
) -> Agreement:
    """Each output counts once, with the label that most people gave it."""
    labels, whole = labels_for(workspace, judge), judged_by(workspace, judge, reference)
    alike = _IS_WORSE if judge.metric.compares else {}
    words = {output: [word(x.human) for x in own.values()] for output, own in labels.items()}
    given = {output: [alike.get(each, each) for each in own] for output, own in words.items()}
    wanted = {output: human for output, own in given.items() if (human := _majority(own))}
    found: dict[str, Labelled] = {}
    for judged in chain([whole], all_judged(workspace, judge)):
        for trial in judged.trials(with_reruns=True):
            if (output := judged.output(trial)) in wanted:
                found.setdefault(output, _labelled(judge, trial, wanted[output]))
        if len(found) == len(wanted):
            break
    if not found:
        raise UsageError(
            f"Nobody has labelled an output that {judge.metric.name} has scored with today's "
            "rubric. Label some in `samecase view`, or fill in the file that `samecase judge "
            "sample --out labels.csv` writes and pass it as --labels."
        )
    result = _measured(whole, list(found.values()), positive)
    result.people = among_people(list(given.values()))
    return result


def _majority(labels: list[str]) -> str | None:
    [(label, votes)] = Counter(labels).most_common(1)
    return label if votes > len(labels) / 2 else None


def _against_store(
    workspace: Workspace, judge: Judge, rows: list[Row], reference: str | None, positive: str | None
) -> Agreement:
    known: dict[str | None, Judged] = {}
    labels: dict[tuple[str, str, int], Labelled] = {}
    for place, cells in rows:
        named = as_text(cells.get("run") or reference or "").strip() or None
        judged = known[named] = known.get(named) or judged_by(workspace, judge, named)
        run = judged.run
        case, number = as_text(cells["case_id"]).strip(), as_text(cells.get("trial") or 0).strip()
        if not number.isdecimal() or not (trial := run.trial(case, int(number))):
            raise UsageError(
                f"{place}: run {run.id} has no such trial. {suggest(case, run.trials)}"
            )
        if (judged.id, case, trial.number) in labels:
            raise UsageError(f"{place}: an earlier row labels the same output. Keep one of them.")
        human = _meant(word(cells["human"]), judged, trial, place)
        # A crash gets the worst score without any judge.
        if trial.status == "ok":
            labels[judged.id, case, trial.number] = _labelled(judge, trial, human)
    if not labels:
        raise UsageError("None of the labelled trials has an output. Label some that do.")
    whole = judged_by(workspace, judge, reference) if reference else next(iter(known.values()))
    return _measured(whole, list(labels.values()), positive)


def _meant(written: str, judged: Judged, trial: Trial, place: str) -> str:
    levels = choices = [word(level) for level in judged.judge.levels]
    synonyms = dict.fromkeys(PASSES, levels[-1]) | dict.fromkeys(FAILURES, levels[0])
    if judged.baseline:
        synonyms = {word(answer): side for answer, side in judged.sides(trial).items()}
        choices = ["A", "B", "tie"]
    if (level := written if written in levels else synonyms.get(written)) is None:
        raise UsageError(f"{place}: {written!r} is no verdict. Choose from: {', '.join(choices)}.")
    return level


def _labelled(judge: Judge, trial: Trial, human: str) -> Labelled:
    score, verdict = trial.scores.get(judge.metric.name), NO_VERDICT
    if score and score.value is not None:
        verdict = word(judge.levels[round(score.value * (len(judge.levels) - 1))])
    if judge.metric.compares:  # A gate needs to know one thing of a pair.
        human, verdict = (_IS_WORSE.get(label, label) for label in (human, verdict))
    return Labelled(trial.case_id, human, verdict, score.reason if score else "")


def _measured(whole: Judged, labels: list[Labelled], positive: str | None) -> Agreement:
    judge = whole.judge
    verdicts = [_labelled(judge, trial, "").judge for trial in whole.trials()]
    best = _IS_WORSE["candidate"] if judge.metric.compares else judge.levels[-1]
    return agreement(labels, word(positive or best), verdicts)
