"""A Python task in this process: inside its `setup`, traced and timed."""

import inspect
from asyncio import to_thread
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from time import time_ns
from typing import Any, Literal

from msgspec import UNSET, Struct

from samecase.agents.background import Background
from samecase.agents.base import Attempt
from samecase.agents.conversation import Dialogue, Harness
from samecase.content import clone, plain
from samecase.errors import UsageError, describe
from samecase.functions import Function, Item
from samecase.model import Case, File
from samecase.model.attachments import given
from samecase.model.replies import TrialReplies
from samecase.replay import Replay
from samecase.replay.player import Player
from samecase.scheduler import Overran, failures, user_loop
from samecase.scheduler.clock import Clock, current_clock
from samecase.scheduler.scheduler import Call, Steps, resolved
from samecase.tracing import Recorder, known_tools
from samecase.traffic.reuse import TASK, Reuse

_ARGUMENTS = ("input", "context", "params")
Stage = Literal["setup", "the simulated user", "task", "final_state", "teardown"]


class _Course(Struct):
    """How far an attempt got. This is all that is known of one that never returns."""

    case: Case
    dialogue: Dialogue
    files: Mapping[str, File]
    timeout: float
    stage: Stage = "task"
    failure: tuple[Stage, BaseException] | None = None
    state: Any = None
    """What `setup` gave."""
    final_state: Any = UNSET
    latency: float = 0.0
    began: int = 0
    ended: int = 0
    """For the root span, which would otherwise include the wait for the scheduler."""

    def enter(self, stage: Stage) -> Clock:
        """Each stage, and each turn, has the whole timeout."""
        clock = current_clock.get()
        clock.restart()
        self.stage, self.began = stage, self.began or time_ns()
        return clock

    def begin_turn(self, message: Any) -> Clock:
        self.dialogue.begin_turn(message)
        return self.enter("task")

    def end_turn(self, output: Any, clock: Clock) -> None:
        if (elapsed := clock.elapsed) - clock.grace > self.timeout:
            raise Overran(self.timeout)
        self.latency += elapsed
        self.ended = time_ns()
        self.dialogue.end_turn(output, elapsed)

    def fail(self, error: BaseException) -> None:
        if self.stage == "task":
            clock = current_clock.get()
            self.latency, self.ended = self.latency + clock.elapsed, time_ns()
            error = Overran(self.timeout) if clock.is_past(self.timeout) else error
        self.failure = self.stage, error


