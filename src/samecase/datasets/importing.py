"""`dataset import`: cases from any table or tool, with a list of what could not come along."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from samecase.content import decoded, pick
from samecase.datasets import logs, questions
from samecase.datasets.cases import collect_cases
from samecase.datasets.dialects import DIALECTS, Dialect, Fields, Reading
from samecase.datasets.files import Row, expecting, parse_json
from samecase.datasets.images import Images
from samecase.datasets.sources import Source, read_source
from samecase.datasets.tables import JSON_COLUMN, column_name, is_blank
from samecase.errors import UsageError, count, suggest
from samecase.model import Case, Dataset
from samecase.model.attachments import FILE, references

_USUAL_NAMES = {
    "input": (
        "instruction", "input", "inputs", "question", "query", "prompt", "message", "text",
        "问题", "問題", "输入", "輸入", "user_input",
        "user_message", "request", "utterance", "messages",
        "conversations", "conversation", "turns", "q", "content",
    ),
    # A plain "answer" comes late: beside a name that says "expected", it is an agent's own.
    "expected_output": (
        "expected_output", "expected", "ideal", "ground_truth", "expected_answer",
        "reference_answer", "correct_answer", "gold_answer", "标准答案", "標準答案",
        "期望输出", "期望輸出", "预期输出", "預期輸出", "参考答案", "參考答案",
        "正确答案", "正確答案", "answer", "target", "reference", "label", "答案",
    ),
    "id": ("id", "case_id", "编号", "編號"),
    "context": ("context",),
}  # fmt: skip
_OPTIONS = {"input": "--input", "expected_output": "--expected", "id": "--id"}

Columns = dict[str, Sequence[str]]
"""For a field of the case, the columns or paths that fill it."""


class Conversion(NamedTuple):
    dataset: Dataset
    format: str
    left_out: list[str]
    rows: int
    redacted: int
    uncopied: list[str]
    """The columns that `Options.metadata` and `Options.task` kept out of the cases."""
    images: Images


class Task(NamedTuple):
    """The arguments of a function that will get the cases."""

    needs: Collection[str] = ()
    takes: Collection[str] = ()


class Options(NamedTuple):
    encoding: str = "utf-8"
    sheet: str | None = None
    is_log: bool = False
    """In a log, an id names a request and an answer is the agent's own, so neither is taken."""
    redact: bool = False
    sample: int | None = None
    metadata: Sequence[str] | None = None
    """The columns or paths that become metadata. With `None`, all the other columns do."""
    task: Task | None = None
    """With it, a case holds only what that task is given."""
    suite: Path = Path()
    """The folder from which the cases will name their files."""


def import_cases(path: Path, named: Columns, options: Options) -> Conversion:
    named = {field: columns for field, columns in named.items() if columns}
    remedy = "Name the column that holds the input, as its header does: --input COLUMN."
    is_header = partial(_is_header, named)
    source = read_source(path, is_header, remedy, encoding=options.encoding, sheet=options.sheet)
    if not source.rows:
        raise UsageError(f"{path}: there are no cases in it. Add at least one.")
    rows = [_typed(row) for row in source.rows] if source.is_table else source.rows
    dialect, rivals = _dialect(source, rows, named, path, is_log=options.is_log)
    reading = Reading(source.is_table, Counter(), source.around)
    if source.is_table and rows[1:] and questions.is_a_total(rows[-1]):
        reading.left_out["the total at the end"] += 1
        rows = rows[:-1]
    cases = []
    for row in rows:
        for fields in _read(dialect, row, reading):
            if named.get("id"):
                fields["id"] = _cell(row.cells, named["id"][0], None)
            cases.append(Row(row.place, fields))
    if dialect.name in ("DeepEval", "pydantic-evals") and not named.get("id"):
        _name_as_id(cases)
    images = Images(path.parent, options.suite)
    if dialect.name.startswith("input from"):
        images.attach(cases)
        cases = questions.in_conversations(cases, reading)
    uncopied: dict[str, None] = {}
    if options.metadata is not None:
        _require_metadata(options.metadata, cases, path)
        for case in cases:
            uncopied |= dict.fromkeys(_keep_only_asked(case.cells, options.metadata, options.task))
        rivals = [key for key in rivals if key in options.metadata]
    left_out = [f"{what} ({count(rows, 'row')})" for what, rows in reading.left_out.items()]
    left_out += [f"{key}: it is metadata. To expect it, add --expected {key}" for key in rivals]
    used = "defaultTest" if dialect.name == "promptfoo" else None
    unused = [key for key, item in source.around.items() if item and key != used]
    left_out += [f"{key}: it stands beside the cases" for key in unused]
    cases, removed = logs.redacted(cases) if options.redact else (cases, 0)
    dataset = collect_cases(logs.merged(cases), path)
    if options.sample and options.sample < len(dataset):
        left_out.append(f"{count(len(dataset) - options.sample, 'case')} outside the sample")
        dataset = logs.sampled(dataset, options.sample)
    if images.named:
        dataset = Dataset(_with_its_images(case, images) for case in dataset)
    return Conversion(dataset, dialect.name, left_out, len(cases), removed, list(uncopied), images)


