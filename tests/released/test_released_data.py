"""What each release wrote still opens, and still means the same. See released/README.md."""

import json
import re
import zipfile

import pytest
from pytest import approx
from released.model import Model
from released.releases import DESK, RELEASES, SHOP

import samecase

RESUMED = ["resume interrupted", "resume stopped"]
COMMANDS = [(r, name) for r in RELEASES for name in r.outputs if name not in RESUMED]
SHARED_VERDICTS = {"candidate": "pass", "broken": "block", "rejected": "block"}
VERDICTS = {
    SHOP: SHARED_VERDICTS | {"loud": "pass", "excused": "pass"},
    DESK: SHARED_VERDICTS | {"moved": "pass", "kept": "pass"},
}
# samecase's own sentences, which may be reworded.
PROSE = {
    *("advice", "catches", "caveats", "certainty", "conditions", "description", "detail"),
    *("notes", "reach", "reason", "stopped", "summary"),
}

every_release = pytest.mark.parametrize("release", RELEASES, ids=str)


@pytest.fixture(autouse=True)
def model(monkeypatch):
    with Model() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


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
        name: data if name.startswith("project/") else list(map(whole, data.splitlines()))
        for name, data in files.items()
    }


def whole(line):
    """Since format 3, a trace holds each message once."""
    record = json.loads(line)
    for trace in record.get("traces", ()) if isinstance(record, dict) else ():
        for span in (span for span in trace["spans"] if "messages" in span):
            span["input"] = [
                m for start, end in span["messages"] for m in trace["messages"][start:end]
            ]
    return record


def assert_exports_all_that_was_released(project, release):
    project.suite.export(project.folder / "again.zip")
    now, released = read_bundle(project.folder / "again.zip"), read_bundle(release.bundle)
    for bundle in (now, released):
        bundle["verdicts.jsonl"].sort(key=lambda verdict: verdict["candidate"]["run"])
    assert_holds(now.get("verdicts.jsonl"), released.pop("verdicts.jsonl"), "verdicts")
    assert_holds(now, released, prose=())


@pytest.mark.parametrize(("release", "name"), COMMANDS, ids=str)
def test_a_command_gives_the_released_exit_code_and_json(release, name, tmp_path, model):
    released = release.outputs[name]
    done = release.with_store(tmp_path).cli(*released["arguments"], "--json")
    assert done.code == released["code"], done.err
    assert_holds(done.json, released["json"])
    assert not model.requests


@every_release
def test_the_store_keeps_every_run_trial_trace_and_verdict(release, tmp_path):
    assert_exports_all_that_was_released(release.with_store(tmp_path), release)


@every_release
def test_the_bundle_imports_whole_and_gives_the_same_verdicts(release, project):
    done = project.cli("import", release.bundle)
    assert done.code == 0, done.err
    assert_exports_all_that_was_released(project, release)
    for variant, verdict in VERDICTS[release].items():
        assert project.suite.gate(*release.runs_of(variant)).verdict == verdict, variant


@every_release
@pytest.mark.parametrize("name", RESUMED)
def test_an_unfinished_check_resumes_and_pays_only_for_what_it_lacks(release, name, tmp_path):
    released = release.outputs[name]
    done = release.with_store(tmp_path).cli(*released["arguments"], "--json")
    assert done.code == released["code"], done.err
    assert done.json["verdict"] == released["json"]["verdict"]
    for side in ("baseline", "candidate"):
        kept = {k: released["json"][side][k] for k in ("run", "trials", "finished")}
        assert_holds(done.json[side], kept, side)

    def trials(result):
        return sum(result[s]["trials"] + result[s]["reruns"] for s in ("baseline", "candidate"))

    # Today's statistics may want other reruns. Which trial of a pair met an old reply, and is made
    # again, depends on the order of the two.
    had = trials(released["json"]) - released["json"]["calls"]
    assert trials(done.json) - done.json["calls"] == pytest.approx(had, abs=1)


@pytest.mark.parametrize(
    ("release", "variant"), [(r, variant) for r in RELEASES for variant in VERDICTS[r]], ids=str
)
def test_a_fresh_clone_has_the_same_fingerprints_and_peoples_decisions_hold(
    release, variant, tmp_path
):
    released = release.outputs[f"gate {variant}"]["json"]
    decision = release.clone(tmp_path).suite.check("baseline", variant, locked=True)
    assert decision.verdict == VERDICTS[release][variant]
    assert decision.baseline.fingerprint == released["baseline"]["fingerprint"]
    assert decision.candidate.fingerprint == released["candidate"]["fingerprint"]
    assert decision.candidate.dataset == released["candidate"]["dataset"]
    overridden = [rule.rule for rule in decision.rules if rule.overridden]
    assert overridden == [rule["rule"] for rule in released["rules"] if rule["overridden"]]


