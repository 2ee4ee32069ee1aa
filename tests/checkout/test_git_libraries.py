"""A branch that changes its libraries, against a baseline from git."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.project import flat, report

import samecase
from samecase import UsageError
from samecase.checkout.declared import Declared

AGENT = "import somelib\ndef answer(input): return somelib.reply(input)"
VERSIONS = {"1.0": "def reply(x): return x", "2.0": "def reply(x): return x or 'wrong'"}
FLOOR = (
    '[rules.holds]\nmetric = "correct"\nrequire = "no_regression"\n[run]\ndeterministic = true\n'
)
PROJECT = '[project]\nname = "app"\nversion = "0"\ndependencies = ["somelib=={}"]\n'
needs_uv = pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")


def wheel(folder, name, version, source):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)


class App:
    """A project whose own environment is the folder `site`."""

    def __init__(self, project, folder):
        self.project, self.wheels, self.site = project, folder / "wheels", folder / "site-packages"
        self.wheels.mkdir()
        for version, source in VERSIONS.items():
            wheel(self.wheels, "somelib", version, source)
        self.has("1.0")
        project.write("requirements.txt", "somelib==1.0")
        project.make(AGENT, 4, FLOOR, variants="")

    def has(self, version):
        shutil.rmtree(self.site, ignore_errors=True)
        shutil.unpack_archive(next(self.wheels.glob(f"somelib-{version}-*")), self.site, "zip")

    def upgrade(self):
        self.project.commit()
        self.project.write("requirements.txt", "somelib==2.0")
        self.has("2.0")

    def installs_with(self, *command, more=""):
        suite = self.project.read("samecase.toml").partition("[install]")[0]
        table = f"[install]\ncommand = {json.dumps(command)}\n{more}"
        self.project.write("samecase.toml", suite + table)

    def installs_by_unpacking(self, then=""):
        """As quick as an installer can be."""
        program = (
            "import shutil, sysconfig\n"
            f"open({str(self.wheels / 'installs.log')!r}, 'a').write('.')\n"
            "for line in open('requirements.txt'):\n"
            f"  name = {str(self.wheels)!r} + '/%s-%s-py3-none-any.whl' % (*line.strip().split('=='),)\n"
            "  shutil.unpack_archive(name, sysconfig.get_path('purelib'), 'zip')\n"
        )
        self.installs_with("python", "-c", program + then)

    @property
    def installs(self):
        return len((self.wheels / "installs.log").read_text())


@pytest.fixture
def app(project, tmp_path_factory, monkeypatch):
    app = App(project, tmp_path_factory.mktemp("outside"))
    monkeypatch.syspath_prepend(app.site)
    monkeypatch.setenv("PYTHONPATH", str(app.site), prepend=os.pathsep)
    for name, value in {"FIND_LINKS": str(app.wheels), "NO_INDEX": "1", "OFFLINE": "1"}.items():
        monkeypatch.setenv(f"UV_{name}", value)
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setenv("UV_CACHE_DIR", str(app.wheels.parent / "cache"))
    return app


def libraries(decision):
    return [(c.name, c.baseline, c.candidate) for c in decision.changes if c.kind == "library"]


def test_an_upgrade_that_both_sides_ran_is_a_review_and_is_said_first(app, project):
    app.upgrade()
    decision = project.suite.check()
    for said in (decision, project.suite.gate()):
        assert said.verdict == "review"
        assert said.caveats[0].startswith("The libraries in requirements.txt have changed")
        assert "(somelib), but both sides ran with today's" in said.caveats[0]
    shown = flat(report(decision))
    assert shown.index("The libraries in") < shown.index("how sure")
    samecase.write_reports(decision, markdown=project.folder / "report.md")
    assert "**The libraries in" in project.read("report.md")


def test_approving_one_upgrade_does_not_approve_the_next(app, project):
    app.upgrade()
    project.suite.check()
    assert (
        project.cli("review", "approve", "--rule", "holds", "--by", "me", "--reason", "ok").code
        == 0
    )
    assert project.suite.check().verdict == "pass"
    project.write("requirements.txt", "somelib==3.0")
    assert project.suite.check().verdict == "review"


@needs_uv
def test_uv_gives_the_baseline_its_locked_libraries(app, project, tmp_path, monkeypatch):
    def lock(version):
        project.write("pyproject.toml", PROJECT.format(version))
        subprocess.run(["uv", "lock", "-q", "-p", sys.executable], cwd=project.folder, check=True)

    lock("1.0")
    app.upgrade()
    lock("2.0")
    users = app.wheels.parent / "users"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", users], check=True)
    files = set(users.rglob("*"))
    for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"):
        monkeypatch.setenv(name, str(users))
    app.installs_with("uv", "sync", "--frozen")

    decision = project.suite.check()
    assert (decision.verdict, decision.caveats) == ("block", [])
    assert libraries(decision) == libraries(project.suite.gate()) == [("somelib", "1.0", "2.0")]
    assert "Both sides are identical" not in report(decision)
    assert set(users.rglob("*")) == files


@pytest.mark.slow
def test_pip_gives_the_baseline_its_requirements(app, project):
    app.upgrade()
    app.installs_with("python", "-m", "pip", "install", "-r", "requirements.txt")
    decision = project.suite.check()
    assert (decision.verdict, libraries(decision)) == ("block", [("somelib", "1.0", "2.0")])


def test_an_install_is_kept_until_the_commits_requirements_change(app, project):
    app.installs_by_unpacking()
    project.commit()
    assert project.suite.check().verdict == "pass"
    project.write("notes.md", "Another commit")
    app.upgrade()
    assert (project.suite.check().verdict, app.installs) == ("block", 1)
    project.commit()
    assert (libraries(project.suite.check()), app.installs) == ([], 2)


def test_an_editable_project_is_each_commits_own_and_is_not_kept(app, project, monkeypatch):
    project.write("packages/core/src/core.py", "def reply(x): return x")
    project.code("agent.py", "from core import reply\ndef answer(input): return reply(input)")
    monkeypatch.syspath_prepend(project.folder / "packages/core/src")
    app.installs_by_unpacking(
        "import json, pathlib\n"
        "site, core = pathlib.Path(sysconfig.get_path('purelib')), pathlib.Path('packages/core').resolve()\n"
        "(site / 'core.pth').write_text(str(core / 'src'))\n"
        "(info := site / 'core-0.dist-info').mkdir()\n"
        "(info / 'METADATA').write_text('Name: core\\nVersion: 0')\n"
        "(info / 'direct_url.json').write_text(json.dumps({'url': core.as_uri(), 'dir_info': {'editable': True}}))"
    )
    project.commit()
    project.write("packages/core/src/core.py", "def reply(x): return None")
    assert project.suite.check().verdict == "block"
    assert not list((project.folder / ".samecase/libraries").iterdir())


def test_an_upgrade_that_was_never_installed_is_a_review(app, project):
    app.installs_by_unpacking()
    app.upgrade()
    app.has("1.0")
    decision = project.suite.check()
    assert decision.verdict == "review"
    assert "somelib 1.0 where requirements.txt asks for ==2.0" in decision.caveats[0]


@pytest.mark.parametrize(
    ("command", "more", "message"),
    [
        (
            ["sh", "-c", "echo no index for $INDEX_TOKEN; exit 3"],
            "",
            r"exit code 3.*no index for \[secret:INDEX_TOKEN\]",
        ),
        (["sleep", "60"], "timeout = 0.2", "did not end within 0.2 s"),
        (["uv sync"], "", "could not start"),
        (["true"], "", "No module named 'somelib'"),
        (["uv", "pip", "install", "--system"], "", "would change your own libraries"),
    ],
)
def test_a_bad_install_gives_no_verdict(app, project, monkeypatch, command, more, message):
    monkeypatch.setenv("INDEX_TOKEN", "s3cr3t-0123456789")
    app.upgrade()
    app.installs_with(*command, more=more)
    with pytest.raises(UsageError, match=message):
        project.suite.check()


def test_a_library_that_samecase_cannot_work_with_is_explained(app, project):
    wheel(app.wheels, "msgspec", "0.1", "")
    project.write("requirements.txt", "somelib==1.0\nmsgspec==0.1")
    app.installs_by_unpacking()
    app.upgrade()
    with pytest.raises(UsageError, match="does not work with that commit's libraries.*msgspec"):
        project.suite.check()


def as_a_command(project, module):
    project.write(
        "main.py",
        f"import json, sys, {module}\nprint({module}.reply(json.load(sys.stdin)['input']))",
    )
    project.edit("samecase.toml", '"agent:answer"', '{ command = ["python3", "main.py"] }')


def test_a_command_runs_with_the_commits_libraries(app, project):
    as_a_command(project, "somelib")
    (app.wheels / "somelib-2.0-py3-none-any.whl").unlink()
    wheel(app.wheels, "somelib", "2.0", "def reply(x): return -1")
    app.installs_by_unpacking()
    app.upgrade()
    decision = project.suite.check()
    assert (decision.verdict, libraries(decision)) == ("block", [("somelib", "1.0", "2.0")])


def test_a_command_imports_the_commits_code_and_not_todays(app, project, monkeypatch):
    as_a_command(project, "core")
    project.write("src/core.py", "def reply(x): return x")
    monkeypatch.syspath_prepend(project.folder / "src")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "src"))
    project.commit()
    project.write("src/core.py", "def reply(x): return x or -1")
    assert project.suite.check().verdict == "block"


LOCK = '[[package]]\nname = "a"\nversion = "{}"\nsource = {{ {} }}\n'


@pytest.mark.parametrize(
    ("name", "old", "new", "differs"),
    [
        (
            "requirements.txt",
            "a==1\nb==1",
            "# why\r\nb==1 \\\r\n  --hash=sha256:0\r\na==1  # ok",
            False,
        ),
        ("requirements.txt", "a==1", "a==1\nsamecase>=0.1", False),
        ("requirements.txt", "a==1", "a==1\nb==2", True),
        ("requirements/prod.txt", "a<2", "a>=2", True),
        ("deps/included.txt", "a==1", "a==2", True),
        ("pyproject.toml", PROJECT.format(1), PROJECT.format(1) + "[tool.ruff]", False),
        ("pyproject.toml", PROJECT.format(1), PROJECT.format(2), True),
        ("uv.lock", LOCK.format(1, 'editable = "."'), LOCK.format(2, 'editable = "."'), False),
        ("uv.lock", LOCK.format(1, 'git = "u#1"'), LOCK.format(1, 'git = "u#2"'), True),
        ("poetry.lock", LOCK.format(1, ""), LOCK.format(2, ""), True),
        ("uv.lock", "<<<<<<< ours", "package = 1", True),
        ("package-lock.json", "{}", '{"a": 1}', False),
    ],
)
def test_only_a_change_of_libraries_counts(tmp_path, name, old, new, differs):
    def declared(text):
        (tmp_path / "dev-requirements.txt").write_text(
            "-r deps/included.txt\n-r dev-requirements.txt"
        )
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return Declared(tmp_path, [Path()], [], is_python=True)

    assert declared(old).files_unlike(declared(new)) == ([name] if differs else [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gb18030"])
def test_requirements_are_read_in_any_encoding(tmp_path, encoding):
    def declared(text):
        (tmp_path / "requirements.txt").write_bytes(text.encode(encoding))
        return Declared(tmp_path, [Path()], [], is_python=True)

    before = declared("Shop_Tools==1.0\r\nhttpx==0.28\r\n")
    assert before.files_unlike(declared("Shop_Tools==1.0  # 工具\r\nhttpx==0.28\r\n")) == []
    assert before.libraries_unlike(declared("Shop_Tools==2.0\r\nhttpx==0.28\r\n")) == ["shop-tools"]
    assert list(before.unmet(["shop-tools"], {"shop-tools": "2.0"})) == [
        "shop-tools 2.0 where requirements.txt asks for ==1.0"
    ]
