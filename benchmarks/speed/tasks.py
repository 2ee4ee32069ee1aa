"""The tasks that every tool is given."""

import json
import random
import time
from functools import cache
from pathlib import Path

FIELDS = "abcd"


def cases():
    return [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]


async def nothing(input):
    return input


async def remembering(input, history):
    return input


async def wait_async(input):
    import asyncio

    await asyncio.sleep(0.1)
    return input


def wait_sync(input):
    time.sleep(0.1)
    return input


def three_nodes(input):
    """A model call and a tool call, on a graph with a conditional edge."""
    return _graph().invoke({"input": input})["input"]


@cache
def _graph():
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.tools import tool
    from langgraph.graph import START, StateGraph

    model = FakeListChatModel(responses=["look_up"])
    prompt = "Route the customer's message to the right team. " * 40

    @tool
    def find(order: str) -> str:
        """Finds an order."""
        return "shipped"

    def classify(state):
        reply = model.invoke([("system", prompt), ("user", state["input"]["a"])])
        return state | {"route": reply.text}

    graph = StateGraph(dict).add_node(classify).add_edge(START, "classify")
    graph.add_node("look_up", lambda state: state | {"status": find.invoke({"order": "A1"})})
    graph.add_node("reply", lambda state: state).add_edge("look_up", "reply")
    return graph.add_conditional_edges("classify", lambda state: state["route"]).compile()


def model_calls(input, stream=False):
    """Five calls with a prompt of 2 KB and three tools. A stream has 50 events."""
    client, address = _client()
    tools = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in "abc"]
    messages = [{"role": "system", "content": "Route the message. " * 100}]
    messages.append({"role": "user", "content": input["a"]})
    for _ in range(5):
        body = {"model": "gpt-4o-mini", "messages": messages, "tools": tools, "stream": stream}
        client.post(address, json=body).raise_for_status()
    return input


def streamed_calls(input):
    return model_calls(input, stream=True)


@cache
def _client():
    import httpx

    return httpx.Client(), Path("../address").read_text()


def tool_loop(input, params):
    """A prompt of 20 KB, and a result of 4 KB after each call."""
    client, address = _client()
    messages = [{"role": "system", "content": "Follow the refund policy to the letter.\n" * 500}]
    messages.append({"role": "user", "content": input["a"]})
    for step in range(int(Path("steps").read_text())):
        call = {"id": f"call_{step}", "function": {"name": "search", "arguments": "{}"}}
        body = {"model": "gpt-4o-mini", "messages": messages, "stream": False}
        client.post(address, json=body).raise_for_status()
        words = random.Random(f"{input} {step}").randbytes(1750).hex(" ", 3)
        messages += [{"role": "assistant", "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": words}]
    return input | {"a": "another"} if params["side"] else input


def edited_prompts(input, params):
    """One call for each edit of the prompt."""
    client, address = _client()
    for edit in params.get("edits", ["today's"]):
        messages = [{"role": "user", "content": f"{edit} {input['a']}"}]
        client.post(address, json={"model": "gpt-4o-mini", "messages": messages, "stream": True})
    return input
