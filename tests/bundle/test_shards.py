import shutil

import pytest
from support.project import Project, flat

from samecase import UsageError

AGENT = """
def answer(input, params):
    called(input)
    return -1 if params["side"] == "new" and input < 3 else input
"""


@pytest.fixture
def machine(project, tmp_path):
    """Each job of a CI matrix has its own copy of the project, with an empty store."""
    project.make(AGENT, 10)

    def new(name):
        shutil.copytree(project.folder, tmp_path / name, ignore=shutil.ignore_patterns(".samecase"))
        return Project(tmp_path / name)

    return new


def exported(job, shard, **options):
    job.suite.check_shard(shard, **options)
    job.suite.export(bundle := job.folder / "shard.zip")
    return bundle


def test_merged_shards_give_the_verdict_of_one_check(project, machine):
    whole = machine("whole").suite.check()
    (project.folder / "calls.log").unlink()
    first = machine("1")
    done = first.cli("check", "--shard", "1/3")
    assert (done.code, "The verdict comes after `samecase merge`" in flat(done.out)) == (0, True)
    assert done.out.endswith("samecase export shard-1.zip\n")
    first.suite.export(first.folder / "shard-1.zip")
    bundles = [first.folder / "shard-1.zip", *(exported(machine(f"{n}"), f"{n}/3") for n in (2, 3))]
    assert sorted(map(int, project.calls)) == sorted(2 * list(range(10)))

    done = project.cli("merge", *bundles[::-1])
    assert (done.code, done.out.endswith("samecase check --resume\n")) == (0, True)
    assert project.suite.gate("baseline", "candidate").verdict != "pass"
    merged = project.suite.check(resume=True)
    assert (merged.verdict, merged.rules, merged.calls) == ("block", whole.rules, whole.calls - 20)
    assert merged.candidate.dataset == whole.candidate.dataset

    project.suite.merge(*bundles)
    assert project.suite.check(resume=True).calls == 0, "merging again keeps the reruns"
    assert project.suite.store.verify().problems == []


def test_shards_of_a_run_merge_under_its_name(project, machine):
    jobs = machine("1"), machine("2")
    for n, job in enumerate(jobs, 1):
        assert job.suite.run(shard=f"{n}/2", name="nightly").cases == 5
        job.suite.export(job.folder / "shard.zip")
    project.suite.merge(*(job.folder / "shard.zip" for job in jobs))
    assert project.suite.summary("nightly").metrics["correct"].mean == 0.7


@pytest.mark.parametrize(
    ("shard", "options", "edit", "said"),
    [
        (None, {}, None, "these shards are missing: 2/2"),
        ("1/2", {}, None, "cover the same cases"),
        ("2/3", {}, None, "differ in: number of shards"),
        ("2/2", {"repeats": 2}, None, "differ in: repeats"),
        ("2/2", {"max_calls": 4}, None, "stopped with . trials? to go"),
        ("2/2", {}, ("agent.py", "< 3", "< 0"), "differ in: code, params or sources"),
        ("2/2", {}, ("cases.jsonl", '"input": 1,', '"input": 11,'), "ran other cases"),
    ],
)
def test_gaps_overlaps_and_mixed_conditions_are_refused(
    project, machine, shard, options, edit, said
):
    bundles, other = [exported(machine("1"), "1/2")], machine("2")
    if edit:
        other.edit(*edit)
    if shard:
        bundles.append(exported(other, shard, **options))
    with pytest.raises(UsageError, match=said):
        project.suite.merge(*bundles)
    assert project.suite.runs() == []


def test_a_shard_alone_gives_no_verdict_and_can_be_resumed(project):
    suite = project.make(AGENT, 10)
    assert suite.check_shard("2/2", max_calls=4).exit_code == 4
    assert suite.check_shard("2/2", resume=True).exit_code == 0
    assert len(project.calls) == 10
    for judge in (lambda: suite.check(resume=True), lambda: suite.gate("baseline", "candidate")):
        with pytest.raises(UsageError, match="is only shard 2/2"):
            judge()
    with pytest.raises(UsageError, match="is one shard"):
        suite.approve_baseline("candidate", by="A")


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2", "1/11"])
def test_a_shard_that_cannot_be(project, shard):
    with pytest.raises(UsageError, match="with I from 1 to N|leave one empty"):
        project.make(AGENT, 10).run(shard=shard)
