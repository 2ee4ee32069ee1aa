"""Notices when call after call fails the same way, and going on would only waste time and money."""

import re

from samecase.agents import Attempt

_IN_A_ROW = 25


class Outages:
    def __init__(self) -> None:
        self._streaks: dict[tuple[object, str], tuple[str, int]] = {}
        self._crashes: dict[object, tuple[str | None, int]] = {}

    def after(self, side: object, attempt: Attempt) -> str | None:
        """`attempt` is the last of a trial."""
        if attempt.status == "ok":
            self._streaks.pop((side, ""), None)
            self._crashes[side] = None, 0
            return None
        error = attempt.error if attempt.status == "environment_error" else None
        if self._is_long(side, "", error):
            return f"{_IN_A_ROW} trials in a row failed the same way ({error})"
        if self._only_crashes(side, attempt):
            return f"every trial so far failed the same way ({attempt.error})"
        return None

    def after_score(self, name: str, error: str | None) -> str | None:
        """`error` is that of an evaluator whose provider was unavailable."""
        if self._is_long(None, name, error):
            return f"{name} failed the same way for {_IN_A_ROW} trials in a row ({error})"
        return None

    def _is_long(self, side: object, name: str, error: str | None) -> bool:
        last, streak = self._streaks.pop((side, name), ("", 0))
        if error is None:
            return False
        kind = error.partition(":")[0]
        self._streaks[side, name] = kind, (streak := streak + 1 if kind == last else 1)
        return streak == _IN_A_ROW

    def _only_crashes(self, side: object, attempt: Attempt) -> bool:
        """One side that always crashes is a finding. Both sides, or a refusal, is a mistake."""
        # Digits and ids differ between requests.
        error = (
            re.sub(r"\w*\d\w*", "", attempt.error or "") if attempt.status == "task_error" else None
        )
        first, seen = self._crashes.get(side, (error, 0))
        self._crashes[side] = error if error == first else None, seen + 1
        if error is None:
            return False
        is_alike = all(e == error and n >= _IN_A_ROW for e, n in self._crashes.values())
        return is_alike and (len(self._crashes) > 1 or attempt.was_refused)
