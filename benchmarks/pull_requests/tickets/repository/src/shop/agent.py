"""A tool loop that refunds orders and opens tickets."""

import json
import time

from shop import llm, settings, tools
from shop.text import APOLOGY, clean, load_prompt

MAX_STEPS = 5


def answer(message):
    started = time.monotonic()
    messages = [{"role": "user", "content": clean(message)}]
    ticket = None
    for _ in range(MAX_STEPS):
        if time.monotonic() - started > settings.DEADLINE_SECONDS:
            break
        reply = llm.chat(load_prompt("reply"), messages, tools=tools.SCHEMAS)
        if not reply.get("tool_calls"):
            return {"reply": reply["content"], "ticket": ticket}
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = tools.run(call["function"]["name"], json.loads(call["function"]["arguments"]))
            ticket = result.get("ticket", ticket)
            content = json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    return {"reply": APOLOGY, "ticket": ticket}
