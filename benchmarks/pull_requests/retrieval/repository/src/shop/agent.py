"""Answers a question from the help pages, and names the page."""

import re
import time

from shop import llm
from shop.search import search
from shop.text import clean, load_prompt


def answer(message):
    started = time.perf_counter()
    question = clean(message)
    result = {}
    found = search(question)
    result["searched"] = list({passage["page"] for passage in found})
    context = "\n".join(f"[{passage['page']}] {passage['text']}" for passage in found)
    system = f"{load_prompt('reply')}\n{context}"
    result["reply"] = llm.chat(system, [{"role": "user", "content": question}])["content"]
    cited = re.search(r"\[(\w+)\]", result["reply"])
    result["source"] = cited[1] if cited else None
    return result | {"took_ms": round(1000 * (time.perf_counter() - started))}
