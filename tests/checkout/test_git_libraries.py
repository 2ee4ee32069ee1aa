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
from samecase.checkout.libraries import Imports, changed_libraries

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
    assert (libraries(project.suite.check("git:HEAD")), app.installs) == ([], 2)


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
        ("package-lock.json", "{}", '{"version": "2"}', False),
    ],
)
def test_only_a_change_of_libraries_counts(tmp_path, name, old, new, differs):
    def declared(text):
        (tmp_path / "dev-requirements.txt").write_text(
            "-r deps/included.txt\n-r dev-requirements.txt"
        )
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return Declared(tmp_path, [Path()], [])

    assert list(declared(old).changes_since(declared(new))) == ([name] if differs else [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gb18030"])
def test_requirements_are_read_in_any_encoding(tmp_path, encoding):
    def declared(text):
        (tmp_path / "requirements.txt").write_bytes(text.encode(encoding))
        return Declared(tmp_path, [Path()], [])

    before = declared("Shop_Tools==1.0\r\nhttpx==0.28\r\n")
    assert not before.changes_since(declared("Shop_Tools==1.0  # 工具\r\nhttpx==0.28\r\n"))
    assert before.libraries_unlike(declared("Shop_Tools==2.0\r\nhttpx==0.28\r\n")) == ["shop-tools"]
    assert list(before.unmet(["shop-tools"], {"shop-tools": "2.0"}).values()) == [
        "shop-tools 2.0 where requirements.txt asks for ==1.0"
    ]


def verdict_after(project, file, old, new):
    project.write(file, old)
    project.commit()
    project.write(file, new)
    decision = project.suite.check()
    assert decision.verdict != "pass" or not decision.caveats
    return decision.verdict


LAZY = "def answer(input):\n    if input == 3:\n        {}\n    return input"
CHILD = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import somelib'])"
SPAWN = "import multiprocessing as m; (p := m.get_context('spawn').Process()).start(); p.join()"
FORK = SPAWN.replace("spawn", "fork")  # Unlike a new Python, it does not report its imports.


@pytest.mark.parametrize(
    ("step", "file", "library", "verdict"),
    [
        ("import platform; platform.processor()", "requirements.txt", "somelib", "pass"),
        ("import somelib", "requirements.txt", "not-installed", "pass"),
        ("import somelib", "requirements.txt", "msgspec", "pass"),
        ("import msgspec", "requirements.txt", "msgspec", "review"),
        (
            "__import__('importlib').import_module('somelib')",
            "dev-requirements.txt",
            "somelib",
            "review",
        ),
        (
            "with __import__('contextlib').suppress(ImportError): import gone",
            "requirements.txt",
            "PyGone",
            "review",
        ),
        (CHILD, "requirements.txt", "somelib", "review"),
        (SPAWN, "requirements.txt", "somelib", "pass"),
        (FORK, "requirements.txt", "somelib", "review"),
        (CHILD, "requirements-dev.txt", "ruff", "pass"),
    ],
)
@pytest.mark.slow_rows
def test_a_library_counts_if_the_task_may_have_loaded_it(
    app, project, step, file, library, verdict
):
    project.code("agent.py", LAZY.format(step))
    assert verdict_after(project, file, f"{library}==1", f"{library}==2") == verdict


def test_a_library_that_only_the_baseline_loads_counts(app, project):
    app.upgrade()
    project.code("agent.py", "def answer(input): return input")
    assert project.suite.check().verdict == "review"


def test_a_linter_that_was_never_installed_does_not_hold_a_tested_upgrade(app, project):
    app.installs_by_unpacking()
    project.write("requirements-dev.txt", "ruff==0.0.1")
    wheel(app.wheels, "somelib", "2.0", VERSIONS["1.0"])
    app.upgrade()
    project.write("requirements-dev.txt", "ruff==0.0.2")
    assert project.suite.check().verdict == "pass"


NPM = '{"packages": {"": {}, "node_modules/eslint": {"version": "DEV", "dev": true}, "node_modules/ai": {"version": "MAIN"}}}'


@pytest.mark.parametrize(
    ("is_command", "changed", "verdict"),
    [(False, "MAIN", "pass"), (True, "DEV", "pass"), (True, "MAIN", "review")],
)
def test_packages_of_another_language(app, project, is_command, changed, verdict):
    if is_command:
        as_a_command(project, "somelib")
    assert verdict_after(project, "package-lock.json", NPM, NPM.replace(changed, "2")) == verdict


PACKAGE_JSON = {"package.json": '{"dependencies": {"ai": "1"}, "devDependencies": {"eslint": "1"}}'}
POETRY = '[tool.poetry.dependencies]\nai = "*"\n[tool.poetry.group.dev.dependencies]\nruff = "*"'
# In each, DEV is the version of a library for development, and MAIN that of one of the agent.
FORMATS = [
    {"uv.lock": """
        [[package]]
        name = "app"
        source = { virtual = "." }
        dependencies = [{ name = "ai" }]
        dev-dependencies = { dev = [{ name = "ruff" }] }
        [[package]]
        name = "ai"
        dependencies = [{ name = "both" }]
        [[package]]
        name = "ruff"
        dependencies = [{ name = "both" }, { name = "inner" }]
        [[package]]
        name = "both"
        version = "MAIN"
        [[package]]
        name = "inner"
        version = "DEV"
    """},
    {"poetry.lock": 'package = [{name="ai", version="MAIN", groups=["main", "dev"]}, {name="ruff", version="DEV", groups=["dev"]}]'},
    {"poetry.lock": 'package = [{name="ai", version="MAIN"}, {name="ruff", dependencies={inner="*"}}, {name="inner", version="DEV"}]', "pyproject.toml": POETRY},
    {"pdm.lock": 'package = [{name="ai", version="MAIN", groups=["default"]}, {name="ruff", version="DEV", groups=["lint"]}]'},
    {"pylock.toml": """packages = [{name="ai", version="MAIN"}, {name="ruff", version="DEV", marker="'dev' in dependency_groups"}]"""},
    {"pyproject.toml": '[project.optional-dependencies]\nserver = ["ai==MAIN"]\ndev = ["ruff==DEV"]'},
    {"requirements/test.txt": "-r base.txt\nruff==DEV\nai==MAIN", "requirements/base.txt": "ai"},
    {"requirements-dev.lock": "ruff==DEV\nanyio==MAIN\nhttpx==1", "requirements.in": "httpx"},
    {"Pipfile.lock": '{"_meta": {"hash": "DEV"}, "default": {"ai": {"version": "MAIN"}}, "develop": {"ruff": {"version": "DEV"}}}'},
    {"environment.yml": "dependencies:\n  - libblas=MAIN\n  - pip:\n    - ruff==DEV"},
    {"pixi.lock": "packages:\n- conda: c/linux-64/libblas-MAIN-h0.conda\n- pypi: p/ruff-DEV-py3-none-any.whl"},
    {"package-lock.json": NPM},
    {"package-lock.json": '{"dependencies": {"ai": {"dependencies": {"b": {"version": "MAIN"}}}, "eslint": {"version": "DEV", "dev": true}}}'},
    {"yarn.lock": """
        ai@^1:
          version "MAIN"
        "@a/inner@^1", "@a/inner@^1.1":
          version "DEV"
        eslint@^1:
          version "1"
          dependencies:
            "@a/inner" "^1"
            ai "^1"
    """, **PACKAGE_JSON},
    {"pnpm-lock.yaml": """
        importers:
          .:
            dependencies:
              ai:
                version: MAIN
            devDependencies:
              eslint:
                version: 1
        packages:
          ai@MAIN:
            resolution: {integrity: x}
          '@a/inner@DEV': {}
        snapshots:
          eslint@1:
            dependencies:
              '@a/inner': DEV
    """},
    {"bun.lock": '{"workspaces": {"": {"devDependencies": {"eslint": "1",},},}, "packages": {"ai": ["ai@MAIN", "", {}], "eslint": ["eslint@DEV", "", {}],}}'},
    {"deno.lock": '{"npm": {"ai@MAIN": {}, "eslint@DEV": {}}}', **PACKAGE_JSON},
    {"go.mod": "module m\ntool a.org/lint/cmd\nrequire (\n\ta.org/ai vMAIN\n\ta.org/lint vDEV // indirect\n)"},
    {"Cargo.lock": 'package = [{name="app", dependencies=["ai", "insta"]}, {name="ai", version="MAIN", source="r"}, {name="insta", version="DEV", source="r"}]', "Cargo.toml": '[package]\nname = "app"\n[dev-dependencies]\ninsta = "1"'},
    {"Gemfile.lock": "GEM\n  specs:\n    ai (MAIN)\n    ast (DEV)\n    rubocop (1)\n      ast (> 0)", "Gemfile": 'gem "ai"\ngroup :development, :test do\n  gem "rubocop"\nend'},
    {"composer.lock": '{"packages": [{"name": "ai", "version": "MAIN"}], "packages-dev": [{"name": "stan", "version": "DEV"}]}'},
    {"gradle.lockfile": "a:ai:MAIN=runtimeClasspath,testRuntimeClasspath\na:junit:DEV=testRuntimeClasspath"},
    {"packages.lock.json": '{"dependencies": {"net8": {"Ai": {"resolved": "MAIN"}, "Cop": {"resolved": "DEV"}}}}', "a.csproj": '<PackageReference Include="Cop" PrivateAssets="all" />'},
]  # fmt: skip


@pytest.mark.parametrize("files", FORMATS, ids=lambda files: next(iter(files)))
def test_every_format_tells_libraries_for_development_from_the_agents(project, files):
    def declared(dev, main):
        for name, text in files.items():
            project.write(name, text.replace("DEV", dev).replace("MAIN", main))
        return Declared(project.folder, [Path()], [])

    def are_for_development(now):
        changed = changed_libraries(declared("1.0", "1.0"), now, Imports(), [])
        assert all(each.name for each in changed)
        return {each.is_development for each in changed}

    assert are_for_development(declared("2.0", "1.0")) == {True}
    assert are_for_development(declared("1.0", "2.0")) == {False}
