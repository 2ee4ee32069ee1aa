"""The parts of an agent's code in which a check could not see a mistake."""

from samecase.agents import AgentSpec
from samecase.model import Hashes
from samecase.project.modules import top_name
from samecase.suite import LoadedSuite


def replayed_code(suite: LoadedSuite, spec: AgentSpec) -> Hashes:
    """A replayed tool does not run."""
    if not (suite.file.replay and suite.file.replay.tools):
        return {}
    code = spec.project.definitions(*spec.functions)
    tools = [name for tool in suite.file.replay.tools for name in code.holding(tool)]
    return code.hashes(code.reached(tools))


def shared_code(suite: LoadedSuite, spec: AgentSpec) -> Hashes:
    """What both the task and an evaluator use, so that a mistake in it is made by both."""
    task, evaluators = spec.functions, suite.evaluator_functions
    if not any(suite.project.share_state(evaluator, task) for evaluator in evaluators):
        return {}
    today = suite.project.definitions(*task, *evaluators)
    shared = today.reached(map(top_name, task)) & today.reached(map(top_name, evaluators))
    return spec.project.definitions(*task).hashes(shared)
