"""Each side has a world of its own: its build, its writes and its programs."""

import json
import sqlite3
import sys
import sysconfig
import venv
from contextlib import closing

import pytest
from support.project import Project, flat, report
from support.provider import Reply
from support.server import Response

from samecase import UsageError

BUILD = '[build]\ncommand = ["python", "build.py"]'
BUILDER = """
import json, os
if not os.path.exists("index.json"):
    json.dump(open("docs/limit.txt").read(), open("index.json", "w"))
"""
INDEXED = """
import json
def answer(input):
    called(input)
    return input if input < int(json.load(open("index.json"))) else None
"""
DETERMINISTIC = "[run]\ndeterministic = true\n"


@pytest.fixture(autouse=True)
def in_its_folder(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def commit(project, *ignored):
    project.commit()
    project.write(".gitignore", "\n".join(["calls.log", "__pycache__", ".env", *ignored]))
    project.git("rm", "-rq", "--cached", "--ignore-unmatch", *ignored or ["calls.log"])
    project.commit()


def indexed(project, tables="", agent=INDEXED, **options):
    suite = project.make(agent, 4, DETERMINISTIC + tables, variants="", **options)
    project.write("build.py", BUILDER)
    project.write("docs/limit.txt", "9")
    project.write("web/page.html", "old")
    project.write("index.json", '"9"')
    commit(project, "index.json")
    return suite


def outputs(project, decision, case="c0"):
    sides = (decision.baseline, decision.candidate)
    return [project.trial(side.run, case).trial.output for side in sides]


# [build]


@pytest.mark.sample
@pytest.mark.parametrize("stale", ['"9"', '"0"'])
def test_each_side_reads_its_own_build_and_the_users_files_stay(project, stale):
    suite = indexed(project, BUILD)
    project.write("index.json", stale)
    project.write("docs/limit.txt", "2")
    decision = suite.check()
    assert (decision.verdict, decision.metrics[0].worse) == ("block", ["c2", "c3"])
    assert decision.differences == ["docs/limit.txt"]
    assert project.read("index.json") == stale


def test_a_build_that_varies_does_not_stop_run_resume_or_dask(project):
    suite = indexed(project, BUILD)
    project.edit("build.py", ".read(), open", ".read() + str(os.getpid()), open")
    project.commit()
    project.write("index.json", '"0"')
    assert suite.run().metrics["correct"].mean == 1
    project.write("web/page.html", "new")
    assert suite.check(max_calls=3).verdict == "invalid"
    assert suite.check(resume=True).verdict == "pass"
    assert suite.check(dask="local").verdict == "pass"


def test_the_variants_of_a_sweep_share_one_build(project, tmp_path):
    suite = indexed(project, f"{BUILD}\n[params]\nsize = 0\n[matrix]\nsize = [1, 2]")
    project.write("build.py", f"{BUILDER}\nopen({str(tmp_path / 'builds')!r}, 'a').write('x')")
    project.write("index.json", '"0"')
    assert [row.verdict for row in suite.sweep().variants] == ["pass", "pass"]
    assert (tmp_path / "builds").read_text() == "x"


def test_another_build_command_is_a_change(project):
    suite = indexed(project, BUILD)
    project.edit("samecase.toml", '"build.py"', """"-c", 'open("index.json", "w").write("1")'""")
    decision = suite.check()
    assert decision.verdict == "block"
    assert "build" in decision.differences


def test_a_build_can_ask_git_for_its_version(project):
    agent = "from _version import VERSION\ndef answer(): return VERSION"
    command = """["sh", "-c", "echo VERSION = \\\\'$(git describe --tags)\\\\' > _version.py"]"""
    suite = project.make(agent, 1, f"{DETERMINISTIC}[build]\ncommand = {command}", variants="")
    project.write("_version.py", "VERSION = 'stale'")
    commit(project, "_version.py")
    project.git("tag", "v1")
    project.write("notes.txt", "")
    project.commit()
    project.git("tag", "v2")
    assert outputs(project, suite.check("git:v1", "candidate")) == ["v1", "v2"]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('["sh", "-c", "echo no $MY_API_KEY; exit 3"]', r"exit code 3.*no \[secret:MY_API_KEY\]"),
        ('["no-such-program"]', "could not start"),
        ('["sh", "-c", "echo waiting; sleep 99"]\ntimeout = 1', "Raise build.timeout.*waiting"),
        ('["python", "-c", "open(\'index.json\')"]', "(?s)looked for index.json.*`shared`"),
    ],
)
def test_a_failed_build_names_its_side(project, monkeypatch, table, said):
    monkeypatch.setenv("MY_API_KEY", "a-very-secret-value-123")
    suite = indexed(project, BUILD)
    project.edit("samecase.toml", '["python", "build.py"]', table)
    with pytest.raises(UsageError, match=said) as raised:
        suite.check()
    assert str(raised.value).startswith("candidate: its build failed.")
    project.commit()
    with pytest.raises(UsageError, match=r"git:HEAD \(\w{8}\): its build failed"):
        suite.check("git:HEAD", "candidate")
    assert project.calls == []


