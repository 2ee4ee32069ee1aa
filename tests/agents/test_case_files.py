"""Images and documents in cases."""

import base64
import json
import random
import zipfile

import httpx
import pytest
from support.project import Project
from support.provider import KEY, Reply
from support.server import Response, Server
from support.viewer import viewing

import samecase
from samecase import UsageError

pytestmark = pytest.mark.one_process
PNG = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(30_000)
ENCODED = base64.b64encode(PNG).decode()
READS = (
    "def answer(input): return [input.path.name, input.media_type, len(input.path.read_bytes())]"
)


def make(project, agent=READS, name="in/1.png", tables="[run]\ndeterministic = true", **parts):
    project.write("in/1.png", "").write_bytes(PNG)
    case = {
        "id": "c",
        "input": {"$file": name},
        "expected_output": ["1.png", "image/png", len(PNG)],
    }
    return project.make(agent, [case], tables, keys="files = true", **parts)


def test_a_task_and_an_evaluator_get_a_file_whose_bytes_are_part_of_the_version(project):
    checks = f"def f(input): return input.data_url() == 'data:image/png;base64,{ENCODED}'"
    suite = make(project, tables='[evaluators.f]\nuse = "checks:f"', checks=checks)
    first = suite.run()
    assert [metric.mean for metric in first.metrics.values()] == [1, 1]
    (project.folder / "in/1.png").write_bytes(PNG + b"!")
    assert suite.run().dataset != first.dataset
    assert suite.run(first.run).metrics["f"].mean == 1, "a stored run has its own bytes"


def test_without_the_switch_it_is_plain_data(project):
    case = {"input": {"$file": "/etc/passwd"}, "expected_output": {"$file": "/etc/passwd"}}
    assert project.make(cases=[case]).run().metrics["correct"].mean == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("in/2.png", "there is no file in/2.png"),
        ("in", "there is no file in"),
        ("../outside.png", "outside the suite's folder|hidden"),
        ("/etc/hostname", "outside the suite's folder"),
        ("link.png", "outside the suite's folder"),
        ("alias.png", "hidden"),
        (".env", "hidden"),
        ("in\\1.png", "backslash"),
        ("a\0b", "cannot be read"),
        ("large.png", "the limit is 20 MB"),
        (7, "write a file as"),
    ],
)
def test_a_bad_file_is_refused_before_any_call(project, name, message):
    suite = make(project, "def answer(): called(1)", name)
    (project.folder / "link.png").symlink_to(project.write("../outside.png", "x"))
    (project.folder / "alias.png").symlink_to(project.write(".env", "A=1"))
    with project.write("large.png", "").open("wb") as file:
        file.truncate(21 * 2**20)
    with pytest.raises(UsageError, match=f"line 1: .*({message})"):
        suite.check()
    assert project.calls == []


def test_a_file_with_a_secret_is_not_stored(project, provider):
    project.write("note.txt", KEY)
    with pytest.raises(UsageError, match="holds a secret"):
        make(project, name="note.txt").run()


def test_a_task_that_removes_its_file_harms_no_other_trial(project):
    agent = READS.replace("return", "read =") + "; input.path.unlink(); return read"
    summary = make(project, agent).run(repeats=2, concurrency=1)
    assert (summary.metrics["correct"].mean, (project.folder / "in/1.png").exists()) == (1, True)


def test_a_file_from_a_log_or_a_trace_stays_data(project):
    suite, foreign = make(project, "def answer(input): return input"), {"$file": "in/1.png"}
    log = project.write("log.jsonl", json.dumps({"input": foreign, "expected": foreign}))
    samecase.import_dataset(log, project.folder / "cases.jsonl", force=True)
    trace = project.write("t.json", json.dumps({"id": "t", "input": [foreign], "observations": []}))
    suite.dataset.add(trace, expected=[foreign], reason="A failure")
    assert (
        suite.run().metrics["correct"].passed,
        list(project.folder.glob(".samecase/files/*")),
    ) == (2, [])


def test_an_endpoint_gets_a_data_url(project):
    with Server(lambda request: Response(1)) as server:
        suite = make(project)
        project.edit("samecase.toml", '"agent:answer"', f'{{ url = "{server.url}" }}')
        suite.run()
    assert server.requests[0].json["input"] == f"data:image/png;base64,{ENCODED}"


