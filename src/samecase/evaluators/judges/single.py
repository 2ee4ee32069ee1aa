"""`use = "judge"`: a model reads one output against a rubric."""

from collections.abc import Callable
from statistics import median_low
from typing import Any

from msgspec import UNSET

from samecase.chat import Question
from samecase.content import each, pick
from samecase.evaluators.base import fail
from samecase.evaluators.expecting import in_case
from samecase.evaluators.judges import form
from samecase.evaluators.judges.base import Judge
from samecase.evaluators.judges.material import own_value, unseen_documents, with_its_files
from samecase.evaluators.judges.table import JudgeTable
from samecase.evaluators.parts import Part
from samecase.model import Case, Metric, Score


class SingleJudge(Judge):
    def __init__(self, name: str, table: JudgeTable, rubric: str) -> None:
        super().__init__(table, rubric, table.criteria, table.levels)
        self._models = each(table.model)
        self._criteria = table.criteria or {"rubric": "The output meets the rubric."}
        self._keys = form.keys_for(list(self._criteria))
        self.metric = Metric(
            name,
            self._version(form.INSTRUCTIONS),
            use="judge",
            reads_trace="tools" in table.sees,
            reads_state="state" in table.sees,
        )
        self._form = table.form(form.schema(list(self._keys.values()), table.levels))
        self._cast: dict[object, dict[int, Score]] = {}
        """By trace: the votes that are in, so that a retry pays only for the others."""

    def applies_to_turn(self, turn: Case) -> bool:
        """Where the turn itself has a rubric, or has what the rubric names."""
        own = Case(turn.id, UNSET, UNSET, turn.expected_output)
        is_named = any(in_case(own, path) is not UNSET for path in self._fields)
        is_meant = own_value(own, "rubric") or is_named or self.table.needs_reference
        return bool(is_meant) and self.applies_to(turn) and not self.metric.reads_state

    def bind(self, part: Part) -> Callable[[], Score]:
        table = self.table
        paths = (table.field, table.documents)
        if lacking := [path for path in paths if pick(part.output, path) is UNSET]:
            return lambda: fail(f"the output has no {lacking[0]}")
        if unseen := unseen_documents(part, table.seen, table.documents):
            return lambda: Score.error(unseen)
        instructions = form.INSTRUCTIONS.format(
            levels=", ".join(self.levels),
            rubric=self.rubric(part.case),
            criteria="\n".join(map(self._criterion, self._criteria)),
        )
        if part.conversation and not part.turn:
            instructions += form.OF_A_CONVERSATION
        question = Question(instructions, *with_its_files(self.material(part), part), self._form)
        return lambda: self._poll(question, part.trace.id)

    def _criterion(self, name: str) -> str:
        key = self._keys[name]
        return f"- {key}{'' if key == name else f' ({name})'}: {self._criteria[name]}"

    @property
    def trial_question(self) -> Question:
        return Question(form.TRIAL, '{"output": "Hello"}', form=self._form)

    def material(self, part: Part) -> dict[str, Any]:
        judged = pick(part.output, self.table.field)
        return super().material(part) | {"output": part.output if judged is UNSET else judged}

    def _poll(self, question: Question, key: str) -> Score:
        votes = self._cast.setdefault(key, {})
        for at, chat in enumerate(self.chats):
            if at not in votes or votes[at].value is None:
                votes[at] = form.read(chat.ask(question), self._keys, self.levels)
        values = tuple(vote.value for vote in votes.values() if vote.value is not None)
        if len(values) == len(votes):
            del self._cast[key]
        if not self._models[1:]:
            return votes[0]
        reason = "\n".join(f"{self._models[at]}: {vote.reason}" for at, vote in votes.items())
        if len(values) < len(votes):
            return Score(None, reason, "error", values)
        return Score(median_low(values), reason, votes=values)
