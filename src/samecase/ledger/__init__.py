"""The append-only record, kept in git, of why the contract changed and what people decided."""

from samecase.ledger.contract import amendments, case_terms
from samecase.ledger.entries import (
    AnyEntry,
    Approval,
    ApprovedTrial,
    Calibration,
    Entry,
    Kept,
    Record,
    Reviewed,
    Undo,
    entry_id,
)
from samecase.ledger.folder import FOLDER, Ledger

__all__ = [
    "FOLDER",
    "AnyEntry",
    "Approval",
    "ApprovedTrial",
    "Calibration",
    "Entry",
    "Kept",
    "Ledger",
    "Record",
    "Reviewed",
    "Undo",
    "amendments",
    "case_terms",
    "entry_id",
]
