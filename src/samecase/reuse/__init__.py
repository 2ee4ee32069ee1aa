"""Answers a model call with the stored reply to an identical request of the same case and trial."""

from samecase.reuse.loan import Loan, Returned

__all__ = ["Loan", "Returned"]
