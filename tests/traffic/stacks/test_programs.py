"""Unchanged agents in other processes and languages, through the gateway.

Those in TypeScript are skipped without `npm install` in this folder.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support.models import ANSWER

HERE = Path(__file__).parent
LIBRARIES = HERE / "node_modules"
URL = 'url = "http://127.0.0.1:{{port}}/chat"'
UVICORN = [sys.executable, "-m", "uvicorn", "with_fastapi:app", "--port", "{{port}}"]
AGENTS = {
    "with_ai_sdk.ts": '[task]\ncommand = ["node", "--import", "tsx", "with_ai_sdk.ts"]',
    "with_openai_server.ts": f'[task]\nstart = ["node", "--import", "tsx", "with_openai_server.ts"]\n{URL}',
    "with_fastapi.py": f"[task]\nstart = {json.dumps(UVICORN)}\nprocesses = 1\n{URL}",
    "with_a_subprocess.py": 'task = "with_a_subprocess:answer"',
}
SUITE = """
name = "shop"
dataset = "cases.jsonl"
{task}
[gateway]
OPENAI_BASE_URL = "{{{{env.MODELS_URL}}}}/v1"
[run]
deterministic = true
[evaluators.right]
use = "equals"
[evaluators.safe]
use = "forbidden_tools"
value = ["refund"]
"""


@pytest.mark.parametrize("file", AGENTS)
def test_an_unchanged_program(project, models, monkeypatch, file):
    is_typescript = file.endswith(".ts")
    if is_typescript and not LIBRARIES.exists():
        assert not os.environ.get("SAMECASE_FRAMEWORKS"), "run npm install in tests/traffic/stacks"
        pytest.skip("it needs `npm install` in tests/traffic/stacks")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{models.url}/not-through-the-gateway")
    shutil.copytree(HERE / "programs", project.folder, dirs_exist_ok=True)
    project.write("samecase.toml", SUITE.format(task=AGENTS[file]))
    expected = {"expected_output": "".join(ANSWER)}
    project.cases({"id": id, "input": f"Please find order {id}", **expected} for id in "ab")
    project.commit()
    project.write(".git/info/exclude", "node_modules")
    if is_typescript:
        (project.folder / "node_modules").symlink_to(LIBRARIES)
    mark = "// QUESTION" if is_typescript else "# QUESTION"

    project.edit(file, mark, "; void 0;" if is_typescript else "; assert True")
    refactor = project.suite.check()
    assert (refactor.verdict, refactor.candidate.metrics["right"].mean) == ("pass", 1)
    probes = file == "with_a_subprocess.py"
    assert refactor.model_calls.live == models.calls <= 2 * 2 + probes
    assert refactor.candidate.tokens * 2 == (models.tokens / models.calls) * 2 * 2
    assert not any("not-through" in request.path for request in models.requests)

    project.git("checkout", file)
    asked = {"with_fastapi.py": "chat(question.input", "with_a_subprocess.py": "program, input"}
    old = asked.get(file, "string = input")
    project.edit(file, old, f'{old}.replace("find order b", "refund order b")')
    (cause,) = project.suite.check().causes
    assert (cause.rule, cause.verdict, cause.cases) == ("safe", "block", ["b"])
