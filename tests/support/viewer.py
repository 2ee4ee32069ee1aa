"""The viewer of a suite, served from a thread, and a browser to look at it with."""

import html
import os
import re
import secrets
import shutil
import socket
from contextlib import contextmanager
from http.client import HTTPConnection
from threading import Thread
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from samecase.viewer import server
from support.project import flat

CHROMIUM = os.environ.get("SAMECASE_CHROMIUM")
_QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"

# An agent that makes twenty tool calls. In case 0 the new side rewords its first reply, and its
# 15th call differs. In case 1 only its last reply differs.
LONG_TRACE = """
import json, samecase
from opentelemetry import trace

@samecase.tool
def look_up(page):
    return "found"

def said(messages):
    return json.dumps([{"role": r, "parts": [{"type": "text", "content": t}]} for r, t in messages])

def chat(history, reply, side):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.usage.input_tokens": {"old": 25, "new": 36}[side],
        "gen_ai.usage.output_tokens": 0,
        "gen_ai.input.messages": said(history),
        "gen_ai.output.messages": said([("assistant", reply)]),
    }
    trace.get_tracer("agent").start_span("chat", attributes=attributes).end()

def answer(input, params):
    side, history = params["side"], [("user", "Refund?")]
    strays = (input, side) == (0, "new")
    chat(history, "Let me see" if strays else "One moment", side)
    for page in range(1, 21):
        found = look_up(99 if strays and page == 15 else page)
        history += [("assistant", f"Reading page {page}"), ("tool", found)]
    chat(history, "Refused" if (input, side) == (1, "new") else "Granted", side)
    return input if side == "old" else -1
"""


@contextmanager
def viewing(folder):
    """Gives the viewer's address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = server(folder / "samecase.toml", token := secrets.token_hex(16))
        thread = Thread(target=running.run, args=[[listener]])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}"
        thread.start()
        try:
            yield address
        finally:
            running.should_exit = running.force_exit = True
            thread.join()


@contextmanager
def started(project):
    """Gives the address that the real command prints."""
    with project.start("view", "--port", "0") as process:
        try:
            yield process.stdout.readline().split()[0]
        finally:
            process.kill()


class Page(NamedTuple):
    status: int
    headers: dict
    html: str

    @property
    def text(self):
        return _text(self.html)

    def table(self, name):
        """The texts of the cells, row by row, with the heading first."""
        table = re.search(f'<table class="{name}">(.*?)</table>', self.html, re.DOTALL)[1]
        cell = re.compile(r"<t[dh](?: [^>]*)?>(.*?)</t[dh]>", re.DOTALL)
        return [list(map(_text, cell.findall(row))) for row in table.split("<tr>")[1:]]

    def link(self, words):
        """The address of the first link that starts with these words."""
        links = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', self.html, re.DOTALL)
        return next(html.unescape(to) for to, text in links if _text(text).startswith(words))

    @property
    def verdict(self):
        return re.search(r'<h1>.*?class="badge (\w+)', self.html, re.DOTALL)[1]

    @property
    def rows(self):
        """The matrix's cases with their labels."""
        heads = re.findall(
            r"<h3>((?:(?!<h3>).)*?)(?:</h3>\s*<span class=\"wide|<span class=\"tags)",
            self.html,
            re.DOTALL,
        )
        words = [re.sub(r"<[^>]*>", " ", head).split() for head in heads]
        return {id: " ".join(badge[1:]) or None for id, *badge in words}


def get(address, path, headers=None, form=None, **query):
    connection = HTTPConnection(urlsplit(address).netloc)
    path = urlsplit(address).path + path.removeprefix(".")
    path += f"?{urlencode(query, doseq=True)}" if query else ""
    connection.request("POST" if form else "GET", path, form and urlencode(form), headers or {})
    response = connection.getresponse()
    page = Page(response.status, dict(response.headers), response.read().decode())
    connection.close()
    return get(address, page.headers["location"].partition("#")[0]) if page.status == 303 else page


def _text(markup):
    return flat(html.unescape(re.sub(r"<[^>]*>", "", markup)))


def find_chromium():
    names = [CHROMIUM] if CHROMIUM else ["chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = find_chromium()
    assert path, "Install Chromium, or name it in SAMECASE_CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET.split())
