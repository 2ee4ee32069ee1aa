import httpx
import pytest
from support.project import echo_cases, flat, report
from support.provider import Reply, failure
from support.viewer import viewing

from samecase import UsageError

pytestmark = pytest.mark.one_process

AGENT = """
import httpx, os
client = httpx.Client()
def answer(input, params):
    messages = [{"role": "system", "content": params["prompt"]}, {"role": "user", "content": str(input)}]
    reply = client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json={"model": params["model"], "messages": messages})
    return int(reply.raise_for_status().json()["choices"][0]["message"]["content"])
"""
PRICES = {"large": 8, "medium": 2, "small": 0.02, "tiny": 0.01}
TABLES = """
[variants.baseline]
model = "large"
prompt = { file = "v1.md" }
[matrix]
model = ["large", "medium", "small", "tiny"]
prompt = [{ file = "v1.md" }, { file = "v2.md" }]
[rules.accuracy]
metric = "correct"
max_drop = 0.1
"""
CASES = 20


def by_size(body):
    """The small model is good enough only with the second prompt, and the tiny one never."""
    prompt, number = (message["content"] for message in body["messages"])
    is_weak = body["model"] == "tiny" or (body["model"], prompt) == ("small", "v1")
    return Reply("-1" if is_weak and int(number) % 2 else number)


def matrix(project, run="retries = 0", tables=TABLES):
    for name in ("v1", "v2"):
        project.write(f"{name}.md", name)
    prices = "".join(f"[prices.{m}]\ninput = {p}\noutput = {p}\n" for m, p in PRICES.items())
    return project.make(AGENT, echo_cases(CASES), f"{tables}\n{prices}[run]\n{run}", variants="")


def test_it_names_the_cheapest_that_is_no_worse_for_less_than_seven_checks(project, provider):
    provider.script = by_size
    suite = matrix(project)
    planned, result = suite.plan().sweep, suite.sweep()
    swept = len(provider.requests)
    assert (result.best, result.exit_code) == ("model=small,prompt=v2", 0)
    assert [row.verdict for row in result.variants] == [*["pass"] * 4, "block", "pass", "block", "block"]  # fmt: skip
    assert result.variants[5].params == {"model": "small", "prompt": {"file": "v2.md"}}
    assert (result.model_calls.live, planned.variants) == (swept, 8)
    assert [run.variant for run in suite.runs()].count("baseline") == 1
    assert "$0.000019" in report(result)
    with viewing(project.folder) as address:
        assert "model=small,prompt=v2 (best)</text>" in httpx.get(f"{address}/sweep").text
    for row in result.variants[1:]:
        assert suite.check("baseline", row.variant).verdict == row.verdict
    assert swept < (len(provider.requests) - swept) * 2 / 3


def test_a_lucky_variant_does_not_survive_fresh_trials_even_with_reuse(project, provider):
    asked = []

    def lucky_once(body):
        if body["model"] != "tiny":
            return by_size(body)
        asked.append(1)
        return Reply(body["messages"][1]["content"] if len(asked) <= 2 * CASES else "-1")

    provider.script = lucky_once
    result = matrix(project, 'reuse = "1d"').sweep()
    assert result.best == "model=small,prompt=v2"
    assert "not on fresh trials" in result.variants[-1].reason


def test_it_keeps_one_budget_and_resumes_without_paying_twice(project, provider):
    provider.script = by_size
    suite = matrix(project)
    stopped = suite.sweep(max_calls=70)
    assert (stopped.best, stopped.exit_code, len(provider.requests)) == (None, 4, 70)
    assert suite.sweep(resume=True).best == "model=small,prompt=v2"
    in_two_parts = len(provider.requests)
    assert suite.sweep().calls == in_two_parts


def test_a_blocked_variant_stops_early(project, provider):
    provider.script = by_size
    result = matrix(project, "deterministic = true\nconcurrency = 2").sweep()
    assert result.variants[-1].verdict == "block"
    assert project.suite.summary(result.variants[-1].run).trials < CASES


def test_with_no_winner_it_does_not_exit_with_0(project, provider):
    provider.script = by_size
    matrix(project, tables=TABLES.replace('"large", "medium", "small", ', ""))
    done = project.cli("sweep", "--json")
    assert (done.code, done.json["best"]) == (1, None)
    assert done.json["variants"][0].keys() >= {"variant", "params", "verdict", "cost", "latency"}


def test_a_model_that_is_down_is_not_the_cheapest_and_stops_no_other(project, provider):
    provider.script = lambda body: failure(503) if body["model"] == "small" else by_size(body)
    result = matrix(project).sweep()
    assert (result.best, result.variants[5].verdict) == ("model=medium,prompt=v1", "invalid")


def test_an_unknown_cost_cannot_win_and_another_figure_can_be_preferred(project):
    suite = project.make(tables='[matrix]\nside = ["a", "b"]')
    result = suite.sweep()
    assert (result.best, result.exit_code) == (None, 4)
    assert "--prefer latency" in flat(report(result))
    assert suite.sweep(resume=True, prefer="correct").best == "side=a"
    with pytest.raises(UsageError, match="Did you mean 'correct'"):
        suite.sweep(prefer="corect")


def test_the_concerns_of_a_variant_stay_with_its_own_check(project):
    agent = """
        import os
        def answer(input, params):
            if params["side"] == "a" and called("a") == 1:
                os.kill(os.getpid(), 9)
            return input
    """
    tables = '[matrix]\nside = ["a", "b"]\n[run]\nisolate = true\ndeterministic = true'
    suite = project.make(agent, 4, tables)
    notes = [" ".join(suite.gate(row.check).notes) for row in suite.sweep().variants]
    assert ["the agent's process ended" in own for own in notes] == [True, False]
