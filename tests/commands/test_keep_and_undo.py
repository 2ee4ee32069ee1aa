"""`--keep` writes all or nothing, and only what may be committed. `review undo` takes it back."""

import json
import re
import shlex
import shutil
import signal
import stat

import pytest
from support.project import Project, flat

import samecase
from samecase import UsageError

pytestmark = pytest.mark.one_process

MEI = {"reason": "Billing is right", "by": "Mei"}
CASES = [{"id": f"c{n}", "input": n} for n in range(4)]
BILLING = {"route": "billing"}


def rerouted(project, cases=CASES, new=BILLING, evaluators=""):
    """A check in which c0 and c1 give a new output. Gives their group."""
    agent = f"""
    def answer(input, params):
        number = input["n"] if isinstance(input, dict) else input
        return {new!r} if params["side"] == "new" and number < 2 else {{"route": "cards"}}
    """
    suite = project.make(agent, cases, "[run]\ndeterministic = true", evaluators=evaluators)
    suite.record("The first cases", by="Li")
    assert suite.check().verdict == "review"
    return suite.review.queue().items[0].groups[0].group


def expected(project):
    cases = map(json.loads, project.read("cases.jsonl").splitlines())
    return {case["id"]: case["expected_output"] for case in cases if "expected_output" in case}


def ledger(project):
    return sorted(path.name for path in (project.folder / "samecase-ledger").iterdir())


def awaited(project):
    return [case.case for item in project.suite.review.queue().items for case in item.cases]


def expect(project, **values):
    project.cases(
        [c | ({"expected_output": values[c["id"]]} if c["id"] in values else {}) for c in CASES]
    )


SAME = '[evaluators.same]\nuse = "same_as_baseline"'
OLD = [case | {"expected_output": {"route": "refund", "tone": "kind"}} for case in CASES]


def test_the_printed_command_takes_back_a_committed_decision_and_its_expectations(project):
    group = rerouted(project)
    before = project.read("cases.jsonl")
    said = project.cli(
        "review", "approve", "--group", group, "--keep", "--reason", "So", "--by", "Mei"
    )
    assert (expected(project), awaited(project)) == ({"c0": BILLING, "c1": BILLING}, [])
    project.commit()
    project.git("switch", "-c", "correction")

    command = shlex.split(re.search("To take it back: samecase (.*)", said.out)[1])
    done = project.cli(*command)
    assert (done.code, "Taken back: Mei approved outputs on c0, c1: So" in done.out) == (0, True)
    assert (project.read("cases.jsonl"), awaited(project)) == (before, ["c0", "c1"])
    assert project.suite.check("baseline", "candidate", locked=True).verdict == "review"
    assert "taken back already" in project.cli(*command).err


def test_after_an_undo_the_earlier_decision_stands_again(project):
    rerouted(project)
    review = project.suite.review
    review.reject("c0", **MEI)
    review.approve("c0", **MEI)
    assert review.approve("c1", **MEI).verdict == "pass"
    assert review.undo("c0").queue.verdict == "block"
    assert review.undo().undone.startswith("Mei approved outputs on c1")
    review.undo()
    assert awaited(project) == ["c0", "c1"]
    for which in (None, "c0", ""):
        with pytest.raises(UsageError, match="[Nn]o decision"):
            review.undo(which)


def test_only_entries_with_new_fields_have_format_3(project):
    rerouted(project)
    review = project.suite.review
    results = review.approve("c0", **MEI), review.approve("c1", keep=True, **MEI), review.undo()
    entries = [json.loads(project.read(file)) for result in results for file in result.entries]
    assert [(entry["kind"], entry["format"], "kept" in entry) for entry in entries] == [
        ("review", 3, False),
        ("review", 3, True),
        ("record", 1, False),
        ("undo", 3, False),
        ("record", 1, False),
    ]


@pytest.mark.parametrize("source", ["store", "git", None])
def test_undo_finds_the_earlier_expectation_and_leaves_one_that_was_edited(project, source):
    group = rerouted(project, OLD, evaluators=SAME)
    if source == "git":
        project.commit()
    project.suite.review.approve(group=group, keep=True, **MEI)
    if source == "git":
        project.commit()
    if source != "store":
        shutil.rmtree(project.folder / ".samecase")
    kept = expected(project)
    expect(project, **kept | {"c1": "by hand"})

    notes = " ".join(project.suite.review.undo().notes)
    assert expected(project)["c0"] == (OLD[0]["expected_output"] if source else kept["c0"])
    assert (expected(project)["c1"], "c1 was edited since" in notes) == ("by hand", True)
    assert ("earlier expectation of c0" in notes) == (source is None)


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("Card 4111 1111 1111 1111", "personal data (card)"),
        ({"phone": "0912345678"}, "personal data (phone)"),
        ({"maria@example.com": 1}, "personal data (email)"),
        ("Use [credential]", "a secret or its mask"),
        ("Use 7f3k9q2m8x4z1", "a secret or its mask"),
    ],
)
def test_personal_data_and_masks_are_not_kept(project, monkeypatch, output, said):
    monkeypatch.setenv("SHOP_TOKEN", "7f3k9q2m8x4z1")
    group = rerouted(project, new={"route": output})
    before = project.read("cases.jsonl"), ledger(project)
    with pytest.raises(UsageError, match=re.escape(f"c0, c1 has {said}")):
        project.suite.review.approve(group=group, keep=True, **MEI)
    assert (project.read("cases.jsonl"), ledger(project)) == before
    assert project.suite.review.approve(group=group, **MEI).verdict == "pass"


