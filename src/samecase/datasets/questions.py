"""A row's question is often in several columns, and a conversation in several rows.

Each function takes the fields of a case, whose metadata still has all the other columns.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from samecase.content import decoded
from samecase.datasets.dialects import Fields, Reading
from samecase.datasets.files import Row
from samecase.datasets.tables import column_name, is_blank

_USERS = ("user", "human", "customer", "用户", "用戶", "客户", "客戶")
_AGENTS = ("assistant", "gpt", "ai", "bot", "model", "agent", "chatgpt", "助手", "客服")
_OPTION = re.compile(r"(?:选项|選項|option_?|choice_?)?([a-j])")
_CONVERSATION = re.compile(
    r"(conversation|session|thread|chat|dialog(ue)?)_?id|(会话|會話|对话|對話)_?(id|编号|編號)"
)
_TIMES = ("turn", "turn_id", "turn_index", "timestamp", "created_at", "time", "ts")
_TOTAL = re.compile(r"(grand |sub)?total|[合总總小共][计計]|[汇匯]总|彙總", re.IGNORECASE)
_MOST_TURNS = 50


def is_a_total(row: Row) -> bool:
    first = next(iter(row.cells.values()), "")
    return isinstance(first, str) and bool(_TOTAL.fullmatch(first.strip(" :：")))


def with_its_other_columns(case: Fields, column: str, *, is_log: bool) -> None:
    """Alpaca's `input` after its `instruction`, and the options of a choice."""
    rest = case["metadata"]
    if column_name(column) == "instruction" and isinstance(case["input"], str):
        if not is_blank(more := _take(rest, "input")):
            is_text = isinstance(more, str)
            case["input"] = (
                f"{case['input']}\n\n{more}"
                if is_text
                else {"instruction": case["input"], "input": more}
            )
        if not is_log and "expected_output" not in case and (answer := _take(rest, "output")):
            case["expected_output"] = answer
    letters = {key: m[1].upper() for key in rest if (m := _OPTION.fullmatch(column_name(key)))}
    if {"A", "B"} <= set(letters.values()):
        choices: Any = {
            letter: rest.pop(key) for key, letter in sorted(letters.items(), key=itemgetter(1))
        }
    else:
        choices = decoded(_take(rest, "choices", "options", "选项", "選項"))
    if choices:
        case["input"] = {"question": case["input"], "choices": choices}


def with_its_history(case: Fields) -> None:
    """As messages, or as pairs of a question and its answer."""
    rest = case["metadata"]
    key = next((key for key in rest if column_name(key) in ("history", "chat_history")), None)
    if not isinstance(earlier := decoded(rest.get(key)), list) or "context" in case:
        return
    messages = []
    for item in earlier:
        if (
            isinstance(item, list)
            and len(item) == 2
            and str(item[0]).lower() not in _USERS + _AGENTS
        ):
            messages += [("user", item[0]), ("assistant", item[1])]
        elif message := _message(item):
            messages.append(message)
        else:
            return
    del rest[key]
    if history := [{"role": role, "content": text} for role, text in messages if role != "other"]:
        case["context"] = {"history": history}


def are_chats(inputs: Sequence[Any]) -> bool:
    """Whether most are conversations that have taken place, and no requests."""
    if not all(chats := list(map(_messages, inputs))):
        return False
    ended = (
        own[-1][0] == "assistant" or "from" in input[0]
        for own, input in zip(chats, inputs, strict=True)
    )
    return 2 * sum(ended) >= len(chats)


def without_its_last_reply(case: Fields, *, is_log: bool) -> None:
    """For a task that takes the messages as they are."""
    input, messages = case["input"], _messages(case["input"])
    asked = max((at for at, (role, _) in enumerate(messages) if role == "user"), default=None)
    if asked is not None and messages[-1][0] == "assistant":
        case["input"] = input[: asked + 1]
        if not is_log:
            case.setdefault("expected_output", messages[-1][1])


