"""Decides where a side's agent runs, and starts it there."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec.structs import replace

from samecase.agents import Agent, AgentSpec
from samecase.agents.process import ImportFailed, SeparateAgent, Start
from samecase.agents.process.agent import require_no_deadlock
from samecase.commands.workspace import Workspace
from samecase.errors import UsageError, some
from samecase.evaluators import Custom, RunEvaluatorTable
from samecase.model import Doubt
from samecase.runner import Side
from samecase.suite import LoadedSuite


def start_agent(workspace: Workspace, spec: AgentSpec) -> Agent:
    """Where each side has a process, it is still loading: see `await_agents`."""
    spec = replace(
        spec,
        replay=workspace.replay,
        environment=workspace.visit.environment,
        harness=workspace.suite.harness,
        home=workspace.suite.project if spec.remote else None,
    )
    if spec.checkout:
        workspace.caveats += spec.checkout.caveats
        spec.environment = spec.checkout.variables
    if workspace.cluster:
        if spec.remote and spec.remote.url:
            raise UsageError("An HTTP task runs on its server already. Leave out --dask.")
        if spec.checkout and spec.checkout.python:
            raise UsageError("Dask's workers cannot use a commit's libraries. Leave out --dask.")
        _warn_of_shared_state(workspace, spec, "On Dask")
        return workspace.dask.agent(spec)
    if spec.remote:
        return spec.load()
    start = Start(spec, workspace.settings.timeout, workspace.settings.retries)
    if spec.checkout:
        _warn_of_shared_state(workspace, spec, "For a side from git")
    elif not workspace.isolates:
        return spec.load()
    elif why := why_only_here(workspace, spec):
        _note_shared_process(workspace, why)
        return spec.load()
    else:
        start.evaluators, start.run_evaluators = _sharing_state(workspace.suite, spec)
    agent = workspace.enter_context(closing(SeparateAgent(start)))
    if not workspace.isolates:
        wait_for(workspace, agent)
    return agent


def why_only_here(workspace: Workspace, spec: AgentSpec) -> str | None:
    """Why another process would not run the task as the calling program has it."""
    if spec.remote or spec.checkout or workspace.cluster:
        return None
    uses = workspace.suite.evaluator_functions
    beside = [use for use in uses if spec.project.share_state(use, spec.functions)]
    functions = (*spec.functions, *workspace.suite.harness.functions, *beside)
    return spec.project.why_only_here(functions, workspace.visit)


def unseen_state(workspace: Workspace, spec: AgentSpec) -> Iterator[Doubt]:
    """An evaluator that looks at an empty list of refunds would find nothing wrong."""
    if (spec.checkout or workspace.cluster) and (names := workspace.suite.state_readers):
        where = "for a side from git" if spec.checkout else "on Dask"
        yield Doubt(
            "state",
            f"{some(names)} reads what the task leaves in memory, which it cannot see {where}. "
            "Return that state in the task's output",
        )


def await_agents(workspace: Workspace, sides: Sequence[Side]) -> None:
    """No attempt is timed before every side has loaded."""
    separate = {side: side.agent for side in sides if isinstance(side.agent, SeparateAgent)}
    for agent in separate.values():
        workspace.callback(agent.dismiss)  # So that they end at the same time.
        if agent.spec.checkout:
            wait_for(workspace, agent)
    own = {side: agent for side, agent in separate.items() if not agent.spec.checkout}
    try:
        require_no_deadlock(list(own.values()))
        for agent in own.values():
            wait_for(workspace, agent)
    except ImportFailed as error:
        # A task that locks a file or a port when it is imported can be loaded only once.
        for agent in own.values():
            agent.close()
        for side, agent in own.items():
            side.agent = agent.spec.load()
        workspace.caveats.append(
            f"The task could not be loaded in two processes ({str(error).rstrip('.')}), so both "
            "sides ran in one. They can share state, such as an agent that is built only once. If "
            "that is fine, set isolate = false under [run]."
        )


def wait_for(workspace: Workspace, agent: SeparateAgent) -> None:
    try:
        variables = agent.wait_until_ready()
    except ImportFailed as error:
        if agent.spec.checkout and "ModuleNotFoundError" in str(error):
            remedy = "Install what that commit needs with [install], or name another baseline."
            raise UsageError(f"{str(error).rstrip('.')}. {remedy}") from None
        raise
    workspace.store.secrets.read_variables(variables)
    if not agent.spec.checkout:
        # Judges and Langfuse may get their keys from a `.env` file that the task loads.
        os.environ.update(variables)


def _sharing_state(
    suite: LoadedSuite, spec: AgentSpec
) -> tuple[dict[str, Custom], dict[str, RunEvaluatorTable]]:
    """The evaluators and run evaluators that share a module with the task."""

    def shares(table: Custom | RunEvaluatorTable) -> bool:
        return suite.project.share_state(table.use, spec.functions)

    tables = suite.file.evaluators.items()
    custom = {n: t for n, t in tables if isinstance(t, Custom) and n in suite.metrics}
    return (
        {name: table for name, table in custom.items() if shares(table)},
        {name: table for name, table in suite.file.run_evaluators.items() if shares(table)},
    )


def _warn_of_shared_state(workspace: Workspace, spec: AgentSpec, where: str) -> None:
    evaluators, run_evaluators = _sharing_state(workspace.suite, spec)
    if names := [*evaluators, *run_evaluators]:
        workspace.caveats.append(
            f"These evaluators share a module with the task: {some(names)}. {where}, they run in "
            "another process than the task, and cannot see any state that it leaves in that module."
        )


def _note_shared_process(workspace: Workspace, why: str) -> None:
    workspace.notes.append(
        f"The task ran in this command's own process, because {why}. So the two sides can share "
        "state, such as an agent that is built only once."
    )
