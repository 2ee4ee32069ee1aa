"""A sample of `benchmarks/pull_requests.py`."""

import ast
import json
import subprocess
import sys

import pull_requests
import pytest
from pull_requests import AGENTS, CHANGES, SAMECASE, SUITES, Benchmark, copy_files

# The model is noisy, so a cell belongs here only if noise cannot change its verdict.
SAMPLE = [
    ("conversation", "init", "comment", "pass"),
    ("conversation", "init", "moved-function", "pass"),
    ("mcp", "init", "web-server-version", "pass"),
    ("router", "init", "wrong-cache-key", "review"),
    ("tickets", "init", "readme", "pass"),
    ("retrieval", "init", "dropped-instruction", "review"),
    ("tickets", "labelled", "wrong-tool", "block"),
    ("mcp", "labelled", "swallowed-error", "block"),
    ("router", "labelled", "short-deadline", "block"),
]


@pytest.mark.parametrize(("agent", "suite", "change", "verdict"), SAMPLE)
@pytest.mark.slow_rows
def test_a_pull_request_gets_the_right_verdict(tmp_path, agent, suite, change, verdict):
    benchmark = Benchmark(SAMECASE, tmp_path)
    benchmark.prepare(agent, suite)
    cell = benchmark.measure(agent, suite, change)
    assert cell.verdict == verdict, cell.reason
    assert not cell.is_wrong


def test_the_command_reports_and_saves_each_cell(tmp_path):
    out = tmp_path / "cells.jsonl"
    selection = ["--agents", "conversation", "--suites", "init", "--changes", "readme"]
    command = [sys.executable, pull_requests.__file__, *selection, "--out", out]
    report = subprocess.check_output(command, text=True)
    cell = json.loads(out.read_text("utf-8"))
    assert cell["exit_code"] == 0
    assert cell["one_pass_calls"] == 12
    assert "| All | 0 of 1 (0%) |" in report


@pytest.mark.parametrize("agent", AGENTS)
def test_every_change_applies_and_leaves_valid_python(tmp_path, agent):
    for name, change in CHANGES.items():
        for suite in filter(lambda suite: change.fits(agent, suite), SUITES):
            folder = tmp_path / name / suite
            copy_files(agent, suite, folder)
            before = texts_in(folder)
            change.apply(agent, folder)
            changed = dict(texts_in(folder).items() - before.items())
            assert changed, name
            for path, text in changed.items():
                if path.suffix == ".py":
                    ast.parse(text, path)


def texts_in(folder):
    return {path: path.read_text("utf-8") for path in folder.rglob("*") if path.is_file()}
