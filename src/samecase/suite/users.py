"""Finds the mistakes in cases with a simulated user, before any call."""

from samecase.agents.conversation import UserTable
from samecase.agents.conversation.user import text_key
from samecase.errors import UsageError, some
from samecase.model import Case, Dataset
from samecase.model.attachments import FILE


def require_playable(dataset: Dataset, table: UserTable | None, place: str) -> None:
    if not (cases := [case for case in dataset if case.user]):
        return
    if not table:
        raise UsageError(
            f"{place}: nobody plays the user of {some([case.id for case in cases])}. Add a table "
            '[user] with model = "openai:NAME" or use = "module:function".'
        )
    if table.model:
        table.chat().require_fit(f"{place}: user")
        if unclear := [case.id for case in cases if not _has_a_place_for_words(case)]:
            raise UsageError(
                f"{place}: user: it is not clear where the user's words go in the input of "
                f"{some(unclear)}. Name that key `message`."
            )


def _has_a_place_for_words(case: Case) -> bool:
    last = case.script[-1] if case.script else None
    return not isinstance(last, dict) or FILE in last or text_key(last) is not None
