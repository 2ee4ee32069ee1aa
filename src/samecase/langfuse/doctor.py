"""Tries each thing that sending depends on, in order, and stops at the first that fails."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING

from samecase.errors import UsageError
from samecase.langfuse import spans
from samecase.langfuse.connection import connect
from samecase.langfuse.results import Diagnosis, Finding
from samecase.langfuse.settings import Keys, ServerError
from samecase.model import Span

if TYPE_CHECKING:
    from samecase.langfuse.server import Server

_CHECKS = ("address", "sdk", "server", "keys", "trace", "score")
_SDKS = ((4, 18), (6, 0))
_SEEN_SERVER = (4, 16)
_SDK_5_SCORES_FROM = (4, 59)


def diagnose(read_back: float) -> Diagnosis:
    findings: list[Finding] = []
    try:
        for check, detail in zip(_CHECKS, _details(read_back), strict=True):
            findings.append(Finding(check=check, ok=True, detail=detail))
    except (UsageError, ServerError) as error:
        findings.append(Finding(check=_CHECKS[len(findings)], ok=False, detail=str(error)))
    return Diagnosis(findings=findings)


def _details(read_back: float) -> Iterator[str]:
    keys = Keys.from_environment()
    yield keys.url
    with closing(connect(keys)) as server:
        sdk = tuple(map(int, version("langfuse").split(".")[:2]))
        if not _SDKS[0] <= sdk < _SDKS[1]:
            raise UsageError(
                f"langfuse {version('langfuse')} is not supported: pip install 'langfuse>=4.18,<6'."
            )
        yield f"langfuse {version('langfuse')}"
        yield _server(server.version, sdk)
        yield f"of the project {server.project.name} ({server.project.id})"
        yield from _smoke_test(server, read_back)


def _server(server: tuple[int, ...], sdk: tuple[int, ...]) -> str:
    basis = "a tested version" if server[:2] == _SEEN_SERVER else "supported, though not tested"
    detail = f"Langfuse {'.'.join(map(str, server))}, {basis}"
    if sdk >= (5,) and server < _SDK_5_SCORES_FROM:
        detail += (
            ". samecase's scores arrive, but this SDK's own create_score loses every score on this "
            "server: if your code calls it, use langfuse<5 or upgrade the server to 4.59"
        )
    return detail


def _smoke_test(server: "Server", read_back: float) -> Iterator[str]:
    trace, now = os.urandom(16).hex(), time.time_ns()
    span = Span(trace[:16], None, "samecase doctor", "task", now, now)
    refusals = server.send_spans([spans.to_otlp(trace, span, {})])
    refusals += server.send_scores([spans.score({"traceId": trace}, "doctor", 1.0, "", now)])
    if refusals:
        raise ServerError(refusals[0])
    start = time.monotonic()
    for read in (partial(server.observations_of, fields="core"), server.scores_of):
        while not any(read([trace])):
            if time.monotonic() > start + read_back:
                raise ServerError(
                    f"The server took it, and did not show it within {read_back:g} s. Check that "
                    "its worker runs, and reaches Redis, ClickHouse and the S3 bucket."
                )
            time.sleep(min(1, read_back / 8))
        yield f"sent, and read back after {time.monotonic() - start:.1f} s"
