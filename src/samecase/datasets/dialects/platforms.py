"""The datasets of DeepEval, pydantic-evals, Inspect, Langfuse, LangSmith and Ragas."""

import re
from collections.abc import Iterator
from typing import Any

from samecase.datasets.dialects.reading import ONE_RUN, Fields, Reading, case_from, expected_call
from samecase.datasets.files import Row
from samecase.datasets.tables import column_name

RAGAS_SCORE = (
    r"(faithfulness|answer_(relevancy|correctness|similarity)|semantic_similarity|"
    r"(\w+_)?context_(\w+_)?(precision|recall)\w*|factual_correctness|noise_sensitivity|"
    r"exact_match|string_present|non_llm_string_similarity|(bleu|chrf|rouge)_score|"
    r"tool_call_(accuracy|f1)|agent_goal_accuracy|topic_adherence)(\(.*\))?"
)
"""The columns of Ragas's own metrics."""


def deepeval(row: Row, reading: Reading) -> Iterator[Fields]:
    results = ("actual_output", "tools_called")
    cells = reading.without(row.cells, *results, why=ONE_RUN)
    for name in ("context", "retrieval_context"):
        if isinstance(cell := reading.nested(cells.get(name), row), str):
            cell = cell.split("|")
        cells[name] = cell
    # There, `context` is the ground truth, which the task must not see.
    cells["facts"] = cells.pop("context")
    if isinstance(tools := reading.nested(cells.get("expected_tools"), row), list):
        cells["expected_tools"] = [_deepeval_call(tool, reading) for tool in tools]
    metadata = reading.nested(cells.pop("additional_metadata", None), row)
    yield case_from(cells, metadata, input="input", expected_output="expected_output")


def _deepeval_call(tool: Any, reading: Reading) -> Any:
    if not isinstance(tool, dict):
        return tool
    if tool.get("output") is not None:
        reading.left_out["the output of an expected call"] += 1
    return expected_call(tool["name"], tool.get("inputParameters", tool.get("input_parameters")))


def pydantic_evals(row: Row, reading: Reading) -> Iterator[Fields]:
    cells = reading.without(row.cells, "evaluators", why="declare them in samecase.toml")
    metadata = cells.pop("metadata", None)
    yield case_from(cells, metadata, input="inputs", expected_output="expected_output")


def inspect(row: Row, reading: Reading) -> Iterator[Fields]:
    sandbox = ("sandbox", "files", "setup")
    cells = reading.without(row.cells, *sandbox, why="prepare state in the suite's `setup`")
    if choices := reading.nested(cells.pop("choices", None), row):
        if isinstance(choices, str):
            listed = choices.rstrip(", ").split(",") if "," in choices else choices.split()
            choices = [choice.strip() for choice in listed]
        cells["input"] = {"question": cells.get("input"), "choices": choices}
    metadata = reading.nested(cells.pop("metadata", None), row)
    yield case_from(cells, metadata, id="id", input="input", expected_output="target")


def langfuse(row: Row, reading: Reading) -> Iterator[Fields]:
    cells = {column_name(key).replace("_", ""): cell for key, cell in row.cells.items()}
    if str(cells.get("status")).upper() == "ARCHIVED":
        reading.left_out["archived items"] += 1
        return
    kept = {
        name: reading.nested(cells.pop(name, None), row) for name in ("input", "expectedoutput")
    }
    kept["id"] = cells.pop("id", None)
    if trace := cells.pop("sourcetraceid", None):
        kept["source"] = {"trace": trace}
    metadata = reading.nested(cells.pop("metadata", None), row)
    reading.without(cells, *cells, why="it is the server's bookkeeping")
    # What `langfuse sync` adds to an item.
    mark = metadata.pop("samecase", None) if isinstance(metadata, dict) else None
    own = {k: mark[k] for k in ("id", "context") if k in mark} if isinstance(mark, dict) else {}
    yield case_from(kept, metadata, id="id", input="input", expected_output="expectedoutput") | own


def langsmith(row: Row, reading: Reading) -> Iterator[Fields]:
    cells = {name: reading.nested(cell, row) for name, cell in row.cells.items()}
    if "run_type" in cells:
        cells = reading.without(cells, "outputs", why=ONE_RUN)
    bookkeeping = ("dataset_id", "created_at", "modified_at", "attachments")
    cells = reading.without(cells, *bookkeeping, why="it is the server's bookkeeping")
    metadata = cells.pop("metadata", None)
    cells["outputs"] = None if cells.get("outputs") == {} else cells.get("outputs")
    yield case_from(cells, metadata, id="id", input="inputs", expected_output="outputs")


def ragas(row: Row, reading: Reading) -> Iterator[Fields]:
    cells = {column_name(name): cell for name, cell in row.cells.items()}
    results = f"response|answer|(retrieved_)?contexts|{RAGAS_SCORE}"
    cells = reading.without(cells, *(n for n in cells if re.fullmatch(results, n)), why=ONE_RUN)
    for name in cells.keys() & {"reference_contexts", "reference_tool_calls", "ground_truths"}:
        cells[name] = reading.nested(cells[name], row)
    if isinstance(calls := cells.pop("reference_tool_calls", None), list):
        cells["expected_tools"] = [expected_call(call["name"], call.get("args")) for call in calls]
    if isinstance(truths := cells.get("ground_truths"), list) and len(truths) == 1:
        cells["ground_truths"] = truths[0]
    input = "user_input" if "user_input" in cells else "question"
    if turns := ragas_turns(reading.nested(cells.get(input), row)):
        reading.left_out[f"the agent's messages in {input}: {ONE_RUN}"] += 1
        cells[input] = turns[0] if len(turns) == 1 else turns
    expected = next((n for n in ("ground_truth", "ground_truths") if n in cells), "reference")
    id = "case_id" if "case_id" in cells else "id"
    metadata = reading.nested(cells.pop("metadata", None), row)
    yield case_from(cells, metadata, id=id, input=input, expected_output=expected)


def ragas_turns(input: Any) -> list[Any]:
    """What the user said, if the input is a whole conversation."""
    messages = (item for item in input if isinstance(item, dict)) if type(input) is list else ()
    return [message.get("content") for message in messages if message.get("type") == "human"]
