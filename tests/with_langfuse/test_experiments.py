import json
import subprocess
import sys

import pytest
from pytest import approx
from support.project import flat, report

import samecase

pytestmark = pytest.mark.one_process

AGENT = """
import samecase
from opentelemetry import trace

def answer(input, params):
    usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10, "gen_ai.usage.cost": 0.5}
    with trace.get_tracer("agent").start_as_current_span("chat", attributes=usage):
        pass
    if input == 1 and params["side"] == "new":
        raise ValueError("boom")
    if input == 2 and (HERE / "outage").exists():
        raise samecase.Unavailable("down")
    return input
"""
TABLES = """
[params]
prompt = { file = "prompt.md" }
[run]
retries = 0
[langfuse]
wait = 120
"""


def make(project, server, agent=AGENT, cases=4, tables="", **parts):
    project.write("prompt.md", "Be brief.")
    suite = project.make(agent, cases, TABLES + tables, **parts)
    project.edit("samecase.toml", 'name = "test"', f'name = "{server.name}"')
    return suite


def by_case(server, run):
    return {item["experimentItemMetadata"]["case_id"]: item for item in server.items(run)}


def test_every_planned_case_is_there_with_its_trace_and_scores(project, server):
    project.write("outage", "")
    suite = make(project, server)
    summary = suite.run(name=f"fix/refund {server.name}")
    assert summary.link.endswith(f"/experiments/results?baseline={summary.run}")
    assert summary.link in report(summary)
    assert suite.langfuse.push().exit_code == 0

    items = by_case(server, summary.run)
    levels = {case: item["level"] for case, item in items.items()}
    assert levels == {"c0": "DEFAULT", "c1": "ERROR", "c2": "WARNING", "c3": "DEFAULT"}
    assert items["c0"]["experimentName"] == f"fix/refund {server.name}"
    assert items["c0"]["experimentMetadata"]["dataset_version"] == summary.dataset
    dataset = {item["id"] for item in server.rows("/dataset-items", datasetName=server.name)}
    assert {item["experimentItemId"] for item in items.values()} == dataset
    (call,) = [s for s in server.spans(items["c0"]["traceId"]) if s["type"] == "GENERATION"]
    assert (call["usageDetails"]["total"], call["totalCost"]) == (110, 0.5)
    assert (call["promptName"], call["promptVersion"]) == (f"{server.name}/prompt", 1)

    crashed, down = (server.scores(traceId=items[case]["traceId"]) for case in ("c1", "c2"))
    assert (crashed["correct"]["value"], "boom" in crashed["correct"]["comment"]) == (0, True)
    assert {name: score["value"] for name, score in down.items()} == {"correct.status": "error"}
    assert server.scores(experimentId=summary.run)["scored"]["value"] == 0.75

    pulled = suite.langfuse.pull_experiment(f"fix/refund {server.name}")
    assert (pulled.count, pulled.missing) == (4, ["c2"])
    assert suite.summary(pulled.run).metrics["correct"].mean == summary.metrics["correct"].mean


def test_a_check_records_its_verdict_and_keeps_reruns_out(project, server):
    suite = make(project, server)
    decision = suite.check()
    before, after = decision.baseline.run, decision.candidate.run
    assert decision.link.endswith(f"?baseline={before}&c={after}")
    pushed = suite.langfuse.push()
    assert [run.traces for run in pushed.runs] == [4 + decision.candidate.reruns] * 2
    assert decision.candidate.reruns > 0
    assert len(server.items(after)) == 4
    verdict = server.scores(experimentId=after)["verdict"]
    assert (verdict["value"], verdict["comment"]) == ("block", decision.conditions)
    assert suite.langfuse.push().confirmed_before == 2


def test_repeats_are_all_there_with_their_mean(project, server):
    suite = make(
        project, server, "def answer(input): return 'no' if called(input) == 2 else input", 1
    )
    run = suite.run(repeats=3).run
    suite.langfuse.push()
    scores = [server.scores(traceId=item["traceId"]) for item in server.items(run)]
    assert sorted(own["correct"]["value"] for own in scores) == [0, 1, 1]
    assert [own["correct.mean"]["value"] for own in scores] == approx([2 / 3] * 3)
    assert scores[0]["correct.mean"]["comment"] == "2 of 3 passed"


def test_a_resumed_run_replaces_what_stood_for_its_missing_trials(project, server):
    project.write("outage", "")
    suite = make(project, server)
    run = suite.run("baseline", max_calls=3, concurrency=1).run
    suite.langfuse.push()
    assert sorted(item["level"] for item in server.items(run)) == ["DEFAULT"] * 2 + ["WARNING"] * 2
    (project.folder / "outage").unlink()
    suite.run("baseline", resume=True)
    assert suite.langfuse.push().exit_code == 0
    server.eventually(lambda: [item["level"] for item in server.items(run)] == ["DEFAULT"] * 4)


def test_scoring_again_updates_the_scores(project, server):
    checks = "def judge(): return (HERE / 'fixed').exists() or 1 / 0"
    suite = make(
        project,
        server,
        cases=1,
        evaluators='[evaluators.good]\nuse = "checks:judge"',
        checks=checks,
    )
    run = suite.run().run
    suite.langfuse.push()
    trace = server.items(run)[0]["traceId"]
    assert list(server.scores(traceId=trace)) == ["good.status"]
    project.write("fixed", "")
    suite.score(run)
    server.eventually(lambda: list(server.scores(traceId=trace)) == ["good"])
    assert len(server.spans(trace)) == 2


