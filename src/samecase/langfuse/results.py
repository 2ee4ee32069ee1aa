"""What the `langfuse` commands return."""

from samecase.model import Result


class SyncedPrompt(Result):
    param: str
    name: str
    version: int
    is_new: bool


class Synced(Result):
    dataset: str
    created: list[str] = []
    updated: list[str] = []
    archived: list[str] = []
    unchanged: int = 0
    conflicts: dict[str, str] = {}
    """For each case that was left as the server has it: why."""
    refused: dict[str, str] = {}
    """For each case that the server would not take: why."""
    prompts: list[SyncedPrompt] = []

    @property
    def exit_code(self) -> int:
        return 4 if self.refused else 3 if self.conflicts else 0


class PushedRun(Result):
    run: str
    link: str
    traces: int
    sent: int
    """The spans and scores that this push sent."""
    missing: int
    """The spans and scores that the server does not show."""
    error: str | None = None
    outdated: int = 0
    """The scores and traces that the server refused to delete."""


class Pushed(Result):
    runs: list[PushedRun]
    confirmed_before: int
    """The runs that an earlier push had read back whole."""
    synced: Synced

    @property
    def exit_code(self) -> int:
        is_whole = not any(run.missing or run.error for run in self.runs)
        return 0 if is_whole and not self.synced.refused else 4


class Pulled(Result):
    what: str
    count: int
    """Of cases, or of traces."""
    file: str | None = None
    run: str | None = None
    version: str | None = None
    missing: list[str] = []
    """The cases of an experiment that lack a score."""
    left_out: list[str] = []
    """The scores that the suite does not have, or the traces that gave no new case."""
    entry: str | None = None


class Finding(Result):
    check: str
    ok: bool
    detail: str


class Diagnosis(Result):
    findings: list[Finding]

    @property
    def exit_code(self) -> int:
        return 0 if all(finding.ok for finding in self.findings) else 4


class Queued(Result):
    queue: str
    added: int
    known: int
    link: str
