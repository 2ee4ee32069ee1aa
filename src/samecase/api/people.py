"""The `review` and `judge` commands."""

from os import PathLike
from pathlib import Path

from samecase.compare.agreement import Agreement
from samecase.compare.queue import Queue, Undone
from samecase.datasets.summaries import Exported
from samecase.langfuse.results import Queued
from samecase.workspace import Workspace


class Reviews:
    """What awaits a person, as `Suite.review`.

    `run` names a check, or a candidate for its latest check. By default it is the latest of all.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def queue(self, run: str | None = None) -> Queue:
        from samecase.commands.review.queue import review_queue

        with Workspace(self._path) as workspace:
            return review_queue(workspace, run)

    def approve(
        self,
        case: str | None = None,
        *,
        reason: str,
        by: str,
        rule: str | None = None,
        group: str | None = None,
        keep: bool = False,
        run: str | None = None,
    ) -> Queue:
        """With no `case`, `group` or `rule`, all that awaits review. A block takes its `rule`.

        With `keep`, the candidate's output becomes each case's expectation.
        """
        from samecase.commands.review.decide import Subject, record_decision

        with Workspace(self._path) as workspace:
            subject = Subject(case, rule, group)
            return record_decision(
                workspace, subject, approved=True, reason=reason, by=by, check=run, keep=keep
            )

    def reject(
        self,
        case: str | None = None,
        *,
        reason: str,
        by: str,
        rule: str | None = None,
        group: str | None = None,
        keep: bool = False,
        run: str | None = None,
    ) -> Queue:
        """With `keep`, the baseline's output becomes each case's expectation."""
        from samecase.commands.review.decide import Subject, record_decision

        with Workspace(self._path) as workspace:
            subject = Subject(case, rule, group)
            return record_decision(
                workspace, subject, approved=False, reason=reason, by=by, check=run, keep=keep
            )

    def undo(
        self, decision: str | None = None, *, reason: str | None = None, by: str | None = None
    ) -> Undone:
        """Takes back a decision, and the expectations that it kept.

        `decision` is its id, or a case for the latest one on it. By default it is the latest.
        """
        from samecase.commands.review.undo import undo_decision

        with Workspace(self._path) as workspace:
            return undo_decision(workspace, decision, reason=reason, by=by)

    def push(self, run: str | None = None) -> Queued:
        """Puts the queue's cases into a Langfuse annotation queue, each once."""
        from samecase.commands.review.langfuse import push_reviews

        with Workspace(self._path) as workspace:
            return push_reviews(workspace, run)

    def pull(self, run: str | None = None) -> Queue:
        """Turns the answers that were given there into decisions."""
        from samecase.commands.review.langfuse import pull_reviews

        with Workspace(self._path) as workspace:
            return pull_reviews(workspace, run)


class Judges:
    """A suite's judges, as `Suite.judge`. `judge` may be left out where there is one."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def calibrate(
        self,
        labels: str | PathLike[str] | None = None,
        *,
        judge: str | None = None,
        run: str | None = None,
        langfuse: str | None = None,
        positive: str | None = None,
        encoding: str = "utf-8",
    ) -> Agreement:
        """Against a file, a score in Langfuse, or else the labels from `review`.

        A file with a column `judge` needs no suite. It goes into the ledger only if it is about
        the suite's cases, or `judge` is named.
        """
        from samecase.commands.judge.calibrate import calibrate

        return calibrate(
            self._path,
            labels,
            judge=judge,
            run=run,
            langfuse=langfuse,
            positive=positive,
            encoding=encoding,
        )

    def sample(
        self,
        out: str | PathLike[str],
        *,
        judge: str | None = None,
        run: str | None = None,
        size: int = 100,
        force: bool = False,
    ) -> Exported:
        """Writes outputs to label, drawn at random and without the judge's verdicts."""
        from samecase.commands.judge.labels import sample

        with Workspace(self._path) as workspace:
            return sample(workspace, Path(out), judge, run, size, force=force)
