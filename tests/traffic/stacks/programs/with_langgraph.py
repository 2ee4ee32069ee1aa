from langchain.agents import create_agent
from shop import find, refund

on_openai = create_agent("openai:gpt-5-mini", [find, refund])
on_anthropic = create_agent("anthropic:claude-haiku-4-5", [find, refund])


def invoked(question):
    return on_openai.invoke({"messages": [("user", question)]})["messages"][-1].text


async def streamed(question):
    parts = on_anthropic.astream({"messages": [("user", question)]}, stream_mode="messages")
    return "".join([chunk.text async for chunk, at in parts if at["langgraph_node"] == "model"])