def test_the_change_that_adds_the_first_build_script(project):
    suite = project.make(cases=4, variants="")
    commit(project, "index.json")
    project.make(INDEXED, 4, BUILD, variants="")
    project.write("build.py", BUILDER)
    project.write("docs/limit.txt", "9")
    assert suite.check().verdict == "pass"


def test_a_stale_file_is_not_read_by_its_absolute_path(project):
    suite = indexed(project, BUILD, INDEXED.replace('open("index', 'open(HERE / "index'))
    project.write("docs/limit.txt", "2")
    with pytest.raises(UsageError, match="read today's .*index.json, and not its build's"):
        suite.check()


# Files that git ignores

READERS = {
    "data.txt": "open('data.txt').read()",
    "data.db": "__import__('sqlite3').connect('data.db').execute('SELECT * FROM t').fetchall()",
    "generated.py": "import generated",
    "by_cat.txt": "__import__('os').system('cat by_cat.txt > /dev/null')",
    "by_python.txt": "__import__('os').system(__import__('sys').executable + ' tool.py')",
}


def reader_of(project, name):
    suite = project.make(f"def answer(input):\n    {READERS[name]}\n    return input", variants="")
    project.write("tool.py", "open('by_python.txt').read()")
    if name.endswith(".db"):
        with closing(sqlite3.connect(project.folder / name)) as database:
            database.execute("CREATE TABLE t (n)")
    else:
        project.write(name, "DATA = 1")
    commit(project, name)
    return suite


@pytest.mark.parametrize("name", READERS)
@pytest.mark.slow_rows
def test_reading_an_ignored_file_is_a_review_until_it_is_shared(project, name):
    suite = reader_of(project, name)
    project.edit("agent.py", "return input", "return +input")
    decision = suite.check()
    line = f'shared = ["{name}"]'
    assert decision.verdict == "review"
    assert line in flat(report(decision))
    assert "[build]" in flat(report(decision))
    assert suite.gate().verdict == "review"
    project.write("samecase.toml", f"{line}\n{project.read('samecase.toml')}")
    assert suite.check().verdict == "pass"


def test_an_ignored_file_does_not_matter_if_the_sides_have_the_same_files(project):
    suite = reader_of(project, "generated.py")
    project.write("README.md", "Hello")
    project.edit("agent.py", "return input", "return input  # A comment")
    assert suite.check().verdict == "pass"


def test_a_file_that_the_build_does_not_make_is_asked_for(project):
    agent = f"{INDEXED}\ntry:\n    open('model.bin')\nexcept OSError:\n    pass"
    suite = indexed(project, BUILD, agent)
    project.write("model.bin", "weights")
    commit(project, "index.json", "model.bin")
    project.write("docs/limit.txt", "8")
    assert 'shared = ["model.bin"]' in suite.check().causes[0].reason
    project.write("samecase.toml", f'shared = ["*.bin"]\n{project.read("samecase.toml")}')
    assert suite.check().verdict == "pass"


# What a side writes

CACHING = """
import os
def answer(input, params):
    open(".env").read()
    open("cache/log.txt", "a").write("x")
    if not os.path.exists(path := f"cache/{input}"):
        pathlib.Path(path).write_text(str(input + params.get("error", 0) + 0))
    return int(open(path).read())
"""


