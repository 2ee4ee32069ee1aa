import pytest
from pytest import approx
from support.project import SPANS, flat, report
from support.provider import Reply, failure

CHAT = {
    "anthropic": "from langchain_anthropic import ChatAnthropic\nllm = ChatAnthropic(model='claude-haiku-4-5', temperature=0.5)",
    "openai": "from langchain_openai import ChatOpenAI\nllm = ChatOpenAI(model='gpt-4o-mini', temperature=0.5)",
}
HELLO = [{"id": "a", "input": "hi", "expected_output": "hello"}]


def test_tokens_that_a_parent_repeats_are_priced_once(project):
    agent = """
def answer(input):
    with model("agent", 100):
        with model("first", 40): pass
        with model("second", 60): pass
"""
    summary = project.make(SPANS + agent, 1).run()
    assert (summary.tokens, summary.cost) == (100, approx(100 / 1e6))


def test_an_unknown_price_is_unknown_until_the_suite_gives_it(project):
    agent = SPANS + "def answer():\n with model('chat', 100, 'our-own'): pass"
    summary = project.make(agent, 1).run()
    assert summary.cost is None
    assert "cost unknown" in report(project.suite.details(summary.run)[0])
    assert project.make(agent, 1, "[prices.our-own]\ninput = 5\noutput = 9").run().cost == approx(
        0.0005
    )


def test_each_trial_has_only_its_own_spans(project):
    agent = """
import time
def answer(input):
    with model(f"model {input}", 10):
        time.sleep(0.01)
    with tracer.start_as_current_span("call", attributes={"gen_ai.tool.name": f"tool {input}"}):
        time.sleep(0.01)
"""
    checks = """
def judge(input, trace):
    with model("judge", 1000), tracer.start_as_current_span("x", attributes={"tool.name": "judge"}):
        return [call.name for call in trace.tool_calls] == [f"tool {input}"]
"""
    evaluators = '[evaluators.own]\nuse = "checks:judge"'
    suite = project.make(SPANS + agent, 8, evaluators=evaluators, checks=SPANS + checks)
    summary = suite.run(concurrency=2)
    assert (summary.metrics["own"].passed, summary.tokens) == (8, 10)
    assert summary.evaluation_cost == approx(8000 / 1e6)
    for detail in suite.details(summary.run):
        names = [span.name for span in detail.trials[0].traces[0].spans]
        assert names == ["agent:answer", f"model {detail.case.input}", f"tool {detail.case.input}"]


def test_a_task_that_hangs_keeps_its_trace(project):
    agent = (
        SPANS
        + "import asyncio\nasync def answer():\n with model('chat', 1): await asyncio.sleep(99)"
    )
    project.make(agent, 1, "[run]\ntimeout = 0.3").run()
    assert [span.name for span in project.trial("candidate", "c0").traces[0].spans] == [
        "agent:answer",
        "chat",
    ]


def test_an_agent_with_its_own_provider_and_a_long_conversation(project):
    agent = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    if {own}:
        trace.set_tracer_provider(TracerProvider())
    def answer():
        messages = {{f"llm.input_messages.{{n}}.message.content": "hi" for n in range({messages})}}
        trace.get_tracer("x").start_span("chat", attributes=messages).end()
    """
    for own, messages in ((True, 3), (False, 300)):
        project.make(agent.format(own=own, messages=messages), 1)
        assert project.cli("run").code == 0
        assert len(project.trial("candidate", "c0").traces[0].spans[1].attributes) == messages


@pytest.mark.parametrize(
    ("client", "usage", "cost"),
    [("anthropic", (300, 50, 600, 100), 735e-6), ("openai", (300, 50, 600, 0), 120e-6)],
)
@pytest.mark.parametrize(
    "call",
    ["def answer(input): return llm.invoke", "async def answer(input): return await llm.ainvoke"],
)
def test_a_model_call_through_the_real_client(project, provider, client, usage, cost, call):
    project.make(f"{CHAT[client]}\n{call}([('system', 'Be brief.'), ('user', input)])", HELLO).run()
    (span,) = project.trial("candidate", "a").traces[0].model_calls
    assert span.input == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "hi"},
    ]
    assert (span.output["content"], span.params["temperature"]) == ("hello", 0.5)
    tokens = span.usage
    assert (tokens.input, tokens.output, tokens.cache_read, tokens.cache_write) == usage
    assert span.cost == approx(cost)
    assert "600 cache read" in report(project.suite.details("candidate")[0])
    assert b"sk-test" not in project.stored_bytes()


@pytest.mark.parametrize("client", CHAT)
@pytest.mark.parametrize(
    "call",
    [
        "def answer(input): return llm.invoke(input).text",
        "async def answer(input): return (await llm.ainvoke(input)).text",
    ],
)
def test_a_clients_own_wait_for_a_429_is_neither_a_timeout_nor_latency(
    project, provider, client, call
):
    agent = f"{CHAT[client]}\n{call}"
    project.make(agent, HELLO).run()  # The first call of a client also imports much of it.
    provider.play(failure(429, retry_after=2), Reply("hello", delay=0.1))
    summary = project.make(agent, HELLO, "[run]\ntimeout = 1.5").run()
    assert (summary.metrics["correct"].passed, summary.calls) == (1, 1)
    assert project.trial(summary.run, "a").traces[0].spans[0].seconds - summary.latency >= 1.99


@pytest.mark.parametrize("client", CHAT)
@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (failure(401), "environment"),
        (failure(529), "environment"),
        (None, "environment"),
        (failure(400), "task"),
    ],
)
def test_a_providers_failures(project, provider, client, reply, kind):
    provider.play(reply)
    agent = (
        CHAT[client].replace("0.5", "0.5, max_retries=0") + "\ndef answer(input): llm.invoke(input)"
    )
    assert [f.kind for f in project.make(agent, HELLO, "[run]\nretries = 0").run().failures] == [
        kind
    ]


GRAPH = """
from typing import TypedDict
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
class State(TypedDict):
    n: int
@tool
def double(n: int) -> int:
    "Doubles."
    with tracer.start_as_current_span("database"):
        return 2 * n
def pick(state): return "odd" if state["n"] % 2 else "even"
builder = StateGraph(State)
builder.add_node("begin", lambda state: state)
builder.add_node("odd", lambda state: {"n": double.invoke({"n": state["n"]})})
builder.add_node("even", lambda state: state)
builder.add_edge(START, "begin")
builder.add_conditional_edges("begin", pick)
graph = builder.compile()
"""


@pytest.mark.parametrize(
    "call",
    [
        "def answer(input): return graph.invoke",
        "async def answer(input): return await graph.ainvoke",
    ],
)
def test_a_graphs_nodes_edges_and_tools(project, call):
    suite = project.make(f"{SPANS}{GRAPH}{call}({{'n': input}})", 20)
    suite.run()
    for detail in suite.details("candidate"):
        n, trace = detail.case.input, detail.trials[0].traces[0]
        assert trace.route == ["begin", "odd" if n % 2 else "even"]
        assert [(c.input, c.output) for c in trace.tool_calls] == [({"n": n}, 2 * n)] * (n % 2)
    trace = project.trial("candidate", "c1").traces[0]
    assert (trace.spans[-1].name, trace.spans[-1].parent) == ("database", trace.tool_calls[0].id)
    assert "edge pick -> odd" in flat(report(suite.details("candidate", "c1")[0]))
