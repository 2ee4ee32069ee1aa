"""What `--locked` refuses, and what a verdict says of changes to the contract."""

from pathlib import Path

from samecase.check.merges import is_merge_of_records
from samecase.content import digest_bytes
from samecase.datasets import read_cases
from samecase.errors import UsageError, count, some
from samecase.git import Repository, commit_that_added, file_at, ignored_among, is_as_in, names_at
from samecase.ledger import FOLDER, Approval, Record, case_terms
from samecase.ledger.contract import DATA
from samecase.model import Amendment, Contract, Dataset, Hashes, Manifest, Reads
from samecase.model.files import ABSENT, NOT_COMPARED
from samecase.scratch import scratch_folder
from samecase.suite import LoadedSuite, read_suite_file
from samecase.suite.config import SuiteFile
from samecase.suite.contract import written_contract
from samecase.workspace import Workspace

_MOST_NAMED = 20
_BEYOND_THE_SUITE_FILE = ("evaluator_code:", DATA, "recording:")


def unrecorded(workspace: Workspace) -> list[Amendment]:
    suite = workspace.suite
    found = suite.ledger.explained(suite.ledger.contract(), suite.contract)
    # A case is one line, so two edits of it never merge.
    may_be_merged = [each for each in found if each.part != "case"]
    merged = [a for a in may_be_merged if is_merge_of_records(suite, f"{a.part}:{a.name}")]
    return [amendment for amendment in found if amendment not in merged]


def require_recorded(workspace: Workspace) -> None:
    step = '`samecase record --reason "…"`'
    if not workspace.suite.ledger.of(Record):
        raise UsageError(f"--locked: nothing is recorded yet. Run {step}, and commit {FOLDER}/.")
    if found := unrecorded(workspace):
        lines = [f"  {amendment}" for amendment in found[:_MOST_NAMED]]
        lines += [f"  and {len(found) - _MOST_NAMED:,} more"] if found[_MOST_NAMED:] else []
        head = f"--locked: the contract has {count(len(found), 'unrecorded change')}:"
        raise UsageError("\n".join([head, *lines, f"Undo them, or say why with {step}."]))


def require_appended(workspace: Workspace, baseline: Manifest) -> None:
    """Deleting the ledger and starting another must not wipe the slate."""
    suite = workspace.suite
    if commit := (baseline.is_checkout and baseline.commit) or merge_base(workspace):
        then = names_at(suite.folder, commit, FOLDER)
        if gone := [n for n in then if n.endswith(".json") and n not in suite.ledger.entries]:
            raise UsageError(
                f"--locked: the ledger lacks entries that commit {commit[:8]} has: "
                f"{some(gone)}. Restore them from git, or merge that commit."
            )


def merge_base(workspace: Workspace) -> str | None:
    try:
        return Repository(workspace.suite.folder).merge_base()
    except UsageError:
        return None


def amendments_since(workspace: Workspace, baseline: Manifest) -> list[Amendment]:
    """The changes since the baseline's commit or approval, or else since the latest approval."""
    suite, ledger = workspace.suite, workspace.suite.ledger
    approvals, before = ledger.of(Approval), None
    if baseline.approval in approvals:
        before = approvals[baseline.approval or ""].contract
    elif baseline.is_checkout and baseline.commit:
        before = contract_at(workspace, baseline.commit)
    if before is None and approvals:
        before = _last_merged(workspace, approvals)
    before = before or ledger.contract(list(ledger.of(Record))[:1])
    return ledger.explained(before, suite.contract) if before else []


def _last_merged(workspace: Workspace, approvals: dict[str, Approval]) -> Contract | None:
    """An approval on this branch must not hide the branch's own changes."""
    base = merge_base(workspace)
    merged = names_at(workspace.suite.folder, base, FOLDER) if base else approvals
    return next((a.contract for name, a in reversed(approvals.items()) if name in merged), None)


def suite_at(suite: LoadedSuite, commit: str) -> tuple[SuiteFile, Dataset] | None:
    """`None` if that commit has no suite that can be read."""
    with scratch_folder() as scratch:

        def fetched(name: str) -> Path:
            copy = scratch / "file"
            copy.write_bytes(file_at(suite.folder, commit, name) or b"")
            return copy

        def hash_then(name: str) -> str:
            if name in suite.dataset.files and is_as_in(suite.folder, commit, name):
                return suite.dataset.files[name]  # Git LFS has only a pointer in the commit.
            return digest_bytes(file_at(suite.folder, commit, name) or b"")

        try:
            file = read_suite_file(fetched(suite.path.name))
            is_same = file.dataset == suite.file.dataset and not (file.files or suite.file.files)
            if (
                is_same
                and file_at(suite.folder, commit, file.dataset) == suite.cases_path.read_bytes()
            ):
                return file, suite.dataset
            return file, read_cases(fetched(file.dataset), hash_then if file.files else None)
        except UsageError:
            return None


def contract_at(workspace: Workspace, commit: str) -> Contract | None:
    """From that commit's own files, so that a change shows even where there is no ledger."""
    suite = workspace.suite
    if not (then := suite_at(suite, commit)):
        return None
    written = written_contract(*then)
    for case in filter(lambda case: case.files, suite.dataset):
        key = f"case:{case.id}"  # Today's contract may have its question with other line ends.
        if key in written and written[key]["question"] == case_terms(case)["question"]:
            written[key]["question"] = suite.contract[key]["question"]
    known = suite.ledger.contract(names_at(suite.folder, commit, FOLDER)) or suite.contract
    return written | {
        k: terms for k, terms in known.items() if k.startswith(_BEYOND_THE_SUITE_FILE)
    }


def unrecorded_data(workspace: Workspace, run: Manifest) -> tuple[list[str], list[str]]:
    """The files that evaluators read and the ledger lacks, and those edited since its last record.

    A file enters the ledger only with the first record after a run has shown that it is read.
    """
    suite, recorded = workspace.suite, workspace.suite.ledger.contract()
    read = reads_for_the_ledger(workspace, run).evaluators
    unknown = (NOT_COMPARED, ABSENT)
    names = [n for n, hash in read.items() if hash not in unknown and DATA + n not in recorded]
    if not names or not (records := suite.ledger.of(Record)):
        return [], []
    entry, record = list(records.items())[-1]
    commit = commit_that_added(suite.ledger.folder / entry)

    def is_edited(name: str) -> bool:
        if commit:
            return not is_as_in(suite.folder, commit, name)
        path = suite.folder / name
        return not path.exists() or path.stat().st_mtime > record.at.timestamp()

    return names, list(filter(is_edited, names))


def reads_for_the_ledger(workspace: Workspace, run: Manifest) -> Reads:
    """Without the files that git ignores, which other machines do not have."""
    ignored = ignored_among(workspace.suite.folder, [*run.reads.task, *run.reads.evaluators])

    def kept(hashes: Hashes) -> Hashes:
        return {name: hash for name, hash in hashes.items() if name not in ignored}

    return Reads(kept(run.reads.task), kept(run.reads.evaluators))
