"""A Python task in this process: inside its `setup`, traced and timed."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from time import time_ns
from typing import Any, Literal

from samecase.agents.base import Attempt
from samecase.content import clone, plain
from samecase.errors import UsageError, describe
from samecase.functions import Function, Item
from samecase.model import Case
from samecase.model.replies import Stock
from samecase.model.runs import timed_out
from samecase.replay import Replay
from samecase.replay.player import Player
from samecase.reuse import Loan, Returned
from samecase.scheduler import failures, user_loop
from samecase.scheduler.clock import Clock, current_clock
from samecase.scheduler.scheduler import Call, Steps, resolved
from samecase.tracing import Recorder

_ARGUMENTS = ("input", "context", "params")


class _Course:
    """How far an attempt got. This is all that is known of one that never returns."""

    stage: Literal["setup", "task", "teardown"] = "task"
    output: Any = None
    error: BaseException | None = None
    latency: float | None = None
    overran = False
    began = ended = 0
    """For the root span, which would otherwise include the wait for the scheduler."""

    def enter(self, stage: Literal["setup", "task", "teardown"]) -> Clock:
        clock = current_clock.get()
        clock.restart()
        self.stage, self.began = stage, self.began or time_ns()
        return clock

    def leave_task(self, clock: Clock, timeout: float) -> None:
        self.latency, self.overran = clock.elapsed, clock.is_past(timeout)
        self.ended = time_ns()
        self.enter("teardown")


class FunctionAgent:
    """A task and its setup run on one thread or loop, since what a setup opens is tied to it."""

    def __init__(
        self,
        task: tuple[str, Callable[..., Any]],
        setup: tuple[str, Callable[..., Any]] | None,
        params: Mapping[str, Any],
        replay: Replay | None = None,
    ) -> None:
        self._params = dict(params)
        self._player = Player(replay) if replay else None
        self._task = Function(task[1], task[0], _ARGUMENTS, on_request=["state", "item"])
        self._setup = setup and Function(_as_context_manager(setup[1]), setup[0], _ARGUMENTS)
        if "state" in self._task.wants and not setup:
            raise UsageError(
                f'{task[0]} takes `state`. Add the `setup = "module:function"` for it.'
            )
        self._is_async = self._task.is_async or bool(
            setup and inspect.isasyncgenfunction(inspect.unwrap(setup[1]))
        )

    def warm_up(self) -> None:
        """Starts what the first attempts would otherwise wait for. It does not call the task."""
        if self._is_async:
            user_loop()

    def attempt(self, case: Case, timeout: float, stock: Stock | None) -> Steps[Attempt]:
        course, recorder = _Course(), Recorder(self._task.name, is_task=True)
        body = partial(self._run_async if self._is_async else self._run, case, course, timeout)
        context = recorder.context()
        tape = self._player.start(case, context) if self._player else None
        loan = Loan(stock, "task", context) if stock else None
        call = Call(body, is_async=self._is_async, timeout=timeout, context=context)
        yield call
        attempt = self._outcome(call, course, recorder)
        attempt.was_limited |= recorder.was_limited
        if loan and recorder.model_calls:
            _count_as_recorded(attempt, loan.give_back(recorder, attempt.trace), timeout)
        if outage := recorder.outage:
            # Also if the agent caught the error: what it then said shows nothing about it.
            attempt.error = attempt.error or f"a model call failed: {outage}"
            attempt.status, attempt.output = "environment_error", None
            attempt.retry_after = outage.retry_after
        if tape:
            tape.finish(attempt.trace)
            attempt.replayed = tape.seconds
            attempt.latency = (attempt.latency or 0.0) + (tape.seconds or 0.0)
            if tape.miss:
                attempt.status, attempt.error = "environment_error", describe(tape.miss)
                attempt.output, attempt.left_the_recording = None, True
        return attempt

    def _outcome(self, call: Call, course: _Course, recorder: Recorder) -> Attempt:
        stage, error = course.stage, call.error
        if stage == "teardown":
            error = call.overran() if course.overran else course.error or error
        recorder.root.start = course.began or recorder.root.start
        recorder.root.end = course.ended or None
        if error is None:
            return Attempt(output=course.output, latency=course.latency, trace=recorder.finish())

        in_setup = bool(self._setup) and stage != "task" and error is call.error
        latency = course.latency or call.clock.elapsed
        attempt = Attempt.failed(error, recorder, latency, in_setup=in_setup)
        if stack := failures.stack(error):
            attempt.trace.spans[0].attributes["exception.stacktrace"] = stack
        return attempt

    def _arguments(self, function: Function, case: Case, state: Any = None) -> dict[str, Any]:
        """Copies, so that no trial can change what the next one gets."""
        values = {"input": case.input, "context": case.context, "params": self._params}
        arguments = {name: clone(values[name]) for name in function.wants if name in values}
        if "state" in function.wants:
            arguments["state"] = state
        if "item" in function.wants:
            arguments["item"] = Item(
                id=case.id, input=clone(case.input), metadata=clone(case.metadata)
            )
        return arguments

    def _run(self, case: Case, course: _Course, timeout: float) -> None:
        with ExitStack() as stack:
            state = None
            if self._setup:
                course.enter("setup")
                state = stack.enter_context(self._setup.call(**self._arguments(self._setup, case)))
            clock = course.enter("task")
            try:
                course.output = plain(
                    resolved(self._task.call(**self._arguments(self._task, case, state)))
                )
            except BaseException as error:
                course.error = error
            course.leave_task(clock, timeout)

    async def _run_async(self, case: Case, course: _Course, timeout: float) -> None:
        if not self._setup:
            return await self._await_task(case, course, timeout, None)
        async with AsyncExitStack() as stack:
            course.enter("setup")
            manager = self._setup.call(**self._arguments(self._setup, case))
            if hasattr(manager, "__aenter__"):
                state = await stack.enter_async_context(manager)
            else:
                state = stack.enter_context(manager)
            return await self._await_task(case, course, timeout, state)

    async def _await_task(self, case: Case, course: _Course, timeout: float, state: Any) -> None:
        task, arguments = self._task.call, self._arguments(self._task, case, state)
        clock = course.enter("task")
        try:
            if self._task.is_async:
                course.output = plain(await task(**arguments))
            else:
                from asyncio import to_thread

                course.output = plain(await to_thread(lambda: resolved(task(**arguments))))
        except BaseException as error:
            course.error = error
        course.leave_task(clock, timeout)


def _count_as_recorded(attempt: Attempt, returned: Returned, timeout: float) -> None:
    """A stored reply comes at once. That must not make an agent look faster, or on time."""
    attempt.returned = [returned]
    attempt.latency = (attempt.latency or 0.0) + returned.saved_seconds
    if returned.saved_seconds and attempt.status == "ok" and attempt.latency > timeout:
        attempt.status, attempt.output, attempt.error = "task_error", None, timed_out(timeout)


def _as_context_manager(setup: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.isasyncgenfunction(setup):
        return asynccontextmanager(setup)
    return contextmanager(setup) if inspect.isgeneratorfunction(setup) else setup