@pytest.mark.parametrize("sides", [(), ("one", "other")])
def test_a_cache_answers_only_the_side_that_filled_it(project, sides):
    variants = "[variants.one]\n[variants.other]\nerror = 1" if sides else ""
    suite = project.make(CACHING, 4, DETERMINISTIC, variants=variants)
    project.write("cache/log.txt", "mine")
    commit(project, "cache")
    project.write(".env", "")
    if not sides:
        project.edit("agent.py", "+ 0", "- 0")
        assert suite.check().verdict == "pass"
        project.edit("agent.py", "- 0", "- 1")
    assert suite.check(*sides).metrics[0].worse == ["c0", "c1", "c2", "c3"]
    assert [(p.name, p.read_text()) for p in project.folder.glob("cache/*")] == [
        ("log.txt", "mine")
    ]


def test_what_is_too_large_to_copy_is_copied_before_it_is_written(project, monkeypatch):
    monkeypatch.setattr("samecase.checkout.copying._MOST_FILES", 0)
    monkeypatch.setattr("samecase.checkout.copying._MOST_BYTES", 0)
    agent = """
import os, sqlite3
def answer():
    database = sqlite3.connect("data/shop.db", isolation_level=None)
    database.execute("INSERT INTO t VALUES (1)")
    os.path.exists("data/old.txt") and os.remove("data/old.txt")
    return database.execute("SELECT count(*) FROM t").fetchone()[0]
"""
    suite = project.make(agent, 1, DETERMINISTIC, variants="")
    project.write("data/old.txt", "")
    with closing(sqlite3.connect(project.folder / "data/shop.db")) as database:
        database.execute("CREATE TABLE t (n)")
    commit(project, "data")
    before = {path: path.read_bytes() for path in project.folder.glob("data/*")}
    assert outputs(project, suite.check()) == [1, 1]
    assert {path: path.read_bytes() for path in project.folder.glob("data/*")} == before


def test_an_evaluator_can_open_the_file_that_its_side_wrote(project):
    agent = """
def answer():
    (path := pathlib.Path("report.txt").resolve()).write_text("good")
    return str(path)
"""
    checks = "def fine(output): return open(output).read() == 'good'"
    evaluators = '[evaluators.fine]\nuse = "checks:fine"'
    suite = project.make(agent, 1, DETERMINISTIC, variants="", evaluators=evaluators, checks=checks)
    project.commit()
    project.edit("agent.py", "good", "bad")
    row = suite.check().metrics[0]
    assert (row.baseline, row.candidate) == (1, 0)


def test_the_neighbours_of_the_repository_are_still_there(project):
    (project.folder.parent / "data.txt").write_text("near")
    suite = project.make("def answer(): return open('../data.txt').read()", 1, variants="")
    project.commit()
    assert outputs(project, suite.check()) == ["near", "near"]


def test_a_side_has_a_repository_of_its_own(project):
    agent = """
import subprocess
def answer():
    subprocess.run(["git", "tag", "mine"])
    subprocess.run(["git", "push", "origin", "--tags"])
    return subprocess.check_output(["git", "tag"], text=True).split()
"""
    suite = project.make(agent, 1, DETERMINISTIC, variants="")
    project.commit()
    assert outputs(project, suite.check()) == [["mine"], ["mine"]]
    assert project.git("tag") == ""


# The programs that a side starts


def test_a_program_can_open_the_file_of_a_case(project):
    agent = """
import subprocess
def answer(input): return subprocess.check_output(["cat", input.path], text=True)
"""
    cases = [{"id": "c0", "input": {"$file": "note.txt"}, "expected_output": "text"}]
    suite = project.make(agent, cases, DETERMINISTIC, keys="files = true", variants="")
    project.write("note.txt", "text")
    project.commit()
    assert outputs(project, suite.check()) == ["text", "text"]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    return folder


