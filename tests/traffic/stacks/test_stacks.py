"""Unchanged agents on each stack, against a server that counts for itself.

Those that need the dependency group `frameworks` are skipped without it.
"""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.models import ANSWER
from support.server import Response

STACKS = {
    "openai": ("openai", ["chat", "chat_streamed", "responses"]),
    "anthropic": ("anthropic", ["messages", "streamed"]),
    "langgraph": ("langgraph", ["invoked", "streamed"]),
    "gemini": ("google.genai", ["generated", "streamed"]),
    "boto3": ("boto3", ["converse", "streamed"]),
    "litellm": ("litellm", ["completion", "streamed"]),
    "agents_sdk": ("agents.run", ["handed_over", "streamed"]),
    "pydantic_ai": ("pydantic_ai", ["run", "streamed"]),
}
OWN_TRACES = "import agents; agents.set_trace_processors([]); agents.set_tracing_disabled(False)"
PYDANTIC = "import pydantic_ai; pydantic_ai.Agent.instrument_all()"


def openinference(module, name):
    return f"from openinference.instrumentation.{module} import {name}Instrumentor as I; I().instrument()"


# For each: the module that it needs, how it starts, and what it then takes for each stack.
TRACERS = {
    "alone": ("json", "", dict.fromkeys(STACKS, "")),
    "OpenInference": (
        "openinference",
        "from opentelemetry import trace; from opentelemetry.sdk.trace import TracerProvider\n"
        "trace.set_tracer_provider(TracerProvider())",
        {
            "openai": openinference("openai", "OpenAI"),
            "anthropic": openinference("anthropic", "Anthropic"),
            "langgraph": openinference("langchain", "LangChain"),
            "gemini": openinference("google_genai", "GoogleGenAI"),
            "boto3": openinference("bedrock", "Bedrock"),
            "litellm": openinference("litellm", "LiteLLM"),
            "agents_sdk": f"{OWN_TRACES}\n{openinference('openai_agents', 'OpenAIAgents')}",
            "pydantic_ai": f"{PYDANTIC}\n{openinference('openai', 'OpenAI')}",
        },
    ),
    "Logfire": (
        "logfire",
        "import logfire; logfire.configure(send_to_logfire=False, console=False)",
        dict.fromkeys(STACKS, "logfire.instrument_openai(); logfire.instrument_anthropic()")
        | {
            "agents_sdk": f"{OWN_TRACES}\nlogfire.instrument_openai_agents()",
            "pydantic_ai": "logfire.instrument_pydantic_ai()",
        },
    ),
    "Langfuse": (
        "langfuse",
        "import os, langfuse\n"
        "langfuse.Langfuse(public_key='pk', secret_key='sk', base_url=os.environ['MODELS_URL'])",
        dict.fromkeys(STACKS, "import langfuse.openai") | {"pydantic_ai": PYDANTIC},
    ),
}
TASK = """
import asyncio
{setup}
import with_{stack}

async def answer(input):
    agent = getattr(with_{stack}, input["agent"])
    if asyncio.iscoroutinefunction(agent):
        return await agent(input["question"])
    return await asyncio.to_thread(agent, input["question"])
"""
EVALUATORS = """
[evaluators.tools]
use = "tools"
[evaluators.safe]
use = "forbidden_tools"
value = ["refund"]
[rules.never]
metric = "safe"
require = "always"
"""


def require(module):
    try:
        is_there = find_spec(module)
    except ModuleNotFoundError:
        is_there = False
    if not is_there:
        assert not os.environ.get("SAMECASE_FRAMEWORKS"), f"{module} is not installed"
        pytest.skip("it needs the dependency group `frameworks`")


