"""GitHub on loopback: git over HTTP, a pull request's comments, and a runner for action.yml."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from ruamel.yaml import YAML

from support.server import Response, Server

ROOT = Path(__file__).parents[2]
ACTION = YAML(typ="safe").load(ROOT / "action.yml")
TOKEN = "made-up-workflow-token"
BASIC = "Basic " + b64encode(f"x-access-token:{TOKEN}".encode()).decode()
BOT = {"login": "github-actions[bot]", "type": "Bot"}
FORBIDDEN = Response({"message": "Resource not accessible by integration"}, 403)


class GitHub(Server):
    """Hosts `origin` as the private repository team/agent, with the pull request 7."""

    def __init__(self, origin):
        super().__init__()
        self.origin, self.comments = origin, []
        self.user = None
        """The owner of a personal token."""
        self.refusal = None
        """The answer to every write."""

    def respond(self, request):
        url = urlsplit(request.path)
        expected = f"Bearer {TOKEN}" if url.path.startswith("/api/") else BASIC
        if request.headers.get_all("Authorization") != [expected]:
            return Response(status=401)
        if expected == BASIC:
            return self._git(request, url)
        if request.method != "GET" and self.refusal:
            return self.refusal
        match request.method, url.path.removeprefix("/api/repos/team/agent/").split("/"):
            case "GET", ["", "api", "user"]:
                return Response(self.user) if self.user else FORBIDDEN
            case "GET", ["issues", "7", "comments"]:
                query = {key: int(value) for key, (value,) in parse_qs(url.query).items()}
                size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
                return Response(self.comments[(page - 1) * size : page * size])
            case "POST", ["issues", "7", "comments"]:
                return Response(self.comment(request.json["body"], self.user or BOT), 201)
            case "PATCH", ["issues", "comments", id]:
                self.comments[int(id)]["body"] = request.json["body"]
                return Response(self.comments[int(id)])
        return Response(status=404)

    def comment(self, body, user):
        self.comments.append({"id": len(self.comments), "body": body, "user": user})
        return self.comments[-1]

    def _git(self, request, url):
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.origin),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": url.path.replace("/team/agent", "/.git"),
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=request.body, env=env, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return Response(body, headers=dict(h.split(": ", 1) for h in head.decode().split("\r\n")))

    def pull_request(self, source="team/agent"):
        head = {"sha": "abcdef12" * 5, "repo": {"full_name": source}}
        return {"pull_request": {"number": 7, "head": head, "base": {"ref": "main"}}}

    def _cache(self, step, folder):
        kept = self.origin.parent / "cache"
        source, target = (folder, kept) if "/save" in step["uses"] else (kept, folder)
        if source.exists():
            shutil.copytree(source, target, dirs_exist_ok=True)

    def run(self, workspace, event=None, env=None, **inputs):
        """Runs the action's steps as a runner does, and stands in for the upload."""
        assert inputs.keys() <= ACTION["inputs"].keys()
        event, temp = event or self.pull_request(), Path(tempfile.mkdtemp(dir=workspace.parent))
        context = {"github.token": TOKEN}
        for key, spec in ACTION["inputs"].items():
            context[f"inputs.{key}"] = inputs.get(key, _expand(spec["default"], context))
        files = {f"GITHUB_{key}": temp / key for key in ("EVENT_PATH", "STEP_SUMMARY", "OUTPUT")}
        files["GITHUB_EVENT_PATH"].write_text(json.dumps(event))
        shared = os.environ | files | (env or {})
        shared |= {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "RUNNER_TEMP": temp,
            "GITHUB_ACTION_PATH": ROOT,
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_API_URL": f"{self.url}/api",
            "GITHUB_REPOSITORY": "team/agent",
            "GITHUB_RUN_ID": "99",
            "GITHUB_SHA": "12345678" * 5,
            "GITHUB_BASE_REF": event.get("pull_request", {}).get("base", {}).get("ref", ""),
        }
        job = SimpleNamespace(code=0, log="", artifact={})
        for step in ACTION["runs"]["steps"]:
            if not (_expand(step["if"], context) if "if" in step else job.code == 0):
                continue
            if step.get("uses", "").startswith("actions/cache/"):
                self._cache(step, workspace / _expand(step["with"]["path"], context))
                continue
            if "uses" in step:
                folder = Path(_expand(step["with"]["path"], context))
                job.artifact = {path.name: path for path in folder.iterdir()}
                context["steps.upload.outputs.artifact-url"] = f"{self.url}/artifacts/1"
                continue
            files["GITHUB_OUTPUT"].write_text("")
            done = subprocess.run(
                [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                cwd=workspace,
                env=shared | {key: _expand(text, context) for key, text in step["env"].items()},
                capture_output=True,
                encoding="utf-8",
                timeout=180,
            )
            assert not done.stderr, done.stderr
            job.code, job.log = job.code or done.returncode, job.log + done.stdout
            for line in files["GITHUB_OUTPUT"].read_text().splitlines():
                key, _, value = line.partition("=")
                context[f"steps.{step['id']}.outputs.{key}"] = value
        job.verdict = _expand(ACTION["outputs"]["verdict"]["value"], context)
        job.summary = files["GITHUB_STEP_SUMMARY"].read_text(encoding="utf-8")
        job.commands = _obeyed(job.log)
        return job


def _expand(text, context):
    def value(match):
        names = match[1].removeprefix("!cancelled() && ").split(" || ")
        assert all(re.fullmatch(r"[\w.-]+", name) for name in names), match[0]
        return next(filter(None, map(context.get, names)), "")

    return re.sub(r"\$\{\{ (.*?) \}\}", value, text)


def _obeyed(log):
    """The workflow commands that a runner would act on."""
    live = re.sub(r"(?ms)^::stop-commands::(\w+)$.*?^::\1::$", "", log)
    return re.findall(r"(?m)^\s*(::.*|.*##\[.*)", live)
