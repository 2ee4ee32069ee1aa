"""The parts of a suite that work beside the agent, and are the same for both sides."""

from pathlib import Path

from msgspec import Struct

from samecase.agents.conversation.user import FunctionUser, ModelUser, SimulatedUser, UserTable
from samecase.errors import UsageError
from samecase.functions import Function
from samecase.model import Case, File
from samecase.project import Project

_ARGUMENTS = ("input", "context", "params")


class HarnessSpec(Struct, kw_only=True):
    user: UserTable | None = None
    final_state: str | None = None
    files: str = ""
    """The folder with the files of the cases."""

    @property
    def functions(self) -> list[str]:
        return list(filter(None, [self.user.use if self.user else None, self.final_state]))


class Harness:
    """It imports the user's code."""

    def __init__(self, spec: HarnessSpec, project: Project, place: str, *, has_setup: bool) -> None:
        self._files = Path(spec.files)
        self.user: SimulatedUser | None = None
        if spec.user and spec.user.use:
            self.user = FunctionUser(spec.user.use, project.load(spec.user.use, f"{place}: user"))
        elif spec.user:
            self.user = ModelUser(spec.user)
        self.final_state = None
        if name := spec.final_state:
            call = project.load(name, f"{place}: final_state")
            self.final_state = Function(call, name, _ARGUMENTS, on_request=["state", "session"])
            if "state" in self.final_state.wants and not has_setup:
                raise UsageError(
                    f'{name} takes `state`. Add the `setup = "module:function"` for it.'
                )

    def files_of(self, case: Case) -> dict[str, File]:
        return case.files_in(self._files) if case.files else {}
