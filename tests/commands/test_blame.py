"""`samecase blame`, and its search on simulated agents."""

import json
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import flat, report
from support.provider import Reply
from support.viewer import get

from samecase import UsageError
from samecase.commands.blame.parts import Part, mixed, split
from samecase.commands.blame.search import Search, Suspect

EXACT = "[run]\ndeterministic = true"
LINES = [f"Rule {letter} holds." for letter in "abcdefgh"]
AGENT = """
def answer(input, params):
    said = params["prompt"]
    if input == 0 and "c is gone" in said or input == 1 and "f is gone" in said:
        return "wrong"
    return input if input != 2 or "a is better" in said else "wrong"
"""
PROMPTS = """
[variants.baseline]
prompt = { file = "old.md" }
[variants.candidate]
prompt = { file = "new.md" }
"""
TEXTS = st.lists(
    st.sampled_from(
        ["a\n", "b\r\n", "\n", "c", "句子很长" * 15 + "。", "One more sentence here. " * 5]
    )
)


@given(TEXTS.map("".join), TEXTS.map("".join))
def test_the_parts_of_a_change_add_up_to_it(old, new):
    pieces = split(old, new, "a")
    assert (mixed(pieces, set(pieces)), mixed(pieces, set())) == (old, new)


def test_a_long_line_is_split_into_sentences():
    old = " ".join(f"Sentence {word} says what the agent is to do." for word in "abcde")
    new = old.replace("b says", "b denies") + " Be brief."
    parts = [(p.old, p.new) for p in split(old, new, "a") if isinstance(p, Part)]
    assert [len(each) for each in (parts[0][0].split("."), parts)] == [2, 2]
    assert ("b denies" in parts[0][1], parts[1]) == (True, ("", " Be brief."))


