"""A server that is down, slow or refusing changes no verdict and loses nothing."""

import sqlite3
import threading
from collections import Counter
from contextlib import closing

import pytest
from support.langfuse import SECRET
from support.project import flat, wait_until
from support.server import Response

from samecase import UsageError

pytestmark = pytest.mark.one_process


def make(
    project, cases=4, table="wait = 120\nread_back = 0.5", agent="def answer(input): return input"
):
    return project.make(agent, cases, f"[run]\ndeterministic = true\n[langfuse]\n{table}")


def unsent(project, standin, cases=4, table="wait = 120\nread_back = 0.5", **parts):
    """A run from a day when the server was down."""
    standin.fault = lambda request: Response({}, 401)
    run = make(project, cases, table, **parts).run().run
    standin.fault = lambda request: False
    return run


def copies(standin):
    return Counter(Counter(span["spanId"] for _, span in standin.spans).values())


def sends_spans(request):
    return request.path.endswith("/otel/v1/traces")


@pytest.mark.parametrize("fault", ["401", "503", "429", "drop", "hang", "web page", "nonsense"])
def test_a_failing_server_changes_no_verdict_and_push_sends_it_later(
    project, standin, caplog, fault
):
    released = threading.Event()
    replies = {
        "drop": lambda: None,
        "hang": lambda: released.wait() and None,
        "web page": lambda: Response(b"<html>", 200, {"content-type": "text/html"}),
        "nonsense": lambda: Response({"version": "4.16.0"}),
    }
    refuse = lambda: Response({}, int(fault), {"retry-after": 3600})  # noqa: E731
    standin.fault = lambda request: replies.get(fault, refuse)()
    suite = make(project, table="wait = 1")
    decision = suite.check()
    released.set()
    assert (decision.verdict, decision.link) == ("pass", None)
    assert decision.candidate.run in caplog.text
    assert "`samecase langfuse push` sends it" in caplog.text

    standin.fault = lambda request: False
    assert [run.missing for run in suite.langfuse.push().runs] == [0, 0]
    assert copies(standin) == {1: 8}
    assert SECRET.encode() not in project.stored_bytes()


def test_what_is_unsent_goes_to_standard_error(project, standin):
    make(project)
    done = project.cli("check", "--json", env={"LANGFUSE_SECRET_KEY": ""})
    assert (done.code, done.json["verdict"]) == (0, "pass")
    assert "Set LANGFUSE_SECRET_KEY" in done.err
    assert "samecase langfuse push" in done.err


def test_nothing_is_sent_without_the_table(project, standin):
    suite = project.make()
    suite.check()
    with pytest.raises(UsageError, match=r"add a table \[langfuse\]"):
        suite.langfuse.push()
    assert not standin.requests


def test_spans_that_show_late_are_not_sent_twice(project, standin):
    standin.lateness = 1.5
    suite = make(project, table="wait = 120\nread_back = 60")
    run = suite.run().run
    assert suite.langfuse.push().exit_code == suite.langfuse.push(run).exit_code == 0
    assert copies(standin) == {1: 4}


def test_a_server_that_takes_and_does_not_store_is_found_out(project, standin):
    standin.stores = False
    make(project).run()
    done = project.cli("langfuse", "push")
    assert done.code == 4
    assert "10 spans and scores are missing" in flat(done.out)
    standin.stores = True
    assert project.suite.langfuse.push().exit_code == 0
    assert copies(standin) == {1: 4}


def test_rate_and_size_limits_are_respected(project, standin):
    unsent(project, standin, 120)
    limited = []

    def fault(request):
        if len(request.body) > 20_000:
            return Response(b"too large", 413)
        if sends_spans(request) and len(limited) < 5:
            limited.append(request)
            return Response({}, 429, {"retry-after": "0.05"})
        return False

    standin.fault = fault
    assert project.suite.langfuse.push().exit_code == 0
    assert (copies(standin), len(limited)) == ({1: 120}, 5)


def test_one_span_that_is_refused_keeps_no_other_out(project, standin):
    unsent(
        project, standin, agent="def answer(input): return 'x' * 50_000 if input == 1 else input"
    )
    standin.fault = lambda request: len(request.body) > 40_000 and Response(b"too large", 413)
    (pushed,) = project.suite.langfuse.push().runs
    assert (pushed.missing, "413" in pushed.error, copies(standin)) == (1, True, {1: 3})


def test_scores_refused_inside_a_207_are_reported(project, standin):
    unsent(project, standin)
    refused = Response({"successes": [], "errors": [{"status": 400, "message": "not today"}]}, 207)
    standin.fault = lambda request: request.path.endswith("/ingestion") and refused
    pushed = project.suite.langfuse.push()
    assert (pushed.exit_code, pushed.runs[0].missing) == (4, 6)
    assert "not today" in pushed.runs[0].error


@pytest.mark.slow
def test_a_push_that_is_killed_ends_with_every_trial_there_once(project, standin):
    run = unsent(project, standin, 250, "wait = 120\nread_back = 8")
    standin.lateness, killed = 4, threading.Event()

    def store_and_hang(request):
        if not (sends_spans(request) and standin.spans):
            return False
        standin.serve(request)
        return killed.wait() and None

    standin.fault = store_and_hang
    with project.start("langfuse", "push") as process:
        wait_until(lambda: len(standin.spans) == 200)
        process.kill()
    killed.set()
    standin.fault = lambda request: False
    assert project.suite.langfuse.push().exit_code == 0
    assert copies(standin) == {1: 250}
    pulled = project.suite.langfuse.pull_experiment(run)
    assert (pulled.count, pulled.missing) == (250, [])


def test_a_newer_server_gets_its_scores_as_a_list(project, standin):
    standin.version = "4.60.0"
    make(project).run()
    assert project.suite.langfuse.push().exit_code == 0
    assert not [request for request in standin.requests if "/ingestion" in request.path]


@pytest.mark.parametrize(
    ("check", "change", "remedy"),
    [
        ("address", {"LANGFUSE_BASE_URL": "localhost:3000"}, "such as http://localhost:3000"),
        ("server", {"version": "3.225.0"}, "Upgrade it to version 4"),
        ("keys", {"LANGFUSE_SECRET_KEY": "sk-wrong-secret"}, "Check LANGFUSE_PUBLIC_KEY"),
        ("trace", {"stores": False}, "Check that its worker runs"),
    ],
)
def test_the_doctor_names_each_remedy(project, standin, monkeypatch, check, change, remedy):
    for name, value in change.items():
        monkeypatch.setenv(name, value) if name.isupper() else setattr(standin, name, value)
    diagnosis = make(project).langfuse.doctor()
    last = diagnosis.findings[-1]
    assert (diagnosis.exit_code, last.check, last.ok) == (4, check, False)
    assert remedy in last.detail


def test_push_names_a_damaged_trace(project, standin):
    run = project.make().run().run
    make(project)
    with closing(sqlite3.connect(project.folder / ".samecase/store.sqlite")) as db, db:
        db.execute("UPDATE trials SET traces = x'7801' WHERE case_id = 'c1'")
    done = project.cli("langfuse", "push", run)
    assert done.code == 4
    assert f"run {run}, case c1" in done.err
    assert "samecase store verify" in done.err
