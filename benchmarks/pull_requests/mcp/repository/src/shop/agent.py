"""Answers questions about parcels and stock with the tools of an MCP server."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from shop import llm, warehouse
from shop.text import APOLOGY, clean, load_prompt

MAX_STEPS = 4
pool = ThreadPoolExecutor(4)


@cache
def schemas():
    functions = [
        {"name": one["name"], "description": one["description"], "parameters": one["inputSchema"]}
        for one in warehouse.request("tools/list")["tools"]
    ]
    return [{"type": "function", "function": function} for function in functions]


def run_tool(call):
    name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
    result = warehouse.request("tools/call", name=name, arguments=arguments)
    return {"role": "tool", "tool_call_id": call["id"], "content": result["content"][0]["text"]}


def answer(message):
    messages = [{"role": "user", "content": clean(message)}]
    used = set()
    for _ in range(MAX_STEPS):
        reply = llm.chat(load_prompt("reply"), messages, tools=schemas())
        if not (calls := reply.get("tool_calls")):
            return {"reply": reply["content"], "tools_used": list(used)}
        used.update(call["function"]["name"] for call in calls)
        messages += [reply, *pool.map(run_tool, calls)]
    return {"reply": APOLOGY, "tools_used": list(used)}
