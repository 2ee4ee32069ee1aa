"""Parses a side, and opens it: a variant, a run, an approval, a commit or a results file."""

from samecase.commands.sides.approved import read_approved
from samecase.commands.sides.opening import (
    new_side,
    open_side,
    resumed_side,
    reused_side,
    stored_side,
)
from samecase.commands.sides.placing import await_agents
from samecase.commands.sides.reference import (
    ApprovalRef,
    CommitRef,
    FileRef,
    Reference,
    Runnable,
    RunRef,
    VariantRef,
    parse_side,
)
from samecase.commands.sides.revising import revise
from samecase.commands.sides.specs import revive, spec_of, with_prompt_versions, with_stored_params
from samecase.commands.sides.stored import (
    find_manifest,
    has_changed,
    own_manifest,
    stored_pair,
    stored_run,
)

__all__ = [
    "ApprovalRef",
    "CommitRef",
    "FileRef",
    "Reference",
    "RunRef",
    "Runnable",
    "VariantRef",
    "await_agents",
    "find_manifest",
    "has_changed",
    "new_side",
    "open_side",
    "own_manifest",
    "parse_side",
    "read_approved",
    "resumed_side",
    "reused_side",
    "revise",
    "revive",
    "spec_of",
    "stored_pair",
    "stored_run",
    "stored_side",
    "with_prompt_versions",
    "with_stored_params",
]
