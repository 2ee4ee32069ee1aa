"""A case's files as Langfuse's media, which its pages show in place of a reference."""

import base64
import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import httpx

from samecase.errors import describe
from samecase.langfuse.server import Server, in_path
from samecase.langfuse.settings import ServerError
from samecase.model import File
from samecase.model.attachments import FILE, IMAGES

_SHOWN = (*IMAGES, "application/pdf", "audio/mpeg", "audio/wav", "text/plain", "text/csv")


def as_media(files: Mapping[str, File]) -> dict[str, File]:
    return {
        n: file for n, file in files.items() if file.media_type in _SHOWN and file.path.is_file()
    }


def with_references(value: Any, media: Mapping[str, File]) -> Any:
    if isinstance(value, list):
        return [with_references(item, media) for item in value]
    if not isinstance(value, dict):
        return value
    if file := media.get(str(value.get(FILE))):
        id = _checksum(file.path.read_bytes()).replace("+", "-").replace("/", "_")[:22]
        return f"@@@langfuseMedia:type={file.media_type}|id={id}|source=bytes@@@"
    return {key: with_references(item, media) for key, item in value.items()}


def upload(server: Server, trace_id: str, file: File) -> None:
    """The server gives no address for bytes that it has, and only ties them to the trace."""
    data = file.path.read_bytes()
    about = {
        "contentType": file.media_type,
        "contentLength": len(data),
        "sha256Hash": _checksum(data),
    }
    place = {"traceId": trace_id, "field": "input"}
    found = server.transport.post("/media", json=about | place).json()
    if not (address := found.get("uploadUrl")):
        return
    headers = {"content-type": file.media_type, "x-amz-checksum-sha256": _checksum(data)}
    headers["x-ms-blob-type"] = "BlockBlob"
    try:  # The address is signed, and its host must not get the project's keys.
        stored = httpx.put(address, content=data, headers=headers, timeout=server.transport.seconds)
    except httpx.HTTPError as error:
        raise ServerError(
            f"Langfuse's media store cannot be reached ({describe(error)})."
        ) from None
    result = {"uploadedAt": datetime.now(UTC).isoformat(), "uploadHttpStatus": stored.status_code}
    server.transport.patch(f"/media/{in_path(found['mediaId'])}", json=result)
    if not stored.is_success:
        raise ServerError(f"Langfuse's media store answered {stored.status_code}. See its logs.")


def _checksum(data: bytes) -> str:
    return base64.b64encode(hashlib.sha256(data).digest()).decode()
