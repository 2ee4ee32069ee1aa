from functools import cache
from pathlib import Path

from shop import settings

APOLOGY = "Sorry, we cannot answer now. Please try again later."


@cache
def load_prompt(name):
    return (Path(__file__).parent / "prompts" / f"{name}.md").read_text("utf-8")


def clean(message):
    words = message.split()
    return " ".join(words)[: settings.MAX_MESSAGE_LENGTH]


def money(cents):
    return f"${cents / 100:.2f}"


def shout(message):
    return message.upper()
