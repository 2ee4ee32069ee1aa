"""An identical request of the same case and trial is paid for once."""

import json
import random
import shutil
import socket
import sqlite3
import time
from contextlib import closing

import pytest
from pytest import approx
from support.project import Project, flat, report
from support.provider import KEY, Reply, failure

from samecase import UsageError

pytestmark = pytest.mark.one_process

AGENT = """
from openai import OpenAI
client = OpenAI(max_retries=0)
def ask(prompt, question, **options):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": str(question)}]
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, **options)
    return reply.choices[0].message.content
"""
PLAIN = """
def answer(input, params):
    return ask(params.get("prompt", "Be right") if input < 3 else "Be right", input)
"""
RIGHT = '[evaluators.right]\nuse = "equals"\nvalue = "right"'
REUSE = '[run]\nreuse = "7d"\nretries = 0\n'
ONE_TRIAL = '[rules.most]\nmetric = "right"\nmin = 0.1'
"""A rule that asks for no further trials."""
REWORDED = '[variants.baseline]\n[variants.candidate]\nprompt = "Be correct"'


@pytest.fixture
def model(provider):
    provider.script = lambda body: Reply("right")
    return provider


def make(project, agent=PLAIN, tables=ONE_TRIAL, cases=6, **options):
    options.setdefault("evaluators", RIGHT)
    return project.make(AGENT + agent, cases, REUSE + tables, **options)


def calls(result):
    return result.model_calls.live, result.model_calls.reused


@pytest.mark.sample
def test_a_refactor_is_paid_for_once_and_then_costs_nothing(project, model):
    suite = make(project)
    first = suite.check()
    assert (calls(first), len(model.requests)) == ((6, 6), 6)
    assert first.spent == approx(6 * first.baseline.cost) == approx(6 * first.candidate.cost)

    again = project.cli("check", "--json").json
    assert (again["model_calls"], again["spent"], again["calls"]) == (
        {"live": 0, "reused": 12},
        0,
        12,
    )
    assert again["candidate"]["tokens"] == 950
    assert "The oldest reply was" in again["reach"]
    assert calls(suite.run()) == (0, 6)
    assert calls(suite.check(fresh=True)) == (12, 0)
    assert KEY.encode() not in b"".join(
        f.read_bytes() for f in project.folder.glob(".samecase/replies/*")
    )


def test_an_edit_costs_only_the_cases_that_reach_it(project, model):
    suite = make(project, variants=REWORDED)
    suite.run("baseline")
    assert "3 of 6 cases sent a different request; 9 of 12 model calls were reused" in flat(
        report(suite.check())
    )
    assert len(model.requests) == 9


def test_a_bug_behind_unchanged_requests_is_caught(project, model):
    agent = "def answer(input, params): return ask('Be right', input)[params['side'] == 'new':]"
    assert make(project, agent, "").check().verdict == "block"


@pytest.mark.parametrize("rule", ["max_drop = 0", 'require = "no_regression"'])
def test_a_refactor_never_flakes(project, model, rule):
    coin = random.Random(0)
    model.script = lambda body: Reply(coin.choice(["right", "wrong"]))
    tables = f'[rules.holds]\nmetric = "right"\n{rule}\n[guards]\nbaseline = false'
    decision = make(project, tables=tables).check()
    assert decision.verdict == "pass"
    assert all(flip.baseline == flip.candidate for flip in decision.flips)
    assert calls(project.suite.check())[0] == 0


def test_no_reply_is_shared_between_cases_trials_or_equal_requests(project, model):
    model.script = lambda body: Reply(str(time.time_ns()))
    suite = make(project, "def answer(): return [ask('Vote', 0), ask('Vote', 0)]", cases=2)
    votes = [[row["output"] for row in suite.rows(suite.run(repeats=2).run)] for _ in range(2)]
    assert len({vote for pair in votes[0] for vote in pair}) == len(model.requests) == 8
    assert votes[0] == votes[1]


@pytest.mark.parametrize(
    "options",
    [
        "extra_headers={'x-route': params['side']}",
        "extra_headers={'authorization': 'Bearer ' + params['side']}",
        "extra_query={'api-version': params['side']}",
        "temperature=int(params['side'] == 'new')",
        "store=True",
        "tools=[{'type': 'web_search'}]",
    ],
)
def test_requests_that_differ_or_work_at_the_provider_are_live(project, model, options):
    agent = f"def answer(input, params): return ask('Be right', input, {options})"
    assert calls(make(project, agent, cases=1).check()) == (2, 0)


