from anthropic import Anthropic, AsyncAnthropic
from shop import SCHEMA, TOOLS

client, async_client = Anthropic(), AsyncAnthropic()
OPTIONS = {
    "model": "claude-haiku-4-5",
    "max_tokens": 500,
    "system": "You work in a shop.",
    "tools": [{"name": name, "input_schema": SCHEMA} for name in TOOLS],
}


def next_messages(reply):
    results = [
        {
            "type": "tool_result",
            "tool_use_id": block.id,
            "content": TOOLS[block.name](**block.input),
        }
        for block in reply.content
        if block.type == "tool_use"
    ]
    return [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def messages(question):
    history = [{"role": "user", "content": question}]
    while (reply := client.messages.create(messages=history, **OPTIONS)).stop_reason == "tool_use":
        history += next_messages(reply)
    return reply.content[0].text


async def streamed(question):
    history = [{"role": "user", "content": question}]
    while True:
        async with async_client.messages.stream(messages=history, **OPTIONS) as stream:
            reply = await stream.get_final_message()
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        history += next_messages(reply)
