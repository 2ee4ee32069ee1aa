"""Starts a side's agent, by one rule.

Each side's task has a process of its own, here or on Dask. An evaluator that can reach the task's
state runs in that process. It is the command's own process only if the command has one side, or if
no other could load the task as the user has it.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cache, cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from msgspec.structs import replace

from samecase.agents import Agent, AgentSpec
from samecase.agents.process import ImportFailed, SeparateAgent, Start
from samecase.agents.process.agent import require_no_deadlock
from samecase.agents.spec import Beside, TodaysEvaluator
from samecase.errors import UsageError
from samecase.evaluators import Custom
from samecase.model import Concern, Run
from samecase.model.runs import of_the_run
from samecase.replay import Replay
from samecase.report import concerns
from samecase.runner import Side
from samecase.workspace import Workspace

if TYPE_CHECKING:
    from samecase.agents.dask import Cluster
    from samecase.checkout.worlds import Worlds


class Agents:
    """Those of one command."""

    def __init__(self, workspace: Workspace, *, isolate: bool, is_recording: bool) -> None:
        """With `isolate`, the work tree's Python task gets a process for each side."""
        self._workspace, self._suite = workspace, workspace.suite
        self._isolate, self._is_recording = isolate, is_recording
        self._on_dask = bool(workspace.options.dask)
        self._servers: dict[str, ExitStack] = {}
        """By run: what ends those that it has started."""

    def side(self, run: Run, spec: AgentSpec) -> Side:
        """Where each side has a process, it is still loading: see `wait_for`."""
        suite, table = self._suite, self._suite.file.replay
        spec = replace(
            spec,
            replay=Replay(table, suite.recording, self._is_recording) if table else None,
            environment=self._workspace.visit.environment,
            harness=suite.harness,
            gateway=spec.gateway or suite.file.gateway,  # A commit may be older than that table.
            beside=self._beside(spec),
            home=suite.project if spec.remote else None,
        )
        if spec.checkout:
            spec.environment = spec.checkout.variables
        own = self._with_a_world(spec)
        side = Side(run, self._start(run, own), own, list(self._concerns(own)))
        run.manifest.has_gateway |= bool(spec.gateway) and not run.trials
        if not spec.remote or spec.gateway:
            side.control = cache(partial(self._control, side, spec))
        return side

    def _control(self, side: Side, spec: AgentSpec) -> Agent:
        """In a new process and a new world, if the task can be loaded once more."""
        assert side.agent
        if not (self._on_dask or spec.remote or isinstance(side.agent, SeparateAgent)):
            return side.agent
        spec = self._with_a_world(spec).in_its_world()
        if self._on_dask:
            return self._cluster.agent(spec)
        if spec.remote:
            return spec.load(self._workspace)
        start = Start(spec, self._workspace.settings.timeout)
        agent = self._workspace.enter_context(closing(SeparateAgent(start)))
        return agent if agent.has_loaded_in_time() else side.agent

    def _with_a_world(self, spec: AgentSpec) -> AgentSpec:
        if spec.build and (why := self.why_only_here(spec)):
            raise UsageError(
                f"{spec.place}: with [build], the task runs in another process, but {why}. Call "
                "samecase before you import the task, or from the command line."
            )
        if (spec.remote and not spec.remote.program) or self._is_here(spec):
            return spec
        return self._worlds.enter(spec, apart=self._isolate)

    def _is_here(self, spec: AgentSpec) -> bool:
        """Whether it is a Python task that runs in the command's own process."""
        if spec.remote or spec.checkout or spec.build or self._on_dask:
            return False
        return not self._isolate or bool(self.why_only_here(spec))

    @cached_property
    def _worlds(self) -> "Worlds":
        from samecase.checkout.worlds import Worlds  # It is slow to import.

        return Worlds(self._workspace)

    def _beside(self, spec: AgentSpec) -> Beside:
        """Where it costs nothing, all that share a module go: a library may hold state too."""
        suite, sharing = self._suite, self._suite.sharing_evaluators
        if spec.remote or not sharing:
            return Beside()
        readers, file = suite.state_readers, suite.file
        beside = Beside(
            retries=self._workspace.settings.retries,
            sharing=list(sharing.values()),
            shared=suite.sharing.shared(sharing[name] for name in readers),
        )
        for name, table in file.evaluators.items():
            goes = name in (readers if self._on_dask and not spec.checkout else sharing)
            if goes and isinstance(table, Custom) and name in suite.metrics:
                beside.evaluators[name] = table
        for name, of_run in file.run_evaluators.items():
            if of_the_run(name) in (readers if spec.checkout else sharing) and not self._on_dask:
                beside.run_evaluators[name] = of_run
        if spec.checkout:
            version, names = suite.sharing.version, suite.sharing.names
            beside.todays = {
                name: TodaysEvaluator(version(use), name in readers, names(use))
                for name, use in sharing.items()
            }
        return beside

    def _start(self, run: Run, spec: AgentSpec) -> Agent:
        spec = spec.in_its_world()
        if self._on_dask:
            if spec.remote and spec.remote.url:
                raise UsageError("An HTTP task runs on its server already. Leave out --dask.")
            if spec.checkout and spec.checkout.python:
                raise UsageError(
                    "Dask's workers cannot use a commit's libraries. Leave out --dask."
                )
            return self._cluster.agent(spec)
        if spec.remote or not spec.world:
            self._servers[run.id] = self._workspace.enter_context(ExitStack())
            return _load_here(run, spec, self._servers[run.id])
        start = Start(spec, self._workspace.settings.timeout)
        agent = self._workspace.enter_context(closing(SeparateAgent(start)))
        if not self._isolate:
            self.wait_until_ready(agent)
        return agent

    def _concerns(self, spec: AgentSpec) -> Iterator[Concern]:
        if spec.checkout:
            yield from (each for each in spec.checkout.concerns if each.level != "review")
        if self._on_dask:
            readers = self._suite.state_readers
            if names := [n for n in self._suite.file.run_evaluators if of_the_run(n) in readers]:
                yield concerns.state_on_workers(names)
        elif self._isolate and (why := self.why_only_here(spec)):
            yield concerns.in_the_callers_process(why)

    def why_only_here(self, spec: AgentSpec) -> str | None:
        """Why another process would not run the task as the calling program has it."""
        if spec.remote or spec.checkout or self._on_dask:
            return None
        beside = self._suite.sharing_evaluators.values()
        functions = (*spec.functions, *self._suite.harness.functions, *beside)
        return spec.project.why_only_here(functions, self._workspace.visit)

    def wait_for(self, sides: Sequence[Side]) -> None:
        """No attempt is timed before every side has loaded."""
        separate = {side: side.agent for side in sides if isinstance(side.agent, SeparateAgent)}
        for agent in separate.values():
            self._workspace.callback(agent.dismiss)  # So that they end at the same time.
        own = {
            side: agent
            for side, agent in separate.items()
            if not (agent.spec.checkout or agent.spec.build)
        }
        for side, agent in separate.items():
            if side not in own:
                self.wait_until_ready(agent)
        try:
            require_no_deadlock(list(own.values()))
            for agent in own.values():
                self.wait_until_ready(agent)
        except ImportFailed as error:
            # A task that locks a file or a port when it is imported can be loaded only once.
            for agent in own.values():
                agent.close()
            for side in own:
                assert side.spec
                side.spec = replace(side.spec, world=None, scratch=None)
                side.agent = _load_here(side.run, side.spec)
                side.concerns.append(concerns.cannot_load_twice(str(error)))

    def end(self, side: Side) -> None:
        """Before the command ends, so that a sweep's processes and copies do not pile up."""
        if isinstance(side.agent, SeparateAgent):
            side.agent.close()
        self._servers.pop(side.run.id, ExitStack()).close()
        if side.spec and side.spec.world and side.spec.world.is_copy:
            shutil.rmtree(side.spec.world.tree, ignore_errors=True)

    def wait_until_ready(self, agent: SeparateAgent) -> None:
        try:
            variables = agent.wait_until_ready()
        except ImportFailed as error:
            if agent.spec.checkout and "ModuleNotFoundError" in str(error):
                remedy = "Install what that commit needs with [install], or name another baseline."
                raise UsageError(f"{str(error).rstrip('.')}. {remedy}") from None
            if agent.spec.build and "ModuleNotFoundError" in str(error):
                remedy = "If git ignores it, have the build make it, or list it in `shared`."
                raise UsageError(f"{str(error).rstrip('.')}. {remedy}") from None
            raise
        self._workspace.store.secrets.read_variables(variables)
        if not agent.spec.checkout:
            # Judges and Langfuse may get their keys from a `.env` file that the task loads.
            os.environ.update(variables)

    @cached_property
    def _cluster(self) -> "Cluster":
        if not find_spec("distributed"):
            raise UsageError("--dask needs Dask. Install it: pip install 'samecase[dask]'.")
        from samecase.agents.dask import Cluster

        workspace = self._workspace
        assert workspace.options.dask
        cluster = Cluster(workspace.options.dask, workspace.settings.concurrency)
        return workspace.enter_context(cluster)


def _load_here(run: Run, spec: AgentSpec, cleanup: ExitStack | None = None) -> Agent:
    agent = spec.load(cleanup)
    spec.loaded_code().add_to(run.manifest)
    return agent
