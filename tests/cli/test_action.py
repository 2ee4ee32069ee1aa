"""The GitHub Action's steps, against a stand-in for GitHub."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.github import ACTION, BASIC, BOT, FORBIDDEN, ROOT, TOKEN, GitHub
from support.project import Project
from support.server import Response
from support.verdicts import CODES, RULES, RUN

DOCS = (ROOT / "docs/ci.md").read_text(encoding="utf-8")
PERSON = {"login": "mei", "type": "User"}
# Stands in for samecase where only the steps are under test.
STUB = """
import json, pathlib, sys
_, heading, code, command, *rest = sys.argv
if command == "check":
    pathlib.Path("arguments.json").write_text(json.dumps(rest))
    report = next(word for word in rest if word.startswith("--markdown="))
    pathlib.Path(report.partition("=")[2]).write_text(f"## x {heading}: a reason\\n")
    sys.exit(int(code))
"""
REGRESSED = """
import json, os, sys
def answer(input):
    (HERE / "environment.json").write_text(json.dumps(dict(os.environ)))
    print("::add-mask::BLOCK", "\\n##[error]forged", file=sys.stderr)
    return "\\n::error::forged $(touch made) @octocat" if input == 0 else input
"""


def stub(verdict, code=None):
    code = CODES[verdict] if code is None else code
    return shlex.join([sys.executable, "-ISc", STUB, verdict.upper(), str(code)])


@pytest.fixture
def github(project):
    """A pull request with two commits, and a default branch that has moved on since."""
    project.make(tables=f"{RUN}\n{RULES['block']}", variants="")
    project.suite.record("The first cases", by="Mei")
    project.commit()
    with GitHub(project.folder) as github:
        project.write("notes.txt", "one")
        github.base = project.commit()
        project.git("switch", "-qc", "change")
        for source in ("def answer(input): return None", REGRESSED):
            project.code("agent.py", source)
            project.commit()
        project.git("switch", "-q", "main")
        project.write("notes.txt", "two")
        project.commit()
        yield github


def check_out(github, ref="change"):
    """One commit, detached, with no credentials kept: what actions/checkout leaves."""
    clone = Project(github.origin.parent / "workspace")
    clone.git("init", "-q")
    clone.git("fetch", "-q", "--depth=1", github.origin.as_uri(), ref)
    clone.git("checkout", "-q", "FETCH_HEAD")
    clone.git("remote", "add", "origin", f"{github.url}/team/agent")
    return clone


def sides(clone):
    return json.loads(clone.read("arguments.json"))[-2:]


def test_a_regression_in_a_shallow_clone_fails_the_job_and_is_published(project, github):
    clone = check_out(github)
    env = {"GITHUB_TOKEN": TOKEN, "MODEL_KEY": "for-the-agent"}
    job = github.run(clone.folder, env=env, arguments="--prints", blame="true")
    assert (job.code, job.verdict) == (1, "block"), job.log
    assert job.summary.startswith("## ⛔ BLOCK: fails: 1 case got worse: c0")
    assert f"commit {github.base[:8]}" in job.summary
    assert "### The cause" in job.summary
    assert f"[Report and bundle]({github.url}/artifacts/1)" in job.summary
    assert [c["body"].partition("\n")[2] for c in github.comments] == [job.summary]
    assert job.artifact.keys() == {"report.html", "report.md", "junit.xml", "bundle.zip"}
    assert zipfile.ZipFile(job.artifact["bundle.zip"]).testzip() is None

    assert "::add-mask::BLOCK" in job.log
    assert job.commands == [
        "::error title=samecase::The result is block. The job's summary says why."
    ]
    assert "@octocat" not in re.sub(r"(?s)```diff.*?```", "", job.summary)
    assert not (clone.folder / "made").exists()
    seen = project.read("environment.json") + clone.read(".git/config") + job.log
    assert "for-the-agent" in seen
    assert not any(hidden in seen for hidden in (TOKEN, BASIC, "GITHUB_OUTPUT"))


def test_an_unrecorded_change_is_named_in_the_comment(github):
    clone = check_out(github)
    clone.edit("cases.jsonl", '"expected_output": 0', '"expected_output": "anything"')
    job = github.run(clone.folder)
    assert (job.code, job.verdict) == (2, "error")
    assert "the contract has 1 unrecorded change" in github.comments[0]["body"]
    assert "bundle.zip" not in job.artifact


def test_a_fork_without_secrets_does_not_pass_and_says_why(github):
    clone = check_out(github)
    clone.write("agent.py", "import os\nKEY = os.environ['MODEL_KEY']")
    github.refusal = FORBIDDEN
    job = github.run(clone.folder, github.pull_request("someone/agent"))
    assert job.code == 2
    assert "MODEL_KEY" in job.summary
    assert "from a fork gets no secrets" in job.summary


@pytest.mark.parametrize(
    ("source", "refusal", "annotation"),
    [
        ("someone/agent", FORBIDDEN, "::notice title=samecase::No comment was written: a fork's"),
        ("team/agent", FORBIDDEN, "::notice title=samecase::No comment was written: it needs"),
        ("team/agent", Response(status=502), "::warning title=samecase::No comment was written"),
    ],
)
def test_a_refused_comment_does_not_fail_the_job(github, source, refusal, annotation):
    github.refusal = refusal
    job = github.run(check_out(github).folder, github.pull_request(source), command=stub("pass"))
    assert (job.code, job.verdict) == (0, "pass")
    assert [command[: len(annotation)] for command in job.commands] == [annotation]


@pytest.mark.parametrize("user", [None, PERSON], ids=["workflow token", "personal token"])
def test_one_comment_follows_the_verdict(github, user):
    workspace, github.user = check_out(github).folder, user
    github.comment("<!-- samecase report: samecase -->\nPASS", {"login": "other", "type": "User"})
    github.comment("<!-- samecase report: another suite -->\nPASS", user or BOT)
    for _ in range(98):
        github.comment("Looks good", PERSON)
    before = json.dumps(github.comments)
    for verdict in ("invalid", "review"):
        job = github.run(workspace, command=stub(verdict))
        assert (job.code, job.verdict) == (CODES[verdict], verdict)
        assert [verdict.upper() in each["body"] for each in github.comments[100:]] == [True]
    assert json.dumps(github.comments[:100]) == before


def test_an_exit_code_without_its_report_is_no_pass(github):
    job = github.run(check_out(github).folder, command=stub("invalid", code=0), comment="false")
    assert (job.code, job.verdict, github.comments) == (4, "invalid", [])


def test_no_shell_reads_an_input(github):
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    clone, odd = check_out(github), "$(touch made); `touch made` -->\n::error::x"
    inputs = {"baseline": odd, "candidate": "--help", "name": odd, "arguments": "--case '$HOME *'"}
    job = github.run(clone.folder, command=stub("pass"), **inputs)
    assert (job.code, job.commands) == (0, [])
    arguments = json.loads(clone.read("arguments.json"))
    assert arguments[1:4] == ["--case", "$HOME *", "--locked"]
    assert arguments[-3:] == ["--", odd, "--help"]
    assert github.comments[0]["body"].count("-->") == 1
    assert not (clone.folder / "made").exists()


def test_a_merge_commit_is_compared_with_the_branch_that_it_is_aimed_at(project, github):
    project.git("branch", "-m", "release/2")
    project.git("switch", "-q", "--detach")
    project.git("merge", "-q", "--no-edit", "change")
    project.git("update-ref", "refs/pull/7/merge", "HEAD")
    clone, event = check_out(github, "refs/pull/7/merge"), github.pull_request()
    event["pull_request"]["base"]["ref"] = "release/2"
    clone.git("config", f"http.{github.url}/.extraheader", f"AUTHORIZATION: {BASIC}")
    job = github.run(clone.folder, event, command=stub("pass"))
    assert sides(clone) == [f"git:{project.git('rev-parse', 'release/2')[:12]}", "candidate"]
    assert ["persist-credentials: false" in command for command in job.commands] == [True]


def test_in_a_merge_queue_the_changes_ahead_are_in_the_baseline(project, github):
    clone, ahead = check_out(github), project.git("rev-parse", "change~")
    event = {"merge_group": {"base_ref": "refs/heads/main", "base_sha": ahead}}
    job = github.run(clone.folder, event, command=stub("pass"))
    assert (job.code, sides(clone), github.comments) == (0, [f"git:{ahead[:12]}", "candidate"], [])


def test_the_default_branch_is_never_compared_with_itself(github):
    clone = check_out(github, "main")
    job = github.run(clone.folder, {"schedule": "0 3 * * *"}, command=stub("pass"))
    assert job.code == 2
    assert "Set the input `baseline`" in job.summary
    push = {"before": github.base, "repository": {"default_branch": "main"}}
    job = github.run(clone.folder, push, command=stub("pass"))
    assert (job.code, sides(clone), github.comments) == (
        0,
        [f"git:{github.base[:12]}", "candidate"],
        [],
    )


@pytest.mark.parametrize(
    ("inputs", "remedy"),
    [
        ({"command": "not-installed"}, "Install samecase in an earlier step"),
        ({"arguments": "--case 'open"}, "The input `arguments` cannot be split"),
        ({"token": "expired"}, "fetch-depth: 0"),
    ],
)
def test_a_mistake_in_the_workflow_is_explained(github, inputs, remedy):
    job = github.run(check_out(github).folder, **inputs)
    assert (job.code, job.verdict) == (2, "error")
    assert remedy in job.summary


def test_the_docs_name_every_input_and_output():
    for name in (*ACTION["inputs"], *ACTION["outputs"]):
        assert f"\n| `{name}` | " in DOCS


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_documented_workflows_and_the_steps(project):
    project.git("init", "-q")
    shutil.copy(ROOT / "action.yml", project.folder)
    workflows = re.findall(r"(?s)```yaml\n# (\.github/\S+)\n(.*?)```", DOCS)
    assert len(workflows) == 2
    for name, text in workflows:
        project.write(name, text.replace("OWNER/samecase@REF", "./"))
    # It does not look inside an action, so the steps also go into a workflow of their own.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    project.write(".github/workflows/steps.yml", json.dumps(steps))
    done = subprocess.run(["actionlint"], cwd=project.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_advice_after_a_review_leads_to_the_same_queue(project, github):
    project.git("switch", "-q", "change")
    project.code("agent.py", "def answer(input): return input")
    project.edit("samecase.toml", "retries = 0", "retries = 0\nrepeats = 2")
    project.suite.record("More repeats", by="Mei")
    project.commit()
    project.git("switch", "-q", "main")
    job = github.run(check_out(github).folder, arguments="--repeats 1")
    assert job.verdict == "review", job.log
    (review,) = (shlex.split(c) for c in re.findall(r"^    samecase (.*)", job.summary, re.M))
    (downloaded,) = re.findall(
        r"^    gh run download \S+ --name=samecase --dir=(.*)", job.summary, re.M
    )
    shutil.copytree(job.artifact["bundle.zip"].parent, project.folder / downloaded)
    project.git("switch", "-q", "change")
    assert project.cli(*review, "--json").json["items"]