@pytest.mark.parametrize("reply", [failure(500), failure(400), Reply(f"The key is {KEY}")])
def test_errors_and_secrets_are_never_stored(project, model, reply):
    model.play(reply, Reply("right"))
    suite = make(project, cases=1)
    suite.run()
    assert calls(suite.run()) == (1, 0)


def test_a_stream_is_replayed_as_a_stream_with_its_times(project, models):
    def slowly(request, response):
        time.sleep(0.3)
        return response

    models.trouble = slowly
    agent = """
def answer():
    stream = client.chat.completions.create(model="gpt-4o-mini", messages=[], stream=True)
    return [chunk.choices[0].delta.content for chunk in stream]
"""
    suite = make(project, agent, cases=1)
    live, reused = (project.trial(suite.run().run, "c0").trial for _ in range(2))
    assert (models.calls, reused.output) == (1, live.output)
    assert reused.latency >= reused.first_token >= 0.3
    project.edit("samecase.toml", "retries = 0", "timeout = 0.25")
    assert suite.run().failures[0].message == "timed out after 0.25 s"


def test_judges_are_covered_and_a_reply_without_a_verdict_is_not_kept(project, model):
    judge = '[evaluators.right]\nuse = "checks:judge"'
    checks = "from agent import ask\ndef judge(output): return float(ask('Judge', output))"
    answers = iter(["I cannot say", "1"])
    model.script = lambda body: Reply(next(answers) if "Judge" in json.dumps(body) else "right")
    suite = make(project, cases=1, evaluators=judge, checks=checks)
    assert suite.run().errors["evaluator"] == 1
    assert calls(suite.run()) == (1, 1)
    assert calls(suite.check()) == (0, 4)


@pytest.mark.parametrize(
    "rule", ['metric = "right"\nmax_drop = 0', 'metric = "latency"\nmax_rise = 0.05']
)
def test_a_block_never_rests_on_an_old_reply_against_a_new_one(project, model, rule):
    def after_the_change(body):
        is_hit = int(body["messages"][1]["content"]) < 3
        return Reply("wrong" if is_hit else "right", delay=0.4 * is_hit * ("latency" in rule))

    suite = make(project, tables=f"[rules.holds]\n{rule}", variants=REWORDED)
    suite.run("baseline", repeats=8)
    model.script = after_the_change
    assert suite.check().verdict != "block"


def test_a_real_break_blocks_after_the_old_replies_are_asked_for_again(project, model):
    suite = make(project, tables="", variants=REWORDED)
    suite.run("baseline", repeats=8)
    model.script = lambda body: Reply("wrong" if "correct" in json.dumps(body) else "right")
    decision = suite.check()
    assert decision.verdict == suite.gate().verdict == "block"
    assert project.trial(decision.baseline.run, "c0").trial.requests.reused == 0
    assert (suite.check().verdict, calls(suite.check())[0]) == ("block", 0)


def test_against_approved_the_candidate_is_live(project, model):
    suite = make(project, tables="")
    suite.approve_baseline(suite.run().run, by="me")
    model.script = lambda body: Reply("wrong")
    decision = suite.check("approved", "candidate")
    assert (decision.verdict, decision.model_calls.reused) == ("block", 0), report(decision)


def test_by_default_the_sides_share_replies_and_none_is_kept(project, model):
    suite = project.make(AGENT + PLAIN, 6, ONE_TRIAL, evaluators=RIGHT, variants=REWORDED)
    assert [calls(suite.check()) for _ in range(2)] == [(9, 3), (9, 3)]
    assert not list(project.folder.glob(".samecase/replies*/*"))


def replies(project):
    (path,) = project.folder.glob(".samecase/replies/*.sqlite")
    return path


def alter(project, statement):
    with closing(sqlite3.connect(replies(project), isolation_level=None)) as db:
        db.execute(statement)


def test_old_replies_are_not_used_and_are_pruned(project, model):
    suite = make(project)
    suite.run()
    alter(project, "UPDATE replies SET at = at - 8 * 86400 WHERE case_id < 'c2'")
    assert suite.store.prune(dry_run=True).replies == 2
    assert calls(suite.run(cases=["c0", "c2"])) == (1, 1)
    pruned = suite.store.prune()
    assert (pruned.replies, pruned.removed) == (1, [])