@pytest.mark.parametrize("install", ["path", "finder"])
@pytest.mark.parametrize(
    "command",
    ["[PYTHON, '-m', 'shop.server']", "[SCRIPT]", "[PYTHON, str(HERE / 'src/shop/server.py')]"],
)
def test_a_program_runs_its_sides_code_with_few_variables(project, environment, install, command):
    python, script = environment / "bin/python", environment / "bin/shop"
    script.write_text(f"#!{python}\nimport shop.server")
    script.chmod(0o755)
    site = Project(environment / sysconfig.get_path("purelib", vars={"base": "."}))
    site.write("shop.pth", str(project.folder / "src") if install == "path" else "import finder")
    finder = f"""
        import sys, importlib.util
        class Finder:
            def find_spec(name, path=None, target=None):
                file = {str(project.folder / "src/shop/__init__.py")!r}
                return importlib.util.spec_from_file_location(name, file) if name == "shop" else None
        sys.meta_path.append(Finder)
    """
    site.write("finder.py", finder)
    agent = f"""
import subprocess
PYTHON, SCRIPT = {str(python)!r}, {str(script)!r}
def answer(): return subprocess.check_output({command}, env={{"HOME": "/"}}, text=True).split()
"""
    suite = project.make(agent, 1, DETERMINISTIC, variants="")
    project.write("src/shop/__init__.py", "")
    project.write("src/shop/server.py", "print('old', hash('text'), open('prices.txt').read())")
    project.write("prices.txt", "1")
    project.commit()
    project.edit("src/shop/server.py", "old", "new")
    project.write("prices.txt", "2")
    decision = suite.check()
    before, after = outputs(project, decision)
    assert (before, after) == (["old", before[1], "1"], ["new", before[1], "2"])
    assert decision.differences == ["prices.txt", "src/shop/server.py"]


def test_the_users_own_sitecustomize_still_runs(project, tmp_path):
    Project(tmp_path / "site").write("sitecustomize.py", "MARK = 'mine'")
    project.make("import sitecustomize\ndef answer(): return sitecustomize.MARK", 1)
    project.cli("check", env={"PYTHONPATH": str(tmp_path / "site")})
    assert project.trial("candidate", "c0").trial.output == "mine"


# No difference is samecase's own