def test_an_agent_with_its_own_handler_gets_no_doubled_spans(project, server):
    agent = """
    from langchain_core.language_models import FakeListChatModel
    from langfuse import get_client, observe
    from langfuse.langchain import CallbackHandler

    @observe(name="own step")
    def answer(input):
        FakeListChatModel(responses=["hi"]).invoke("hello", {"callbacks": [CallbackHandler()]})
        get_client().flush()
        return input
    """
    make(project, server, agent, cases=1)
    run = project.cli("run", "--json").json["run"]
    assert project.cli("langfuse", "push").code == 0
    spans = server.spans(server.items(run)[0]["traceId"])
    assert sorted(span["name"] for span in spans) == [
        "FakeListChatModel",
        "agent:answer",
        "own step",
    ]


SCRIPT = """
from langfuse import Evaluation, get_client

def task(*, item, **kwargs):
    if item.input == "crash" and BROKEN:
        raise ValueError("boom")
    return item.input

def exact(*, output, expected_output, **kwargs):
    return Evaluation(name="exact", value=output == expected_output, comment="compared")

def rate(*, item_results, **kwargs):
    return Evaluation(name="rate", value=sum(r.evaluations[0].value for r in item_results) / len(item_results))

BROKEN = True
if __name__ == "__main__":
    import sys
    for BROKEN in (False, True):
        get_client().get_dataset(sys.argv[1]).run_experiment(
            name="native", run_name=f"{sys.argv[1]} {BROKEN}", task=task, evaluators=[exact]
        )
    get_client().flush()
"""


def test_a_script_for_the_sdks_runner_works_unchanged_and_its_crash_counts(project, server):
    cases = [{"id": text, "input": text, "expected_output": text} for text in ("fine", "crash")]
    evaluators = (
        '[evaluators.exact]\nuse = "agent:exact"\n[run_evaluators.rate]\nuse = "agent:rate"'
    )
    suite = make(project, server, SCRIPT, cases, evaluators=evaluators)
    project.edit("samecase.toml", "agent:answer", "agent:task")
    summary = suite.run()
    assert summary.scores["rate"].value == 0.5
    suite.langfuse.push()
    assert server.scores(experimentId=summary.run)["rate"]["value"] == 0.5


def test_an_experiment_of_the_sdks_runner_is_gated_with_its_dropped_case_missing(
    project, server, sdk_4
):
    cases = [{"id": text, "input": text, "expected_output": text} for text in ("fine", "crash")]
    suite = make(project, server, SCRIPT, cases)
    suite.langfuse.sync()
    subprocess.run(
        [sys.executable, "agent.py", server.name], cwd=project.folder, env=sdk_4, check=True
    )

    def pulled(is_broken):
        try:
            return suite.langfuse.pull_experiment(f"{server.name} {is_broken}")
        except samecase.UsageError:
            return None

    server.eventually(lambda: (p := pulled(False)) and not p.missing and pulled(True))
    assert pulled(True).missing == ["crash"]
    assert suite.gate(pulled(False).run, pulled(True).run).verdict == "invalid"
    for name in ("False", "True"):
        project.cli(
            "langfuse", "pull", "experiment", f"{server.name} {name}", "--out", f"{name}.jsonl"
        )
    assert project.cli("gate", "False.jsonl", "True.jsonl").code == 4


def test_everything_works_with_the_older_sdk(project, server, sdk_4):
    make(project, server)
    assert "langfuse 4.18" in project.cli("langfuse", "doctor", env=sdk_4).out
    run = project.cli("check", "--json", env=sdk_4).json["candidate"]["run"]
    assert project.cli("langfuse", "push", env=sdk_4).code == 0
    assert (
        project.cli("langfuse", "pull", "experiment", run, "--json", env=sdk_4).json["count"] == 4
    )
    assert project.cli("langfuse", "pull", "dataset", env=sdk_4).code == 0


def test_production_traces_are_pulled_by_id_tag_or_score(project, server):
    code = f"""
from langfuse import get_client, propagate_attributes
for n in range(3):
    with propagate_attributes(tags=["{server.name}"] if n else []):
        with get_client().start_as_current_observation(name="chat", input={{"n": n}}) as span:
            print(span.trace_id)
get_client().flush()
"""
    ids = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    for id, value in zip(ids, (0, 0, 1), strict=True):
        server.post("/scores", traceId=id, name=server.name, value=value)
    server.eventually(lambda: all(server.spans(id) and server.scores(traceId=id) for id in ids))

    def pull(*given, **conditions):
        project.suite.langfuse.pull_traces(
            project.folder / "t.jsonl", given, force=True, **conditions
        )
        return {json.loads(line)["id"] for line in project.read("t.jsonl").splitlines()}

    assert pull(ids[0]) == {ids[0]}
    assert pull(tags=[server.name]) == set(ids[1:])
    assert pull(score=f"{server.name}<0.5") == set(ids[:2])
    assert pull(score=f"{server.name}=0", tags=[server.name]) == {ids[1]}
    with pytest.raises(samecase.UsageError, match="has no trace"):
        pull("0" * 32)


def test_the_doctor_reads_back_a_trace_and_a_score(project, server):
    done = project.cli("langfuse", "doctor")
    assert done.code == 0
    assert "ok score sent, and read back" in flat(done.out)
