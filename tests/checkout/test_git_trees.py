"""What a commit's folder holds: submodules, large files, and an adapter that is newer."""

import hashlib
import shlex
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.project import Project, flat

from samecase import UsageError
from samecase.checkout import checked_out
from samecase.git import Repository, file_at, head_commit, names_at
from samecase.workspace import Workspace


@contextmanager
def checkout(project, ref="HEAD"):
    """The commit's folder, and the caveats."""
    commit = project.git("rev-parse", ref)
    with (
        Workspace(project.folder) as workspace,
        checked_out(workspace, commit, name="old", variant="candidate") as spec,
    ):
        yield Project(Path(spec.checkout.tree)), list(map(str, spec.checkout.concerns))


def refusal(project, ref="HEAD"):
    with pytest.raises(UsageError) as raised, checkout(project, ref):
        pass
    return str(raised.value)


def submodule(project, *arguments):
    project.git("-c", "protocol.file.allow=always", "submodule", "--quiet", *arguments)


@pytest.fixture
def nested(project, tmp_path):
    """An agent whose word is in a submodule of a submodule. HEAD has changed the word."""
    outer, inner = Project(tmp_path / "outer"), Project(tmp_path / "inner")
    inner.write("word.txt", "old")
    inner.commit()
    outer.commit()
    submodule(outer, "add", inner.folder, "词")
    outer.commit()
    agent = "def answer(): return open('vendor/kit/词/word.txt').read()"
    project.make(agent, [{"id": "c", "input": 1, "expected_output": "old"}], variants="")
    project.commit()
    submodule(project, "add", "--name", "a.kit", outer.folder, "vendor/kit")
    submodule(project, "update", "--init", "--recursive")
    project.commit()
    project.write("vendor/kit/词/word.txt", "new")
    for folder in ("vendor/kit/词", "vendor/kit", "."):
        Project(project.folder / folder).commit()
    return project


def test_submodules_are_at_the_commits_revision(nested):
    nested.write("vendor/kit/.env", "shared")
    assert nested.cli("check", "git:HEAD~", "candidate").code == 1
    with checkout(nested, "HEAD~") as (tree, caveats):
        assert (tree.read("vendor/kit/.env"), caveats) == ("shared", [])


def test_a_removed_submodule_is_filled_from_what_git_kept_or_refused(nested):
    nested.git("rm", "-qr", "vendor/kit")
    with checkout(nested, "HEAD~") as (tree, _):
        assert tree.read("vendor/kit/词/word.txt") == "old"
    shutil.rmtree(nested.folder / ".git/modules")
    assert "`git submodule update --init`" in refusal(nested)


def test_a_revision_that_was_never_fetched_is_refused(nested):
    nested.git("update-index", "--cacheinfo", f"160000,{'1' * 40},vendor/kit")
    nested.git("commit", "-qm", "A revision from elsewhere")
    assert f"vendor/kit fetch origin {'1' * 40}`" in refusal(nested)


def test_a_submodule_that_is_empty_on_both_sides_is_named_if_it_changed(nested):
    submodule(nested, "deinit", "--force", "--all")
    with checkout(nested) as (_, unchanged), checkout(nested, "HEAD~") as (_, changed):
        assert unchanged == []
        assert "vendor/kit has changed, but it is empty on both sides" in changed[0]


def pointer(text):
    oid = hashlib.sha256(text.encode()).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(text)}\n"


@pytest.fixture
def large_files(project):
    """Pointers whose content no server has, and a filter that fails when it is asked."""
    project.make(variants="")
    project.write(".gitattributes", "*.bin filter=lfs\n")
    project.write("video.bin", pointer("a video"))
    project.write("index.bin", pointer("an index"))
    project.commit()
    project.git("config", "filter.lfs.smudge", "false")
    project.git("config", "filter.lfs.required", "true")
    return project


def test_no_large_file_is_fetched_that_the_work_tree_has_or_goes_without(large_files):
    large_files.write("index.bin", "an index")
    with checkout(large_files) as (tree, caveats):
        assert (tree.read("index.bin"), caveats) == ("an index", [])
        assert tree.read("video.bin") == pointer("a video")
    large_files.write("video.bin", pointer("another video"))
    with checkout(large_files) as (_, caveats):
        assert "no content for them: video.bin" in caveats[0]


def test_a_changed_large_file_is_never_left_as_its_pointer(large_files):
    large_files.write("index.bin", "a new index")
    assert "version of index.bin. Run `git lfs fetch origin" in refusal(large_files)


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="Git LFS is not installed")
def test_a_changed_large_file_comes_from_git_lfs(project, monkeypatch):
    project.make(variants="")
    project.commit()
    project.git("lfs", "install", "--local", "--skip-smudge")
    project.git("lfs", "track", "*.bin")
    project.write("index.bin", "old")
    project.commit()
    project.write("index.bin", "new")
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    with checkout(project) as (tree, caveats):
        assert (tree.read("index.bin"), caveats) == ("old", [])
    shutil.rmtree(project.folder / ".git/lfs/objects")
    assert "lfs.fetchexclude" in refusal(project)
    project.git("config", "lfs.fetchexclude", "index.bin")
    with checkout(project) as (_, caveats):
        assert "no content for them: index.bin" in caveats[0]


