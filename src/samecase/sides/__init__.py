"""Parses a side, and opens it: a variant, a run, an approval, a commit or a results file."""

from samecase.sides.approved import read_approved
from samecase.sides.default_baseline import default_baseline
from samecase.sides.opening import SideOpener
from samecase.sides.reference import (
    ApprovalRef,
    CommitRef,
    Reference,
    Runnable,
    VariantRef,
    parse_side,
)
from samecase.sides.revising import revise
from samecase.sides.specs import revive, spec_of, with_prompt_versions, with_stored_params
from samecase.sides.stored import (
    find_manifest,
    has_changed,
    outdated,
    own_manifest,
    stored_pair,
    stored_run,
)

__all__ = [
    "ApprovalRef",
    "CommitRef",
    "Reference",
    "Runnable",
    "SideOpener",
    "VariantRef",
    "default_baseline",
    "find_manifest",
    "has_changed",
    "outdated",
    "own_manifest",
    "parse_side",
    "read_approved",
    "revise",
    "revive",
    "spec_of",
    "stored_pair",
    "stored_run",
    "with_prompt_versions",
    "with_stored_params",
]