@pytest.mark.parametrize(
    ("release", "variant", "edit"),
    [
        (SHOP, "loud", ("agent.py", '"!"', '"!!"')),
        (DESK, "moved", ("samecase.toml", '"payments"', '"sales"')),
    ],
    ids=["0.1.0", "0.2.0"],
)
def test_a_released_approval_ends_when_the_agent_changes(release, variant, edit, tmp_path):
    clone = release.clone(tmp_path)
    clone.edit(*edit)
    assert clone.suite.check("baseline", variant).verdict == "review"


@every_release
def test_the_approved_baseline_holds(release, tmp_path):
    # It needs no store, unless the suite compares outputs.
    project = release.with_store(tmp_path) if release is DESK else release.clone(tmp_path)
    decision = project.suite.check("approved", "broken", locked=True)
    released = release.outputs["compare"]["json"]
    assert decision.verdict == "block"
    assert decision.baseline.fingerprint == released["baseline"]["fingerprint"]
    assert decision.baseline.reruns > 0


@every_release
@pytest.mark.sample
def test_a_released_run_can_be_the_baseline_of_a_new_check(release, tmp_path):
    baseline, _ = release.runs_of("broken")
    decision = release.with_store(tmp_path).suite.check(baseline, "broken")
    assert (decision.verdict, decision.baseline.run) == ("block", baseline)


@pytest.mark.parametrize(
    ("release", "old", "new", "name"),
    [(SHOP, "max = 60", "max = 90", "speed"), (DESK, "reply polite?", "reply short?", "polite")],
    ids=["0.1.0", "0.2.0"],
)
def test_locked_still_refuses_a_change_that_the_ledger_lacks(release, old, new, name, tmp_path):
    clone = release.clone(tmp_path)
    clone.edit("samecase.toml", old, new)
    with pytest.raises(samecase.UsageError, match=name):
        clone.suite.check(locked=True)


@every_release
def test_every_recorded_call_replays(release, tmp_path):
    """The agents' tools raise if they really run."""
    suite = release.with_store(tmp_path).suite

    def outputs(run):
        return {detail.case.id: detail.trials[0].trial.output for detail in suite.details(run)}

    summary = suite.run("baseline", fresh=True)
    assert not any(summary.errors.values())
    assert outputs(summary.run) == outputs(release.runs_of("broken")[0])


def test_the_stored_replies_answer_the_agent_and_the_judge(tmp_path, model):
    decision = DESK.with_store(tmp_path).suite.check("baseline", "candidate", locked=True)
    assert decision.verdict == "pass"
    assert decision.model_calls.reused > 0
    assert not model.requests


def test_peoples_labels_count(tmp_path):
    agreement = DESK.with_store(tmp_path).suite.judge.calibrate()
    # Of five labelled outputs, two people disagree on one, which then has no label.
    assert agreement.labels == 4


def test_the_calibration_lets_the_judge_decide_under_locked(tmp_path):
    clone = DESK.clone(tmp_path)
    clone.edit("agent.py", "{minutes} minutes.", "{minutes} minutes for {params['name']}.")
    assert clone.suite.check(locked=True).verdict == "pass"
    for entry in clone.folder.glob("samecase-ledger/*-calibration-*"):
        entry.unlink()
    assert clone.suite.check(locked=True).verdict == "review"


def test_the_kept_expectation_blocks_the_old_answer(tmp_path):
    decision = DESK.clone(tmp_path).suite.check("kept", "baseline", locked=True)
    assert decision.verdict == "block"
    assert [rule.cases for rule in decision.causes if rule.rule == "correct"] == [["password"]]


@every_release
def test_the_data_names_no_path_of_the_machine_that_wrote_it(release, tmp_path):
    project = release.with_store(tmp_path)
    data = [project.stored_bytes(), (release.folder / "outputs.json").read_bytes()]
    with zipfile.ZipFile(release.bundle) as bundle:
        data += map(bundle.read, bundle.namelist())
    assert not re.findall(rb"/(?:tmp|home|root|work|Users)/.{,40}|site-packages", b"".join(data))