def _with_its_images(case: Case, images: Images) -> Case:
    """Their hashes are read when the case is."""
    names = (reference[FILE] for reference in references(case.script))
    return replace(case, files={name: "" for name in names if str(name) in images.named})


def _require_metadata(columns: Sequence[str], cases: Sequence[Row], path: Path) -> None:
    others = [case.cells.get("metadata") or {} for case in cases]
    for column in columns:
        if all(_cell(own, column.removeprefix("metadata.")) is UNSET for own in others):
            hint = suggest(column, dict.fromkeys(name for own in others for name in own))
            raise UsageError(f"{path}: --metadata: there is no other column {column!r}. {hint}")


def _keep_only_asked(case: Fields, columns: Sequence[str], task: Task | None) -> list[str]:
    """Takes all else out of the case, and gives its names."""
    rest, case["metadata"] = case.get("metadata") or {}, {}
    for column in (column.removeprefix("metadata.") for column in columns):
        if (cell := _cell(rest, column)) is not UNSET:
            case["metadata"][column.removeprefix("$.").replace(".", "_")] = cell
            rest = _without(
                rest, column if column in rest or "." in column else column_name(column)
            )
    names = []
    for name, cell in rest.items():
        names += [f"{name}.{key}" for key in cell] if isinstance(cell, dict) else [name]
    return names + (_keep_only_given(case, task) if task else [])


def _keep_only_given(case: Fields, task: Task) -> list[str]:
    """A logged conversation may have any field of a case, and a request may have extra keys."""
    given = {"input", "turns", "user", "metadata"} | ({"context"} & set(task.takes))
    names = [name for name in case if name not in given]
    for name in names:
        del case[name]
    for turn in case["turns"] if isinstance(case.get("turns"), list) else ():
        if isinstance(turn, dict):
            names += [f"turns.{key}" for key in turn if key != "input"]
            for key in turn.keys() - {"input"}:
                del turn[key]
    request = case.get("input")
    if task.needs and isinstance(request, dict) and set(task.needs) <= request.keys():
        case["input"] = {key: value for key, value in request.items() if key in task.takes}
        names += [f"input.{key}" for key in request if key not in task.takes]
    return names


def _dialect(
    source: Source, rows: list[Row], named: Columns, path: Path, *, is_log: bool
) -> tuple[Dialect, list[str]]:
    """Also gives the columns that might hold an expectation, and were not taken for one."""
    headers = list(dict.fromkeys(name for row in source.rows for name in row.cells))
    if "input" not in named and "expected_output" not in named:
        if any(_is_conversation(row.cells) for row in rows):
            return Dialect("conversations", bool, _as_native), []
        names = set(map(column_name, headers))
        if not is_log and (known := next((d for d in DIALECTS if d.fits(names)), None)):
            return known, []
    keys = list(dict.fromkeys(name.removesuffix(JSON_COLUMN) for name in headers))
    columns = _columns(named, keys, rows, path, is_log=is_log)
    asked = (
        [_cell(row.cells, columns["input"][0]) for row in rows] if not columns["input"][1:] else []
    )
    are_chats = "input" not in named and questions.are_chats(list(map(decoded, asked)))
    read = partial(
        _whole_question, columns, is_log=is_log, is_named="input" in named, are_chats=are_chats
    )
    rivals = [] if "expected_output" in named else _other_expectations(columns, keys)
    return Dialect(_described(columns), bool, read), rivals


def _read(dialect: Dialect, row: Row, reading: Reading) -> list[Fields]:
    with expecting(f"a case of {dialect.name}", row.place, "Fix it, or name columns with --input."):
        return list(dialect.read(row, reading))


def _is_conversation(cells: Fields) -> bool:
    turns, user = cells.get("turns"), cells.get("user")
    is_scripted = isinstance(turns, list) and all(
        isinstance(t, dict) and "input" in t for t in turns
    )
    return bool(is_scripted and turns) or (isinstance(user, dict) and "goal" in user)


def _as_native(row: Row, reading: Reading) -> Iterator[Fields]:
    fields = {name: cell for name, cell in row.cells.items() if name in Case.__struct_fields__}
    rest = {n.removeprefix("metadata."): c for n, c in row.cells.items() if n not in fields}
    yield fields | {"metadata": rest | (fields.get("metadata") or {})}


def _other_expectations(columns: Columns, keys: Sequence[str]) -> list[str]:
    taken = {name for names in columns.values() for name in names}
    usual = _USUAL_NAMES["expected_output"]
    return [key for key in keys if column_name(key) in usual and key not in taken]


