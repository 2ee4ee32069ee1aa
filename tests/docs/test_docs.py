"""The manual's examples and links."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from support.project import ROOT, echo_cases

from samecase.cli import app
from samecase.suite import SuiteFile

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]
SMALLEST = {
    "name": "s",
    "dataset": "c.jsonl",
    "task": "a:b",
    "evaluators": {"e": {"use": "equals"}},
}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def shell(project, script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["sh", "-ec", script],
        cwd=project.folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )


@every_page
def test_links_tables_and_commands(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    for block in blocks(page, "toml"):
        SuiteFile.model_validate(SMALLEST | tomllib.loads(block))
    for block in blocks(page, "python"):
        compile(block, page, "exec")
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    for line in re.findall(r"(?:^|&& |uv run )samecase ([^&\n]*)", script, re.M):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        command.make_context("samecase", words)


@pytest.mark.slow
def test_the_shards_example(project):
    project.make(cases=6).record("The first cases", by="A")
    done = shell(project, blocks("docs/scale.md", "sh")[0])
    assert (done.returncode, "PASS" in done.stdout) == (0, True), done.stderr


def test_the_python_example(project):
    project.make(cases=echo_cases(3, metadata={"risk": "high"}))
    done = shell(project, f"python -c {shlex.quote(blocks('docs/commands.md', 'python')[0])}")
    assert done.stdout.endswith("pass 0 []\n"), done.stderr
