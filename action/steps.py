"""The steps of action.yml. They run on the runner's own Python, so they need no library.

`prepare` and `publish` hold the token and run none of the repository's code; `check` runs that
code and has no token.
"""

from __future__ import annotations

import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from itertools import count
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

EXIT_CODES = {"pass": 0, "block": 1, "error": 2, "review": 3, "invalid": 4}
REPORTS = {"--html": "report.html", "--markdown": "report.md", "--junit": "junit.xml"}
# Credentials, and the files through which a step steers the rest of the job.
WITHHELD = (
    *("GITHUB_TOKEN", "GH_TOKEN", "ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"),
    *("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"),
)
PAGE = 100


class Mistake(Exception):
    """Something that the workflow's author must put right."""


def prepare() -> int:
    folder = Path(tempfile.mkdtemp(prefix="samecase-", dir=os.environ["RUNNER_TEMP"]))
    set_output("reports", str(folder))
    set_output("replies", str(replies_folder()))
    with mistakes_reported(folder):
        # Whatever the baseline is, --locked needs the history to see a deleted ledger entry.
        target = fetch_target()
        if not given("baseline"):
            set_output("baseline", f"git:{merge_base(target)[:12]}")
    if git("config", "--get-urlmatch", "http.extraheader", server(), may_fail=True):
        remedy = "Give actions/checkout `persist-credentials: false`."
        annotate("warning", f"The agent can read a token in git's settings. {remedy}")
    return 0


def fetch_target() -> str:
    """The branch that the change is aimed at, with its history and HEAD's."""
    queued = event().get("merge_group", {}).get("base_ref", "").removeprefix("refs/heads/")
    default = event().get("repository", {}).get("default_branch")
    branch = os.environ.get("GITHUB_BASE_REF") or queued or default
    source, target = f"refs/heads/{branch}" if branch else "HEAD", branch or "HEAD"
    target = f"refs/remotes/origin/{target}"
    deepen = ["--unshallow"] if git("rev-parse", "--is-shallow-repository") == "true" else []
    if deepen or not git("rev-parse", "--verify", "--quiet", target, may_fail=True):
        git("fetch", "--no-tags", *deepen, "origin", f"+{source}:{target}", env=signed_in())
    return target


def signed_in() -> dict[str, str]:
    """Git's settings for one command: the token goes into no file and no argument."""
    if not given("token"):
        return {}
    basic = b64encode(f"x-access-token:{given('token')}".encode()).decode()
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + 2)}
    # The empty value drops the header that actions/checkout may have left.
    for at, value in enumerate(["", f"Authorization: Basic {basic}"], first):
        env[f"GIT_CONFIG_KEY_{at}"] = f"http.{server()}.extraheader"
        env[f"GIT_CONFIG_VALUE_{at}"] = value
    return env


def merge_base(target: str) -> str:
    # In a merge queue, the pull requests ahead of this one are no part of its change.
    base: str = event().get("merge_group", {}).get("base_sha", "")
    base = base or git("merge-base", "HEAD", target, may_fail=True)
    if base == git("rev-parse", "HEAD"):  # On the branch itself, the change is the push.
        base = event().get("before", "")
    if not base.strip("0"):  # Before a branch's first push, there are only zeros.
        raise Mistake(
            f"HEAD has no merge base with {target} other than itself, so there is nothing to "
            "compare it with. Set the input `baseline`, for example to `approved`."
        )
    return base


