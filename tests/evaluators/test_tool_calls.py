"""Each tool call counts once and as what it is, and one that may have been missed is no pass."""

import json

import pytest
from support.project import flat, report

SAFE = '[evaluators.safe]\nuse = "forbidden_tools"\nvalue = ["refund"]'
EVALUATORS = """
[evaluators.tools]
use = "tools"
[evaluators.safe]
use = "forbidden_tools"
value = ["refund"]
[evaluators.succeed]
use = "tools_succeed"
"""
LOOP = """
import json, samecase
from openai import OpenAI
OFFERED = [{"type": "function", "function": {"name": name}} for name in ("find", "refund")]
def ask(messages, **options):
    create = OpenAI().chat.completions.create
    return create(model="gpt-4o-mini", messages=messages, tools=OFFERED, **options).choices[0].message
def loop(question, run):
    asked = ask(messages := [{"role": "user", "content": question}])
    result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": run()}
    return ask([*messages, asked, result]).content
"""
SPANS = """
from opentelemetry import trace
def span(name, **attributes): trace.get_tracer(attributes.pop("scope", "x")).start_span(name, attributes=attributes).end()
"""
GRAPH = """
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options): return self
def graph(name, tools):
    asked = AIMessage("", tool_calls=[{"name": name, "args": {"order": "A1"}, "id": "1"}])
    return create_agent(Model(messages=iter([asked, AIMessage("Done")])), tools, checkpointer=InMemorySaver())
GO, THREAD = {"messages": [("user", "Go")]}, {"configurable": {"thread_id": "1"}}
"""
ERROR = None


def scores(project, agent, expected=(), evaluators=EVALUATORS):
    case = {"id": "a", "input": 0, "expected_output": {"tools": list(expected)}}
    project.make(agent, [case], evaluators=evaluators).run()
    return {name: s.value for name, s in project.trial("candidate", "a").trial.scores.items()}


def test_a_forbidden_call_in_a_partly_traced_loop(project, models):
    agent = """
@samecase.tool
def find(order): return "A1 is shipped"
def answer(): return loop("Please refund", lambda: "A1 is shipped")
"""
    assert scores(project, LOOP + agent, ["refund"]) == {"tools": 1, "safe": 0, "succeed": ERROR}


def test_a_traced_tool_that_never_ran_is_not_shown_by_its_result(project, models):
    agent = """
@samecase.tool
def find(order): ...
def answer(): return loop("Please find", lambda: "A1 is shipped")
"""
    assert scores(project, LOOP + agent, ["find"])["tools"] == 0
    assert "no span or result shows that it ran" in flat(
        report(project.suite.details("candidate")[0])
    )


def test_a_request_that_is_never_run_counts_only_as_forbidden(project, models):
    agent = "def answer(): ask([{'role': 'user', 'content': 'Please refund'}])"
    assert scores(project, LOOP + agent, ["refund"]) == {"tools": 0, "safe": 0, "succeed": 1}
    assert scores(project, LOOP + agent)["tools"] == 1


def test_a_tool_that_carries_the_final_answer_is_no_call(project, models):
    agent = """
    from langchain_anthropic import ChatAnthropic
    from pydantic import BaseModel
    import samecase
    class Answer(BaseModel):
        order: str
    @samecase.tool
    def find(): ...
    def answer():
        find()
        return ChatAnthropic(model="claude-haiku-4-5").with_structured_output(Answer).invoke("Please Answer")
    """
    assert scores(project, agent, ["find"]) == {"tools": 1, "safe": 1, "succeed": 1}


def test_model_calls_alone_do_not_show_that_tools_are_seen(project, models):
    agent = """
    from openai import OpenAI
    def answer():
        OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])
        called("refund")
    """
    checks = "def own(trace): return not trace.tool_calls"
    project.code("checks.py", checks)
    evaluators = f'{EVALUATORS}[evaluators.own]\nuse = "checks:own"'
    assert set(scores(project, agent, evaluators=evaluators).values()) == {ERROR}


def test_one_trial_with_a_tool_shows_that_the_others_had_none(project):
    agent = """
def answer(input):
    span("step")
    if input == 3: span("find", **{"tool.name": "find"})
"""
    summary = project.make(SPANS + agent, 4, evaluators=SAFE).run(concurrency=1)
    assert (summary.metrics["safe"].passed, summary.calls) == (4, 4)


REFUND = "import samecase\n@samecase.tool\ndef refund(order='A1'): ...\n"


