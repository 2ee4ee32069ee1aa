"""Shows the edit itself, where a small change is checked against a commit."""

from samecase.commands.workspace import Workspace
from samecase.compare.changes import Change, text_diff
from samecase.compare.comparison import Comparison
from samecase.content import digest_bytes
from samecase.git import file_at
from samecase.model import Manifest

_MOST_FILES = 2
_LARGEST_FILE = 200_000


def add_file_diffs(workspace: Workspace, result: Comparison, old: Manifest) -> None:
    changes = [change for change in result.changes if change.kind == "file"]
    if old.is_checkout and old.commit and len(changes) <= _MOST_FILES:
        for change in changes:
            change.diff = workspace.store.secrets.scrub(_diff(workspace, old.commit, change))


def _diff(workspace: Workspace, commit: str, change: Change) -> str | None:
    path = workspace.suite.project.find(change.name)
    if not path or path.stat().st_size > _LARGEST_FILE:
        return None
    committed = file_at(path.parent, commit, path.name) or b""  # It lacks its last line end.
    before = _text(committed + b"\n", change.baseline) or _text(committed, change.baseline)
    after = _text(path.read_bytes(), change.candidate)
    return text_diff(before, after) if before and after else None


def _text(data: bytes, hash: str) -> str | None:
    """Only if it is text, and is what the run had."""
    data = data.replace(b"\r\n", b"\n")
    is_fit = digest_bytes(data).startswith(hash) and b"\0" not in data
    return data.decode(errors="replace") if is_fit else None