def test_what_is_damaged_is_fetched_again(project, model):
    suite = make(project)
    suite.run()
    alter(project, "UPDATE replies SET reply = substr(reply, 1, 40) WHERE case_id = 'c0'")
    assert calls(suite.run()) == (1, 5)
    replies(project).write_bytes(b"not a database" * 100)
    assert calls(suite.run()) == (6, 0)
    assert calls(suite.run()) == (0, 6)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"dask": "local"}], ids=["git", "dask"])
def test_a_git_baseline_and_dask(project, model, options):
    suite = make(project, variants="")
    project.commit()
    project.edit("agent.py", "def ask(", "# Tidied\ndef ask(")
    assert calls(suite.check(**options)) == (6, 6)


def test_shards_use_the_replies_that_ci_brought_back(project, model, tmp_path):
    make(project).run()
    for number in (1, 2):
        job = Project(
            shutil.copytree(
                project.folder,
                tmp_path / str(number),
                ignore=shutil.ignore_patterns("store.sqlite*"),
            )
        )
        job.suite.check_shard(f"{number}/2")
        job.suite.export(tmp_path / f"{number}.zip")
    project.suite.merge(tmp_path / "1.zip", tmp_path / "2.zip")
    assert "12 of 12 model calls were reused" in project.suite.check(resume=True).reach
    assert len(model.requests) == 6


def test_an_age_must_be_one(project):
    with pytest.raises(UsageError, match='write an age, such as "7d"'):
        project.make(tables="[run]\nreuse = true").check()


HURRIED = {
    "asyncio": """
import asyncio
async def answer(input, params):
    async def twice():
        await asyncio.to_thread(ask, "Think", input)
        return await asyncio.to_thread(ask, "Be right", input)
    return await asyncio.wait_for(twice(), params["seconds"] * 2)
""",
    "a future": """
from concurrent.futures import ThreadPoolExecutor
def answer(input, params):
    return ThreadPoolExecutor().submit(ask, "Be right", input).result(params["seconds"])
""",
    "a wait in a copied context": """
import concurrent.futures as futures, contextvars
def answer(input, params):
    asked = futures.ThreadPoolExecutor().submit(contextvars.copy_context().run, ask, "Be right", input)
    return next(futures.as_completed([asked], params["seconds"])).result()
""",
    "the client": 'def answer(input, params): return ask("Be right", input, timeout=params["seconds"])',
}


@pytest.mark.parametrize("agent", HURRIED.values(), ids=HURRIED)
@pytest.mark.sample
def test_a_stored_reply_does_not_beat_the_agents_own_deadline(project, model, agent):
    model.script = lambda body: Reply("right", delay=0.4)
    variants = "[variants.patient]\nseconds = 60\n[variants.hurried]\nseconds = 0.3"
    suite = make(project, agent, cases=2, variants=variants)
    suite.run("patient")
    assert suite.run("patient").model_calls.live == 0
    assert len(suite.run("hurried").failures) == 2


def test_a_timeout_of_requests_is_a_deadline_too(project, model):
    model.script = lambda body: Reply("right", delay=0.4)
    agent = f"""
import requests
def answer(input, params):
    body = {{"model": "gpt-4o-mini", "messages": [{{"role": "user", "content": "Hi"}}]}}
    return requests.post("{model.url}/v1/chat/completions", json=body, timeout=(5, params["seconds"])).ok
"""
    variants = "[variants.patient]\nseconds = 60\n[variants.hurried]\nseconds = 0.2"
    suite = make(project, agent, cases=1, variants=variants)
    assert [len(suite.run(name).failures) for name in ("patient", "hurried")] == [0, 1]


@pytest.mark.parametrize(
    ("change", "verdict"),
    [('text.replace("is", "was")', "review"), ('f"{text} Ticket {uuid.uuid4()}"', "pass")],
)
def test_free_text_that_differs_after_the_same_replies_was_changed_by_the_code(
    project, model, change, verdict
):
    model.script = lambda body: Reply(f"It is in {''.join(random.sample('abcdefghij', 10))} now.")
    agent = f"""
import uuid
def answer(input, params):
    text = ask("Be right", input)
    reply = {change} if params["side"] == "new" or "Ticket" in {change!r} else text
    return {{"route": f"team {{input}}", "reply": reply}}
"""
    cases = [{"id": f"c{n}", "input": n} for n in range(6)]
    assert make(project, agent, "", cases, evaluators="").check().verdict == verdict


