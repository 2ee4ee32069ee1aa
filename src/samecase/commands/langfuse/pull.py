"""`langfuse pull`. Pulling into a file needs no suite."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

import msgspec

from samecase.compare.summary import keep_means, summarize
from samecase.content import as_text
from samecase.datasets import as_lines, read_cases, write_file
from samecase.datasets.exporting import cases_as
from samecase.datasets.writing import results_rows
from samecase.errors import UsageError
from samecase.langfuse import connected
from samecase.langfuse.results import Pulled
from samecase.model import Dataset
from samecase.suite import LoadedSuite
from samecase.workspace import Workspace

File = str | PathLike[str]


def dataset(
    suite_file: Path,
    name: str | None,
    *,
    version: datetime | None,
    out: File | None,
    force: bool,
) -> Pulled:
    if name is None or out is None:
        suite = LoadedSuite(suite_file)
        name = name or suite.langfuse.dataset or suite.file.name
        out = out or suite.folder / suite.file.dataset
    with connected() as server:
        from samecase.langfuse.pull import pull_dataset

        dataset = pull_dataset(server, name, version and version.astimezone(UTC))
    path = Path(out)
    dataset = _in_order_of(path, dataset)
    if force or not path.exists() or read_cases(path).version != dataset.version:
        write_file(path, cases_as(dataset, Path("cases.jsonl"), is_foreign=True), replace=force)
    return Pulled(what="dataset", count=len(dataset), file=str(out), version=dataset.version)


def _in_order_of(path: Path, dataset: Dataset) -> Dataset:
    """The server lists an item by its last edit. New cases come last."""
    places: dict[str, int] = {}
    with suppress(UsageError):
        places = {id: at for at, id in enumerate(read_cases(path).cases)}
    return Dataset(sorted(dataset, key=lambda case: places.get(case.id, len(places))))


def prompt(
    name: str,
    out: File,
    *,
    version: int | None,
    label: str | None,
    force: bool,
) -> Pulled:
    with connected() as server:
        from samecase.langfuse.prompts import read_prompt

        content, found = read_prompt(server, name, version=version, label=label)
    write_file(Path(out), as_text(content).encode(), replace=force)
    return Pulled(what="prompt", count=1, file=str(out), version=str(found))


def experiment(
    suite_file: Path,
    experiment: str,
    *,
    range: tuple[float, float],
    out: File | None,
    force: bool,
) -> Pulled:
    if out and Path(out).suffix != ".jsonl":
        raise UsageError(f"--out {out}: give it a name that ends in .jsonl.")
    metrics = {} if out else LoadedSuite(suite_file).metrics
    with connected() as server:
        from samecase.langfuse.pull import pull_experiment

        run, left_out = pull_experiment(server, experiment, metrics, range)
    summary = summarize(run)
    run.manifest.finished = summary.finished
    keep_means(run.manifest, summary)
    if out:
        write_file(Path(out), as_lines(results_rows(run)), replace=force)
    else:
        with Workspace(suite_file) as workspace:
            workspace.store.claim(run.id)
            workspace.store.save_dataset(run.dataset)
            workspace.store.replace_run(run.manifest, ((trial, []) for trial in run.all_trials()))
    return Pulled(
        what="experiment",
        count=len(run.dataset),
        file=str(out) if out else None,
        run=None if out else run.id,
        left_out=left_out,
        missing=[
            id
            for id in run.dataset.cases
            if any(trial is None or run.unscored(trial) for trial in run.first_pass(id))
        ],
    )


def traces(
    out: File,
    ids: Sequence[str],
    *,
    tags: Sequence[str],
    score: str | None,
    limit: int | None,
    force: bool,
) -> Pulled:
    with connected() as server:
        from samecase.langfuse.pull import pull_traces

        traces = list(map(msgspec.json.encode, pull_traces(server, ids, tags, score, limit)))
    write_file(Path(out), b"".join(line + b"\n" for line in traces), replace=force)
    return Pulled(what="traces", count=len(traces), file=str(out))
