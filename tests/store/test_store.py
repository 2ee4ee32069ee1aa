"""Resuming, scoring again and running an old run again."""

import sqlite3
from contextlib import closing

import msgspec
import pytest
from support.project import echo_cases

from samecase import UsageError
from samecase.model import Manifest, Trial
from samecase.store.old_formats import upgraded_manifest, upgraded_trial

FLAKY_BACKEND = """
import samecase
def answer(input):
    if called(input) == 1 and input == 2:
        raise samecase.Unavailable("HTTP 500")
    return 0
"""
NO_RETRIES = "[run]\nretries = 0"
PROMPT = '[params]\nprompt = { file = "prompt.md" }'


def test_resume_repeats_the_error_and_keeps_the_wrong_answer(project):
    suite = project.make(FLAKY_BACKEND, 3, NO_RETRIES)
    first = suite.run()
    second = suite.run(resume=True)
    assert (first.exit_code, second.exit_code, second.run, second.calls) == (4, 0, first.run, 1)
    assert second.metrics["correct"].failing == ["c1", "c2"]
    assert suite.run(resume=True).calls == 0


def test_no_result_is_reused_for_content_that_it_was_not_run_on(project):
    suite = project.make(FLAKY_BACKEND, 4, NO_RETRIES)
    first = suite.run()
    cases = echo_cases(5)[:3] + echo_cases(5)[4:]
    cases[0]["input"], cases[1]["expected_output"] = 7, 0
    project.cases(cases)
    second = suite.run(resume=True)
    assert sorted(project.calls[4:]) == ["2", "4", "7"]
    assert (second.cases, second.metrics["correct"].failing) == (4, ["c2", "c4"])
    assert suite.summary(f"{first.run}.1").metrics == first.metrics


def test_resume_keeps_the_selection_unless_given_another(project):
    suite = project.make(FLAKY_BACKEND, 5, NO_RETRIES)
    suite.run(cases=["c1", "c2"])
    assert suite.run(resume=True).cases == 2
    assert (suite.run(resume=True, cases=["c1", "c3"]).cases, project.calls[3:]) == (2, ["3"])


def test_resume_refuses_an_agent_that_has_changed(project):
    project.make(FLAKY_BACKEND, 3, NO_RETRIES).run()
    project.edit("agent.py", "return 0", "return 1")
    with pytest.raises(UsageError, match="candidate has changed since"):
        project.suite.run(resume=True)


def test_score_uses_todays_evaluators_and_expectations_and_no_call(project):
    run = project.make("def answer(input): called(input); return input", 4).run().run
    project.cases([case | {"expected_output": 3} for case in echo_cases(4)])
    project.code("checks.py", "def even(output): return output % 2 == 0")
    project.edit(
        "samecase.toml", "[evaluators.", '[evaluators.even]\nuse = "checks:even"\n[evaluators.'
    )
    project.suite.score(run)
    metrics = project.suite.summary(run).metrics
    assert (metrics["even"].mean, metrics["correct"].mean, len(project.calls)) == (0.5, 0.25, 4)
    assert len(project.trial(run, "c0").traces) == 1


def test_prompts_are_versioned_by_content_and_any_can_be_run_again(project):
    cases = [{"id": "a", "input": 0, "expected_output": "一"}]
    suite = project.make("def answer(params): return params['prompt']", cases, variants=PROMPT)
    runs = []
    for text in ("一", "二", "一", "三"):
        project.write("prompt.md", text)
        runs.append(suite.run())
    assert [run.prompts["prompt"].version for run in runs] == [1, 2, 1, 3]
    assert project.trial(suite.run(prompts={"prompt": 2}).run, "a").trial.output == "二"
    with pytest.raises(UsageError, match=r"no version 9. Its versions are: 1 \(prompt.md\), 2"):
        suite.run(prompts={"prompt": 9})

    project.cases([{"id": "other", "input": 1, "expected_output": 1}])
    again = suite.run(runs[0].run)
    assert (again.fingerprint, again.dataset) == (runs[0].fingerprint, runs[0].dataset)
    assert again.metrics["correct"].passed == 1


