import json
import os
import urllib.request

from shop import settings


def chat(system, messages, **options):
    body = {
        "model": settings.MODEL,
        "max_tokens": settings.MAX_TOKENS,
        "messages": [{"role": "system", "content": system}, *messages],
    }
    return post(body | options)["choices"][0]["message"]


def post(body):
    address = os.environ["OPENAI_BASE_URL"]
    key = os.environ["OPENAI_API_KEY"]
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    data = json.dumps(body).encode()
    request = urllib.request.Request(f"{address}/chat/completions", data, headers)
    with urllib.request.urlopen(request, timeout=settings.TIMEOUT_SECONDS) as reply:
        return json.load(reply)
