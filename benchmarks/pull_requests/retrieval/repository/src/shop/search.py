import json
import re
from functools import cache
from pathlib import Path

INDEX = Path(__file__).parents[2] / "index" / "passages.json"


def terms(text):
    """Longer English words, and pairs of Chinese characters."""
    return set(re.findall(r"[a-z]{4,}", text.lower()) + re.findall(r"(?=([一-鿿]{2}))", text))


@cache
def passages():
    return json.loads(INDEX.read_text())


def search(question, count=2):
    wanted = terms(question)
    return sorted(passages(), key=lambda one: -len(wanted.intersection(one["terms"])))[:count]
