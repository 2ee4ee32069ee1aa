"""Standard output, errors and exit codes, the same for every command."""

import gc
import io
import json
import os
import signal
import sys
import traceback
from functools import cache
from typing import Any, NoReturn, TextIO

import typer

from samecase.errors import Damaged, Unavailable, UsageError

USAGE, INVALID, INTERRUPTED = 2, 4, 130


class _Output(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:  # As after `| head`. It would exit with 1, which means a block.
            return len(data)


@cache
def own_stdout() -> TextIO:
    """Takes standard output for the result. What anything else prints goes to standard error."""
    sys.stdout.flush()
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    output = io.BufferedWriter(_Output(os.dup(1), "wb"))
    stream = io.TextIOWrapper(output, encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return stream


def print_json(value: Any) -> None:
    import msgspec

    from samecase.privacy import Secrets

    text = msgspec.json.format(Secrets().scrub_json(msgspec.json.encode(value))).decode()
    print(text, file=own_stdout(), flush=True)


def run_program(app: typer.Typer) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Modules, cases and trials live to the end, and the default would search them again and again.
    gc.set_threshold(50_000, 20, 100)
    try:
        code = app(standalone_mode=False) or 0
    except (typer.Abort, KeyboardInterrupt):  # Typer lets a second signal through.
        code = INTERRUPTED
    except Exception as error:
        # A mistake on the command line. Its class is not the same in all versions of Typer.
        if hasattr(error, "format_message"):
            problem = error.format_message()
            code = _fail(USAGE, f"{problem} See --help.") if problem else USAGE
        else:
            code = _fail(*explain(error))
    if code == INTERRUPTED:
        saved = " Every finished trial is saved; add --resume to go on." if _can_resume() else ""
        _fail(code, f"Interrupted.{saved}")
    scheduler = sys.modules.get("samecase.scheduler.scheduler")
    if scheduler and scheduler.Scheduler.has_left_calls_behind:
        # Python would wait for the threads that such a call started.
        own_stdout().flush()
        sys.stderr.flush()
        os._exit(code)
    gc.freeze()  # Spares the search for garbage at exit.
    sys.exit(code)


def explain(error: Exception) -> tuple[int, str]:
    """The exit code and the message for a command that raised."""
    import sqlite3

    if isinstance(error, Damaged | Unavailable):
        return INVALID, str(error)
    if isinstance(error, UsageError):
        return USAGE, str(error)
    if isinstance(error, sqlite3.DatabaseError | OSError):
        step = "add --resume" if _can_resume() else "run the command again"
        remedy = f"What was saved before is kept: remove the cause, then {step}."
        return INVALID, f"{error}. {remedy}"
    remedy = "This is a fault in samecase, and no verdict on the agent. Please report it."
    return INVALID, "".join([*traceback.format_exception(error), remedy])


def _can_resume() -> bool:
    return sys.argv[1:2] in (["check"], ["run"], ["sweep"], ["blame"], ["audit"])


def _fail(code: int, message: str) -> int:
    from samecase.report.text import printable

    message = printable(message)
    print(message if code == INTERRUPTED else f"error: {message}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": message}, ensure_ascii=False), file=own_stdout(), flush=True)
    return code
