"""What release 0.1.0 wrote still opens, and still means the same. See released/README.md."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from pytest import approx
from support.project import Project

import samecase

RELEASED = Path(__file__).parent / "released"
OUTPUTS = json.loads((RELEASED / "outputs.json").read_text(encoding="utf-8"))
RESUMED = ["resume interrupted", "resume stopped"]
VERDICTS = {
    "candidate": "pass",
    "broken": "block",
    "loud": "pass",
    "rejected": "block",
    "excused": "pass",
}
# samecase's own sentences, which may be reworded.
PROSE = {"conditions", "detail", "notes", "reason", "stopped", "summary"}


@pytest.fixture
def clone(tmp_path):
    """The committed files, with no store."""
    return Project(shutil.copytree(RELEASED / "project", tmp_path / "shop"))


@pytest.fixture
def shop(clone):
    (clone.folder / ".samecase").mkdir()
    shutil.copy(RELEASED / "store.sqlite", clone.folder / ".samecase")
    return clone


def assert_holds(now, released, path="", prose=PROSE):
    """Every released key has its released value. New keys are allowed."""
    if isinstance(released, dict):
        assert isinstance(now, dict), path
        for key, value in released.items():
            assert key in now, f"{path}.{key} is gone"
            is_by_a_person = key == "reason" and "by" in released
            if key in prose and not is_by_a_person:
                assert type(now[key]) is type(value), f"{path}.{key}"
            else:
                assert_holds(now[key], value, f"{path}.{key}", prose)
    elif isinstance(released, list):
        assert isinstance(now, list), path
        assert len(now) == len(released), path
        for number, value in enumerate(released):
            assert_holds(now[number], value, f"{path}[{number}]", prose)
    elif isinstance(released, float):
        assert now == approx(released), path
    else:
        assert (type(now), now) == (type(released), released), path


def read_bundle(file):
    """The project's files as bytes, and the store's files as lists of records."""
    with zipfile.ZipFile(file) as bundle:
        files = {name: bundle.read(name) for name in bundle.namelist() if name != "bundle.json"}
    return {
        name: data if name.startswith("project/") else list(map(json.loads, data.splitlines()))
        for name, data in files.items()
    }


def assert_exports_all_that_was_released(project):
    project.suite.export(project.folder / "again.zip")
    now, released = read_bundle(project.folder / "again.zip"), read_bundle(RELEASED / "bundle.zip")
    for bundle in (now, released):
        bundle["verdicts.jsonl"].sort(key=lambda verdict: verdict["candidate"]["run"])
    assert_holds(now.get("verdicts.jsonl"), released.pop("verdicts.jsonl"), "verdicts")
    assert_holds(now, released, prose=())


def runs_of(variant):
    return OUTPUTS[f"gate {variant}"]["arguments"][1:]


@pytest.mark.parametrize("name", [name for name in OUTPUTS if name not in RESUMED])
def test_a_command_gives_the_released_exit_code_and_json(shop, name):
    released = OUTPUTS[name]
    done = shop.cli(*released["arguments"], "--json")
    assert done.code == released["code"], done.err
    assert_holds(done.json, released["json"])


def test_the_store_keeps_every_run_trial_trace_and_verdict(shop):
    assert_exports_all_that_was_released(shop)


def test_the_bundle_imports_whole_and_gives_the_same_verdicts(project):
    done = project.cli("import", RELEASED / "bundle.zip")
    assert done.code == 0, done.err
    assert_exports_all_that_was_released(project)
    assert {name: project.suite.gate(*runs_of(name)).verdict for name in VERDICTS} == VERDICTS


@pytest.mark.parametrize("name", RESUMED)
def test_an_unfinished_check_resumes_and_pays_only_for_what_it_lacks(shop, name):
    released = OUTPUTS[name]["json"]
    done = shop.cli(*OUTPUTS[name]["arguments"], "--json")
    assert done.code == OUTPUTS[name]["code"], done.err
    for key in ("verdict", "calls", "flips"):
        assert_holds(done.json[key], released[key], key)
    for side in ("baseline", "candidate"):
        kept = {key: released[side][key] for key in ("run", "trials", "reruns", "finished")}
        assert_holds(done.json[side], kept, side)


@pytest.mark.parametrize("variant", VERDICTS)
def test_a_fresh_clone_has_the_same_fingerprints_and_peoples_decisions_hold(clone, variant):
    released = OUTPUTS[f"gate {variant}"]["json"]
    decision = clone.suite.check("baseline", variant, locked=True)
    assert decision.verdict == VERDICTS[variant]
    assert decision.baseline.fingerprint == released["baseline"]["fingerprint"]
    assert decision.candidate.fingerprint == released["candidate"]["fingerprint"]
    assert decision.candidate.dataset == released["candidate"]["dataset"]
    overridden = [rule.rule for rule in decision.rules if rule.overridden]
    assert overridden == [rule["rule"] for rule in released["rules"] if rule["overridden"]]


def test_a_released_approval_ends_when_the_agent_changes(clone):
    clone.edit("agent.py", '"!"', '"!!"')
    assert clone.suite.check("baseline", "loud").verdict == "review"


def test_the_approved_baseline_needs_no_store(clone):
    decision = clone.suite.check("approved", "broken", locked=True)
    assert decision.verdict == "block"
    assert decision.baseline.fingerprint == OUTPUTS["compare"]["json"]["baseline"]["fingerprint"]
    assert decision.baseline.reruns > 0


def test_a_released_run_can_be_the_baseline_of_a_new_check(shop):
    baseline, _ = runs_of("broken")
    decision = shop.suite.check(baseline, "broken")
    assert (decision.verdict, decision.baseline.run) == ("block", baseline)


def test_locked_still_refuses_a_change_that_the_ledger_lacks(clone):
    clone.edit("samecase.toml", "max = 60", "max = 90")
    with pytest.raises(samecase.UsageError, match="speed"):
        clone.suite.check(locked=True)


def test_every_recorded_call_replays(clone):
    run = clone.suite.run("baseline").run
    left = {"tea": 3, "rice": 0, "salt": 12, "cup": 7}
    assert {case: clone.trial(run, case).trial.output["left"] for case in left} == left
