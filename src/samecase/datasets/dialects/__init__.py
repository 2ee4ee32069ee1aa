"""What the rows of other tools' datasets mean. Each reader gives its cases' native fields."""

import re
from collections.abc import Callable, Collection

from samecase.datasets.dialects import agents, platforms, promptfoo
from samecase.datasets.dialects.reading import Dialect, Fields, Reading

__all__ = ["DIALECTS", "Dialect", "Fields", "Reading"]


def _has(*wanted: str, without: str = "") -> Callable[[Collection[str]], bool]:
    """Each of `wanted` is a pattern that some column must match, and none may match `without`."""

    def fits(names: Collection[str]) -> bool:
        def found(pattern: str) -> bool:
            return any(re.fullmatch(pattern, name) for name in names)

        return all(map(found, wanted)) and not (without and found(without))

    return fits


_RAGAS_COLUMNS = "reference|response|(retrieved|reference)_contexts|reference_tool_calls"
_EXPECTATION = "expected(_output|_answer)?"

DIALECTS = (
    Dialect("promptfoo", _has(r"__(expected.*|description|metadata:.*)"), promptfoo.from_table),
    Dialect("promptfoo", _has("vars"), promptfoo.from_test),
    Dialect(
        "Langfuse",
        _has("input", "expectedoutput|source_?trace_?id|dataset_?id"),
        platforms.langfuse,
    ),
    Dialect(
        "DeepEval",
        _has("input", "actual_output|retrieval_context|tools_called"),
        platforms.deepeval,
    ),
    Dialect("LangSmith", _has("inputs", "outputs", without=_EXPECTATION), platforms.langsmith),
    Dialect(
        "pydantic-evals",
        _has("inputs", "name|evaluators|expected_output"),
        platforms.pydantic_evals,
    ),
    Dialect("Inspect", _has("input", "target"), platforms.inspect),
    Dialect("Ragas", _has("user_input", _RAGAS_COLUMNS, without=_EXPECTATION), platforms.ragas),
    Dialect(
        "Ragas",
        _has("question", "answer", f"ground_truths?|{platforms.RAGAS_SCORE}", without=_EXPECTATION),
        platforms.ragas,
    ),
    Dialect("ADK", _has("eval_?id", "conversation"), agents.adk),
    Dialect("ADK", _has("query", "expected_tool_use"), agents.adk_test_file),
    Dialect("tau2-bench", _has("user_scenario", "evaluation_criteria"), agents.tau2),
)
