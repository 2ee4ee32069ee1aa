"""What the two processes say to each other, one JSON line each time."""

from msgspec import Struct

from samecase.agents.base import Attempt
from samecase.agents.spec import AgentSpec
from samecase.model import Case, Manifest, Score, Trace, Trial
from samecase.model.replies import TrialReplies

GOODBYE = b"\n"
EXIT_SECONDS = 5
"""How long a process may take to end after that."""
FROZEN = b"Timeout ("
"""How Python's watchdog begins its last words."""


class Start(Struct):
    """The first message."""

    spec: AgentSpec
    timeout: float


class RunCase(Struct, tag=True):
    id: int
    case: Case
    replies: TrialReplies | None = None


class ScoreRun(Struct, tag=True):
    id: int
    evaluator: str
    manifest: Manifest
    cases: list[Case]
    trials: list[Trial]


class Reply(Struct, omit_defaults=True):
    """The one with id 0 answers `Start`."""

    id: int = 0
    refusal: str | None = None
    variables: dict[str, str] = {}
    """Those that importing the task has set."""
    attempt: Attempt | None = None
    is_final: bool = True
    """An attempt is sent before its evaluators run too, in case the process ends in them."""
    score: Score | None = None
    traces: list[Trace] = []
