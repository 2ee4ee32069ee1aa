"""`langfuse sync`, `push`, `pull` and `doctor`."""

from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path

from samecase.langfuse.results import Diagnosis, Pulled, Pushed, Synced
from samecase.workspace import Workspace

File = str | PathLike[str]


class Langfuse:
    """A suite's side of a Langfuse project. Pulling into a file, and `doctor`, need no suite.

    A server that is down or refusing raises `Unavailable`.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def sync(self, variant: str | None = None, *, force: bool = False) -> Synced:
        """Sends the cases, and the prompts of one variant or of all.

        What was edited on the server is reported and left, unless `force` is set.
        """
        from samecase.commands.langfuse.push import sync

        with Workspace(self._path) as workspace:
            return sync(workspace, variant, force=force)

    def push(self, *runs: str) -> Pushed:
        """Sends what the server lacks of these runs, or of all, and reads it back."""
        from samecase.commands.langfuse.push import push

        with Workspace(self._path) as workspace:
            return push(workspace, runs)

    def doctor(self) -> Diagnosis:
        """Checks the address, versions and keys, and reads back a trace with a score."""
        from samecase.commands.langfuse.push import doctor

        return doctor(self._path)

    def pull_dataset(
        self,
        name: str | None = None,
        *,
        version: datetime | None = None,
        out: File | None = None,
        force: bool = False,
    ) -> Pulled:
        """Writes a dataset as cases. Name and file default to the suite's; `version` is a time."""
        from samecase.commands.langfuse import pull

        return pull.dataset(self._path, name, version=version, out=out, force=force)

    def pull_prompt(
        self,
        name: str,
        out: File,
        *,
        version: int | None = None,
        label: str | None = None,
        force: bool = False,
    ) -> Pulled:
        """Writes a prompt, a chat prompt as JSON. With no version or label, it is `production`."""
        from samecase.commands.langfuse import pull

        return pull.prompt(name, out, version=version, label=label, force=force)

    def pull_experiment(
        self,
        experiment: str,
        *,
        range: tuple[float, float] = (0.0, 1.0),
        out: File | None = None,
        force: bool = False,
    ) -> Pulled:
        """Stores an experiment, given by id or name, as a run. With `out`, as a results file."""
        from samecase.commands.langfuse import pull

        return pull.experiment(self._path, experiment, range=range, out=out, force=force)

    def pull_traces(
        self,
        out: File,
        ids: Sequence[str] = (),
        *,
        tags: Sequence[str] = (),
        score: str | None = None,
        limit: int | None = None,
        force: bool = False,
    ) -> Pulled:
        """Writes traces, one on each line. `score` is a condition, such as `thumbs=0`."""
        from samecase.commands.langfuse import pull

        return pull.traces(out, ids, tags=tags, score=score, limit=limit, force=force)

    def pull_cases(
        self,
        *,
        reason: str,
        tags: Sequence[str] = (),
        score: str | None = None,
        limit: int = 50,
        by: str | None = None,
    ) -> Pulled:
        """Adds production traces as redacted cases, for a person to confirm."""
        from samecase.commands.langfuse.harvest import harvest

        with Workspace(self._path) as workspace:
            return harvest(workspace, tags=tags, score=score, limit=limit, reason=reason, by=by)