@pytest.mark.parametrize(
    ("model", "name", "kind"),
    [
        ("anthropic:claude-haiku-4-5", "in/1.png", "image"),
        ("anthropic:claude-haiku-4-5", "a.pdf", "document"),
        ("openai:gpt-4o-mini", "in/1.png", "image_url"),
        ("openai:gpt-4o-mini", "a.pdf", "file"),
    ],
)
def test_a_judge_sees_images_and_pdfs(project, provider, model, name, kind):
    provider.play(Reply(arguments={"rubric": {"reasoning": "r", "verdict": "pass"}}))
    project.write("a.pdf", "").write_bytes(PNG)
    judge = f'[evaluators.j]\nuse = "judge"\nmodel = "{model}"\nrubric = "Right?"'
    assert make(project, name=name, evaluators=judge).run().metrics["j"].mean == 1
    attached = provider.requests[0].json["messages"][-1]["content"][-1]
    assert (attached["type"], ENCODED in json.dumps(attached)) == (kind, True)


def test_bytes_are_stored_once_and_travel_in_a_bundle(project, provider, tmp_path):
    agent = """
    import httpx, os
    def answer(input):
        content = [{"type": "image_url", "image_url": {"url": input.data_url()}}]
        body = {"model": "m", "messages": [{"role": "user", "content": content}]}
        httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    """
    suite = make(project, agent)
    run = suite.run(repeats=5).run
    (project.folder / "in/1.png").write_bytes(b"edited")
    suite.export(bundle := tmp_path / "b.zip")
    assert project.stored_bytes().count(ENCODED.encode()) == 1
    with zipfile.ZipFile(bundle) as archive:
        assert sum(archive.read(name).count(ENCODED.encode()) for name in archive.namelist()) == 1
    samecase.import_bundle(bundle, (copy := Project(tmp_path / "copy")).folder)
    assert copy.suite.details(run) == suite.details(run)
    assert [path.read_bytes() for path in copy.folder.glob(".samecase/files/*/*")] == [PNG]

    (stored,) = project.folder.glob(".samecase/files/*/*")
    stored.chmod(0o644), stored.write_bytes(b"damaged")
    assert "does not match its hash" in suite.store.verify().problems[0]
    suite.store.prune(keep=0)
    assert not stored.exists()


@pytest.mark.parametrize(
    ("name", "is_shown"), [("in/1.png", True), ("a.svg", False), ("a.html", False)]
)
def test_pages_show_images_and_never_svg_or_html(project, name, is_shown):
    project.write("a.svg", "<svg onload='alert(1)'/>"), project.write("a.html", "<script></script>")
    agent = 'def answer(params): return params["side"]'
    suite = make(project, agent, name, evaluators='[evaluators.e]\nuse = "equals"\nvalue = "old"')
    decision = suite.check()
    samecase.write_reports(decision, html=project.folder / "r.html", suite=suite.path)
    assert ("<img" in project.read("r.html"), ENCODED in project.read("r.html")) == (
        is_shown,
        is_shown,
    )
    hash = suite.details("candidate")[0].case.files[name]
    with viewing(project.folder) as address:
        assert ("<img" in httpx.get(f"{address}/dataset").text) == is_shown
        served = httpx.get(f"{address}/file", params={"name": name, "hash": hash})
    assert (served.content == PNG, served.status_code == 400) == (is_shown, not is_shown)


def test_a_commit_gets_todays_files_and_shows_no_change_of_contract(project):
    suite = make(project, variants="")
    project.commit()
    decision = suite.check()
    assert (decision.verdict, decision.amendments) == ("pass", [])


def test_a_task_that_writes_beside_a_file_may_hand_its_work_to_the_other_side(project):
    agent = READS.replace("return", 'input.path.with_suffix(".txt").touch(); return')
    rule = make(project, agent).check().rules[0]
    assert (rule.verdict, "the task wrote 1.txt" in rule.reason) == ("review", True)
    assert make(project).check().verdict == "pass"


def test_reading_a_database_is_no_writing_beside_it(project):
    agent = READS.replace("return", 'input.path.with_name("1.png-shm").touch(); return')
    assert make(project, agent).check().verdict == "pass"
