import json

import litellm
from shop import FUNCTIONS, TOOLS

OFFERED = [{"type": "function", "function": function} for function in FUNCTIONS]


def next_messages(message):
    yield message
    for call in message.tool_calls:
        result = TOOLS[call.function.name](**json.loads(call.function.arguments))
        yield {"role": "tool", "tool_call_id": call.id, "content": result}


def completion(question):
    messages = [{"role": "user", "content": question}]
    while True:
        message = (
            litellm.completion("openai/gpt-4o-mini", messages, tools=OFFERED).choices[0].message
        )
        if not message.tool_calls:
            return message.content
        messages += next_messages(message)


async def streamed(question):
    messages = [{"role": "user", "content": question}]
    while True:
        stream = await litellm.acompletion(
            "anthropic/claude-haiku-4-5", messages, tools=OFFERED, stream=True
        )
        message = litellm.stream_chunk_builder([chunk async for chunk in stream]).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += next_messages(message)
