"""What one mutation does to the suite's verdict, and to the agent's behaviour.

Both run nothing themselves. The baseline's trials serve every mutation.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from samecase.compare.comparers import Runs
from samecase.compare.fields import Path, fields_of
from samecase.compare.readings import SIDES
from samecase.gate import GateContext, RuleResult, Ruling, Want, decide
from samecase.model import Metric, Rule, Run, Trial, Verdict
from samecase.model.scores import SAME_AS_BASELINE
from samecase.stats.losses import Loss, between

_FIRST_SHARE = 1 / 4
_BEHAVIOUR = Metric("", use=SAME_AS_BASELINE)
_WORD = r"[^\W\u2e80-\ud7ff]+|(?=([\u2e80-\ud7ff]{2}))"
_FRESH = 2_000
_MOST_GUESSES, _MOST_CASES = 3, 6
_DEPTHS = (1, 2, 4, 6, 9)

Trait = tuple[Path, str]
"""A field, with its value or with one word of its text."""


class Effect(NamedTuple):
    trait: Trait
    is_new: bool
    cases: list[str]


@dataclass
class Judge:
    runs: Runs
    """The baseline, and the run with the damage."""
    reached: Sequence[str]
    supply: Callable[[Iterable[Want]], None]
    rules: Mapping[str, Rule]
    context: GateContext
    deterministic: bool = False
    compared: Callable[[Runs], Runs] = lambda runs: runs

    def failed_rules(self) -> list[RuleResult]:
        """Those that the baseline does not fail too. With none, the suite lets it pass.

        Much damage shows in a part of the cases already.
        """
        reached = self.reached
        known = {
            (rule.rule, repr(rule.slice)): rule.cases
            for rule in self._ruling([], is_quick=True, is_final=True).rules
            if rule.verdict is not Verdict.PASS
        }

        def failed(ruling: Ruling) -> list[RuleResult]:
            return [
                rule
                for rule in ruling.rules
                if rule.verdict is not Verdict.PASS
                and (
                    (key := (rule.rule, repr(rule.slice))) not in known
                    or {*rule.cases} - {*known[key]}
                )
            ]

        part = reached[:: math.ceil(1 / _FIRST_SHARE)]
        found = [rule for rule in failed(self._ruling(part, is_quick=True)) if rule.is_broken]
        return found or failed(self._ruling(reached, is_quick=False))

    def _ruling(self, cases: Collection[str], *, is_quick: bool, is_final: bool = False) -> Ruling:
        """In all other cases, both sides are the baseline's first trial, which costs nothing."""
        baseline, running = self.runs[0], set(cases)
        others = {
            id: {n: trial for n, trial in enumerate(baseline.first_pass(id)) if trial}
            for id in baseline.dataset.cases
            if id not in running
        }
        wanted: Iterable[Want] = (
            Want(side, id, n) for id in cases for side in SIDES for n in range(baseline.repeats(id))
        )
        while True:
            wanted = list(wanted)
            self.supply(want for want in wanted if want.case_id in running)
            for _, id, number in (want for want in wanted if want.case_id in others):
                others[id][number] = msgspec.structs.replace(others[id][0], number=number)
            before, after = (replace(run, trials=run.trials | others) for run in self.runs)
            ruling = decide(
                *self.compared((before, after)),
                self.rules,
                self.context._replace(is_quick=is_quick),
                deterministic=self.deterministic or is_final,
                rerun=True,
            )
            sides = (before, after)
            if not (
                wanted := [want for want in ruling.wanted if not sides[want.side].trial(*want[1:])]
            ):
                return ruling

    def effect(self) -> Effect | None:
        """The clearest difference so far that shows again on fresh trials."""
        if not self.deterministic:
            self.supply(Want(0, id, 1) for id in self.reached)
        for guess in self._guesses():
            if self.deterministic or self._shows_again(guess):
                return guess
        return None

    def _guesses(self) -> list[Effect]:
        runs = self.compared(self.runs)
        cases: dict[tuple[Trait, bool], list[str]] = defaultdict(list)
        lean: dict[Trait, float] = defaultdict(float)
        for id in self.reached:
            before, after = (_traits(run, id, range(_FRESH)) for run in runs)
            for trait in set().union(*before, *after) if before and after else ():
                old, new = (
                    sum(trait in each for each in own) / len(own) for own in (before, after)
                )
                weight = min(len(before), 4) * min(len(after), 4)
                lean[trait] += (new - old) * math.sqrt(weight)
                if abs(new - old) == 1:
                    cases[trait, new > old].append(id)
        guesses = [Effect(*key, ids) for key, ids in cases.items() if (lean[key[0]] > 0) == key[1]]
        guesses.sort(key=lambda guess: (-abs(lean[guess.trait]), guess.is_new, guess.trait))
        distinct = {tuple(guess.cases): guess for guess in reversed(guesses)}
        return [guess for guess in guesses if guess in distinct.values()][:_MOST_GUESSES]

    def _shows_again(self, guess: Effect) -> bool:
        cases = guess.cases[:_MOST_CASES]
        for depth in _DEPTHS:
            numbers = range(_FRESH, _FRESH + depth)
            self.supply(Want(side, id, n) for id in cases for side in SIDES for n in numbers)
            runs, losses = self.compared(self.runs), []
            for id in cases:
                before, after = (
                    tuple(
                        float((guess.trait in each) == guess.is_new)
                        for each in _traits(run, id, numbers)
                    )
                    for run in runs
                )
                losses += [between(before, after)] if before and after else []
            loss = Loss.total(losses)
            if loss.is_past(0, chances=1):
                return True
            if loss.size < len(cases) / 2:
                break
        return False


def _traits(run: Run, case_id: str, numbers: range) -> list[set[Trait]]:
    trials = (t for n, t in run.trials.get(case_id, {}).items() if n in numbers)
    return [_traits_of(trial) for trial in trials if trial.status != "environment_error"]


def _traits_of(trial: Trial) -> set[Trait]:
    """A model seldom says the same twice, but a word that it always or never says is steady."""
    fields = fields_of(trial, _BEHAVIOUR)
    words = (
        (path, f"the word {match[1] or match[0]}")
        for path, value in fields.items()
        for match in re.finditer(_WORD, value.replace("\\n", " ").casefold())
    )
    return {*fields.items(), *words}
