"""The client of the MCP server. One server is started, and all threads share it."""

import itertools
import json
import subprocess
import sys
import threading
from functools import cache

_lock = threading.Lock()
_ids = itertools.count()


def request(method, **params):
    with _lock:
        return _exchange(_server(), method, params)


@cache
def _server():
    command = [sys.executable, "-m", "shop.server"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    client = {"name": "shop", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    _exchange(server, "initialize", hello)
    _send(server, {"method": "notifications/initialized"})
    return server


def _exchange(server, method, params):
    _send(server, {"id": next(_ids), "method": method, "params": params})
    return json.loads(server.stdout.readline())["result"]


def _send(server, message):
    print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
