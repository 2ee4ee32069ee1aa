"""Where the program starts. It imports nothing before it knows that it need not start again."""

import os
import sys


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        _restart_with_hash_seed()
    from samecase import cli

    cli.main()


def _restart_with_hash_seed() -> None:
    """`run` has the task in this process, and its sets must be in the same order as in a check."""
    program, *arguments = sys.orig_argv[-len(sys.argv) :]
    is_the_program = program.rpartition("/")[2] == "samecase" and arguments == sys.argv[1:]
    if is_the_program and os.name == "posix" and not os.environ.get("PYTHONHASHSEED"):
        variables = {**os.environ, "PYTHONHASHSEED": "0"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)


if __name__ == "__main__":
    main()
