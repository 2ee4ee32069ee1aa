import re
from collections.abc import Callable
from statistics import median_low
from typing import Any

from msgspec import UNSET

from samecase.chat import Question
from samecase.content import as_json, as_text, digest, each, pick
from samecase.errors import UsageError
from samecase.evaluators.base import fail
from samecase.evaluators.expecting import in_case
from samecase.evaluators.judges import form
from samecase.evaluators.judges.material import files_in, own_value, seen_beside
from samecase.evaluators.judges.table import JudgeTable
from samecase.evaluators.parts import Part, applies, written
from samecase.model import Case, Dataset, Metric, Score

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
        self.metric = Metric(
            name,
            version,
            use="judge",
            reads_trace="tools" in table.sees,
            reads_state="state" in table.sees,
        )
        self.reads_tools = self.metric.reads_trace
        self.source: object = self
        self._chats = table.chats()
        self._form = table.form(form.schema(list(self._criteria), table.levels))
        self._cast: dict[object, dict[int, Score]] = {}
        """By trace: the votes that are in, so that a retry pays only for the others."""

    def require_fit(self, dataset: Dataset, place: str) -> None:
        for chat in self._chats:
            chat.require_fit(place)
        for path in self._fields:
            if all(in_case(part, path) is UNSET for case in dataset for part in written(case)):
                raise UsageError(
                    f"{place}: its rubric names {{{{{path}}}}}, which no case has. Correct it."
                )
        if not any(applies(self, case) for case in dataset):
            raise UsageError(f"{place}: add a `rubric` to it, or to the expected_output of cases.")

    def try_settings(self, place: str) -> None:
        for chat in self._chats:
            chat.try_temperature(place)

    def applies_to(self, case: Case) -> bool:
        has_rubric = self._rubric or self._table.criteria or own_value(case, "rubric")
        return bool(has_rubric) and all(in_case(case, path) is not UNSET for path in self._fields)

    def applies_to_turn(self, turn: Case) -> bool:
        """Where the turn itself has a rubric, or has what the rubric names."""
        own = Case(turn.id, UNSET, UNSET, turn.expected_output)
        is_meant = own_value(own, "rubric") or any(
            in_case(own, p) is not UNSET for p in self._fields
        )
        return bool(is_meant) and self.applies_to(turn) and not self.metric.reads_state

    def bind(self, part: Part) -> Callable[[], Score]:
        if pick(part.output, self._table.field) is UNSET:
            return lambda: fail(f"the output has no {self._table.field}")
        instructions = form.INSTRUCTIONS.format(
            levels=", ".join(self._table.levels),
            rubric=self.rubric(part.case),
            criteria="\n".join(f"- {name}: {text}" for name, text in self._criteria.items()),
        )
        if part.conversation and not part.turn:
            instructions += form.OF_A_CONVERSATION
        material = self.material(part)
        question = Question(instructions, as_json(material), files_in(material, part), self._form)
        return lambda: self._poll(question, part.trace.id)

    def read(self, result: Score) -> Score:
        return result

    def rubric(self, case: Case) -> str:
        parts = [self._rubric.strip(), *map(as_text, each(own_value(case, "rubric") or []))]
        return "\n\n".join(filter(None, parts))

    def material(self, part: Part) -> dict[str, Any]:
        judged = pick(part.output, self._table.field)
        named = {path: in_case(part.case, path) for path in self._fields}
        seen = seen_beside(part, self._table.seen)
        return seen | named | {"output": part.output if judged is UNSET else judged}

    def _poll(self, question: Question, key: str) -> Score:
        votes = self._cast.setdefault(key, {})
        for at, chat in enumerate(self._chats):
            if at not in votes or votes[at].value is None:
                votes[at] = form.read(chat.ask(question), list(self._criteria), self._table.levels)
        values = tuple(vote.value for vote in votes.values() if vote.value is not None)
        if len(values) == len(votes):
            del self._cast[key]
        if not self._models[1:]:
            return votes[0]
        reason = "\n".join(f"{self._models[at]}: {vote.reason}" for at, vote in votes.items())
        if len(values) < len(votes):
            return Score(None, reason, "error", values)
        return Score(median_low(values), reason, votes=values)
