import csv
import hashlib
import json
import sqlite3
import zipfile
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from released.releases import DESK
from support.project import Project, echo_cases

import samecase
from samecase import UsageError

pytestmark = pytest.mark.one_process

AGENT = """
from helper import WRONG
def answer(input, params):
    called("agent")
    return "=错" if params["side"] == "new" and input in WRONG else input
"""


def checked(project, wrong=(1,), cases=4):
    project.write("helper.py", f"WRONG = {list(wrong)}")
    project.write("prompts/v1.md", "提示词")
    tables = '[params]\nprompt = { file = "prompts/v1.md" }\n[evaluators.own]\nuse = "checks:own"'
    suite = project.make(
        AGENT, cases, tables, checks="called('import')\ndef own(output): return True"
    )
    suite.record("begin")
    decision = suite.check()
    suite.export(project.folder.parent / "all.zip")
    return decision, project.folder.parent / "all.zip"


def figures(decision):
    whole = decision.to_dict()
    return {
        key: whole[key]
        for key in ("verdict", "conditions", "rules", "metrics", "flips", "departures")
    }


@pytest.mark.sample
def test_a_bundle_gives_the_same_verdict_with_no_code_run_and_can_be_run_again(project, tmp_path):
    decision, bundle = checked(project)
    calls, copy = project.calls, Project(tmp_path / "copy")
    assert copy.cli("import", bundle).code == 0
    gated = copy.cli("gate", "baseline", "candidate", "--json")
    assert (gated.code, gated.json["conditions"], project.calls) == (1, decision.conditions, calls)
    assert copy.trial("candidate", "c1") == project.trial("candidate", "c1")
    assert copy.cli("check", "--locked").code == 1
    assert samecase.import_bundle(bundle, copy.folder).known_runs == 2
    with zipfile.ZipFile(bundle) as archive:
        assert "提示词" in archive.read("prompts.jsonl").decode()


@pytest.mark.slow
@settings(max_examples=8)
@given(st.sets(st.integers(0, 5)), st.lists(st.text(max_size=5), min_size=6, max_size=6))
def test_any_bundle_keeps_its_verdict(tmp_path_factory, wrong, texts):
    folder = tmp_path_factory.mktemp("bundle")
    cases = [case | {"context": text} for case, text in zip(echo_cases(6), texts, strict=True)]
    decision, bundle = checked(Project(folder / "a"), wrong, cases)
    suite = samecase.Suite(samecase.import_bundle(bundle, folder / "b").suite)
    assert figures(suite.gate("baseline", "candidate")) == figures(decision)


def rewritten(bundle, changes, *, reseal):
    with zipfile.ZipFile(bundle) as archive:
        files = {name: archive.read(name) for name in archive.namelist()} | changes
    index = json.loads(files.pop("bundle.json"))
    if reseal:
        index["files"] = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, data in (files | {"bundle.json": json.dumps(index)}).items():
            archive.writestr(name, data)


@pytest.mark.parametrize(
    ("changes", "reseal", "said"),
    [
        ({"project/agent.py": b"other"}, False, "does not match its checksum"),
        ({"project/extra.py": b""}, False, "not those that"),
        ({"project/../outside": b""}, True, "no place for a file"),
        ({"project//outside": b""}, True, "no place for a file"),
        ({"project/.git/config": b""}, True, "no place for a file"),
        ({"runs.jsonl": b"{}"}, True, "damaged"),
        ({"bundle.json": b'{"format": 99}'}, False, "Upgrade samecase"),
    ],
)
def test_a_damaged_bundle_is_refused_whole(project, tmp_path, changes, reseal, said):
    _, bundle = checked(project, wrong=())
    rewritten(bundle, changes, reseal=reseal)
    with pytest.raises(UsageError, match=said):
        samecase.import_bundle(bundle, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_a_cut_off_bundle_is_refused(project, tmp_path):
    _, bundle = checked(project, wrong=())
    bundle.write_bytes(bundle.read_bytes()[:-100])
    with pytest.raises(UsageError, match="damaged"):
        samecase.import_bundle(bundle, tmp_path / "copy")


def test_importing_replaces_no_file_and_follows_no_link(project, tmp_path):
    _, bundle = checked(project, wrong=())
    copy = Project(tmp_path / "copy")
    copy.write("helper.py", "mine")
    (tmp_path / "elsewhere").mkdir()
    (copy.folder / "prompts").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UsageError, match=r"would replace .*helper\.py.*v1\.md"):
        samecase.import_bundle(bundle, copy.folder)
    assert sorted(path.name for path in copy.folder.iterdir()) == ["helper.py", "prompts"]


def test_a_secret_in_the_suite_stays_out_of_the_bundle(project):
    project.make(tables='[params]\napi_key = "very-secret-value"').run()
    assert project.suite.export(project.folder / "a.zip").left_out == [
        "a secret in samecase.toml, which has a mask in its place"
    ]
    with zipfile.ZipFile(project.folder / "a.zip") as archive:
        assert not any(b"very-secret" in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_run_exports_as_a_results_file_with_formulas_inert(project, suffix):
    checked(project, cases=echo_cases(4, metadata={"kind": "a"}))
    old, new = (project.folder / f"{side}.{suffix}" for side in ("old", "new"))
    project.suite.export(old, run="baseline")
    project.suite.export(new, run="candidate")
    assert samecase.gate_files(old, new, by="kind", deterministic=True).verdict == "block"
    if suffix == "csv":
        with new.open(encoding="utf-8-sig") as file:
            assert list(csv.DictReader(file))[1]["output"] == "'=错"


def test_labels_and_sweeps_travel(tmp_path):
    bundle = DESK.with_store(tmp_path).suite.export(tmp_path / "all.zip").file
    copy = Project(tmp_path / "copy")
    assert "Added 8 labels" in copy.cli("import", bundle).out
    agreement = copy.suite.judge.calibrate(run=DESK.runs_of("candidate")[1]).to_dict()
    released = DESK.outputs["judge calibrate"]["json"]
    for key in ("labels", "confusion", "people"):
        assert agreement[key] == released[key]
    assert copy.suite.sweep(resume=True).sweep == DESK.outputs["sweep"]["json"]["sweep"]
    again = samecase.import_bundle(bundle, copy.folder)
    assert (again.labels, again.left_out) == (0, [])


def test_an_import_adds_labels_and_replaces_none(tmp_path):
    project = DESK.with_store(tmp_path)
    bundle = project.suite.export(tmp_path / "all.zip").file
    with closing(sqlite3.connect(project.folder / ".samecase/store.sqlite")) as db, db:
        db.execute("DELETE FROM records WHERE key LIKE '%欧阳%'")
        db.execute(
            "UPDATE records SET value = CAST(json_set(CAST(value AS TEXT), '$.human', 'pass') AS BLOB) "
            "WHERE kind = 'label' AND json_extract(CAST(value AS TEXT), '$.case') = 'chat'"
        )
    result = samecase.import_bundle(bundle, project.folder)
    assert result.labels == 3
    assert result.left_out == [
        "the label 'fail' that Mei gave to chat for polite: the store keeps their label 'pass'"
    ]
    assert project.suite.judge.calibrate().confusion["pass"]["pass"] == 3


def test_a_bundle_with_a_bad_label_is_refused_whole(project, tmp_path):
    _, bundle = checked(project, wrong=())
    rewritten(bundle, {"labels.jsonl": b'{"key": "k", "value": {}}'}, reseal=True)
    with pytest.raises(UsageError, match="damaged"):
        samecase.import_bundle(bundle, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
