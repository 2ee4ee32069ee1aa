"""Model calls are read from the HTTP traffic, and observing them changes nothing."""

import gzip
import json
import threading
from itertools import islice

import pytest
from pytest import approx
from support.models import ANSWER
from support.project import flat, report
from support.server import Response

from samecase.model import Span, Trace, Usage
from samecase.tracing import Price, PriceList

HELLO = [{"id": "a", "input": "Hello", "expected_output": "".join(ANSWER)}]
NO_RETRIES = "[run]\nretries = 0"
BODY = """
import json, os
URL = os.environ["MODELS_URL"] + "/v1/chat/completions?key=in-the-address"
BODY = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}
HEADERS = {"x-gateway": "in-a-header"}
def text(reply): return reply["choices"][0]["message"]["content"]
"""
CLIENTS = {
    "httpx": "import httpx\ndef answer(): return text(httpx.post(URL, json=BODY, headers=HEADERS).json())",
    "requests": "import requests\ndef answer(): return text(requests.post(URL, json=BODY, headers=HEADERS).json())",
    "urllib3": "import urllib3\ndef answer(): return text(urllib3.request('POST', URL, json=BODY, headers=HEADERS).json())",
    "urllib": "from urllib.request import *\ndef answer(): return text(json.load(urlopen(Request(URL, json.dumps(BODY).encode(), HEADERS))))",
}
OPENAI = """
from openai import OpenAI
def ask(question="Hello", model="gpt-4o-mini", retries=0, **options):
    messages = [{"role": "user", "content": question}]
    return OpenAI(max_retries=retries).chat.completions.create(model=model, messages=messages, **options)
"""
STREAMED = (
    "def answer(): return ''.join(c.choices[0].delta.content or '' for c in ask(stream=True))"
)


def only_trace(project, run="candidate"):
    return project.trial(run, "a").traces[-1]


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_is_heard_and_no_header_is_kept(project, models, client):
    summary = project.make(BODY + CLIENTS[client], HELLO).run()
    (call,) = only_trace(project).model_calls
    assert (summary.metrics["correct"].mean, summary.cost) == (1, approx(16.2e-6))
    assert call.input == [{"role": "user", "content": "Hello"}]
    assert call.output == {"role": "assistant", "content": "".join(ANSWER)}
    assert call.usage == Usage(60, 7, 40)
    assert b"in-a-header" not in project.stored_bytes()
    assert b"in-the-address" not in project.stored_bytes()


@pytest.mark.parametrize("client", ["httpx", "requests"])
def test_a_compressed_reply(project, models, client):
    def compress(request, response):
        return Response(
            gzip.compress(json.dumps(response.body).encode()), 200, {"content-encoding": "gzip"}
        )

    models.trouble = compress
    assert project.make(BODY + CLIENTS[client], HELLO).run().tokens == 107


def test_other_requests_are_no_model_calls(project, models):
    agent = """
import httpx
def answer():
    httpx.post(os.environ["MODELS_URL"] + "/chat/send", json={"to": "me", "messages": ["Hi"]})
    httpx.post(os.environ["MODELS_URL"] + "/v1/count_tokens", json=BODY)
"""
    project.make(BODY + agent, HELLO).run()
    assert only_trace(project).model_calls == []


def test_a_stream_reaches_the_agent_as_it_arrives(project, models):
    has_arrived = threading.Event()

    def hold_the_rest(request, response):
        if "/seen" in request.body.decode():
            has_arrived.set()
            return response

        def chunks():
            yield from islice(response.body, 2)
            assert has_arrived.wait(30)
            yield from response.body

        return response._replace(body=chunks())

    models.trouble = hold_the_rest
    agent = """
def answer():
    texts = []
    for chunk in ask(stream=True):
        texts.append(chunk.choices[0].delta.content or "")
        if len(texts) == 2:
            ask("/seen")
    return "".join(texts)
"""
    summary = project.make(OPENAI + agent, HELLO).run()
    streamed, other = (trace := only_trace(project)).model_calls
    assert summary.metrics["correct"].mean == 1
    assert streamed.start + streamed.first_token * 1e9 < other.start < streamed.end
    assert summary.first_token == trace.first_token < summary.latency


def test_a_stream_without_usage_has_unknown_tokens_and_passes_no_limit(project, models):
    suite = project.make(OPENAI + STREAMED, HELLO, '[rules.cheap]\nmetric = "tokens"\nmax = 500')
    decision = suite.check()
    assert (decision.verdict, decision.candidate.tokens) == ("invalid", None)
    assert "the cost of gpt-4o-mini is unknown" in suite.run(max_cost=1, repeats=2).stopped


def test_an_evaluator_may_be_named_first_token(project, models):
    evaluators = '[evaluators.first_token]\nuse = "equals"'
    suite = project.make(OPENAI + STREAMED, HELLO, evaluators=evaluators)
    decision = suite.check(repeats=2)
    assert (decision.verdict, decision.metrics[0].candidate) == ("pass", 1)
    assert "first_token 1.000" in flat(report(decision))


def ends_with(error):
    def trouble(request, response):
        return response._replace(body=iter([*islice(response.body, 2), error]))

    return trouble


