"""What every judge has: a rubric, the material that it names, and models to ask."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import UNSET

from samecase.chat import Question
from samecase.content import as_text, digest, each
from samecase.errors import UsageError
from samecase.evaluators.expecting import in_case
from samecase.evaluators.judges.material import Material, own_value, seen_beside
from samecase.evaluators.judges.table import ModelTable
from samecase.evaluators.parts import Part, applies, written
from samecase.model import Case, Dataset, Metric, Score

_NAMED_FIELD = re.compile(r"\{\{\s*([^{}\s]+)\s*\}\}")
_SPOKEN_OF: dict[Material, re.Pattern[str]] = {
    "expected_output": re.compile(
        r"expected[ _](output|answer|reply|response)|(reference|gold|correct|ideal) answer"
        r"|ground[ _]truth|the reference\b(?! facts)"
        r"|[标標][准準]答案|[参參]考答案|(期望|[预預]期)[输輸]出",
        re.IGNORECASE,
    ),
    "documents": re.compile(r"retriev(ed|al) (doc|context|passage|chunk)|[检檢]索", re.IGNORECASE),
}


class Judge:
    is_async = False
    reads_only_trace = False
    metric: Metric

    def __init__(
        self, table: ModelTable, rubric: str, criteria: Mapping[str, str], levels: Sequence[str]
    ) -> None:
        self.table, self.levels = table, levels
        self._rubric, self._own_criteria = rubric, criteria
        self._wording = " ".join([rubric, *criteria.values()])
        named = _NAMED_FIELD.findall(self._wording)
        self._fields = [path for path in dict.fromkeys(named) if path != "output"]
        self.reads_tools = "tools" in table.sees
        self.source: object = self
        self.chats = table.chats()

    @property
    def rubric_version(self) -> str:
        """What a person's label depends on. Another model leaves it as it is."""
        return digest([self._rubric, self._own_criteria, self.levels, self.table.field])

    def _version(self, instructions: str) -> str:
        left_out = {"rubric", "only_with", *self.table.unversioned}
        settings = self.table.model_dump(exclude_defaults=True, exclude=left_out)
        return digest([settings, self._rubric, instructions])

    def require_fit(self, dataset: Dataset, place: str) -> None:
        for chat in self.chats:
            chat.require_fit(place)
        for path in self._fields:
            if all(in_case(part, path) is UNSET for case in dataset for part in written(case)):
                raise UsageError(
                    f"{place}: its rubric names {{{{{path}}}}}, which no case has. Correct it."
                )
        if self.table.needs_reference and not any(case.expectations for case in dataset):
            raise UsageError(f"{place}: its rubric needs an expected_output, which no case has.")
        if not any(applies(self, case) for case in dataset):
            raise UsageError(f"{place}: add a `rubric` to it, or to the expected_output of cases.")

    def blind_spots(self) -> Iterator[tuple[Material, str]]:
        """What it is not shown, with the words in which its rubric speaks of that."""
        seen = set(self.table.seen)
        seen |= {"expected_output"} if self._fields else set()
        seen |= {"documents"} if "tools" in seen else set()
        for material, words in _SPOKEN_OF.items():
            if material not in seen and (found := words.search(self._wording)):
                yield material, found[0]

    def require_keys(self, place: str) -> None:
        for chat in self.chats:
            chat.require_key(place)

    @property
    def trial_question(self) -> Question | None:
        """A short one in the judge's own form, for a judge that is sure to be asked."""
        return None

    def applies_to(self, case: Case) -> bool:
        has_rubric = self._rubric or self._own_criteria or own_value(case, "rubric")
        if self.table.needs_reference and not case.has_expectation:
            return False
        return bool(has_rubric) and all(in_case(case, path) is not UNSET for path in self._fields)

    def applies_to_turn(self, turn: Case) -> bool:
        return False

    def bind(self, part: Part) -> Callable[[], Score]:
        raise NotImplementedError

    def read(self, result: Score) -> Score:
        return result

    def rubric(self, case: Case) -> str:
        parts = [self._rubric.strip(), *map(as_text, each(own_value(case, "rubric") or []))]
        return "\n\n".join(filter(None, parts))

    def rubric_for_people(self, case: Case) -> str:
        return "\n\n".join([self.rubric(case), *self._own_criteria.values()])

    def material(self, part: Part) -> dict[str, Any]:
        named = {path: in_case(part.case, path) for path in self._fields}
        return seen_beside(part, self.table.seen, self.table.documents) | named