def as_turns(case: Fields, reading: Reading, *, is_log: bool) -> bool:
    """Each of the user's messages is a turn, and the reply to it is what is expected."""
    turns: list[Fields] = []
    for role, content in _messages(case["input"]):
        if role == "user":
            turns.append({"input": content})
        elif role == "assistant" and turns and content and not is_log:
            turns[-1]["expected_output"] = content
        elif role == "other":
            reading.left_out["system and tool messages: they are the agent's own"] += 1
    if turns:
        del case["input"]
        case |= {"turns": turns} if turns[1:] else turns[0] | case
    return bool(turns)


def of_written_turns(case: Fields) -> None:
    """As MT-Bench has them: the user's messages, and maybe a `reference` for each."""
    said = decoded(case.pop("input"))
    turns = [{"input": message} for message in (said if isinstance(said, list) else [said])]
    expected = case.get("expected_output")
    if isinstance(expected, list) and len(expected) == len(turns):
        for turn, answer in zip(turns, case.pop("expected_output"), strict=True):
            turn |= {"expected_output": answer} if answer else {}
    case |= {"turns": turns} if turns[1:] else turns[0] | case


def in_conversations(rows: Sequence[Row], reading: Reading) -> list[Row]:
    """The rows that have one conversation's id become its turns."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for at, row in enumerate(rows):
        rest = row.cells.get("metadata") or {}
        ids = (v for k, v in rest.items() if _CONVERSATION.fullmatch(column_name(k)))
        id = next((str(each).strip() for each in ids if not is_blank(each)), at)
        groups[id if "input" in row.cells and "context" not in row.cells else at].append(row)
    return [
        row
        for id, own in groups.items()
        for row in (_joined(own, reading) if isinstance(id, str) else own)
    ]


def _joined(rows: list[Row], reading: Reading) -> Iterator[Row]:
    asked = [row for row in _in_order(rows) if _role(row.cells["metadata"]) in (None, "user")]
    if replies := len(rows) - len(asked):
        reading.left_out["the agent's own messages"] += replies
    for start in range(0, len(asked), _MOST_TURNS):
        first, *others = own = asked[start : start + _MOST_TURNS]
        if not others:
            yield first
            continue
        turns = [{k: r.cells[k] for k in ("input", "expected_output") if k in r.cells} for r in own]
        rest = first.cells["metadata"].items()
        shared = {k: v for k, v in rest if all(r.cells["metadata"].get(k) == v for r in others)}
        id = {"id": first.cells["id"]} if "id" in first.cells else {}
        yield Row(first.place, id | {"turns": turns, "metadata": shared})


def _in_order(rows: list[Row]) -> list[Row]:
    """A log may have the newest first."""
    for key in _TIMES:
        times = [str(row.cells["metadata"].get(key, "")) for row in rows]
        if all(re.fullmatch(r"\d+(\.\d+)?", time) for time in times):
            return sorted(rows, key=lambda row: float(row.cells["metadata"][key]))
        if all(re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:", time) for time in times):
            return sorted(rows, key=lambda row: row.cells["metadata"][key])
    return rows


def _messages(input: Any) -> list[tuple[str, Any]]:
    found = list(map(_message, input)) if isinstance(input, list) else []
    return [message for message in found if message] if all(found) else []


def _message(item: Any) -> tuple[str, Any] | None:
    if isinstance(item, list) and len(item) == 2:
        item = {"role": item[0], "content": item[1]}
    if not isinstance(item, dict) or not (role := _role(item)):
        return None
    return role, next((item[key] for key in ("content", "value", "text") if key in item), None)


def _role(fields: Fields) -> str | None:
    named = (fields[key] for key in ("role", "from", "obj", "speaker", "角色") if key in fields)
    if not isinstance(name := next(named, None), str):
        return None
    if (name := name.strip().lower()) in _USERS + _AGENTS:
        return "user" if name in _USERS else "assistant"
    return "other" if re.match("system|developer|tool|function|observation", name) else None


def _take(cells: Fields, *names: str) -> Any:
    key = next((key for key in cells if column_name(key) in names), None)
    return cells.pop(key) if key else None