def answers(status):
    return lambda request, response: Response({"error": {"message": "no"}}, status)


@pytest.mark.parametrize(
    ("trouble", "kind"),
    [
        (answers(402), "environment"),
        (answers(400), "task"),
        (ends_with(None), "environment"),
        (ends_with(b'data: {"error": {"type": "overloaded_error"}}\n\n'), "environment"),
        (ends_with(b'data: {"error": {"type": "invalid_request_error"}}\n\n'), "task"),
    ],
)
def test_who_failed_is_decided_by_what_the_provider_sent(project, models, trouble, kind):
    models.trouble = trouble
    summary = project.make(OPENAI + STREAMED, HELLO, NO_RETRIES).run()
    assert [failure.kind for failure in summary.failures] == [kind]


@pytest.mark.parametrize(
    ("handler", "errors"), [("return 'Sorry'", 1), ("return ask(model='gpt-4o').model", 0)]
)
def test_an_outage_that_the_agent_catches(project, models, handler, errors):
    models.trouble = lambda r, fine: Response(status=503) if b"mini" in r.body else fine
    agent = f"def answer():\n    try: ask()\n    except Exception: {handler}"
    assert project.make(OPENAI + agent, HELLO, NO_RETRIES).run().errors["environment"] == errors


def test_a_429_that_the_client_retries_lowers_the_concurrency(project, models):
    slow_down = Response(status=429, headers={"retry-after-ms": 1})
    models.trouble = lambda request, fine: slow_down if models.calls == 1 else fine
    summary = project.make(OPENAI + "def answer(): ask(retries=1)", HELLO).run()
    assert any("concurrency fell" in note for note in summary.notes)
    assert (summary.calls, summary.tokens) == (1, 107)


@pytest.mark.parametrize(
    "slow_down",
    [
        Response(status=429, headers={"retry-after-ms": 1200, "retry-after": 0}),
        Response({"error": {"details": [{"retryDelay": "1.2s"}]}}, 429),
    ],
)
def test_each_way_to_ask_for_a_pause(project, models, slow_down):
    models.trouble = lambda request, fine: slow_down if models.calls == 1 else fine
    project.make(OPENAI + "def answer(): ask()", HELLO).run()
    first, second = (trace.spans[0] for trace in project.trial("candidate", "a").traces)
    assert second.start - first.end >= 1.2e9


@pytest.mark.parametrize(
    ("members", "kind"),
    [
        ("KeyError(), ConnectionError()", "task"),
        ("ConnectionError(), KeyError()", "task"),
        ("ConnectionError(), ModelAPIError()", "environment"),
    ],
)
def test_a_group_of_errors_in_any_order(project, members, kind):
    agent = f"from langchain_core.exceptions import *\ndef answer(): raise ExceptionGroup('', [{members}])"
    assert project.make(agent, 1, NO_RETRIES).run().failures[0].kind == kind


MILLION = Usage(input=1_000_000)


@pytest.mark.parametrize(
    ("model", "usage", "attributes", "dollars"),
    [
        ("ours-2026-01-31", MILLION, {}, 7),
        ("openai/gpt-5", MILLION, {}, 1.25),
        ("models/gemini-2.5-flash", MILLION, {}, 0.3),
        ("gpt-5", MILLION, {"samecase.service_tier": "flex"}, 0.625),
        ("gpt-5", MILLION, {"samecase.service_tier": "scale"}, None),
        ("claude-haiku-4-5", Usage(cache_write=1_000_000, cache_write_1h=1_000_000), {}, 2),
        ("deepseek-r1:7b", MILLION, {}, None),
        ("deepseek-r1", MILLION, {"samecase.server": "http://localhost:11434"}, None),
        ("gpt-5", MILLION, {"samecase.server": "https://api.groq.com"}, None),
    ],
)
def test_the_providers_price_or_none(model, usage, attributes, dollars):
    call = Span("1", None, model, "model", 0, model=model, usage=usage, attributes=attributes)
    PriceList({"ours": Price(input=7, output=7)}).apply(Trace("t", [call]))
    assert call.cost == dollars


def test_a_reply_from_langchains_cache_is_free(project, models):
    agent = """
    from langchain_core.caches import InMemoryCache
    from langchain_openai import ChatOpenAI
    def answer():
        model = ChatOpenAI(model="gpt-4o-mini", cache=InMemoryCache())
        model.invoke("Hello"), model.invoke("Hello")
    """
    summary = project.make(agent, HELLO).run()
    assert (summary.tokens, summary.cost) == (models.tokens, approx(16.2e-6))


def test_tracing_uses_up_no_iterator(project):
    agent = """
    import dataclasses, samecase
    from langchain_core.runnables import RunnableLambda
    @dataclasses.dataclass
    class Page:
        rows: object
    @samecase.tool
    def relay(page): return {"rows": page.rows}
    def answer():
        rows = relay(Page(n for n in (1, 2)))["rows"]
        return RunnableLambda(lambda page: list(page.rows)).invoke(Page(rows))
    """
    project.make(agent, HELLO).run()
    assert project.trial("candidate", "a").trial.output == [1, 2]
