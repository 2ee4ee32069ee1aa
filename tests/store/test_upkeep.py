"""`store verify` and `store prune`."""

import sqlite3
from contextlib import closing

import pytest
from released.releases import DESK
from support.project import flat

from samecase import UsageError

pytestmark = pytest.mark.one_process

WORDY = """
import os
SHARED = "in every run " * 100
def answer(input): return [SHARED, os.urandom(20_000).hex()]
"""


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ("DELETE FROM trials WHERE case_id = 'c1'", "it finished, and now lacks 1 trial"),
        ("DELETE FROM blobs", "is missing"),
        ("UPDATE blobs SET data = CAST('\"other\"' AS BLOB)", "does not match its hash"),
        ("UPDATE trials SET traces = substr(traces, 1, 20)", "trial 0: it cannot be read"),
        ("UPDATE trials SET case_id = 'c9' WHERE case_id = 'c1'", "belongs to another case"),
        ("DELETE FROM datasets", "its dataset is missing"),
        ("DELETE FROM runs", "its run is missing"),
    ],
)
def test_verify_names_the_damage(project, damage, said):
    suite = project.make(WORDY)
    suite.run()
    whole = suite.store.verify()
    assert (whole.runs, whole.trials, whole.problems) == (1, 4, [])
    with closing(sqlite3.connect(project.folder / ".samecase/store.sqlite")) as db, db:
        db.execute(damage)
    assert said in "\n".join(suite.store.verify().problems)


def test_verify_exits_with_4_for_a_file_that_was_cut_short(project):
    project.make(WORDY).run()
    assert project.cli("store", "verify").code == 0
    store = project.folder / ".samecase/store.sqlite"
    store.write_bytes(store.read_bytes()[:50_000])
    done = project.cli("store", "verify")
    assert (done.code, "The store is damaged" in done.out) == (4, True)


def test_prune_keeps_what_a_verdict_or_an_approval_rests_on(project):
    suite = project.make(WORDY)
    approved, old = suite.run().run, suite.run().run
    suite.approve_baseline(approved, by="A")
    suite.score(old)
    decision = suite.check()

    assert suite.store.prune(older_than=1).removed == []
    assert sorted(suite.store.prune(keep=1, dry_run=True).removed) == [old, f"{old}.1"]
    assert len(suite.runs()) == 4
    done = project.cli("store", "prune", "--keep", "1")
    assert "Removed 2 runs" in flat(done.out)
    assert "freed 0.2 MB" in flat(done.out)
    assert {run.run for run in suite.runs()} == {
        approved,
        decision.baseline.run,
        decision.candidate.run,
    }
    assert suite.store.verify().problems == []
    assert suite.gate("baseline", "candidate").rules == decision.rules


def test_prune_removes_nothing_unasked(project):
    with pytest.raises(UsageError, match="Say what to prune"):
        project.make().store.prune()


def test_prune_loses_no_label(tmp_path):
    suite = DESK.with_store(tmp_path).suite
    before = suite.judge.calibrate()
    assert suite.store.prune(keep=0).removed
    after = suite.judge.calibrate()
    assert (after.confusion, after.people) == (before.confusion, before.people)