def git(*arguments: str, may_fail: bool = False, env: dict[str, str] | None = None) -> str:
    suite = Path(given("suite"))
    done = subprocess.run(
        ["git", "-C", str(suite if suite.is_dir() else suite.parent), *arguments],
        env={**os.environ, "GIT_TERMINAL_PROMPT": "0", **(env or {})},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode and not may_fail:
        remedy = "Check the input `suite`, and give actions/checkout `fetch-depth: 0`."
        raise Mistake(f"git {arguments[0]} failed: {done.stderr.strip()}\n{remedy}")
    return done.stdout.strip()


def check() -> int:
    folder = Path(given("reports"))
    files = [f"{option}={folder / name}" for option, name in REPORTS.items()]
    with mistakes_reported(folder):
        sides = given("baseline"), given("candidate")
        blame = ["--blame"] if given("blame").lower() == "true" else []
        code = samecase("check", *words("arguments"), "--locked", *blame, *files, "--", *sides)
        verdict = next((name for name, each in EXIT_CODES.items() if each == code), "invalid")
        # An agent that ends the process can make any exit code, but not the report as well.
        report = folder / "report.md"
        heading = report.read_text("utf-8").split()[:3] if report.exists() else []
        if f"{verdict.upper()}:" not in heading:
            verdict = "error" if verdict == "error" else "invalid"
            write_failure(folder, verdict, f"The check ended with exit code {code}. See the log.")
        if verdict != "error" and samecase("export", str(folder / "bundle.zip")):
            annotate("warning", "The bundle could not be written. See the log.")
        if replies_folder().is_dir():
            samecase("store prune")
            set_output("has_replies", "true")
        set_output("verdict", verdict)
    return 0


def replies_folder() -> Path:
    suite = Path(given("suite"))
    return (suite if suite.is_dir() else suite.parent) / ".samecase" / "replies"


def samecase(name: str, *arguments: str) -> int:
    command = [*words("command"), *name.split(), f"--suite={given('suite')}", *arguments]
    env = {key: value for key, value in os.environ.items() if key not in WITHHELD}
    # Cases and outputs go to the log, where the runner would obey a line such as `::error::`.
    resume = secrets.token_hex(16)
    print(f"::stop-commands::{resume}", flush=True)
    try:  # As one stream, because the runner reads two in no fixed order.
        return subprocess.call(command, env=env, stderr=subprocess.STDOUT)
    except OSError as error:
        remedy = "Install samecase in an earlier step, or set the input `command`."
        raise Mistake(f"{command[0]}: {error.strerror}. {remedy}") from None
    finally:
        print(f"\n::{resume}::", flush=True)


def publish() -> int:
    folder, verdict = Path(given("reports")), given("verdict") or "invalid"
    if not given("verdict"):
        write_failure(folder, verdict, "The check did not finish. See the log.")
    text = "\n".join([(folder / "report.md").read_text("utf-8"), *footer(verdict)])
    append("GITHUB_STEP_SUMMARY", text)
    set_output("verdict", verdict)
    if (pull := event().get("pull_request")) and given("comment").lower() != "false":
        try:
            keep_comment(pull["number"], text)
        except (OSError, HTTPException, ValueError) as error:
            if isinstance(error, HTTPError) and error.code == 403:
                why = "a fork's token only reads" if is_fork() else "it needs pull-requests: write"
                annotate("notice", f"No comment was written: {why}. See the job's summary.")
            else:
                annotate("warning", f"No comment was written: {error}. See the job's summary.")
    if verdict != "pass":
        annotate("error", f"The result is {verdict}. The job's summary says why.")
    return EXIT_CODES[verdict]


def footer(verdict: str) -> Iterator[str]:
    if verdict != "pass" and is_fork():
        yield (
            "A pull request from a fork gets no secrets. If the agent needs one, a maintainer "
            "can read the change and push it to a branch of this repository.\n"
        )
    if verdict != "pass" and os.environ.get("GITHUB_ACTOR") == "dependabot[bot]":
        yield (
            "A run that Dependabot starts gets only Dependabot's secrets. If the agent needs a "
            "key, add it there too, under the same name.\n"
        )
    if verdict in ("review", "block") and given("artifact"):
        goal = "To decide" if verdict == "review" else "To see the traces"
        after = " Then commit and push the new file in the ledger." if verdict == "review" else ""
        yield f"{goal}, run these commands in a clone.{after}\n"
        yield "".join(f"    {line}\n" for line in "\n".join(commands(verdict)).splitlines())
    run = f"{server()}{os.environ['GITHUB_REPOSITORY']}/actions/runs/{os.environ['GITHUB_RUN_ID']}"
    commit = event().get("pull_request", {}).get("head", {}).get("sha") or os.environ["GITHUB_SHA"]
    artifact = f" · [Report and bundle]({given('artifact')})" if given("artifact") else ""
    yield f"`{name()}` on {commit[:8]} · [Log]({run}){artifact}\n"


def commands(verdict: str) -> Iterator[str]:
    """They repeat nothing that was paid for: the bundle has the check as it ran here."""
    suite = [] if given("suite") == "samecase.toml" else [f"--suite={given('suite')}"]
    run = os.environ["GITHUB_RUN_ID"]
    folder = f"../samecase-{run}-{os.environ.get('GITHUB_RUN_ATTEMPT', 1)}"
    if pull := event().get("pull_request"):
        yield f"gh pr checkout {pull['number']}"
    yield shlex.join(["gh", "run", "download", run, f"--name={given('name')}", f"--dir={folder}"])
    step = "review" if verdict == "review" else "view"
    yield shlex.join([*words("command"), step, *suite, "--from", f"{folder}/bundle.zip"])


def keep_comment(pull: int, text: str) -> None:
    issues = f"repos/{os.environ['GITHUB_REPOSITORY']}/issues"
    marker = f"<!-- samecase report: {name()} -->\n"
    body = {"body": marker + text}
    for page in count(1):
        comments = api("GET", f"{issues}/{pull}/comments?per_page={PAGE}&page={page}")
        for comment in comments:
            if comment["body"].startswith(marker) and is_own(comment["user"] or {}):
                api("PATCH", f"{issues}/comments/{comment['id']}", body)
                return
        if len(comments) < PAGE:
            break
    api("POST", f"{issues}/{pull}/comments", body)


def is_own(author: dict[str, str]) -> bool:
    """Anyone can paste the marker, and could then edit the verdict."""
    try:
        return bool(author.get("login") == api("GET", "user")["login"])
    except HTTPError:  # A workflow's or an app's token has no user.
        return author.get("type") == "Bot"


def api(method: str, path: str, body: object = None) -> Any:
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    data = json.dumps(body).encode() if body else None
    request = Request(f"{os.environ['GITHUB_API_URL']}/{path}", data, headers, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {given('token')}")
    with urlopen(request, timeout=30) as response:
        return json.load(response)


@contextmanager
def mistakes_reported(folder: Path) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        write_failure(folder, "error", str(mistake))
        set_output("verdict", "error")
        annotate("error", str(mistake))
        sys.exit(EXIT_CODES["error"])


def write_failure(folder: Path, verdict: str, message: str) -> None:
    block = "".join(f"    {line}\n" for line in message.splitlines())
    text = f"## ⚠️ {verdict.upper()}: nothing was judged\n\n{block}"
    (folder / "report.md").write_text(text, "utf-8")


def given(key: str) -> str:
    return os.environ.get(f"INPUT_{key.upper()}", "").strip()


def words(key: str) -> list[str]:
    try:
        return shlex.split(given(key))
    except ValueError as error:
        raise Mistake(f"The input `{key}` cannot be split into words: {error}.") from None


def name() -> str:
    return quote(given("name"), safe=" ()")


def server() -> str:
    return f"{os.environ['GITHUB_SERVER_URL']}/"


def event() -> Any:
    return json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())


def is_fork() -> bool:
    head = event().get("pull_request", {}).get("head")
    # A fork that was deleted has no repository.
    return bool(head) and (head["repo"] or {}).get("full_name") != os.environ["GITHUB_REPOSITORY"]


def set_output(key: str, value: str) -> None:
    append("GITHUB_OUTPUT", f"{key}={value}\n")


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def annotate(level: str, message: str) -> None:
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    print(f"::{level} title=samecase::{escaped}", flush=True)


if __name__ == "__main__":
    sys.exit({"prepare": prepare, "check": check, "publish": publish}[sys.argv[1]]())
