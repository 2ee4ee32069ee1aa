import json

import boto3
from shop import SCHEMA, TOOLS

client = boto3.client("bedrock-runtime")
OPTIONS = {
    "modelId": "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "toolConfig": {
        "tools": [{"toolSpec": {"name": n, "inputSchema": {"json": SCHEMA}}} for n in TOOLS]
    },
}


def next_messages(call):
    result = {
        "toolUseId": call["toolUseId"],
        "content": [{"text": TOOLS[call["name"]](**call["input"])}],
    }
    return [
        {"role": "assistant", "content": [{"toolUse": call}]},
        {"role": "user", "content": [{"toolResult": result}]},
    ]


def converse(question):
    messages = [{"role": "user", "content": [{"text": question}]}]
    while True:
        (block,) = client.converse(messages=messages, **OPTIONS)["output"]["message"]["content"]
        if "text" in block:
            return block["text"]
        messages += next_messages(block["toolUse"])


def streamed(question):
    messages = [{"role": "user", "content": [{"text": question}]}]
    while True:
        text, call = "", None
        for event in client.converse_stream(messages=messages, **OPTIONS)["stream"]:
            if "contentBlockStart" in event:
                call = event["contentBlockStart"]["start"]["toolUse"]
            elif delta := event.get("contentBlockDelta", {}).get("delta"):
                text += delta.get("text") or delta["toolUse"]["input"]
        if not call:
            return text
        messages += next_messages(call | {"input": json.loads(text)})