def _is_header(named: Columns, names: Collection[str]) -> bool:
    plain = {name.removesuffix(JSON_COLUMN) for name in names}
    wanted = {column_name(column) for columns in named.values() for column in columns}
    if "input" in named:
        return not plain.isdisjoint(wanted)
    return not plain.isdisjoint(_USUAL_NAMES["input"]) or any(d.fits(names) for d in DIALECTS)


def _typed(row: Row) -> Row:
    """An empty cell says nothing. Any other is text, unless its header ends in `:json`."""
    cells = {}
    for name, cell in row.cells.items():
        if not is_blank(cell):
            is_json = name.endswith(JSON_COLUMN)
            text = cell.strip() if name in _USUAL_NAMES["id"] else cell
            value = parse_json(cell, f"{row.place}, column {name}") if is_json else text
            cells[name.removesuffix(JSON_COLUMN)] = value
    return Row(row.place, cells)


def _cell(cells: Fields, column: str, absent: Any = UNSET) -> Any:
    found = (pick(cells, spelling) for spelling in (column, column_name(column)))
    return next((value for value in found if value is not UNSET), absent)


def _columns(
    named: Columns, keys: Sequence[str], rows: Sequence[Row], path: Path, *, is_log: bool
) -> Columns:
    for field, columns in named.items():
        for column in columns:
            if column_name(column) not in keys and all(
                _cell(r.cells, column) is UNSET for r in rows
            ):
                hint = suggest(column, keys)
                raise UsageError(f"{path}: {_OPTIONS[field]}: there is no {column!r}. {hint}")
    taken = {column_name(column) for columns in named.values() for column in columns}
    free = {column_name(key): key for key in keys if column_name(key) not in taken}
    usual: Columns = {
        field: [free[name] for name in names if name in free][:1]
        for field, names in _USUAL_NAMES.items()
    }
    if usual["input"] and column_name(usual["input"][0]) == "q" and "a" in free and "b" not in free:
        usual["expected_output"] = [free["a"]]
    # A table's `context` is as often the answer's source as something that the task may see.
    if not {"input", "id"} & free.keys():
        usual["context"] = []
    if is_log:
        usual = {"input": usual["input"]}
    found = {field: columns for field, columns in (usual | named).items() if columns}
    if "input" not in found:
        raise UsageError(f"{path}: name the input with --input. {suggest('input', keys)}")
    return found


def _described(columns: Columns) -> str:
    return ", ".join(f"{field} from {' and '.join(names)}" for field, names in columns.items())


def _whole_question(
    columns: Columns, row: Row, reading: Reading, *, is_log: bool, is_named: bool, are_chats: bool
) -> Iterator[Fields]:
    """Where the user has named the input, no other column is added to it."""
    column = columns["input"][0]
    for case in _by_columns(columns, row, reading, is_log=is_log):
        if are_chats:
            case["input"] = decoded(case["input"])
            if not questions.as_turns(case, reading, is_log=is_log):
                reading.left_out["no message from a user"] += 1
                continue
        elif column_name(column) == "turns" and not is_named:
            questions.of_written_turns(case)
        else:
            questions.without_its_last_reply(case, is_log=is_log)
            if not is_named:
                questions.with_its_other_columns(case, column, is_log=is_log)
            questions.with_its_history(case)
        yield case


def _by_columns(columns: Columns, row: Row, reading: Reading, *, is_log: bool) -> Iterator[Fields]:
    fields: Fields = {}
    for field, names in columns.items():
        cells = {name: cell for name in names if (cell := _cell(row.cells, name)) is not UNSET}
        if cells:
            fields[field] = cells if len(names) > 1 else cells[names[0]]
    if is_log and is_blank(fields.get("input")):
        reading.left_out["no input"] += 1
        return
    if "input" not in fields:
        raise UsageError(
            f"{row.place}: {columns['input'][0]} is empty. Fill it, or delete the row."
        )
    rest = dict(row.cells)
    for name in (name for names in columns.values() for name in names):
        rest = _without(rest, name if name in rest or "." in name else column_name(name))
    own = reading.nested(rest.get("metadata"), row)
    if isinstance(own, dict) or own is None:
        rest.pop("metadata", None)
    metadata = {name.removeprefix("metadata."): cell for name, cell in rest.items()}
    yield fields | {"metadata": metadata | (own if isinstance(own, dict) else {})}


def _without(cells: Fields, path: str) -> Fields:
    """What is left of an object once the value at a path has been taken."""
    head, _, tail = (path, "", "") if path in cells else path.removeprefix("$.").partition(".")
    left = _without(cells[head], tail) if tail and isinstance(cells.get(head), dict) else None
    return {k: left if k == head else item for k, item in cells.items() if k != head or left}


def _name_as_id(cases: Sequence[Row]) -> None:
    names = [row.cells["metadata"].get("name") for row in cases]
    are_texts = all(isinstance(name, str) and name.strip() for name in names)
    if are_texts and len(set(names)) == len(names):
        for row in cases:
            row.cells["id"] = row.cells["metadata"].pop("name")
