"""One question as each API takes it, and the answer in each API's reply."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from samecase.model import File
from samecase.model.attachments import IMAGES
from samecase.traffic.endings import ending_of

Json = dict[str, Any]
PDF = "application/pdf"
_PURPOSE = "Give your verdict."


class Form(NamedTuple):
    name: str
    schema: Json
    how: Literal["forced tool", "tool", "json_schema"]


class Question(NamedTuple):
    instructions: str
    text: str
    files: Mapping[str, File] = {}
    form: Form | None = None


class Answer(NamedTuple):
    text: str
    calls: list[Any]
    """The arguments of each tool call."""
    ending: Literal["whole", "cut off", "refused"]


class Api(NamedTuple):
    path: str
    request: Callable[[Question], Json]
    answer: Callable[[Json], Answer]


def _content(question: Question, text_type: str, attached: Callable[[File], Json]) -> Any:
    """Images and PDFs are attached, and text files are quoted. No model reads the others."""
    parts = []
    for name, file in question.files.items():
        label = f"The file {json.dumps(name, ensure_ascii=False)}:"
        if file.media_type in (*IMAGES, PDF):
            parts += [{"type": text_type, "text": label}, attached(file)]
        elif file.media_type.startswith("text/") or file.media_type == "application/json":
            text = json.dumps(file.path.read_text("utf-8-sig", "replace"), ensure_ascii=False)
            parts.append({"type": text_type, "text": f"{label} {text}"})
    return [{"type": text_type, "text": question.text}, *parts] if parts else question.text


def _arguments(text: Any) -> Any:
    try:
        return json.loads(text) if isinstance(text, str) else text
    except (ValueError, RecursionError):
        return text


def _messages_request(question: Question) -> Json:
    def attached(file: File) -> Json:
        data = file.data_url().partition(",")[2]
        source = {"type": "base64", "media_type": file.media_type, "data": data}
        return {"type": "document" if file.media_type == PDF else "image", "source": source}

    message = {"role": "user", "content": _content(question, "text", attached)}
    request: Json = {"system": question.instructions, "messages": [message]}
    if (form := question.form) and form.how == "json_schema":
        request["output_config"] = {"format": {"type": "json_schema", "schema": form.schema}}
    elif form:
        request["tools"] = [
            {"name": form.name, "description": _PURPOSE, "input_schema": form.schema}
        ]
        if form.how == "forced tool":
            request["tool_choice"] = {"type": "tool", "name": form.name}
    return request


def _messages_answer(reply: Json) -> Answer:
    blocks, stop = reply["content"], reply.get("stop_reason")
    is_cut = stop in ("max_tokens", "model_context_window_exceeded", "schema_enforcement_failed")
    return Answer(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        [block["input"] for block in blocks if block["type"] == "tool_use"],
        "cut off" if is_cut else "refused" if stop == "refusal" else "whole",
    )


def _chat_request(question: Question) -> Json:
    def attached(file: File) -> Json:
        if file.media_type != PDF:
            return {"type": "image_url", "image_url": {"url": file.data_url()}}
        return {"type": "file", "file": {"filename": file.path.name, "file_data": file.data_url()}}

    request: Json = {
        "messages": [
            {"role": "system", "content": question.instructions},
            {"role": "user", "content": _content(question, "text", attached)},
        ]
    }
    if (form := question.form) and form.how == "json_schema":
        schema = {"name": form.name, "schema": form.schema, "strict": True}
        request["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif form:
        function = {"name": form.name, "description": _PURPOSE, "parameters": form.schema}
        request["tools"] = [{"type": "function", "function": function}]
        if form.how == "forced tool":
            request["tool_choice"] = {"type": "function", "function": {"name": form.name}}
    return request


def _chat_answer(reply: Json) -> Answer:
    choice = reply["choices"][0]
    message, stop = choice["message"], choice.get("finish_reason")
    is_refused = message.get("refusal") or stop == "content_filter"
    return Answer(
        message.get("content") or message.get("refusal") or "",
        [_arguments(call["function"]["arguments"]) for call in message.get("tool_calls") or ()],
        "refused"
        if is_refused
        else "whole"
        if ending_of(stop) in ("whole", "unknown")
        else "cut off",
    )


def _responses_request(question: Question) -> Json:
    def attached(file: File) -> Json:
        if file.media_type != PDF:
            return {"type": "input_image", "image_url": file.data_url(), "detail": "auto"}
        return {"type": "input_file", "filename": file.path.name, "file_data": file.data_url()}

    message = {"role": "user", "content": _content(question, "input_text", attached)}
    request: Json = {"instructions": question.instructions, "input": [message], "store": False}
    if (form := question.form) and form.how == "json_schema":
        format = {"type": "json_schema", "name": form.name, "schema": form.schema, "strict": True}
        request["text"] = {"format": format}
    elif form:
        tool = {"name": form.name, "description": _PURPOSE, "parameters": form.schema}
        request["tools"] = [{"type": "function", **tool, "strict": True}]
        if form.how == "forced tool":
            request["tool_choice"] = {"type": "function", "name": form.name}
    return request


def _responses_answer(reply: Json) -> Answer:
    items = reply["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    why = (reply.get("incomplete_details") or {}).get("reason")
    is_refused = why == "content_filter" or any(part["type"] == "refusal" for part in parts)
    is_whole = reply.get("status", "completed") == "completed"
    return Answer(
        "".join(part.get("text") or part.get("refusal") or "" for part in parts),
        [_arguments(item["arguments"]) for item in items if item["type"] == "function_call"],
        "refused" if is_refused else "whole" if is_whole else "cut off",
    )


MESSAGES = Api("/v1/messages", _messages_request, _messages_answer)
CHAT = Api("/chat/completions", _chat_request, _chat_answer)
RESPONSES = Api("/responses", _responses_request, _responses_answer)
