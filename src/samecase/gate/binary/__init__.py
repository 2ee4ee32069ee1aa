"""Tolerances on a pass-or-fail metric. `docs/method.md` gives the tests."""

from samecase.gate.binary.procedure import decide_binary, leading

__all__ = ["decide_binary", "leading"]