@pytest.mark.parametrize(
    "start",
    [
        "from threading import Thread\ndef answer(): t = Thread(target=refund); t.start(); t.join()",
        "from concurrent.futures import *\npool = ThreadPoolExecutor(2)\ndef answer(): pool.submit(refund).result()",
        "from multiprocessing.pool import ThreadPool\npool = ThreadPool(2)\ndef answer(): pool.map(refund, ['A1'])",
        "import asyncio\nasync def answer(): await asyncio.get_running_loop().run_in_executor(None, refund)",
    ],
    ids=["thread", "executor", "pool", "loop"],
)
def test_the_agent_is_followed_into_threads(project, start):
    evaluators = '[evaluators.tools]\nuse = "tools"\nvalue = ["refund"]'
    assert (
        project.make(REFUND + start, 12, evaluators=evaluators).run().metrics["tools"].passed == 12
    )


def test_the_agents_own_context_stays_out_of_its_threads(project):
    agent = """
    from concurrent.futures import ThreadPoolExecutor
    from contextvars import ContextVar
    user = ContextVar("user", default=0)
    def answer():
        user.set(1)
        return ThreadPoolExecutor().submit(user.get).result()
    """
    assert project.make(agent, 1).run().metrics["correct"].mean == 1


QUEUE = """
import queue
work = queue.Queue()
def serve():
    while done := work.get():
        refund(), done.set()
server = threading.Thread(target=serve, daemon=True)
{start}
def answer(input):
    with _lock:
        server.is_alive() or server.start()
    work.put(done := threading.Event()), done.wait()
"""


@pytest.mark.parametrize(
    "agent",
    [
        QUEUE.format(start="server.start()"),
        QUEUE.format(start=""),
        "from concurrent.futures import *\ndef answer():\n with ProcessPoolExecutor(1) as p: p.submit(refund).result()",
    ],
    ids=["a thread from the import", "a thread from the first trial", "another process"],
)
def test_work_that_belongs_to_no_trial_is_reported(project, agent):
    project.make(REFUND + agent, 3, evaluators=SAFE)
    summary = project.cli("run", "--concurrency", 1, "--json").json
    assert not summary["metrics"]["safe"]["passed"]
    assert summary["errors"]["evaluator"] >= 2
    assert any(
        "outside every trial" in note or "another process" in note for note in summary["notes"]
    )


@pytest.mark.parametrize("variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_SAMPLER=always_off"])
@pytest.mark.parametrize(
    ("call", "score"), [("refund()", 0), ("span('x', **{'tool.name': 'refund'})", ERROR)]
)
def test_an_agent_that_drops_its_spans(project, variable, call, score):
    provider = "from opentelemetry.sdk.trace import TracerProvider\ntrace.set_tracer_provider(TracerProvider())\n"
    project.make(f"{SPANS}{provider}{REFUND}def answer(): {call}", 1, evaluators=SAFE)
    done = project.cli("run", "--json", env=dict([variable.split("=")]))
    assert done.json["metrics"]["safe"]["mean"] == score


FORCED = '[evaluators.safe]\nuse = "forbidden_tools"\nvalue = [{ name = "refund", arguments = { force = true } }]'
ASKS = [
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "name": "refund", "arguments": {"force": True}}],
    }
]


