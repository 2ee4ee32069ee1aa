"""What happens after the first push: edits on either side, and the features beyond one answer."""

import base64
import json
import re
import time

import httpx
import pytest
from support.project import echo_cases
from support.provider import Reply

from samecase import UsageError

pytestmark = pytest.mark.one_process

TABLE = "[langfuse]\nread_back = 2"
ASKS = '[run]\ndeterministic = true\n[rules.asks]\nmetric = "correct"\nrequire = "always"\non_fail = "review"'
WRONG_ONCE = (
    "def answer(input, params): return 'no' if (input, params['side']) == (0, 'new') else input"
)
ASKING = """
import httpx, os
def answer(input):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": str(input)}]}
    httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    return input
"""


def spans_of(project, server, run):
    assert project.suite.langfuse.push().exit_code == 0
    return [span for item in server.items(run) for span in server.spans(item["traceId"])]


@pytest.mark.parametrize("how", ["changed", "changed with no comment", "deleted"])
def test_a_withdrawn_approval_does_not_pass(project, server, how):
    suite = server.make(project, WRONG_ONCE, tables=ASKS)
    suite.check()
    (shown,) = server.queued(suite.review.push())
    facts, trace = json.loads(shown["input"]), shown["traceId"]
    assert (facts["the baseline's output"], shown["output"]) == (0, "no")
    assert facts["rule"].startswith("asks: ")
    answer = server.annotate(trace, "samecase_review", "approve", "Fine")
    assert suite.review.pull().verdict == "pass"
    assert suite.check().verdict == "pass"
    if how == "deleted":
        server.http.delete(f"/scores/{answer}").raise_for_status()
        server.eventually(lambda: "samecase_review" not in server.scores(traceId=trace))
    else:
        server.annotate(trace, "samecase_review", "reject", "No" if how == "changed" else "")
    assert (suite.review.pull().verdict, suite.gate().verdict) == ("block", "block")
    assert suite.review.pull().entries == []


def test_corrected_scores_all_arrive_and_keep_their_time(project, server):
    suite = server.make(project, cases=20)
    run = suite.run().run
    suite.langfuse.push()

    def scores():
        traces = sorted(item["traceId"] for item in server.items(run))
        return [server.scores(traceId=trace)["correct"] for trace in traces]

    times = [score["timestamp"] for score in scores()]
    for shift in (1, 0):
        cases = echo_cases(20)
        project.cases([case | {"expected_output": case["input"] + shift} for case in cases])
        suite.score(run)
        assert suite.langfuse.push().exit_code == 0
        assert [score["value"] for score in scores()] == [not shift] * 20
    assert [score["timestamp"] for score in scores()] == times


def test_a_refused_deletion_does_not_stop_a_push(project, standin):
    suite = project.make(tables=TABLE)
    run = suite.run().run
    standin.deletions_left = 1
    project.edit("samecase.toml", "evaluators.correct", "evaluators.right")
    suite.score(run)
    (pushed,) = suite.langfuse.push().runs
    assert (pushed.missing, pushed.outdated) == (0, 4)
    standin.deletions_left = 50
    assert suite.langfuse.push().runs[0].outdated == 0


def test_a_pulled_experiment_has_only_the_agents_tokens_and_the_suites_scores(
    project, server, provider
):
    cases = [
        {"id": f"c{n}", "input": n, "expected_output": n, "metadata": {"size": n}}
        for n in (3, 1, 2)
    ]
    suite = server.make(project, ASKING, cases, tables="[run]\nrepeats = 2")
    run = suite.run().run
    suite.langfuse.push()
    usage = json.dumps({"input": 90_000})
    for item in server.items(run):
        server.add_span(item["traceId"], type="generation", usage_details=usage)
    server.add_score(item["traceId"], "stars", 4)
    pulled = suite.langfuse.pull_experiment(run)
    assert (pulled.left_out, suite.summary(pulled.run).tokens) == (["stars"], 950)
    assert suite.gate(pulled.run, run).verdict == "pass"
    keys = ("case_id", "trial", "input", "output", "expected_output", "metadata.size")
    theirs, ours = (
        [[row[key] for key in keys] for row in suite.rows(id)] for id in (pulled.run, run)
    )
    assert theirs == ours


def test_a_renamed_dataset_is_followed_once_the_suite_names_it(project, standin):
    suite = project.make(tables=TABLE)
    suite.langfuse.sync()
    standin.rename_dataset("test", "shop")
    with pytest.raises(UsageError, match='set dataset = "shop"'):
        suite.langfuse.sync()
    project.edit("samecase.toml", "[langfuse]", '[langfuse]\ndataset = "shop"')
    assert (suite.langfuse.sync().unchanged, list(standin.datasets), len(standin.items())) == (
        4,
        ["shop"],
        4,
    )


@pytest.mark.parametrize(
    "line", ['dataset = "50% off"', 'dataset = "a%20b"', 'prompts.prompt = "bot "']
)
def test_a_name_that_the_server_would_lose_is_refused_before_any_write(project, standin, line):
    project.write("p.md", "Hello")
    suite = project.make(tables=f'{TABLE}\n{line}\n[params]\nprompt = {{ file = "p.md" }}')
    with pytest.raises(UsageError, match="could not find"):
        suite.langfuse.sync()
    assert (suite.run().finished, standin.writes) == (True, [])


