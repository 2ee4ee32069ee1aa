"""The arguments that commands share."""

import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from samecase.cli.process import own_stdout, print_json
from samecase.errors import UsageError

if TYPE_CHECKING:
    from samecase.api import Suite

DEFAULT_SUITE = Path("samecase.toml")
SIDE = "A variant, a run id, approved, git:REF or a results file."

SuitePath = Annotated[
    Path | None,
    Option("--suite", help="The suite file or its folder.", show_default="samecase.toml"),
]
Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
Baseline = Annotated[str, Argument(help=SIDE, metavar="A")]
Candidate = Annotated[str, Argument(help="The same, for the new version.", metavar="B")]
Cases = Annotated[
    list[str] | None, Option("--case", metavar="ID", help="Only this case. Repeatable.")
]
Where = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Only cases with this metadata. Repeatable.")
]
Repeats = Annotated[int | None, Option(metavar="N", help="Trials of each case.")]
Concurrency = Annotated[int | None, Option(metavar="N", help="Trials in flight at once.")]
MaxCalls = Annotated[int | None, Option(metavar="N", help="Stop after so many attempts.")]
MaxCost = Annotated[float | None, Option(metavar="DOLLARS", help="Stop before spending more.")]
Dask = Annotated[
    str | None,
    Option("--dask", metavar="local|ADDRESS", help="Run the agent on Dask's workers."),
]
Shard = Annotated[
    str | None, Option(metavar="I/N", help="Only one of N parts of the cases, for `merge`.")
]
Locked = Annotated[bool, Option("--locked", help="Refuse changes that are not in the ledger.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Print the whole report.")]
Prints = Annotated[bool, Option("--prints", help="Show what the agent prints, as it runs.")]
Bundle = Annotated[
    Path | None, Option("--from", metavar="BUNDLE", help="The check in a bundle from CI.")
]
Fresh = Annotated[bool, Option("--fresh", help="Use no stored model reply.")]
Out = Annotated[Path, Option(metavar="FILE", help="The file to write.")]
Force = Annotated[bool, Option("--force", help="Replace the file if it exists.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Why, for the ledger.")]
By = Annotated[str | None, Option(metavar="NAME", help="Who.", show_default="git's user.name")]
Encoding = Annotated[str, Option(metavar="NAME", help="Such as big5, gb18030 or utf-16.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write a report with the traces.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Write a pull request comment.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write each rule as a JUnit test.")]
Common = Annotated[bool, Option("--common", help="Use only the cases that are identical in both.")]
MaxDrop = Annotated[str | None, Option(metavar="DROP", help="A tolerance, such as 0.05 or 5%.")]
RelatedBy = Annotated[
    str | None,
    Option(metavar="COLUMN", help="For results files: it groups related cases."),
]
Range = Annotated[
    tuple[float, float] | None,
    Option(metavar="LOW HIGH", help="The scale of scores from another tool.", show_default="0 1"),
]


def open_suite(path: Path | None) -> "Suite":
    own_stdout()
    from samecase.api import Suite
    from samecase.printing import keep_prints

    keep_prints()

    return Suite(path or DEFAULT_SUITE, progress=True)


def show_prints(is_asked: bool) -> None:
    if is_asked:
        from samecase.printing import SHOW

        os.environ[SHOW] = "1"


def folder_of(suite: Path | None) -> Path:
    """For a command that makes the suite."""
    return (suite.parent if suite and suite.suffix == ".toml" else suite) or Path()


def pairs(option: str, written: list[str] | None) -> dict[str, list[str]]:
    """`KEY=VALUE` options. Several values for one key mean any of them."""
    found = defaultdict(list)
    for pair in written or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{option} {pair}: write it as KEY=VALUE.")
        found[key].append(value)
    return dict(found)


def tolerance(written: str | None) -> float | str | None:
    try:
        return None if written is None else float(written)
    except ValueError:
        return written


def emit(result: Any, suite: Path | None, json: bool, *, full: bool = False) -> None:
    if json:
        print_json(result)
        return
    from samecase.report.terminal import print_report

    print_report(result, file=own_stdout(), suite=suite, full=full)
