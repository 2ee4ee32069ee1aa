"""What happens after the first push: edits on either side, and the features beyond one answer."""

import base64
import json
import time

import pytest
from support.project import echo_cases
from support.provider import Reply

from samecase import UsageError

pytestmark = pytest.mark.one_process

TABLE = "[langfuse]\nread_back = 2"
ASKS = f'{TABLE}\n[run]\ndeterministic = true\n[rules.asks]\nmetric = "correct"\nrequire = "always"\non_fail = "review"'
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


def spans_of(standin, run):
    return [s for item in standin.remote.items(run) for s in standin.remote.spans(item["traceId"])]


def add_span(standin, trace, id, parent=None, **attributes):
    now = str(time.time_ns())
    span = {
        "traceId": trace,
        "spanId": id,
        "name": id,
        "startTimeUnixNano": now,
        "endTimeUnixNano": now,
    }
    attributes = {f"langfuse.{key.replace('__', '.')}": value for key, value in attributes.items()}
    standin.spans.append(
        (0, span | ({"parentSpanId": parent} if parent else {}) | {"attributes": attributes})
    )


@pytest.mark.parametrize("how", ["changed", "changed with no comment", "deleted"])
def test_a_withdrawn_approval_does_not_pass(project, standin, how):
    suite = project.make(WRONG_ONCE, tables=ASKS)
    suite.check()
    suite.review.push()
    trace = standin.queue_items[0]["objectId"]
    assert (
        "The baseline's output: 0"
        in standin.remote.scores(traceId=trace)["samecase_rule"]["comment"]
    )
    answer = {"id": "a", "traceId": trace, "name": "samecase_review", "source": "ANNOTATION"}
    standin.keep_score(answer | {"value": "approve", "comment": "Fine"})
    assert suite.review.pull().verdict == "pass"
    assert suite.check().verdict == "pass"
    if how == "deleted":
        standin.delete_score(None, "a")
    else:
        standin.keep_score(
            answer | {"value": "reject", "comment": "No" if how == "changed" else ""}
        )
    assert (suite.review.pull().verdict, suite.gate().verdict) == ("block", "block")
    assert suite.review.pull().entries == []


def test_corrected_scores_all_arrive_and_keep_their_time(project, server):
    suite = project.make(cases=6, tables=TABLE.replace("2", "60"))
    project.edit("samecase.toml", 'name = "test"', f'name = "{server.name}"')
    run = suite.run().run
    suite.langfuse.push()

    def scores():
        return [server.scores(traceId=item["traceId"])["correct"] for item in server.items(run)]

    times = [score["timestamp"] for score in scores()]
    for shift in (1, 0):
        project.cases([case | {"expected_output": case["input"] + shift} for case in echo_cases(6)])
        suite.score(run)
        assert suite.langfuse.push().exit_code == 0
        assert [score["value"] for score in scores()] == [not shift] * 6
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
    project, standin, provider
):
    cases = [
        {"id": f"c{n}", "input": n, "expected_output": n, "metadata": {"size": n}}
        for n in (3, 1, 2)
    ]
    suite = project.make(ASKING, cases, f"{TABLE}\n[run]\nrepeats = 2")
    run = suite.run().run
    for item in standin.remote.items(run):
        usage = json.dumps({"input": 90_000})
        add_span(standin, item["traceId"], "judge", observation__usage_details=usage)
    standin.keep_score({"traceId": item["traceId"], "name": "stars", "value": 4})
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


def test_staging_follows_the_prompt_in_use_and_a_pull_keeps_the_files_order(project, standin):
    suite = project.make(tables=f'{TABLE}\n[params]\nprompt = {{ file = "p.md" }}')
    for text in ("one", "two", "one"):
        project.write("p.md", text)
        project.cases(
            [
                case | {"metadata": {"text": text} if case["id"] == "c0" else {}}
                for case in echo_cases(4)
            ]
        )
        suite.langfuse.sync()
    assert [p["prompt"] for p in standin.prompts if "staging" in p["labels"]] == ["one"]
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


def test_a_graph_has_the_attributes_that_the_server_draws_it_from(project, standin):
    agent = """
    from langgraph.graph import START, StateGraph
    graph = StateGraph(dict).add_sequence([("classify_intent", lambda s: s), ("query_order", lambda s: s)])
    app = graph.add_edge(START, "classify_intent").compile()
    def answer(input): return app.invoke({"n": input})["n"]
    """
    run = project.make(agent, cases=1, tables=TABLE).run().run
    drawn = [
        span["metadata"] for span in spans_of(standin, run) if "langgraph_node" in span["metadata"]
    ]
    steps = sorted((node["langgraph_step"], node["langgraph_node"]) for node in drawn)
    assert steps == [(1, "classify_intent"), (2, "query_order")]


def test_a_model_call_is_one_generation_and_costs_nothing_when_reused(project, standin, provider):
    provider.play(Reply("hello"))
    suite = project.make(ASKING, 1, f'{TABLE}\n[run]\nreuse = "1d"')
    live, reused = (
        [s for s in spans_of(standin, suite.run().run) if s["type"] == "GENERATION"]
        for _ in range(2)
    )
    assert [span["usageDetails"]["total"] for span in live] == [950]
    assert (live[0]["totalCost"] > 0, reused[0]["totalCost"]) == (True, 0)
    assert "samecase.reused" in reused[0]["metadata"]


def test_a_conversation_is_a_session_and_a_file_is_media(project, standin):
    png = base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
    )
    (project.folder / "a.png").write_bytes(png)
    case = {"turns": [{"input": {"$file": "a.png"}}, {"input": "Well?", "expected_output": "ok"}]}
    run = (
        project.make("def answer(input): return 'ok'", [case], TABLE, keys="files = true").run().run
    )
    spans, ((id, data),) = spans_of(standin, run), standin.media.items()
    assert (len(spans), len({span["sessionId"] for span in spans} - {""}), data) == (3, 1, png)
    assert f"@@@langfuseMedia:type=image/png|id={id}|" in standin.remote.items(run)[0]["input"]


def test_a_sweeps_variants_are_experiments_with_one_link(project, standin):
    result = project.make(tables=f'{TABLE}\n[matrix]\nside = ["a", "b"]').sweep(prefer="correct")
    for row in result.variants:
        assert f"c={row.run}" in result.link
        assert (
            standin.remote.items(row.run)[0]["experimentMetadata"]["params.side"]
            == row.params["side"]
        )


def test_bad_production_traces_become_cases_to_confirm(project, standin):
    suite = project.make(cases=[{"input": "Known", "expected_output": "Known"}], tables=TABLE)
    said = ["Known", "Mail me at mei@example.com", "Mail me at li@example.com", "Fine"]
    for number, message in enumerate(said):
        add_span(standin, f"t{number}", f"s{number}", observation__input=message)
        standin.keep_score(
            {"traceId": f"t{number}", "name": "thumbs", "value": int(message == "Fine")}
        )
    done = project.cli(
        "langfuse", "pull", "cases", "--score", "thumbs=0", "--reason", "Complaints", "--json"
    )
    assert (done.json["count"], done.json["left_out"]) == (
        1,
        ["2 traces that the suite already has"],
    )
    added = json.loads(project.read("cases.jsonl").splitlines()[-1])
    assert (added["input"], added["metadata"]["unconfirmed"]) == ("Mail me at [EMAIL_1]", True)
    assert suite.langfuse.pull_cases(score="thumbs=0", reason="Again").count == 0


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
