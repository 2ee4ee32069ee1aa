"""What can be damaged in an agent, as its traces show it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from samecase.content import each
from samecase.evaluators.wording import text_of
from samecase.model import Case, Span, Trace
from samecase.model.audit import AuditedLine, How, Kind, Mutation
from samecase.model.replies import Damage
from samecase.model.traces import EMBEDDING, SERVER
from samecase.traffic.damage import instruction_key, instructions_in
from samecase.traffic.messages import ToolUse

_KINDS: dict[str, tuple[Kind, How]] = {
    "instruction": ("instruction", "removed"),
    "tool": ("tool", "withheld"),
    "wrong result": ("result", "wrong"),
    "failed result": ("result", "failed"),
}
_MOST_PROMPTS = 50


@dataclass
class Targets:
    reached: dict[Damage, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The cases whose requests each damage would change."""
    prompts: dict[tuple[str, ...], list[str]] = field(default_factory=dict)
    """The lines of each different prompt, by the keys of those that are instructions."""
    tools: dict[str, None] = field(default_factory=dict)
    """All that were offered or called."""

    def mutations(self) -> list[Mutation]:
        return [
            Mutation(
                kind=_KINDS[damage.kind][0],
                how=_KINDS[damage.kind][1],
                text=damage.text or damage.tool,
                reached=len(cases),
            )
            for damage, cases in self.reached.items()
        ]

    def audited_prompts(self) -> list[list[AuditedLine]]:
        places = {instruction_key(d.text): at for at, d in enumerate(self.reached) if d.text}
        return [
            [AuditedLine(line, places.get(instruction_key(line))) for line in lines]
            for lines in list(self.prompts.values())[:_MOST_PROMPTS]
        ]


def targets(traced: Iterable[tuple[Case, Trace]]) -> Targets:
    found, first_seen = Targets(), dict[str, str]()
    of_users: dict[str, set[str]] = defaultdict(set)
    prompts: list[tuple[str, list[str], list[str], bool]] = []
    for case, trace in traced:
        data = _data_in(case, trace)
        for prompt, is_system in dict.fromkeys(_prompts(trace)):
            lines = list(instructions_in(prompt))
            own = [line for line in lines if line not in data and not _quotes(line, case)]
            prompts.append((case.id, lines, own, is_system))
            for line in () if is_system else own:
                of_users[instruction_key(line)].add(case.id)
        for damage in _of_tools(trace):
            found.reached[damage].append(case.id)
            found.tools[damage.tool] = None
        found.tools |= dict.fromkeys(call.name for call in trace.tool_calls)
    instructions: dict[Damage, list[str]] = defaultdict(list)
    for id, lines, own, is_system in prompts:
        # In a user's message, only what several cases have is the agent's own.
        keys = [k for k in map(instruction_key, own) if is_system or len(of_users[k]) > 1]
        for line in (line for line in own if instruction_key(line) in keys):
            text = first_seen.setdefault(instruction_key(line), line)
            instructions[Damage("instruction", text)].append(id)
        if keys:
            found.prompts.setdefault(tuple(keys), lines)
    found.reached = {
        d: list(dict.fromkeys(ids)) for d, ids in (instructions | found.reached).items()
    }
    return found


def _sent(trace: Trace) -> list[Span]:
    """Only a request that samecase saw on its way out can be changed."""
    return [
        c for c in trace.model_calls if SERVER in c.attributes and EMBEDDING not in c.attributes
    ]


def _prompts(trace: Trace) -> Iterator[tuple[str, bool]]:
    """With no system prompt, the instructions are in the user's first message."""
    for call in _sent(trace):
        messages = [message for message in each(call.input) if isinstance(message, dict)]
        system = [m for m in messages if m.get("role") in ("system", "developer")]
        for message in system or messages[:1]:
            yield text_of(message.get("content")), bool(system)


def _data_in(case: Case, trace: Trace) -> str:
    """What comes with the case, such as a retrieved document, is no instruction."""
    results = [span.output for span in trace.spans if span.kind in ("tool", "retrieval")]
    return "\n".join(text_of(value) for value in (case.script, case.context, *results))


def _quotes(line: str, case: Case) -> bool:
    asked = text_of(case.opening).strip()
    return len(asked.encode()) > 8 and asked in line


def _of_tools(trace: Trace) -> Iterator[Damage]:
    use, calls = ToolUse(), _sent(trace)
    for call in calls:
        use.read_params(call.params)
    # A tool that the model must call is only the form of its answer.
    yield from (Damage("tool", tool=name) for name in use.offered if name != use.forced)
    answered = (m for call in calls for m in each(call.input) if isinstance(m, dict))
    if any(message.get("role") == "tool" for message in answered):
        for name in dict.fromkeys(c.name for c in trace.tool_calls if c.name in use.offered):
            yield Damage("wrong result", tool=name)
            yield Damage("failed result", tool=name)
