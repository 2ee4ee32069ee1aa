"""One damaged row costs only itself, and is never the cause of a pass."""

import sqlite3
import zipfile
from contextlib import closing, suppress

import pytest
from released.releases import DESK
from support.project import Project, flat
from support.viewer import get, viewing

import samecase
from samecase import UsageError

pytestmark = pytest.mark.one_process

AGENT = """
def answer(input, params):
    is_wrong = params["side"] == "new" and input == 1 and (HERE / "broken").exists()
    return "wrong " * 300 if is_wrong else input
"""
VERIFY = "samecase store verify"
TRIAL = "run = :run AND case_id = 'c1' AND number = 0"
DAMAGE = {
    "trace": (f"UPDATE trials SET traces = substr(traces, 1, 20) WHERE {TRIAL}", "run {run}, case c1"),
    "trial": (f"UPDATE trials SET trial = substr(trial, 1, 20) WHERE {TRIAL}", "run {run}, case c1"),
    "no text": (f"UPDATE trials SET trial = CAST(x'ff' AS TEXT) WHERE {TRIAL}", "run {run}, case c1"),
    "lost trial": (f"DELETE FROM trials WHERE {TRIAL}", "run {run}, case c1"),
    "moved trial": (f"UPDATE trials SET case_id = 'c9' WHERE {TRIAL}", "run {run}, case c9"),
    "reruns": ("UPDATE trials SET trial = x'00' WHERE run = :run AND number > 0", "c1, trial 1"),
    "long text": ("UPDATE blobs SET data = CAST('\"other\"' AS BLOB)", "run {run}, case c1"),
    "lost text": ("DELETE FROM blobs", "run {run}, case c1"),
    "run": ("UPDATE runs SET manifest = x'7801' WHERE id = :run", "run {run}"),
    "lost run": ("DELETE FROM runs WHERE id = :run", "run {run}"),
    "check": ("UPDATE checks SET record = x'00' WHERE id = :check", "check {check}"),
    "verdict": ("UPDATE checks SET decision = x'00' WHERE id = :check", "verdict of check {check}"),
    "lost verdict": ("UPDATE checks SET decision = NULL WHERE id = :check", "check {check}"),
}  # fmt: skip


def damage(project, statement, **values):
    with closing(sqlite3.connect(project.folder / ".samecase/store.sqlite")) as db, db:
        assert db.execute(statement, values).rowcount


def imported(project):
    exported = project.suite.export(project.folder / "all.zip")
    copy = Project(project.folder.with_name("copy"))
    samecase.import_bundle(exported.file, copy.folder)
    assert copy.suite.store.verify().problems == []
    return copy, "\n".join(exported.left_out)


@pytest.fixture
def ids(project):
    """Of a blocked check, which follows one that passed."""
    suite = project.make(
        AGENT, tables='[rules.holds]\nmetric = "correct"\nrequire = "no_regression"'
    )
    passed = suite.check()
    project.write("broken", "")
    blocked = suite.check()
    assert (passed.verdict, blocked.verdict) == ("pass", "block")
    runs = {"run": blocked.candidate.run, "baseline": blocked.baseline.run}
    return runs | {"check": blocked.check, "passed": passed.check}


@pytest.mark.parametrize("kind", DAMAGE)
def test_the_rest_is_exported_and_no_pass_takes_the_place_of_a_block(project, ids, kind):
    statement, place = DAMAGE[kind]
    damage(project, statement, **ids)
    copy, left_out = imported(project)
    assert place.format(**ids) in left_out
    assert VERIFY in left_out
    assert len(copy.suite.details(ids["baseline"])) == 4
    for sides in ((), ("baseline", "candidate"), (ids["baseline"], ids["run"])):
        with suppress(UsageError):
            assert copy.suite.gate(*sides).verdict != "pass", sides
    if kind not in ("run", "lost run", "check"):
        assert copy.suite.gate(ids["passed"]).verdict == "pass"
    (project.folder / "broken").unlink()
    assert copy.suite.check().verdict == "pass"


@pytest.mark.parametrize("table", ["runs SET manifest", "checks SET record"])
def test_damage_to_an_earlier_check_leaves_a_later_pass(project, table):
    suite = project.make()
    suite.check()
    suite.check()
    name = table.split()[0]
    damage(project, f"UPDATE {table} = x'00' WHERE rowid = (SELECT min(rowid) FROM {name})")
    assert imported(project)[0].suite.gate().verdict == "pass"


