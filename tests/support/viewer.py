"""The viewer of a suite, served from a thread, and a browser to look at it with."""

import html
import os
import re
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


@contextmanager
def viewing(folder):
    """Gives the viewer's address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = server(folder / "samecase.toml")
        thread = Thread(target=running.run, args=[[listener]])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            running.should_exit = running.force_exit = True
            thread.join()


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

    @property
    def verdict(self):
        return re.search(r'<h1>.*?class="badge (\w+)', self.html, re.DOTALL)[1]

    @property
    def rows(self):
        """The matrix's cases with their labels."""
        heads = re.findall(r"<h3>(.*?)<span class=\"tags", self.html, re.DOTALL)
        words = [re.sub(r"<[^>]*>", " ", head).split() for head in heads]
        return {id: " ".join(badge[1:]) or None for id, *badge in words}


def get(address, path, headers=None, form=None, **query):
    connection = HTTPConnection(urlsplit(address).netloc)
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