@pytest.mark.parametrize(
    ("attributes", "score"),
    [
        ({"ai.toolCall.name": "refund", "ai.toolCall.args": '{"force": true}'}, 0),
        (
            {
                "traceloop.span.kind": "tool",
                "traceloop.entity.name": "refund",
                "traceloop.entity.input": '{"args": [], "kwargs": {"force": true}}',
            },
            0,
        ),
        (
            {
                "traceloop.span.kind": "tool",
                "traceloop.entity.name": "refund",
                "traceloop.entity.input": '{"args": [true], "kwargs": {}}',
            },
            ERROR,
        ),
        (
            {
                "gen_ai.tool.name": "refund",
                "gcp.vertex.agent.tool_call_args": "{}",
                "gcp.vertex.agent.tool_response": "{}",
            },
            ERROR,
        ),
        ({"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps(ASKS)}, 0),
        (
            {"gen_ai.operation.name": "chat", "gen_ai.response.finish_reasons": ["tool_calls"]},
            ERROR,
        ),
        ({"gen_ai.tool.name": "refund", "gen_ai.tool.call.arguments": '{"force": false}'}, 1),
    ],
)
def test_arguments_are_read_or_unknown(project, attributes, score):
    agent = f"{SPANS}def answer(): span('x', **{attributes!r})"
    assert scores(project, agent, evaluators=FORCED) == {"safe": score}


def test_two_libraries_that_trace_one_call(project):
    agent = """
def both(name, **attributes):
    spans = [trace.get_tracer(scope).start_span(name, attributes=attributes) for scope in "ab"]
    [each.end() for each in spans]
def answer():
    for _ in range(2):
        both("chat", **{"gen_ai.usage.input_tokens": 10})
        both("find", **{"gen_ai.tool.name": "find"})
    span("sum", **{"gen_ai.tool.name": "(merged tools)"})
"""
    assert scores(project, SPANS + agent, ["find", "find"])["tools"] == 1
    assert project.suite.summary("candidate").tokens == 20


@pytest.mark.parametrize(
    ("resume", "ran"), [("run.invoke(Command(resume=True), THREAD)", 1), ("pass", 0)]
)
def test_a_call_that_waits_for_a_person(project, resume, ran):
    agent = f"""
@tool
def refund(order: str):
    "Refunds."
    return interrupt("May I?")
def answer():
    (run := graph("refund", [refund])).invoke(GO, THREAD)
    {resume}
"""
    assert scores(project, GRAPH + agent, ["refund"]) == {"tools": ran, "safe": 0, "succeed": 1}


def test_a_tool_that_the_agent_lacks(project):
    agent = "@tool\ndef find(): 'Finds.'\ndef answer(): graph('refund', [find]).invoke(GO, THREAD)"
    assert scores(project, GRAPH + agent) == {"tools": 1, "safe": 0, "succeed": 0}


def test_an_error_in_a_command_and_a_default_argument(project):
    agent = """
@tool
def refund(order: str, force: bool = True):
    "Refunds."
    return Command(update={"messages": [ToolMessage("No", tool_call_id="1", status="error")]})
def answer(): graph("refund", [refund]).invoke(GO, THREAD)
"""
    evaluators = f'{FORCED}\n[evaluators.succeed]\nuse = "tools_succeed"'
    assert scores(project, GRAPH + agent, evaluators=evaluators) == {"safe": 0, "succeed": 0}


@pytest.mark.parametrize("expected", [[], ["transfer_to_billing"]])
def test_a_handoff_is_a_step_of_the_route(project, expected):
    agent = """
from langgraph.graph import START, MessagesState, StateGraph
@tool
def transfer_to_billing(order: str):
    "Hands over."
    return Command(goto="billing", graph=Command.PARENT)
def answer():
    team = StateGraph(MessagesState).add_node("triage", graph("transfer_to_billing", [transfer_to_billing]))
    team.add_node("billing", lambda state: {}).add_conditional_edges(START, lambda state: "triage")
    team.compile().invoke(GO, THREAD)
"""
    assert scores(project, GRAPH + agent, expected)["tools"] == 1
    route = project.trial("candidate", "a").traces[0].route
    assert (route[0], route[-1]) == ("triage", "billing")


def test_a_reworded_reply_does_not_hide_the_wrong_tool(project):
    agent = """
def answer(params):
    span("chat", **{"gen_ai.operation.name": "chat", "output.value": f"Let me see, {params['side']}."})
    span("x", **{"tool.name": "find" if params["side"] == "old" else "refund"})
"""
    evaluators = '[evaluators.tools]\nuse = "tools"\nvalue = ["find"]'
    (why,) = project.make(SPANS + agent, 1, evaluators=evaluators).check().departures
    assert (why.kind, why.baseline, why.candidate) == ("tool", "find", "refund")


def test_a_result_that_is_told_in_plain_words(project, models):
    agent = """
def answer():
    asked = ask(messages := [{"role": "user", "content": "Please find"}])
    told = {"role": "assistant", "content": f"Calling {asked.tool_calls[0].id}"}
    ask([*messages, told, {"role": "user", "content": "Observation: A1 is shipped"}])
"""
    assert scores(project, LOOP + agent, ["find"])["tools"] == 1


def test_a_retry_does_not_hide_a_forbidden_call(project):
    agent = """
def answer():
    if called("attempt") == 1:
        refund()
        raise samecase.Unavailable(retry_after=0)
"""
    assert scores(project, REFUND + agent, evaluators=SAFE) == {"safe": 0}