def test_a_pre_commit_hook_in_a_linked_work_tree(project, tmp_path):
    Project(project.folder / "evals").make(variants="")
    project.commit()
    project.git("worktree", "add", "-q", tmp_path / "linked")
    linked = Project(tmp_path / "linked")
    check = f"{shlex.quote(sys.executable)} -P -m samecase check --suite evals"
    project.write(".git/hooks/pre-commit", f"#!/bin/sh\n{check} > ../out 2>&1\n").chmod(0o755)
    linked.edit("evals/agent.py", "return input", "return None")
    with pytest.raises(AssertionError):
        linked.commit()
    assert "BLOCK" in (tmp_path / "out").read_text()
    assert linked.git("diff", "--cached", "--name-only") == "evals/agent.py"


def test_a_hooks_variables_mislead_no_question_to_git(project, tmp_path, monkeypatch):
    project.write("evals/a.txt", "a")
    commit, evals = project.commit(), project.folder / "evals"
    monkeypatch.setenv("GIT_DIR", ".git")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    assert (head_commit(evals), file_at(evals, commit, "a.txt")) == (commit, b"a")
    assert (Repository(evals).top, names_at(evals, commit, ".")) == (project.folder, ["a.txt"])

    monkeypatch.setenv("GIT_DIR", str((project.folder / ".git").rename(tmp_path / "apart")))
    monkeypatch.setenv("GIT_WORK_TREE", str(project.folder))
    assert head_commit(evals) == commit


SHOP = "from limits import MOST\ndef reply(number):\n    return number if number < MOST else None\n"


@pytest.fixture
def existing(project):
    """An agent on the default branch, with no suite."""
    project.write("shop.py", SHOP)
    project.write("limits.py", "MOST = 99")
    project.commit()
    project.git("switch", "-qc", "first-suite")
    return project


def test_a_new_adapter_runs_each_sides_own_agent(existing):
    adapter = """
    import sys
    sys.path.insert(0, str(pathlib.Path(__file__).parents[1]))
    import shop
    def answer(input): return shop.reply(input)
    """
    Project(existing.folder / "evals").make(adapter, variants="")
    existing.commit()
    done = existing.cli("check", "--suite", "evals")
    assert done.code == 0
    assert "so both sides ran today's copy of it" in flat(done.out)
    assert "as usual: shop.py, limits.py." in flat(done.out)
    existing.write("limits.py", "MOST = 0")
    assert existing.cli("check", "--suite", "evals").code == 1


def test_a_new_adapter_comes_with_its_package(existing):
    existing.make(variants="")
    existing.edit("samecase.toml", "agent:answer", "evals.adapter:reply")
    existing.write("evals/__init__.py", "")
    existing.write("evals/adapter.py", "from shop import reply")
    existing.write("limits.py", "MOST = 0")
    with checkout(existing) as (tree, caveats):
        assert (tree.read("evals/__init__.py"), tree.read("limits.py")) == ("", "MOST = 99")
        assert "evals/adapter.py is new since" in caveats[0]


def test_a_new_agent_is_never_taken_for_an_adapter(existing):
    existing.make("def answer(input): return input", variants="")
    assert "imports none of that commit's code" in refusal(existing)

    existing.write("shop2.py", "def reply(number): return None")
    existing.write("agent.py", "import limits\nfrom shop2 import reply as answer")
    assert "and so is shop2.py" in refusal(existing)

    (existing.folder / "shop.py").unlink()
    existing.write("agent.py", SHOP.replace("reply", "answer"))
    assert "holds the code of shop.py" in refusal(existing)


def test_the_users_adapter_comes_with_the_one_that_init_writes(existing):
    existing.write("gate.py", "import shop\ndef answer(message): return shop.reply(len(message))")
    existing.write("log.jsonl", '{"message": "one"}\n{"message": "three"}\n')
    assert existing.cli("init", "--task", "gate:answer", "--cases", "log.jsonl").code == 0
    existing.write("limits.py", "MOST = 0")
    with checkout(existing) as (tree, caveats):
        assert (tree.read("gate.py"), tree.read("limits.py")) == (
            existing.read("gate.py"),
            "MOST = 99",
        )
        assert "as usual: shop.py, limits.py." in caveats[0]
    existing.write("gate.py", "def answer(message): return message")
    assert "imports none of that commit's code" in refusal(existing)


def with_command(project, *command):
    project.make(tables="[run]\ndeterministic = true", variants="")
    project.edit("samecase.toml", '"agent:answer"', f"{{ command = {list(command)} }}")
    (project.folder / "agent.py").unlink()


def test_a_commands_new_script_runs_each_sides_own_agent(existing):
    script = "import json, sys, shop\nprint(json.dumps(shop.reply(json.load(sys.stdin)['input'])))"
    existing.write("gate", f"#!{sys.executable}\n{script} # shop.py").chmod(0o755)
    with_command(existing, "./gate")
    existing.write("limits.py", "MOST = 0")
    decision = existing.suite.check()
    assert decision.verdict == "block"
    assert "gate is new since" in decision.caveats[0]


def test_a_commands_new_agent_is_never_taken_for_an_adapter(existing):
    bot = "const a = 1;\nconst b = 2;\nexports.run = (text) => text.toUpperCase();\n"
    existing.write("lib/bot/index.js", bot)
    existing.commit()
    with_command(existing, "node", "gate.js")
    existing.write("gate.js", "require('./lib/bot').run('a')")
    with checkout(existing) as (_, caveats):
        assert "as usual: lib/bot/index.js." in caveats[0]

    existing.write("gate.js", "console.log(1)")
    assert "names none of that commit's files" in refusal(existing)
    existing.write("bot2.js", "")
    existing.write("gate.js", "require('./lib/bot'); require('./bot2.js')")
    assert "and so is bot2.js" in refusal(existing)
    (existing.folder / "lib/bot/index.js").unlink()
    existing.write("gate.js", f"{bot}// limits.py")
    assert "holds the code of lib/bot/index.js" in refusal(existing)
