"""Talks a customer through a return. It answers in plain text."""

import re
from datetime import date

from shop import llm, store
from shop.text import clean, load_prompt, money

MAX_HISTORY = 20


def facts_of(messages):
    """Of the order that the customer named last."""
    said = " ".join(one["content"] for one in messages if one["role"] == "user")
    if not (ids := re.findall(r"A-\d{4}", said)):
        return "No order is known."
    return (
        f"item: {store.order(ids[-1])['item']}\n"
        f"refund: {money(store.refund_cents(ids[-1]))}\n"
        f"last day: {store.valid_until()}"
    )


def answer(message, history):
    messages = [*history[-MAX_HISTORY:], {"role": "user", "content": clean(message)}]
    system = f"{load_prompt('reply')}\nToday is {date.today()}.\n{facts_of(messages)}"
    return llm.chat(system, messages)["content"]
