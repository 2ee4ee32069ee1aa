import json

from openai import AsyncOpenAI, OpenAI
from shop import FUNCTIONS, TOOLS

client, async_client = OpenAI(), AsyncOpenAI()
CHAT = {"model": "gpt-5-mini", "tools": [{"type": "function", "function": f} for f in FUNCTIONS]}
RESPONSES = {"model": "gpt-5-mini", "tools": [{"type": "function", **f} for f in FUNCTIONS]}


def results(message):
    for call in message.tool_calls:
        result = TOOLS[call.function.name](**json.loads(call.function.arguments))
        yield {"role": "tool", "tool_call_id": call.id, "content": result}


def chat(question):
    messages = [{"role": "user", "content": question}]
    while True:
        message = client.chat.completions.create(messages=messages, **CHAT).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *results(message)]


async def chat_streamed(question):
    messages, options = [{"role": "user", "content": question}], {"include_usage": True}
    while True:
        stream = await async_client.chat.completions.create(
            messages=messages, stream=True, stream_options=options, **CHAT
        )
        text, call = "", None
        async for chunk in stream:
            for delta in (choice.delta for choice in chunk.choices):
                text += delta.content or ""
                for part in delta.tool_calls or ():
                    if call:
                        call.function.arguments += part.function.arguments
                    call = call or part
        if not call:
            return text
        delta.tool_calls = [call]
        messages += [{"role": "assistant", "tool_calls": [call.model_dump()]}, *results(delta)]


def responses(question):
    response = client.responses.create(input=question, **RESPONSES)
    while calls := [item for item in response.output if item.type == "function_call"]:
        outputs = [
            {
                "type": "function_call_output",
                "call_id": c.call_id,
                "output": TOOLS[c.name](**json.loads(c.arguments)),
            }
            for c in calls
        ]
        response = client.responses.create(
            input=outputs, previous_response_id=response.id, **RESPONSES
        )
    return response.output_text
