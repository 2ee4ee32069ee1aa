"""The test sets of agent frameworks, which expect tool calls: Google's ADK and tau2-bench."""

from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_camel

from samecase.datasets.dialects.reading import Fields, Reading, case_from, expected_call
from samecase.datasets.files import Row


def _get(fields: Any, name: str) -> Any:
    """ADK writes its keys in either style."""
    return (fields or {}).get(name, (fields or {}).get(to_camel(name)))


def _text(content: Any) -> str:
    return "\n".join(part["text"] for part in _get(content, "parts") or () if part.get("text"))


def _adk_calls(steps: Any) -> list[Fields]:
    events = _get(steps, "invocation_events") or ()
    parts = (part for event in events for part in _get(event.get("content"), "parts") or ())
    calls = _get(steps, "tool_uses") or filter(None, (_get(p, "function_call") for p in parts))
    return [expected_call(call["name"], call.get("args") or {}) for call in calls]


def adk(row: Row, reading: Reading) -> Iterator[Fields]:
    """Each turn is a case, and the turns before it are its history."""
    id, turns = _get(row.cells, "eval_id"), row.cells.get("conversation") or []
    if not turns:
        reading.left_out["cases with no written conversation"] += 1
    for name in ("rubrics", "final_session_state"):
        if any(_get(holder, name) for holder in (row.cells, *turns)):
            reading.left_out[f"{name}: write them as evaluators"] += 1
    state = _get(_get(row.cells, "session_input"), "state")
    history: list[Fields] = []
    for number, turn in enumerate(turns, 1):
        asked = _get(turn, "user_content")
        if not all(part.get("text") for part in asked["parts"]):
            reading.left_out["the parts of a message that are not text"] += 1
        question, reply = _text(asked), _text(_get(turn, "final_response"))
        context = {"history": list(history), "state": state}
        expected = {"tools": _adk_calls(_get(turn, "intermediate_data"))}
        yield {
            "id": f"{id}-turn-{number}" if len(turns) > 1 else id,
            "input": question,
            "context": {key: item for key, item in context.items() if item} or None,
            "expected_output": expected | ({"reply": reply} if reply else {}),
        }
        history.append({"role": "user", "content": question})
        if reply:
            history.append({"role": "assistant", "content": reply})


def adk_test_file(row: Row, reading: Reading) -> Iterator[Fields]:
    """ADK's older form, a list of queries."""
    steps = "expected_intermediate_agent_responses"
    cells = reading.without(row.cells, steps, why="write them as evaluators")
    uses = reading.nested(cells.pop("expected_tool_use", None), row) or ()
    expected = {"tools": [expected_call(use["tool_name"], use.get("tool_input")) for use in uses]}
    reply = cells.pop("reference", None)
    cells["expected"] = expected | ({"reply": reply} if reply else {})
    yield case_from(cells, None, id="id", input="query", expected_output="expected")


def tau2(row: Row, reading: Reading) -> Iterator[Fields]:
    cells = reading.without(row.cells, "initial_state", why="prepare it in the suite's `setup`")
    criteria = cells.pop("evaluation_criteria", None) or {}
    reading.without(criteria, "env_assertions", "reward_basis", why="write it as evaluators")
    expected: Fields = {}
    if (actions := criteria.get("actions")) is not None:
        own = [action for action in actions if action.get("requestor") != "user"]
        if own != actions:
            reading.left_out["the calls that the user makes"] += 1
        expected["tools"] = [_tau2_call(action) for action in own]
    if facts := criteria.get("communicate_info"):
        expected["facts"] = facts
    if assertions := criteria.get("nl_assertions"):
        expected["rubric"] = "\n".join(assertions)
    cells["expected"] = expected or None
    if not (has_ticket := bool(cells.get("ticket"))):
        reading.left_out["the simulated user: its scenario is the input"] += 1
    input = "ticket" if has_ticket else "user_scenario"
    yield case_from(cells, None, id="id", input=input, expected_output="expected")


def _tau2_call(action: Fields) -> Fields:
    compared = action.get("compare_args")
    call = expected_call(action["name"], None if compared == [] else action.get("arguments"))
    return call | ({"compare_args": compared} if compared else {})
