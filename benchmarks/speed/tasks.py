"""The tasks that every tool is given."""

import json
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
