"""What a judge is shown beside the output."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import UNSET

from samecase.chat.shapes import PDF
from samecase.content import as_json, each, pick
from samecase.evaluators.parts import Part
from samecase.model import Case, File
from samecase.model.attachments import FILE, IMAGES, InlineFile, references
from samecase.tracing.conversation import tool_results

_DATA_URL = re.compile(r"data:([\w/.+-]+);base64,([A-Za-z0-9+/]{16,}={0,2})")

Material = Literal["input", "history", "facts", "tools", "expected_output", "state", "documents"]


def own_value(case: Case, key: str) -> Any:
    return pick(case.expected_output, key) or case.metadata.get(key)


def seen_beside(part: Part, sees: Sequence[Material], documents: str | None) -> dict[str, Any]:
    """`documents` is their path in the output."""
    case = part.case
    offered = {
        "input": case.input,
        "history": pick(case.context, "history"),
        "facts": own_value(case, "facts") or UNSET,
        "tools": _tools(part) if "tools" in sees else UNSET,
        "expected_output": case.expected_output,
        "state": part.state,
        "documents": _documents(part, documents) if "documents" in sees else UNSET,
    }
    seen: dict[str, Any] = {name: offered[name] for name in sees if offered[name] is not UNSET}
    if part.conversation:
        seen |= {"goal": case.user.goal} if case.user else {}
        seen["conversation"] = part.messages
    return seen


def _documents(part: Part, path: str | None) -> Any:
    """An agent with no retriever in its trace has found its documents with its tools."""
    if path:
        return pick(part.output, path)
    found = [span for span in part.trace.spans if span.kind == "retrieval"] or part.trace.tool_calls
    return [document for span in found if not span.error for document in each(span.output or [])]


def unseen_documents(part: Part, sees: Sequence[Material], path: str | None) -> str | None:
    if "documents" not in sees or path or not part.trace.is_blind:
        return None
    return 'nothing in the task was traced. Return the documents, and add documents = "PATH"'


def _tools(part: Part) -> list[dict[str, Any]]:
    turns = {id(call): n for n, turn in enumerate(part.trace.turns, 1) for call in turn.tool_calls}
    return [
        result | ({"turn": turns[id(call)]} if id(call) in turns else {})
        for call, result in zip(part.trace.tool_calls, tool_results(part.trace), strict=True)
    ]


def with_its_files(material: dict[str, Any], part: Part) -> tuple[str, dict[str, File]]:
    """The material as JSON, and what is attached. A model cannot see an image in Base64 text."""
    names = (reference[FILE] for reference in references(material)) if part.files else ()
    files = {name: part.files[name] for name in map(str, names) if name in part.files}

    def attached(match: re.Match[str]) -> str:
        file = InlineFile.of(match[1], match[2])
        if file.media_type not in (*IMAGES, PDF):
            return match[0]
        name = next((n for n, f in files.items() if f == file), f"attachment {len(files) + 1}")
        files[name] = file
        return f"[the file {name}]"

    return _DATA_URL.sub(attached, as_json(material)), files