class FunctionAgent:
    """A task and its setup run on one thread or loop, since what a setup opens is tied to it."""

    def __init__(
        self,
        task: tuple[str, Callable[..., Any]],
        setup: tuple[str, Callable[..., Any]] | None,
        params: Mapping[str, Any],
        harness: Harness,
        replay: Replay | None = None,
        gateway: Mapping[str, str] = {},
    ) -> None:
        self._gateway = gateway
        self._params, self._harness = dict(params), harness
        self._left_running: set[object] = set()
        self._player = Player(replay) if replay else None
        self._task = Function(
            task[1], task[0], _ARGUMENTS, on_request=["state", "item"], later=["session", "history"]
        )
        self._setup = setup and Function(
            _as_context_manager(setup[1]), setup[0], _ARGUMENTS, later=["session"]
        )
        if "state" in self._task.wants and not setup:
            raise UsageError(
                f'{task[0]} takes `state`. Add the `setup = "module:function"` for it.'
            )
        self._is_async = self._task.is_async or bool(
            setup and inspect.isasyncgenfunction(inspect.unwrap(setup[1]))
        )
        on_the_loop = self._converse_in_setup if setup else self._converse
        self._body: Callable[[_Course], Any] = on_the_loop if self._is_async else self._run

    def warm_up(self) -> None:
        """Starts what the first attempts would otherwise wait for. It does not call the task."""
        if self._is_async:
            user_loop()

    def attempt(self, case: Case, timeout: float, replies: TrialReplies | None) -> Steps[Attempt]:
        recorder = Recorder(self._task.name, is_task=True)
        dialogue = Dialogue(case, self._harness.user, recorder, replies)
        course = _Course(case, dialogue, self._harness.files_of(case), timeout)
        body = partial(self._body, course)
        context = recorder.context()
        tape = self._player.start(case, context, recorder.traffic) if self._player else None
        reuse = recorder.traffic.reuse = Reuse(replies, TASK) if replies else None
        background = (
            Background(recorder, context, self._left_running) if known_tools.exist() else None
        )
        if self._gateway:
            from samecase.agents import programs  # Its server is slow to import.

            context.run(programs.addresses.set, self._gateway)
        call = Call(body, is_async=self._is_async, timeout=timeout, context=context)
        yield call
        if self._gateway:
            programs.doubt_shared_programs(recorder)
        note = None
        if background and not (call.error or course.failure):
            note = yield from background.wait(timeout)
        attempt = self._outcome(call, course, recorder)
        attempt.note = note
        attempt.left_work = bool(background and background.has_work_left and not call.error)
        if recorder.model_calls:
            attempt.add_model_calls(recorder, reuse)
        if tape:
            tape.finish(attempt.trace)
            attempt.replayed = tape.seconds
            attempt.latency = (attempt.latency or 0.0) + (tape.seconds or 0.0)
            if tape.miss:
                attempt.status, attempt.error = "environment_error", describe(tape.miss)
                attempt.output, attempt.left_the_recording = None, True
        if dialogue.is_conversation:
            dialogue.complete(attempt)
        return attempt

    def _outcome(self, call: Call, course: _Course, recorder: Recorder) -> Attempt:
        stage, error, latency = course.stage, call.error, course.latency
        if stage == "teardown" and course.failure:
            stage, error = course.failure
        elif stage == "task" and error:
            latency, course.ended = latency + call.clock.elapsed, 0
        recorder.root.start = course.began or recorder.root.start
        recorder.root.end = course.ended or None
        if error is None:
            output, trace = course.dialogue.turns[-1].output, recorder.finish()
            return Attempt(output=output, latency=latency, trace=trace, state=course.final_state)

        is_the_tasks = stage == "task" or (stage == "teardown" and not self._setup)
        outside = None if is_the_tasks else "setup" if stage == "teardown" else stage
        attempt = Attempt.failed(error, recorder, latency or call.clock.elapsed, outside=outside)
        if stack := failures.stack(error):
            attempt.trace.spans[0].attributes["exception.stacktrace"] = stack
        return attempt

    def _bound(self, function: Function, course: _Course, input: Any) -> Callable[[], Any]:
        """With copies, so that no trial can change what the next one gets."""
        case, files = course.case, course.files
        arguments: dict[str, Any] = {}
        for name in function.wants_in(conversation=course.dialogue.is_conversation):
            match name:
                case "input" | "context":
                    arguments[name] = given(input if name == "input" else case.context, files)
                case "params":
                    arguments[name] = clone(self._params)
                case "state":
                    arguments[name] = course.state
                case "session":
                    arguments[name] = course.dialogue.session
                case "history":
                    arguments[name] = given(course.dialogue.history, files)
                case "item":
                    fields = {"id": case.id, "input": input, "metadata": case.metadata}
                    arguments[name] = Item(given(fields, files))
        return partial(function.call, **arguments)

    def _run(self, course: _Course) -> None:
        case = course.case
        with ExitStack() as stack:
            if self._setup:
                course.enter("setup")
                course.state = stack.enter_context(self._bound(self._setup, course, case.opening)())
            try:
                while (message := _next_message(course)) is not UNSET:
                    task = self._bound(self._task, course, message)
                    clock = course.begin_turn(message)
                    course.end_turn(plain(resolved(task())), clock)
                if read := self._harness.final_state:
                    course.enter("final_state")
                    with _unrecorded():
                        state = resolved(self._bound(read, course, case.opening)())
                    course.final_state = plain(state)
            except BaseException as error:
                course.fail(error)
            course.enter("teardown")

    async def _converse_in_setup(self, course: _Course) -> None:
        assert self._setup
        async with AsyncExitStack() as stack:
            course.enter("setup")
            manager = self._bound(self._setup, course, course.case.opening)()
            if hasattr(manager, "__aenter__"):
                course.state = await stack.enter_async_context(manager)
            else:
                course.state = stack.enter_context(manager)
            return await self._converse(course)

    async def _converse(self, course: _Course) -> None:
        dialogue = course.dialogue
        try:
            while True:
                if dialogue.is_users_move:
                    message = await to_thread(_next_message, course)
                else:
                    message = dialogue.next_message()
                if message is UNSET:
                    break
                task = self._bound(self._task, course, message)
                clock = course.begin_turn(message)
                output = await (task() if self._task.is_async else to_thread(_result_of, task))
                course.end_turn(plain(output), clock)
                if not dialogue.is_conversation:
                    break
            if read := self._harness.final_state:
                course.enter("final_state")
                with _unrecorded():
                    state = self._bound(read, course, course.case.opening)()
                    course.final_state = plain(await state if inspect.isawaitable(state) else state)
        except BaseException as error:
            course.fail(error)
        course.enter("teardown")


def _next_message(course: _Course) -> Any:
    if course.dialogue.is_users_move:
        course.enter("the simulated user")
    return course.dialogue.next_message()


def _result_of(call: Callable[[], Any]) -> Any:
    return resolved(call())


@contextmanager
def _unrecorded() -> Iterator[None]:
    """A tool that `final_state` uses to read the state is no call of the agent's."""
    recorder = Recorder("final_state")
    try:
        with recorder.as_current():
            yield
    finally:
        recorder.finish()


def _as_context_manager(setup: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.isasyncgenfunction(setup):
        return asynccontextmanager(setup)
    return contextmanager(setup) if inspect.isgeneratorfunction(setup) else setup