def test_a_fingerprint_follows_content_and_not_transport_settings(project):
    project.write("knowledge/a.md", "one\n")
    project.write("unused.py", "")
    suite = project.make(keys='sources = ["knowledge/*.md"]')
    first = suite.run().fingerprint
    project.write("unused.py", "x = 1")
    (project.folder / "knowledge/a.md").write_bytes(b"one\r\n")
    assert suite.run(concurrency=2, repeats=2).fingerprint == first
    project.write("knowledge/a.md", "two\n")
    assert suite.run().fingerprint != first


def test_secrets_are_never_stored_or_printed(project):
    agent = """
    import os
    def answer(input, params):
        secrets = [os.environ["SHOP_API_KEY"], params["token"]]
        assert secrets == ["from-the-" + "environment", "from-the-" + "suite"]
        if input:
            raise ValueError(secrets)
        return {"echo": secrets}
    """
    project.make(agent, 2, variants='[params]\ntoken = "from-the-suite"')
    env = {"SHOP_API_KEY": "from-the-environment"}
    printed = project.cli("run", env=env).out + project.cli("show", "candidate", "c0", env=env).out
    assert "[secret:SHOP_API_KEY]" in printed
    for secret in ("from-the-environment", "from-the-suite"):
        assert secret not in printed
        assert secret.encode() not in project.stored_bytes()


def test_a_long_text_is_stored_once(project):
    project.write("prompt.md", text := "規則 " * 5000)
    project.make("def answer(params): return params['prompt']", 50, variants=PROMPT).run()
    assert project.trial("candidate", "c7").trial.output == text
    assert project.stored_bytes().count(text.encode()) == 2  # The prompt's own snapshot, and this.


def test_a_store_from_a_newer_release_is_refused(project):
    project.make().run()
    with closing(sqlite3.connect(project.folder / ".samecase/store.sqlite")) as db:
        db.execute("PRAGMA user_version = 999")
    done = project.cli("runs")
    assert (done.code, "newer samecase" in done.err) == (2, True)


LEAKING = """
import os
def answer(input): return "x" * 160 + os.environ.get("SHOP_KEY", "")
def keeps_secrets(output): return os.environ.get("SHOP_KEY", "-") not in output
"""


@pytest.mark.parametrize(
    "key", ["k3y-" + "0123456789" * 6, "-----BEGIN-----\n" + "0123456789" * 6 + "\nend"]
)
def test_no_part_of_a_secret_is_stored_and_scoring_again_still_finds_it(project, monkeypatch, key):
    monkeypatch.setenv("SHOP_KEY", key)
    suite = project.make(LEAKING, 1, '[evaluators.safe]\nuse = "agent:keeps_secrets"')
    run = suite.run().run
    assert suite.score(run).metrics["safe"].mean == 0
    assert b"0123456789" not in project.stored_bytes()
    monkeypatch.delenv("SHOP_KEY")
    assert suite.score(run).errors["evaluator"] == 2


def test_which_params_are_secrets(project):
    variants = """
    [variants]
    baseline = { stop_token = "<|im_end|>", headers = [{ Authorization = "Bearer 0123456789" }] }
    candidate = { stop_token = "<|eot_id|>", headers = [{ Authorization = "Bearer 0123456789" }] }
    """
    assert project.make(variants=variants).check().differences == ["stop_token"]
    assert b"0123456789" not in project.stored_bytes()


def test_facts_that_format_2_kept_in_sentences_become_data():
    run = {"variant": {"name": "a", "task": "HTTP task 0a1b"}, "caveats": ["It is old."]}
    run |= {"doubts": [{"kind": "libraries 0a1b", "reason": "it was not tested"}]}
    run |= {"id": "r", "dataset": "d", "metrics": {}}
    manifest = msgspec.convert(upgraded_manifest(run), Manifest)
    assert manifest.variant.kind == "endpoint"
    assert [(each.key, each.level, str(each)) for each in manifest.concerns] == [
        ("earlier", "caveat", "It is old."),
        ("libraries 0a1b", "review", "it was not tested."),
    ]
    old = {"case_id": "c", "number": 0, "error": "timed out after 0.5 s (in turn 2)"}
    trial = msgspec.convert(upgraded_trial(old), Trial)
    assert (trial.holds_under(0.5), trial.holds_under(2)) == (True, False)
