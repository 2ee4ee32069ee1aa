import re
import threading
from collections.abc import Callable
from importlib.util import find_spec
from statistics import median_low
from typing import Any

from msgspec import UNSET

from samecase.content import as_json, as_text, digest, each, pick
from samecase.errors import UsageError
from samecase.evaluators.base import fail
from samecase.evaluators.expecting import in_case
from samecase.evaluators.judges import clients, form
from samecase.evaluators.judges.table import JudgeTable
from samecase.model import Case, Dataset, Metric, Score, Trace
from samecase.tracing.conversation import tool_results

_NAMED_FIELD = re.compile(r"\{\{\s*([^{}\s]+)\s*\}\}")


class Judge:
    is_async = False
    reads_only_trace = False

    def __init__(self, name: str, table: JudgeTable, rubric: str) -> None:
        self._table, self._rubric, self._models = table, rubric, each(table.model)
        self._criteria = table.criteria or {"rubric": "The output meets the rubric."}
        named = _NAMED_FIELD.findall(" ".join([rubric, *self._criteria.values()]))
        self._fields = [path for path in dict.fromkeys(named) if path != "output"]
        settings = table.model_dump(exclude_defaults=True, exclude={"rubric", "only_with"})
        version = digest([settings, rubric, form.INSTRUCTIONS])
        self.metric = Metric(name, version, use="judge", reads_trace="tools" in table.sees)
        self.reads_tools = self.metric.reads_trace
        self.source: object = self
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._cast: dict[str, dict[int, Score]] = {}
        """By trace: the votes that are in, so that a retry pays only for the others."""

    def require_fit(self, dataset: Dataset, place: str) -> None:
        for provider in {model.partition(":")[0] for model in self._models}:
            if not find_spec(f"langchain_{provider}"):
                raise UsageError(f"{place}: install its client: pip install 'samecase[{provider}]'")
        for path in self._fields:
            if all(in_case(case, path) is UNSET for case in dataset):
                raise UsageError(
                    f"{place}: its rubric names {{{{{path}}}}}, which no case has. Correct it."
                )
        if not any(map(self.applies_to, dataset)):
            raise UsageError(f"{place}: add a `rubric` to it, or to the expected_output of cases.")

    def applies_to(self, case: Case) -> bool:
        has_rubric = self._rubric or self._table.criteria or _own(case, "rubric")
        return bool(has_rubric) and all(in_case(case, path) is not UNSET for path in self._fields)

    def bind(self, case: Case, output: Any, trace: Trace) -> Callable[[], Score]:
        if pick(output, self._table.field) is UNSET:
            return lambda: fail(f"the output has no {self._table.field}")
        instructions = form.INSTRUCTIONS.format(
            levels=", ".join(self._table.levels),
            rubric=self.rubric(case),
            criteria="\n".join(f"- {name}: {text}" for name, text in self._criteria.items()),
        )
        material = as_json(self.material(case, output, trace))
        return lambda: self._poll([("system", instructions), ("user", material)], trace.id)

    def read(self, result: Score) -> Score:
        return result

    def rubric(self, case: Case) -> str:
        parts = [self._rubric.strip(), *map(as_text, each(_own(case, "rubric") or []))]
        return "\n\n".join(filter(None, parts))

    def material(self, case: Case, output: Any, trace: Trace) -> dict[str, Any]:
        offered = {
            "input": case.input,
            "history": pick(case.context, "history"),
            "facts": _own(case, "facts") or UNSET,
            "tools": tool_results(trace),
            "expected_output": case.expected_output,
        }
        seen = {name: offered[name] for name in self._table.sees if offered[name] is not UNSET}
        named, judged = (
            {path: in_case(case, path) for path in self._fields},
            pick(output, self._table.field),
        )
        return seen | named | {"output": output if judged is UNSET else judged}

    def _poll(self, messages: list[tuple[str, str]], key: str) -> Score:
        votes = self._cast.setdefault(key, {})
        for at, model in enumerate(self._models):
            if at not in votes or votes[at].value is None:
                reply = self._client(model).invoke(messages)
                votes[at] = form.read(reply, list(self._criteria), self._table.levels)
        values = tuple(vote.value for vote in votes.values() if vote.value is not None)
        if len(values) == len(votes):
            del self._cast[key]
        if not self._models[1:]:
            return votes[0]
        reason = "\n".join(f"{self._models[at]}: {vote.reason}" for at, vote in votes.items())
        if len(values) < len(votes):
            return Score(None, reason, "error", values)
        return Score(median_low(values), reason, votes=values)

    def _client(self, model: str) -> Any:
        with self._lock:
            if model not in self._clients:
                schema = form.schema(list(self._criteria), self._table.levels)
                self._clients[model] = clients.connect(model, self._table, schema)
            return self._clients[model]


def _own(case: Case, key: str) -> Any:
    return pick(case.expected_output, key) or case.metadata.get(key)
