"""What a command's A or B may be. It is parsed here, and nowhere else."""

from dataclasses import dataclass
from pathlib import Path

from samecase.datasets import is_results_file
from samecase.git import Repository
from samecase.suite import LoadedSuite

APPROVED = "approved"


@dataclass(frozen=True)
class Reference:
    text: str
    """As the user wrote it."""


class VariantRef(Reference):
    """A variant of the work tree's suite."""


class RunRef(Reference):
    """A stored run: its id, the start of its id, or its name."""


class ApprovalRef(Reference):
    """The latest approved run in the ledger."""


class FileRef(Reference):
    """A results file."""


@dataclass(frozen=True)
class CommitRef(Reference):
    """The agent of a commit."""

    revision: str | None = None
    """`None` for the merge base with the default branch."""
    variant: str | None = None

    def resolve(self, folder: Path) -> str:
        repository = Repository(folder)
        if self.revision is None:
            return repository.merge_base()
        return repository.commit(self.revision)


Runnable = VariantRef | CommitRef


def parse_side(text: str, suite: LoadedSuite) -> Reference:
    if text.startswith("git:"):
        revision, _, variant = text.removeprefix("git:").partition(":")
        return CommitRef(text, revision, variant or None)
    if text in suite.variants:
        return VariantRef(text)
    if text == "baseline" and suite.variant_names == ["candidate"]:
        return CommitRef(text)
    if text == APPROVED:
        return ApprovalRef(text)
    return FileRef(text) if is_results_file(text) else RunRef(text)