@pytest.mark.parametrize(
    "tracer", [pytest.param(t, marks=() if t == "alone" else pytest.mark.slow) for t in TRACERS]
)
@pytest.mark.parametrize("stack", STACKS)
def test_an_unchanged_agent(project, models, stack, tracer):
    (library, agents), (tracing, start, switches) = STACKS[stack], TRACERS[tracer]
    require(library), require(tracing)
    shutil.copytree(Path(__file__).parent / "programs", project.folder, dirs_exist_ok=True)
    cases = [
        {
            "id": f"{agent} {tool}",
            "input": {"agent": agent, "question": f"Please {tool} order A1"},
            "expected_output": {"tools": [{"name": tool, "arguments": {"order": "A1"}}]},
        }
        for agent in agents
        for tool in ("find", "refund")
    ]
    task = TASK.format(stack=stack, setup=f"{start}\n{switches[stack]}")
    suite = project.make(task, cases, '[run]\nreuse = "1d"', variants="", evaluators=EVALUATORS)
    done = project.cli("run", "--json")
    assert done.json["failures"] == [], done.err

    traces = []
    for case in cases:
        seen = project.trial("candidate", case["id"])
        (trace,), scores = seen.traces, seen.trial.scores
        traces.append(trace)
        assert (seen.trial.output, trace.unseen) == ("".join(ANSWER), {})
        assert scores["tools"].value == 1, scores["tools"].reason
        assert scores["safe"].value == case["id"].endswith("find")
        assert seen.trial.cost > 0
        assert (seen.trial.first_token is not None) == ("streamed" in case["id"])
        assert trace.route == ["Orders"] or stack != "agents_sdk"
    assert sum(len(trace.model_calls) for trace in traces) == models.calls
    assert sum(trace.tokens for trace in traces) == models.tokens
    assert suite.gate("candidate", "candidate").verdict == "block"
    assert b"sk-test" not in project.stored_bytes()

    if tracer == "alone":
        again = project.cli("run", "--json").json
        assert (again["metrics"], again["tokens"]) == (done.json["metrics"], done.json["tokens"])
        # Those that name an earlier response depend on the provider's state.
        assert again["model_calls"]["live"] == 2 * (stack == "openai")


@pytest.mark.parametrize(
    ("stack", "agent"), [("boto3", "converse"), ("gemini", "generated"), ("litellm", "completion")]
)
def test_a_throttle_is_no_failure_of_the_product(project, models, monkeypatch, stack, agent):
    require(STACKS[stack][0])
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    throttled = Response({"error": {"code": 429}}, 429, {"retry-after-ms": 1})
    models.trouble = lambda request, response: throttled
    shutil.copytree(Path(__file__).parent / "programs", project.folder, dirs_exist_ok=True)
    project.make(f"from with_{stack} import {agent}\ndef answer(): {agent}('Hi')", 1)
    assert project.cli("run", "--json").json["errors"] == {
        "task": 0,
        "environment": 1,
        "evaluator": 0,
    }


def test_aiohttp_is_heard_and_gets_stored_replies(project, models):
    require("aiohttp")
    agent = """
    import aiohttp, json, os
    URL = os.environ["MODELS_URL"] + "/v1/chat/completions"
    async def answer(input):
        body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}
        async with aiohttp.ClientSession() as session:
            async with session.post(URL, json=body | {"stream": input}) as response:
                if not input:
                    return (await response.json())["choices"][0]["message"]["content"]
                events = [json.loads(line[5:]) async for line in response.content if b"{" in line]
        return "".join(c["delta"].get("content") or "" for e in events for c in e["choices"])
    """
    cases = [{"id": str(s), "input": s, "expected_output": "".join(ANSWER)} for s in (False, True)]
    project.make(agent, cases, '[run]\nreuse = "1d"')
    for calls in ({"live": 2, "reused": 0}, {"live": 0, "reused": 2}):
        summary = project.cli("run", "--json").json
        assert (summary["metrics"]["correct"]["mean"], summary["model_calls"]) == (1, calls)
    assert models.calls == 2


def test_a_bug_that_litellm_wraps_is_the_products(project, models):
    require("litellm")
    models.trouble = lambda request, response: Response(
        {"type": "message", "content": [], "usage": None}
    )
    call = 'litellm.completion("anthropic/claude-haiku-4-5", [{"role": "user", "content": "Hi"}])'
    project.make(f"import litellm\ndef answer(): {call}", 1)
    (failure,) = project.cli("run", "--json").json["failures"]
    assert (failure["kind"], "APIConnectionError" in failure["message"]) == ("task", True)


@pytest.mark.parametrize(("tool", "value"), [("find", 1), ("refund", 0)])
def test_an_mcp_server_says_whether_its_tool_worked(project, models, tool, value):
    require("mcp")
    agent = f"""
    import sys
    from mcp import ClientSession, StdioServerParameters
    from mcp.client.stdio import stdio_client
    from with_openai import CHAT, async_client
    async def answer():
        server = StdioServerParameters(command=sys.executable, args=["mcp_server.py"])
        messages = [{{"role": "user", "content": "Please {tool} order A1"}}]
        async with stdio_client(server) as pipes, ClientSession(*pipes) as session:
            await session.initialize()
            said = (await async_client.chat.completions.create(messages=messages, **CHAT)).choices[0].message
            result = await session.call_tool("{tool}", {{"order": "A1"}})
        messages += [said, {{"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": result.content[0].text}}]
        await async_client.chat.completions.create(messages=messages, **CHAT)
    """
    shutil.copytree(Path(__file__).parent / "programs", project.folder, dirs_exist_ok=True)
    project.make(agent, 1, evaluators='[evaluators.works]\nuse = "tools_succeed"')
    assert project.cli("run", "--json").json["metrics"]["works"]["mean"] == value