def test_staging_follows_the_prompt_in_use_and_a_pull_keeps_the_files_order(project, server):
    suite = server.make(project, tables='[params]\nprompt = { file = "p.md" }')
    for text in ("one", "two", "one"):
        project.write("p.md", text)
        project.cases(
            [
                case | {"metadata": {"text": text} if case["id"] == "c0" else {}}
                for case in echo_cases(4)
            ]
        )
        suite.langfuse.sync()
    staged = server.http.get(f"/v2/prompts/{server.name}%2Fprompt", params={"label": "staging"})
    assert (staged.json()["prompt"], staged.json()["version"]) == ("one", 1)
    suite.langfuse.pull_dataset(force=True)
    assert [json.loads(line)["id"] for line in project.read("cases.jsonl").splitlines()] == [
        "c0",
        "c1",
        "c2",
        "c3",
    ]


def test_a_slow_server_is_not_said_to_be_down(project, standin, caplog):
    standin.fault = lambda request: bool(time.sleep(2)) if "otel" in request.path else False
    project.make(cases=150, tables="[langfuse]\nwait = 2.5").run()
    assert "needed more time" in caplog.text
    assert "Still to send: run " in caplog.text
    assert "that it is up" not in caplog.text


def test_a_push_waits_for_as_long_as_the_server_is_working_through_it(project, standin):
    keep = standin.keep_score

    def keep_in_turn(*arguments):
        standin.lateness += 0.3
        return keep(*arguments)

    standin.keep_score = keep_in_turn
    suite = project.make(cases=12, tables=TABLE)
    suite.run()
    assert suite.langfuse.push().runs[0].missing == 0


def test_a_graph_has_the_attributes_that_the_server_draws_it_from(project, server):
    agent = """
    from langgraph.graph import START, StateGraph
    graph = StateGraph(dict).add_sequence([("classify_intent", lambda s: s), ("query_order", lambda s: s)])
    app = graph.add_edge(START, "classify_intent").compile()
    def answer(input): return app.invoke({"n": input})["n"]
    """
    run = server.make(project, agent, cases=1).run().run
    drawn = [
        span["metadata"]
        for span in spans_of(project, server, run)
        if "langgraph_node" in span["metadata"]
    ]
    steps = sorted((int(node["langgraph_step"]), node["langgraph_node"]) for node in drawn)
    assert steps == [(1, "classify_intent"), (2, "query_order")]


def test_a_model_call_is_one_generation_and_costs_nothing_when_reused(project, server, provider):
    provider.play(Reply("hello"))
    suite = server.make(project, ASKING, 1, tables='[run]\nreuse = "1d"')
    live, reused = (
        [s for s in spans_of(project, server, suite.run().run) if s["type"] == "GENERATION"]
        for _ in range(2)
    )
    assert [span["usageDetails"]["total"] for span in live] == [950]
    assert (live[0]["totalCost"] > 0, reused[0]["totalCost"]) == (True, 0)
    assert "samecase.reused" in reused[0]["metadata"]


def test_a_conversation_is_a_session_and_a_file_is_media(project, server):
    png = base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
    )
    (project.folder / "a.png").write_bytes(png)
    case = {"turns": [{"input": {"$file": "a.png"}}, {"input": "Well?", "expected_output": "ok"}]}
    suite = server.make(project, "def answer(input): return 'ok'", [case], keys="files = true")
    spans = spans_of(project, server, run := suite.run().run)
    assert (len(spans), len({span["sessionId"] for span in spans} - {""})) == (3, 1)
    id = re.search(r"@@@langfuseMedia:type=image/png\|id=(.*?)\|", server.items(run)[0]["input"])[1]
    assert id in next(span["input"] for span in spans if span["name"] == "turn 1")
    assert httpx.get(server.http.get(f"/media/{id}").json()["url"]).content == png


def test_a_sweeps_variants_are_experiments_with_one_link(project, server):
    suite = server.make(project, tables='[matrix]\nside = ["a", "b"]')
    result = suite.sweep(prefer="correct")
    suite.langfuse.push()
    for row in result.variants:
        assert f"c={row.run}" in result.link
        assert server.items(row.run)[0]["experimentMetadata"]["params.side"] == row.params["side"]


def test_bad_production_traces_become_cases_to_confirm(project, server):
    suite = server.make(project, cases=[{"input": "Known", "expected_output": "Known"}])
    for message in ["Known", "Mail me at mei@example.com", "Mail me at li@example.com", "Fine"]:
        server.add_score(server.add_span(input=message), server.name, int(message == "Fine"))
    bad = f"{server.name}=0"
    done = project.cli("langfuse", "pull", "cases", "--score", bad, "--reason", "Upset", "--json")
    assert done.json["count"] == 1
    assert done.json["left_out"] == ["2 traces that the suite already has"]
    added = json.loads(project.read("cases.jsonl").splitlines()[-1])
    assert (added["input"], added["metadata"]["unconfirmed"]) == ("Mail me at [EMAIL_1]", True)
    assert suite.langfuse.pull_cases(score=bad, reason="Again").count == 0
    project.write("cases.jsonl", project.read("cases.jsonl").splitlines()[0])
    pulled = suite.langfuse.pull_cases(score=bad, reason="Again")
    assert (pulled.count, "whose case was deleted" in str(pulled.left_out)) == (0, True)


def test_a_run_score_does_not_wait_for_an_unrelated_evaluator(project):
    checks = """
    def broken(output): raise RuntimeError("down")
    def mean(name): return lambda trials: sum(t.scores[name].value for t in trials) / len(trials)
    accuracy, other = mean("correct"), mean("broken")
    """
    tables = '[run]\nretries = 0\n[evaluators.broken]\nuse = "checks:broken"\n'
    tables += "".join(
        f'[run_evaluators.{name}]\nuse = "checks:{name}"\n' for name in ("accuracy", "other")
    )
    scores = project.make(tables=tables, checks=checks).run().scores
    assert (scores["accuracy"].value, scores["other"].status) == (1, "error")
