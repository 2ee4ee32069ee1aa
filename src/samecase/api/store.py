"""The `store` commands."""

from pathlib import Path

from samecase.store.upkeep import Pruned, Verified
from samecase.workspace import Workspace


class Upkeep:
    """`Suite.store`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def verify(self) -> Verified:
        """Reads every run, trial and trace, and checks what has a hash against it."""
        from samecase.commands.store import verify

        with Workspace(self._path) as workspace:
            return verify(workspace)

    def prune(
        self, *, keep: int | None = None, older_than: float | None = None, dry_run: bool = False
    ) -> Pruned:
        """Removes the runs that are not among the `keep` newest, and are `older_than` so many days.

        It spares runs that were approved or labelled, and the baseline of any run that stays.
        """
        from samecase.commands.store import prune

        with Workspace(self._path) as workspace:
            return prune(workspace, keep=keep, older_than=older_than, dry_run=dry_run)