def test_a_param_that_reaches_no_request_is_named_and_wins_no_sweep(project, model):
    variants = '[variants.baseline]\n[variants.candidate]\npromt = "Be correct"'
    suite = make(project, variants=variants, tables=f'{ONE_TRIAL}\n[matrix]\nmodel = ["a", "b"]')
    assert "only the candidate has the param promt" in suite.check().causes[0].reason
    assert suite.sweep().best is None


def test_a_wait_for_other_work_does_not_stop_reuse(project, model):
    model.script = lambda body: Reply("right", delay=0.3)
    agent = """
from concurrent.futures import Future
def answer(input):
    (looked_up := Future()).set_result(input)
    return ask("Be right", looked_up.result(timeout=0.1))
"""
    suite = make(project, agent, cases=1)
    assert [calls(suite.run()) for _ in range(2)] == [(1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("serial", "is_slower"),
    [
        ("[await call for call in calls]", True),
        ("[await asyncio.create_task(call) for call in calls]", True),
        ("await asyncio.gather(*calls)", False),
    ],
)
def test_calls_that_are_no_longer_side_by_side_count_one_after_another(
    project, model, serial, is_slower
):
    model.script = lambda body: Reply("right", delay=0.5)
    agent = f"""
import asyncio, openai
async def answer(input, params):
    create = openai.AsyncOpenAI().chat.completions.create
    calls = [create(model="m", messages=[{{"role": "user", "content": n}}]) for n in "abcd"]
    await asyncio.gather(*calls) if params["side"] == "old" else {serial}
"""
    suite = make(project, agent, cases=1)
    suite.run("baseline")
    run = suite.run("candidate")
    spans = sorted(project.trial(run.run, "c0").traces[0].model_calls, key=lambda s: s.start)
    assert run.model_calls.live == 0
    assert all(span.seconds >= 0.5 for span in spans)
    assert (spans[1].start >= spans[0].end) == is_slower


def test_a_shared_reply_has_its_headers_but_no_cookie(project, models):
    def with_headers(request, response):
        headers = {"x-request-id": "req_7", "set-cookie": "session=abc", "x-ratelimit-left": "9"}
        return response._replace(headers=(response.headers or {}) | headers)

    models.trouble = with_headers
    agent = """
def answer():
    raw = client.chat.completions.with_raw_response.create(model="gpt-4o-mini", messages=[])
    return [raw.headers.get(name) for name in ("x-request-id", "x-ratelimit-left", "set-cookie")]
"""
    suite = make(project, agent, cases=1)
    outputs = [project.trial(suite.run().run, "c0").trial.output for _ in range(2)]
    assert outputs == [["req_7", "9", "session=abc"], ["req_7", "9", None]]


def test_a_race_shows_on_shared_replies(project, model):
    model.script = lambda body: Reply("right", delay=0.3)
    agent = """
import threading
everyone = type("State", (), {})()
def answer(input, params):
    state = everyone if params["side"] == "new" else threading.local()
    state.question = input
    ask("Be right", input)
    return state.question
"""
    decision = project.make(AGENT + agent, 8, REUSE).check()
    assert decision.verdict == "block"


@pytest.mark.parametrize(
    ("edit", "verdict"),
    [
        ("max_retries=0, timeout=60)", "pass"),
        ("max_retries=0, http_client=DefaultHttpxClient(proxy='http://127.0.0.1:{port}'))", "held"),
    ],
    ids=["a timeout", "a proxy that is not there"],
)
def test_changed_code_must_show_that_it_can_connect(project, model, edit, verdict):
    suite = make(project, variants="")
    project.edit("agent.py", "import OpenAI", "import DefaultHttpxClient, OpenAI")
    project.commit()
    suite.run()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        project.edit("agent.py", "max_retries=0)", edit.format(port=closed.getsockname()[1]))
        decision = project.cli("check", "--json").json
    assert (decision["verdict"] == "pass") == (verdict == "pass")
    assert len(model.requests) == 6 + (verdict == "pass")