def test_one_hash_seed_for_every_side_and_command(project, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    suite = project.make("def answer(): return hash('text')", 1, DETERMINISTIC)
    seen = {*outputs(project, suite.check()), *outputs(project, suite.check())}
    project.cli("run")
    assert seen == {project.trial("candidate", "c0").trial.output}
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    (own,) = set(outputs(project, suite.check()))
    assert own not in seen


@pytest.mark.parametrize("is_command", [False, True])
def test_the_temporary_folder_is_in_no_output(project, is_command):
    suite = project.make("import os\ndef answer(): return [os.getcwd(), __file__]", 1, variants="")
    if is_command:
        command = [sys.executable, "-c", "import agent, json; print(json.dumps(agent.answer()))"]
        project.edit("samecase.toml", '"agent:answer"', f"{{ command = {json.dumps(command)} }}")
        project.write("samecase.toml", f'sources = ["agent.py"]\n{project.read("samecase.toml")}')
    project.commit()
    decision = project.cli("check", "--json").json
    expected = [str(project.folder), str(project.folder / "agent.py")]
    for side in ("baseline", "candidate"):
        assert suite.details(decision[side]["run"], "c0")[0].trials[0].trial.output == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.slow_rows
def test_a_reply_about_a_path_is_shared_and_leads_to_each_sides_file(project, provider, stream):
    def repeat(body):
        path = body["messages"][0]["content"]
        if not stream:
            return Reply(path)
        choices = [{"delta": {"content": path[at : at + 5]}} for at in range(0, len(path), 5)]
        choices.append({"delta": {}, "finish_reason": "stop"})
        events = [json.dumps({"object": "chat.completion.chunk", "choices": [c]}) for c in choices]
        text = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        return Response(text.encode(), headers={"content-type": "text/event-stream"})

    provider.script = repeat
    agent = f"""
from openai import OpenAI
def answer():
    messages = [{{"role": "user", "content": str(pathlib.Path("data.txt").resolve())}}]
    reply = OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages, stream={stream})
    if {stream}:
        path = "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    else:
        path = reply.choices[0].message.content
    return [path == messages[0]["content"], open(path).read()]
"""
    suite = project.make(agent, 1, DETERMINISTIC, variants="")
    project.write("data.txt", "old")
    project.commit()
    project.write("data.txt", "new")
    decision = suite.check()
    assert outputs(project, decision) == [[True, "old"], [True, "new"]]
    assert decision.reach.startswith("0 of 1 case sent a different request")


# unrelated

UNRELATED = 'unrelated = ["web/", "**/*.rst"]'


def test_a_change_of_only_unrelated_files_passes_with_no_attempt(project, tmp_path):
    indexed(project, '[build]\ncommand = ["false"]', keys=UNRELATED)
    project.write("web/page.html", "new")
    project.write("docs/deep/guide.rst", "new")
    done = project.cli("check", "--json")
    assert (done.code, done.json["calls"], project.calls) == (0, 0, [])
    assert done.json["unrelated"] == ["docs/deep/guide.rst", "web/page.html"]
    for command in (["check"], ["check", "--resume"], ["gate"]):
        done = project.cli(*command, "--html", tmp_path / "report.html")
        assert (done.code, "only files under `unrelated`" in flat(done.out)) == (0, True)
        assert "only unrelated files" in (tmp_path / "report.html").read_text()


def test_two_variants_need_no_attempt_for_an_unrelated_change_unless_they_are_named(project):
    suite = project.make(keys=UNRELATED)
    project.commit()
    project.write("web/README.md", "new")
    assert suite.check().unrelated == ["web/README.md"]
    assert suite.check("baseline", "candidate").calls > 0


def test_shards_skip_an_unrelated_change_too(project, tmp_path):
    suite = indexed(project, keys=UNRELATED)
    project.write("web/page.html", "new")
    for shard in ("1/2", "2/2"):
        assert project.cli("check", "--shard", shard).code == 0
    assert project.cli("export", tmp_path / "shards.zip").code == 0
    assert project.cli("merge", tmp_path / "shards.zip").code == 0
    assert (suite.check(resume=True).verdict, project.calls) == ("pass", [])


@pytest.mark.parametrize("other", ["nothing", "a new file", "a new entry", "a new case"])
@pytest.mark.slow_rows
def test_nothing_else_skips_attempts(project, other):
    suite = indexed(project, BUILD, keys=UNRELATED)
    if other != "nothing":
        project.write("web/page.html", "new")
    if other in ("a new file", "a new entry"):
        project.write("notes/a.txt", "")
    if other == "a new entry":
        project.edit("samecase.toml", '"web/"', '"web/", "notes/"')
    if other == "a new case":
        project.edit("cases.jsonl", "c3", "c4")
    decision = suite.check()
    assert (decision.verdict, decision.unrelated, decision.calls > 0) == ("pass", [], True)
    if other == "a new entry":
        assert list(map(str, decision.amendments)) == ["settings unrelated loosened (notes/ added)"]


@pytest.mark.parametrize(
    ("entry", "who"),
    [
        (".", "the suite uses"),
        ("*.toml", "samecase.toml, which the suite uses"),
        ("cases.jsonl", "the suite uses"),
        ("checks.py", "the suite uses"),
        ("samecase-ledger/", "is the ledger"),
        ("build.py", "the agent uses"),
        ("docs/", "docs/limit.txt, which the build reads"),
        ("web/", "web/page.html, which the task reads"),
    ],
)
def test_unrelated_cannot_cover_what_is_used(project, entry, who):
    suite = indexed(
        project,
        BUILD,
        f"{INDEXED}\n__import__('os').system('cat web/* > /dev/null')",
        keys=f'unrelated = ["{entry}"]',
        evaluators='[evaluators.fine]\nuse = "checks:fine"',
        checks="def fine(output): return True",
    )
    with pytest.raises(UsageError, match=f"unrelated: .* covers .*{who}"):
        suite.check()


def test_shared_and_unrelated_are_part_of_the_contract(project):
    suite = project.make()
    suite.record(reason="first", by="me")
    project.write("samecase.toml", f'shared = ["models/"]\n{project.read("samecase.toml")}')
    with pytest.raises(UsageError, match=r"shared loosened \(models/ added\)"):
        suite.check(locked=True)