def test_an_address_that_the_case_holds_already_is_kept(project):
    cases = [case | {"context": "I am maria@example.com"} for case in CASES]
    rerouted(project, cases, new={"route": "maria@example.com"})
    project.suite.review.approve("c0", keep=True, **MEI)
    assert expected(project) == {"c0": {"route": "maria@example.com"}}


def test_the_ledgers_example_of_an_output_goes_by_its_fields(project):
    agent = """
    def answer(input, params):
        return input if params["side"] == "old" else {"password": "hunter two", "n": called(input)}
    """
    rule = '[rules.holds]\nmetric = "correct"\nrequire = "no_regression"\non_fail = "review"'
    assert project.make(agent, 2, rule).check().verdict == "review"
    entry = project.read(project.suite.review.approve(**MEI).entries[0])
    assert ("password" in entry, "hunter" in entry) == (True, False)


@pytest.mark.parametrize("newer", [{"route": "fraud"}, "fraud"])
def test_a_newer_expectation_is_not_overwritten(project, newer):
    group = rerouted(project)
    expect(project, c1=newer)
    with pytest.raises(UsageError, match="expectation of c1 has changed"):
        project.suite.review.approve(group=group, keep=True, **MEI)
    assert (expected(project), awaited(project)) == ({"c1": newer}, ["c0", "c1"])


def test_a_newer_expectation_that_is_not_in_the_way_stays(project):
    group = rerouted(project)
    expect(project, c0=BILLING, c1={"tone": "kind"})
    project.suite.review.approve(group=group, keep=True, **MEI)
    assert expected(project) == {"c0": BILLING, "c1": {"tone": "kind"} | BILLING}
    project.suite.review.undo()
    assert expected(project) == {"c0": BILLING, "c1": {"tone": "kind"}}


def test_only_its_author_replaces_what_was_kept(project):
    rerouted(project)
    review = project.suite.review
    review.approve("c0", keep=True, **MEI)
    with pytest.raises(UsageError, match="would be overwritten"):
        review.reject("c0", keep=True, reason="No", by="Li")
    review.reject("c0", keep=True, **MEI)
    assert expected(project) == {"c0": {"route": "cards"}}
    review.undo()
    assert expected(project) == {"c0": BILLING}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_rewritten_file_keeps_its_mode_and_its_link(project, tmp_path, mode):
    rerouted(project)
    link, real = project.folder / "cases.jsonl", tmp_path / "real.jsonl"
    link.rename(real)
    link.symlink_to(real)
    export = project.write("export.jsonl", "")
    for path in (real, export):
        path.chmod(mode)
    project.suite.review.approve("c0", keep=True, **MEI)
    project.suite.dataset.export(export, force=True)
    assert (link.is_symlink(), expected(project)) == (True, {"c0": BILLING})
    assert [stat.S_IMODE(path.stat().st_mode) for path in (real, export)] == [mode, mode]


def keep(group):
    return "review", "approve", "--group", group, "--keep", "--reason", "So", "--by", "Mei"


def test_a_full_disk_writes_neither_and_the_same_command_works_later(project):
    cases = [{"id": f"c{n}", "input": {"n": n, "text": "word " * 60_000}} for n in range(4)]
    group, before = rerouted(project, cases), ledger(project)
    done = project.cli(*keep(group), room=1_000_000)
    assert (done.code, ledger(project), expected(project)) == (4, before, {})
    assert re.search("cases.jsonl.*run the command again", flat(done.err))
    assert project.cli(*keep(group)).code == 0
    assert list(expected(project)) == ["c0", "c1"]


# Sends the process a signal just before it puts its Nth file in place.
STOPPER = """
import os, sys
left = int(os.environ["STOP_AT"])
def stop(event, arguments):
    global left
    is_ours = event == "os.rename" and str(arguments[1]).endswith((".json", ".jsonl"))
    if is_ours or (event == "os.remove" and str(arguments[0]).endswith("/journal.json")):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), int(os.environ["STOP_WITH"]))
sys.addaudithook(stop)
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("step", [2, 3, 4, 5])
@pytest.mark.slow_rows
def test_an_interrupted_keep_leaves_both_or_neither(project, tmp_path, how, step):
    group = rerouted(project)
    (tmp_path / "sitecustomize.py").write_text(STOPPER)
    env = {"PYTHONPATH": str(tmp_path), "STOP_AT": str(step), "STOP_WITH": str(int(how))}
    done = project.cli(*keep(group), env=env)
    assert (done.code, "--resume" in done.err) == (130 if how == signal.SIGINT else -how, False)

    both = ([], ["c0", "c1"])
    assert (awaited(project), list(expected(project))) == (both[::-1] if step == 2 else both)
    assert not project.suite.dataset.diff().amendments
    assert project.cli(*keep(group)).code == 0
    assert (awaited(project), list(expected(project)), len(ledger(project))) == (*both, 3)
    assert not list(project.folder.glob(".cases*"))


def test_a_kept_expectation_can_be_taken_back_after_an_import(project, tmp_path):
    group = rerouted(project, OLD, evaluators=SAME)
    before = expected(project)
    project.suite.review.approve(group=group, keep=True, **MEI)
    copy = Project(tmp_path / "copy")
    samecase.import_bundle(project.suite.export(tmp_path / "all.zip").file, copy.folder)
    assert expected(copy) != before
    copy.suite.review.undo()
    assert expected(copy) == before