@pytest.mark.parametrize("kind", ["trace", "trial", "long text", "run", "check", "verdict"])
def test_other_commands_answer_or_name_the_damage(project, ids, kind):
    statement, place = DAMAGE[kind]
    damage(project, statement, **ids)
    suite, named = project.suite, []
    calls = [suite.gate, suite.runs, suite.review.queue, lambda: suite.details(ids["run"], "c1")]
    calls += [lambda: suite.compare("baseline", "candidate"), lambda: suite.score(ids["run"])]
    calls += [lambda: suite.check(resume=True), lambda: suite.store.prune(keep=2)]
    for call in calls:
        try:
            call()
        except UsageError as error:
            named.append(str(error))
    assert named
    assert all(VERIFY in message for message in named), named
    assert any(place.format(**ids) in message for message in named), named


@pytest.mark.parametrize("kind", ["trace", "trial", "long text", "run", "check", "verdict"])
def test_the_viewer_shows_a_page_or_names_the_damage(project, ids, kind):
    damage(project, DAMAGE[kind][0], **ids)
    query = {"run": [ids["baseline"], ids["run"]], "case": "c1"}
    with viewing(project.folder) as address:
        pages = [get(address, path, **query) for path in ("/compare", "/cases", "/trace")]
        pages += [get(address, "/"), get(address, "/review")]
    assert all(page.status == 200 or VERIFY in page.text for page in pages)
    assert any(VERIFY in page.text for page in pages)


def test_the_command_line_exits_with_4_and_still_exports(project, ids):
    damage(project, DAMAGE["trace"][0], **ids)
    for command in (["show", ids["run"], "c1"], ["gate", "--html", "report.html"]):
        done = project.cli(*command)
        assert done.code == 4
        assert f"run {ids['run']}, case c1" in done.err
        assert VERIFY in done.err
    done = project.cli("export", "all.zip")
    assert done.code == 0
    assert f"run {ids['run']}, case c1" in flat(done.out)


def test_a_runs_table_has_no_score_for_a_damaged_trial(project, ids):
    damage(project, DAMAGE["trial"][0], **ids)
    damage(project, "UPDATE runs SET manifest = x'00' WHERE rowid = 1")
    old, new = project.folder / "old.csv", project.folder / "new.csv"
    assert project.suite.export(old, run=ids["baseline"]).left_out == []
    exported = project.suite.export(new, run=ids["run"])
    assert exported.count == 4
    assert f"run {ids['run']}, case c1" in exported.left_out[0]
    assert samecase.gate_files(old, new, deterministic=True).verdict != "pass"


@pytest.mark.parametrize("statement", ["UPDATE datasets SET cases = x'00'", "DELETE FROM datasets"])
def test_damaged_cases_are_taken_from_the_suite_while_it_has_them(project, ids, statement):
    damage(project, statement)
    copy, left_out = imported(project)
    assert left_out == ""
    assert copy.suite.gate().verdict == "block"
    project.cases([{"id": "other", "input": 1}])
    exported = project.suite.export(project.folder / "later.zip")
    assert exported.count == 0
    assert f"run {ids['run']}, dataset" in "\n".join(exported.left_out)


def test_a_damaged_file_prompt_label_and_sweep_are_named(tmp_path):
    project = DESK.with_store(tmp_path)
    (stored,) = project.folder.glob(".samecase/files/*/cups.txt")
    stored.chmod(0o644)
    stored.write_text("damaged")
    project.write("receipts/cups.txt", "A later receipt")
    damage(project, "UPDATE prompts SET text = x'00' WHERE version = 2")
    damage(project, "UPDATE records SET value = x'00' WHERE kind = 'sweep' OR key LIKE '%欧阳%'")
    copy, left_out = imported(project)
    for place in ("the file receipts/cups.txt", "version 2 of the prompt", "the sweep", "欧阳"):
        assert place in left_out
    with zipfile.ZipFile(project.folder / "all.zip") as bundle:
        assert len(bundle.read("labels.jsonl").splitlines()) == 5
    assert copy.suite.gate(*DESK.runs_of("broken")).verdict == "block"


def test_a_damaged_page_of_the_file_costs_only_its_trials(project):
    project.make("def answer(input): return f'output {input:03}'", 100).run()
    store = project.folder / ".samecase/store.sqlite"
    data = bytearray(store.read_bytes())
    page = data.rindex(b'"output":"output 050"') // 4096 * 4096
    data[page : page + 4096] = bytes(4096)
    store.write_bytes(data)
    copy, left_out = imported(project)
    assert "case c50" in left_out
    assert 80 < copy.suite.runs()[0].trials < 100
