"""The course of one attempt: what the user says next, and what has been said so far."""

import os
import time
from functools import cached_property
from statistics import fmean
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from samecase.agents.base import Attempt
from samecase.agents.conversation.user import FunctionUser, SimulatedUser
from samecase.content import digest
from samecase.model import Case, Conversation, Turn
from samecase.model.conversations import Message, messages_of
from samecase.model.replies import StoredReply, TrialReplies
from samecase.model.traces import SAVED
from samecase.tracing import Recorder
from samecase.traffic.reuse import Reuse


class Dialogue:
    """A case with one input is a dialogue of one turn, which leaves no mark in its trace."""

    def __init__(
        self,
        case: Case,
        user: SimulatedUser | None,
        recorder: Recorder,
        replies: TrialReplies | None,
    ) -> None:
        self._case, self._script, self._recorder = case, case.script, recorder
        self._voice = _Voice(case, user, replies) if case.user and user else None
        self.is_conversation, self._reached_max_turns = case.is_conversation, False
        self.turns: list[Turn] = []

    @cached_property
    def session(self) -> str:
        return os.urandom(16).hex()

    @property
    def history(self) -> list[Message]:
        """The turns that have been answered."""
        return messages_of(turn for turn in self.turns if turn.latency is not None)

    @property
    def is_users_move(self) -> bool:
        """Whether `next_message` has to wait for the simulated user."""
        return self._voice is not None and len(self.turns) >= len(self._script)

    def next_message(self) -> Any:
        """`UNSET` once it is over."""
        if len(self.turns) < len(self._script):
            return self._script[len(self.turns)]
        message = self._voice.reply(self.history) if self._voice else UNSET
        if message is UNSET and not self.turns:
            raise ValueError("it stopped before its first message")
        self._reached_max_turns = message is not UNSET and len(self.turns) >= self._case.most_turns
        return UNSET if self._reached_max_turns else message

    def begin_turn(self, message: Any) -> None:
        self.turns.append(Turn(message))
        if self.is_conversation:
            self._recorder.begin_turn(message)

    def end_turn(self, output: Any, latency: float) -> None:
        self.turns[-1].output, self.turns[-1].latency = output, latency
        if self.is_conversation:
            span = self._recorder.turns[-1]
            span.output, span.end = output, time.time_ns()

    def complete(self, attempt: Attempt) -> None:
        """Adds the conversation to an attempt whose trace is finished."""
        if self._voice:
            self._voice.report(attempt)
        if not self.is_conversation:
            return
        trace = attempt.trace
        turns = [
            Turn(
                turn.input,
                turn.output,
                turn.latency and turn.latency + span.attributes.get(SAVED, 0),
            )
            for turn, span in zip(self.turns, trace.turn_spans, strict=False)
        ]
        seconds = self._voice.seconds if self._voice else 0.0
        attempt.conversation = Conversation(turns, self._reached_max_turns, seconds)
        waits = [wait for turn in trace.turns if (wait := turn.first_token) is not None]
        trace.spans[0].first_token = fmean(waits) if waits else None
        if attempt.status == "task_error" and turns:
            trace.turn_spans[-1].error = attempt.error


class _Voice:
    """The simulated user in one attempt. Its model calls have a trace of their own."""

    def __init__(self, case: Case, user: SimulatedUser, replies: TrialReplies | None) -> None:
        self._case, self._user, self._replies = case, user, replies
        self._recorder = Recorder("user")
        self._context = self._recorder.context()
        self._reuse = Reuse(replies, "user") if replies else None
        self._recorder.traffic.reuse = self._reuse
        self._said: list[tuple[StoredReply, object]] = []
        self.seconds = 0.0

    def reply(self, history: list[Message]) -> Any:
        started = time.perf_counter()
        try:
            if self._replies and self._replies.keeps_new and isinstance(self._user, FunctionUser):
                return self._as_to_the_other_side(self._replies, history)
            return self._context.run(self._user.reply, self._case, history)
        finally:
            self.seconds += time.perf_counter() - started

    def _as_to_the_other_side(self, replies: TrialReplies, history: list[Message]) -> Any:
        """A function may choose at random, and makes no request whose reply could be reused."""
        key = digest(["user", replies.origin, history])
        assert self._reuse
        if heard := self._reuse.stored(key):
            return next(iter(msgspec.json.decode(heard.chunks[0])), UNSET)
        message = self._context.run(self._user.reply, self._case, history)
        said = msgspec.json.encode([] if message is UNSET else [message])
        self._said.append(
            (StoredReply(key, replies.origin, time.time(), 0, None, "", [said]), None)
        )
        return message

    def report(self, attempt: Attempt) -> None:
        attempt.user_trace = self._recorder.finish()
        if self._reuse and attempt.status != "environment_error":
            reuse_results = self._reuse.finish(self._recorder.model_calls)
            attempt.reuse_results = [
                *attempt.reuse_results,
                replace(reuse_results, new=reuse_results.new + self._said),
            ]
