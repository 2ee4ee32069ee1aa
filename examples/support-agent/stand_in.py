"""Keywords in place of a model. Like one, it knows only the labels that its prompt names."""

import json
import re

import httpx

KEYWORDS = {"human": "lawyer|chargeback", "refund": "refund|money"}


def respond(request: httpx.Request) -> httpx.Response:
    prompt, message = (each["content"] for each in json.loads(request.content)["messages"])
    known = (label for label in KEYWORDS if f"{label}:" in prompt)
    label = next((each for each in known if re.search(KEYWORDS[each], message, re.I)), "other")
    choice = {"message": {"role": "assistant", "content": label}, "finish_reason": "stop"}
    usage = {"prompt_tokens": len(prompt.split()), "completion_tokens": 1}
    return httpx.Response(200, json={"model": "stand-in", "choices": [choice], "usage": usage})


client = httpx.Client(base_url="http://stand-in/v1", transport=httpx.MockTransport(respond))
