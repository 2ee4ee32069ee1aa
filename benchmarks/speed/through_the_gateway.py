"""A command that times calls through the gateway, and the same calls straight to the model."""

import http.client
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

STREAMS = 64
ADDRESSES = {"direct": Path("../address").read_text(), "gateway": os.environ["MODEL"]}


def connect(name):
    return http.client.HTTPConnection(urlsplit(ADDRESSES[name]).netloc)


def timed(name, connection, **settings):
    """The milliseconds to the first line, and to the end."""
    messages = [{"role": "user", "content": "Route the message. " * 100}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages, **settings})
    started = time.perf_counter()
    connection.request("POST", urlsplit(ADDRESSES[name]).path, body.encode())
    reply = connection.getresponse()
    reply.readline()
    first = time.perf_counter()
    reply.read()
    assert reply.status == 200
    return 1000 * (first - started), 1000 * (time.perf_counter() - started)


def measure(name):
    connection = connect(name)
    calls = [timed(name, connection, stream=False)[1] for _ in range(200)]
    firsts = [timed(name, connection, stream=True)[0] for _ in range(200)]
    with ThreadPoolExecutor(STREAMS) as pool:
        slow = pool.map(lambda _: timed(name, connect(name), stream=True, seed=1), range(STREAMS))
        slowest = max(end for _, end in slow)
    return {"call": median(calls), "first": median(firsts), "streams": slowest}


Path("times.json").write_text(json.dumps({name: measure(name) for name in ADDRESSES}))
print("{}")
