"""What an evaluator looks at: a trial as a whole, and in a conversation also single turns."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from msgspec import UNSET, Struct
from msgspec.structs import replace

from samecase.model import Case, Conversation, File, Metric, Score, Trace, Trial
from samecase.model.conversations import Message, messages_of


class Part(Struct, frozen=True):
    case: Case
    """For a turn, with that turn's input and expectation."""
    output: Any
    trace: Trace
    conversation: Conversation | None = None
    """Up to the end of this part."""
    state: Any = UNSET
    files: Mapping[str, File] = {}
    turn: int | None = None
    """Counted from 1. `None` for the whole."""
    baseline: "Part | None" = None
    """For an evaluator that compares the two sides."""

    @property
    def messages(self) -> list[Message]:
        if self.conversation:
            return messages_of(self.conversation.turns)
        return [
            {"role": "user", "content": self.case.input},
            {"role": "assistant", "content": self.output},
        ]


class Selective(Protocol):
    def applies_to(self, case: Case) -> bool: ...

    def applies_to_turn(self, turn: Case) -> bool: ...


def applies(evaluator: Selective, case: Case) -> bool:
    """To the case, or to any turn that is written in it."""
    return evaluator.applies_to(case) or any(map(evaluator.applies_to_turn, written(case)[1:]))


def written(case: Case) -> list[Case]:
    """The case, and then each turn that is written in it."""
    return [case, *(_turn(case, at, None) for at in range(len(case.turns)))]


def parts(
    evaluator: Selective, case: Case, trial: Trial, trace: Trace, folder: Path
) -> Iterator[Part]:
    """Those that it applies to, the earliest first."""
    conversation, files = trial.conversation, case.files_in(folder) if case.files else {}
    turns = conversation.turns if conversation else []
    cases = [_turn(case, at, turn.input) for at, turn in enumerate(turns)]
    if chosen := [at for at, own in enumerate(cases) if evaluator.applies_to_turn(own)]:
        traces = trace.turns
        for at in chosen:
            so_far = Conversation(turns[: at + 1])
            yield Part(cases[at], turns[at].output, traces[at], so_far, files=files, turn=at + 1)
    if evaluator.applies_to(case):
        yield whole(case, trial, trace, folder)


def whole(case: Case, trial: Trial, trace: Trace, folder: Path) -> Part:
    conversation, files = trial.conversation, case.files_in(folder) if case.files else {}
    if conversation and conversation.turns:
        case = replace(case, input=conversation.turns[-1].input)
    return Part(case, trial.output, trace, conversation, trial.state, files)


def _turn(case: Case, at: int, said: Any) -> Case:
    if at < len(case.turns):
        turn = case.turns[at]
        return replace(case, input=turn.input, expected_output=turn.expected_output)
    return replace(case, input=said, expected_output=UNSET)


def worst(scores: Sequence[tuple[Part, Score]], metric: Metric) -> Score:
    """A failure that was seen outranks an error, and an error outranks any other score."""

    def rank(scored: tuple[Part, Score]) -> tuple[int, float, bool]:
        score = scored[1]
        if score.value is None:
            return (2 if score.status == "error" else 0), 0.0, False
        kind = 3 if score.value == metric.worst else 1
        return kind, metric.harm(score.value), score.is_disputed

    part, score = max(scores, key=rank)
    if not part.conversation or score.value == metric.best or score.status == "not_applicable":
        return score
    if turn := part.turn or score.turn:
        reason = ": ".join(filter(None, [f"turn {turn}", score.reason]))
        return replace(score, reason=reason, turn=turn)
    where = "the final state" if metric.reads_state else "the conversation"
    return replace(score, reason=": ".join(filter(None, [where, score.reason])))