def search(failing, number=32, cases=4, needs=lambda applied: True):
    """`failing(case, applied)` is a case's chance to fail with those parts applied."""
    rng, parts, seen = random.Random(0), [Part("", "", "a", at // 4) for at in range(number)], {}

    def measure(taken_back, wanted):
        applied = frozenset(at for at, part in enumerate(parts) if part not in taken_back)

        def trial(id, n):
            return seen.setdefault(
                (applied, id, n), float(rng.random() < failing(int(id), applied))
            )

        found = {id: tuple(trial(id, n) for n in numbers) for id, numbers in wanted.items()}
        return found if needs(applied) else None

    ids = {str(case): range(4) for case in range(cases)}
    before, after = measure(frozenset(parts), ids), measure(frozenset(), ids)
    suspects = [
        Suspect(id, before[id], after[id]) for id in ids if sum(after[id]) > sum(before[id])
    ]
    found = Search(parts, measure, deterministic=False).cause(suspects)
    return found and sorted(map(parts.index, found.parts | found.partners))


def test_one_cause_among_noise():
    assert search(lambda case, applied: 0.9 if 21 in applied else 0.1) == [21]


def test_two_edits_that_harm_only_together():
    assert search(lambda case, applied: {3, 21} <= applied) == [3, 21]


def test_two_edits_that_each_do_the_same_harm():
    assert search(lambda case, applied: bool({3, 21} & applied)) == [3, 21]


def test_of_many_causes_it_names_one_alone():
    (found,) = search(lambda case, applied: 3 * case in applied, cases=10)
    assert found % 3 == 0


def test_a_loss_that_is_spread_has_no_cause():
    assert search(lambda case, applied: len(applied) / 40, cases=20) is None


def test_parts_that_need_each_other_are_not_blamed():
    def builds(applied):
        return len(applied & {0, 9, 18, 31}) in (0, 4)

    assert search(lambda case, applied: 13 in applied, needs=builds) == [13]


def two_variants(project, tables=EXACT):
    new = [*LINES]
    for at, line in {0: "a is better", 2: "c is gone", 4: "e is other", 5: "f is gone"}.items():
        new[at] = f"Rule {line}."
    project.write("old.md", "\n".join(LINES))
    project.write("new.md", "\n".join(new))
    rule = '[rules.holds]\nmetric = "correct"\nrequire = "no_regression"\n'
    return project.make(AGENT, 4, rule + tables, variants=PROMPTS)


def test_two_causes_of_different_cases_and_the_patch(project, address):
    suite = two_variants(project)
    decision, runs = suite.check(), len(suite.runs())
    assert [step.arguments[0] for step in decision.next if step.command] == ["blame", "view"]
    done = project.cli("blame", "--patch", "back.patch", "--json")
    assert "The change has 4 parts, and 2 cases got worse" in flat(done.err)
    causes = sorted(
        (c["line"], c["file"], c["param"], c["added"], c["cases"]) for c in done.json["causes"]
    )
    assert causes == [
        (3, "new.md", "prompt", "Rule c is gone.", ["c0"]),
        (6, "new.md", "prompt", "Rule f is gone.", ["c1"]),
    ]
    assert (done.json["rest"], done.json["kept_gains"]) == ("pass", ["c2"])
    assert (len(suite.runs()), "c is gone" in project.read("new.md")) == (runs, True)
    assert "+ Rule c is gone." in report(suite.gate(), full=False)
    assert "broke c0" in get(address, "/compare").text
    subprocess.run(["git", "apply", "back.patch"], cwd=project.folder, check=True)
    assert suite.check().verdict == "pass"
    with pytest.raises(UsageError, match="nothing to blame"):
        suite.blame()


def test_it_stops_at_its_budget_and_resumes(project):
    suite = two_variants(project, "")
    suite.check()
    stopped = suite.blame(max_calls=8)
    assert (stopped.causes, stopped.exit_code, stopped.calls) == ([], 4, 8)
    resumed = suite.blame(resume=True)
    assert (len(resumed.causes), resumed.rest) == (2, "pass")
    assert not list(project.folder.glob(".samecase/experiments/*/*"))


@pytest.mark.slow
def test_a_change_in_git_with_a_rename_a_param_and_a_line_of_code(project):
    agent = """
    from tools import clean
    def answer(input, params):
        if input == 1 and params["model"] == "small":
            return "wrong"
        return clean(input)
    """
    tools = "LIMIT = 10\n\n\n\ndef clean(value):\n    return min(value, LIMIT)\n"
    project.write("tools.py", tools)
    project.make(agent, 4, EXACT, variants='[params]\nmodel = "large"  # the best')
    project.commit()
    project.write("tools.py", tools.replace("clean", "tidy").replace("10", "2"))
    project.write("notes.md", "New")
    project.edit("agent.py", "clean", "tidy")
    project.edit("samecase.toml", "large", "small")
    status = project.git("status", "--porcelain")
    done = project.cli("check", "--blame", "--markdown", "../report.md", "--json")
    causes = {
        (c["file"], c["param"], c["added"], *c["cases"]) for c in done.json["blame"]["causes"]
    }
    assert causes == {("tools.py", None, "LIMIT = 2", "c3"), (None, "model", "small", "c1")}
    assert (done.code, done.json["blame"]["rest"]) == (1, "pass")
    assert "```diff\n- LIMIT = 10\n+ LIMIT = 2\n```" in project.read("../report.md")
    assert project.git("status", "--porcelain") == status
    project.suite.blame(patch=project.folder / "../back.patch")
    project.git("apply", "../back.patch")
    assert 'model = "large"  # the best' in project.read("samecase.toml")
    assert project.read("tools.py") == tools.replace("clean", "tidy")


def test_a_review_of_changed_outputs(project):
    suite = two_variants(project)
    project.make(AGENT, [{"id": "a", "input": 0}], variants=PROMPTS, evaluators="")
    assert suite.check().verdict == "review"
    assert [cause.added for cause in suite.blame().causes] == ["Rule c is gone."]


def test_a_command_that_cuts_free_text_short(project, provider):
    rng = random.Random(0)
    provider.script = lambda body: Reply(" ".join(rng.choices(["we", "can", "help", "you"], k=40)))
    agent = """
import json, os, urllib.request
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": input()}]}).encode()
reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
text = json.load(reply)["choices"][0]["message"]["content"]

print(text)
"""
    project.write("agent.py", agent)
    project.cases([{"input": "Hello"}])
    task = f'[task]\ncommand = [{json.dumps(sys.executable)}, "-IS", "agent.py"]\nreply = "text"'
    gateway = '[gateway]\nOPENAI_BASE_URL = "{{env.OPENAI_BASE_URL}}"'
    project.write("samecase.toml", f'name = "t"\ndataset = "cases.jsonl"\n{task}\n{gateway}')
    project.commit()
    project.write("agent.py", "# The agent." + agent.replace("(text)", "(text[:100])"))
    assert project.suite.check().verdict == "review"
    assert [cause.added for cause in project.suite.blame().causes] == ["print(text[:100])"]
    assert project.suite.review.approve(reason="Shorter", by="Mei").verdict == "pass"


@pytest.mark.one_process
def test_other_tools_in_a_case_that_is_mended_hold_nothing(project):
    agent = """
    import samecase
    @samecase.tool
    def look(): return 0
    def answer(input, params): return input or (look() if params["side"] == "new" else "wrong")
    """
    assert project.make(agent, 4, EXACT).check().verdict == "pass"
