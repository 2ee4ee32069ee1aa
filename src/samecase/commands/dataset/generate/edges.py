"""Inputs from a model, like the suite's own, that would put one instruction to the test."""

import re
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from random import Random
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from samecase.chat import Chat, Question
from samecase.commands.dataset.generate.messages import message_of, with_message
from samecase.content import decoded, excerpt
from samecase.errors import Unavailable, UsageError
from samecase.model import Case

_ROLE = (
    "You write test messages for an AI assistant. You are the assistant's user. Reply with the "
    "user's message alone: no answer to it, no explanation and no quotes."
)
_REQUEST = """\
These are real messages from users:
{examples}

The assistant has this rule:
{instruction}

Write one new message from a user, in the language and style of those above. The assistant must \
need the rule to handle it well. Do not mention the rule.{earlier}"""
_OUR_WORDS = ("real messages from users", "The assistant has this rule", "It must differ from")
"""A small model may copy the request."""
_EXAMPLES = 5
_LONGEST = 2_000


def edge_cases(
    cases: Sequence[Case], instructions: Sequence[str], chat: Chat, *, most_requests: int
) -> Iterator[Case]:
    """One message for each request, which also a small model can do."""
    sources = [(case, message) for case in cases if (message := message_of(case))]
    if not sources:
        raise UsageError("No case has a text in its input, so there is nothing to write one like.")
    written: dict[str, list[str]] = {instruction: [] for instruction in instructions}
    rng = Random(0)
    for instruction in islice(cycle(instructions), most_requests):
        examples = rng.sample(sources, min(_EXAMPLES, len(sources)))
        earlier = _listed(written[instruction][-_EXAMPLES:])
        request = _REQUEST.format(
            examples=_listed([message for _, message in examples]),
            instruction=instruction,
            earlier=earlier and f"\nIt must differ from these:\n{earlier}",
        )
        for message in _ask(chat, request):
            if any(words in message for words in _OUR_WORDS):
                continue
            if message not in written[instruction]:
                written[instruction].append(message)
            source = replace(examples[0][0], expected_output=UNSET, user=None)
            source = replace(source, input=source.opening, turns=())
            yield replace(with_message(source, message), metadata={"tests": instruction})


def _listed(messages: Sequence[str]) -> str:
    return "\n".join(f"- {' '.join(message.split())[:500]}" for message in messages)


def _ask(chat: Chat, request: str) -> list[str]:
    try:
        answer = chat.ask(Question(_ROLE, request))
    except Exception as error:  # Each provider's client has errors of its own.
        raise Unavailable(f"{chat.model} did not answer: {excerpt(str(error), 300)}") from None
    said = answer.text.rpartition("</think>")[2].strip()
    texts = (
        _texts(decoded(re.sub(r"^```\w*\s*|\s*```$", "", said))) if answer.ending == "whole" else []
    )
    plain = (re.sub(r"^(- |(User|Message): )", "", text).strip().strip('"“”') for text in texts)
    return [text for text in plain if 0 < len(text) <= _LONGEST]


def _texts(value: Any) -> list[str]:
    """A model may answer in JSON, though nobody asked for it."""
    if isinstance(value, dict):
        return max(map(_texts, value.values()), key=lambda texts: len("".join(texts)), default=[])
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []
