import json
import uuid
from datetime import datetime

import pytest
from support.project import echo_cases, flat

from samecase import Unavailable, UsageError

pytestmark = pytest.mark.one_process

PROMPTED = '[params]\nprompt = { file = "prompt.md" }\n'


def make(project, server, cases=3, table="", agent="def answer(input): return input"):
    project.write("prompt.md", "Be brief.")
    suite = project.make(agent, cases, f"{PROMPTED}[langfuse]\nwait = 120\n{table}")
    project.edit("samecase.toml", 'name = "test"', f'name = "{server.name}"')
    return suite


def item_id(dataset, case):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{dataset}/{case}"))


def test_a_second_sync_writes_nothing(project, standin):
    suite = make(project, standin.remote, cases=130)
    assert len(suite.langfuse.sync().created) == 130
    writes = len(standin.writes)
    assert suite.langfuse.sync().unchanged == 130
    assert len(standin.writes) == writes


def test_cases_are_updated_archived_and_restored_under_stable_ids(project, server):
    suite, cases = make(project, server), echo_cases(3)
    suite.langfuse.sync()
    project.cases([cases[0], {"id": "c1", "input": "new"}])
    synced = suite.langfuse.sync()
    assert (synced.updated, synced.archived, synced.unchanged) == (["c1"], ["c2"], 1)
    items = {item["id"]: item for item in server.rows("/dataset-items", datasetName=server.name)}
    assert items.keys() == {item_id(server.name, "c0"), item_id(server.name, "c1")}
    assert items[item_id(server.name, "c1")]["expectedOutput"] is None
    project.cases(cases)
    assert suite.langfuse.sync().updated == ["c1", "c2"]


def test_edits_on_the_server_are_reported_and_left(project, server):
    suite = make(project, server)
    suite.langfuse.sync()
    where = {"datasetName": server.name}
    server.post("/dataset-items", **where, id=item_id(server.name, "c0"), expectedOutput="theirs")
    server.post("/dataset-items", **where, id=item_id(server.name, "c1"), status="ARCHIVED")
    server.post("/dataset-items", **where, id=f"{server.name}-added", input="added")
    done = project.cli("langfuse", "sync")
    assert done.code == 3
    for line in (
        "c0 edited on the server",
        "c1 archived on the server",
        "added only on the server",
    ):
        assert line in flat(done.out)
    assert "theirs" in json.dumps(server.rows("/dataset-items", **where))
    forced = suite.langfuse.sync(force=True)
    assert (forced.updated, len(forced.archived), forced.conflicts) == (["c0", "c1"], 1, {})


def test_a_dataset_that_a_script_synced_is_adopted(project, server):
    cases = [{"input": {"case_id": id}, "expected_output": "x"} for id in ("a", "gone")]
    server.post("/v2/datasets", name=server.name)
    for case in cases:
        id = item_id(server.name, case["input"]["case_id"])
        server.post(
            "/dataset-items",
            datasetName=server.name,
            id=id,
            input=case["input"],
            expectedOutput="x",
        )
    suite = make(project, server, cases[:1])
    synced = suite.langfuse.sync()
    assert (synced.created, synced.unchanged, synced.archived) == ([], 1, ["gone"])
    project.cases([cases[0] | {"expected_output": "y"}])
    assert suite.langfuse.sync().updated == ["a"]


def test_values_that_change_in_transit_come_back_exactly(project, server):
    values = ["4711", 9007199254740993, 1.0, "", None, "a\0b\a", '{"a": 1}', {"n": [2.0]}, "中文"]
    cases = [
        {"id": f"c{n}", "input": v, "expected_output": v, "context": v, "metadata": {"samecase": v}}
        for n, v in enumerate(values)
    ]
    name = f"客服/退款 v2 {server.name}"
    suite = make(project, server, cases, f'dataset = "{name}"')
    version = suite.snapshot().dataset
    pulled = suite.langfuse.pull_dataset(out=project.folder / "pulled.jsonl")
    assert pulled.version == version
    assert "中文" in project.read("pulled.jsonl")
    assert suite.langfuse.sync().unchanged == len(values)


def test_a_pulled_dataset_syncs_without_doubling_and_can_be_had_as_it_was(project, server):
    server.post("/v2/datasets", name=server.name)
    first = server.post("/dataset-items", datasetName=server.name, input="one", expectedOutput="1!")
    server.post("/dataset-items", datasetName=server.name, input="two")
    suite = make(project, server)
    with pytest.raises(UsageError, match="exists and differs.*--force"):
        suite.langfuse.pull_dataset()
    assert suite.langfuse.pull_dataset(force=True).count == 2
    assert suite.langfuse.sync().unchanged == 2
    project.edit("cases.jsonl", '"two"', '"three"')
    assert len(suite.langfuse.sync().updated) == 1
    then = datetime.fromisoformat(first["updatedAt"])
    suite.langfuse.pull_dataset(version=then, out=project.folder / "then.jsonl")
    assert json.loads(project.read("then.jsonl"))["input"] == "one"


def test_a_case_past_the_size_limit_is_named_and_the_rest_are_sent(project, server):
    suite = make(project, server, [*echo_cases(2), {"id": "huge", "input": "x" * 5_000_000}])
    synced = suite.langfuse.sync()
    assert (synced.created, list(synced.refused), synced.exit_code) == (["c0", "c1"], ["huge"], 4)


def test_a_prompt_keeps_the_version_that_has_its_text(project, server):
    suite = make(project, server)
    commit, versions = project.commit(), []
    for text in ("Be brief.", "Be kind.", "Be brief."):
        project.write("prompt.md", text)
        (prompt,) = suite.langfuse.sync().prompts
        versions.append((prompt.version, prompt.is_new))
    assert versions == [(1, True), (2, True), (1, False)]
    staged = server.http.get(f"/v2/prompts/{server.name}%2Fprompt?label=staging").json()
    assert (staged["prompt"], staged["commitMessage"]) == ("Be brief.", commit)


def test_a_prompt_can_come_from_the_server(project, server, monkeypatch):
    name = f"{server.name}/prompt"
    for text, labels in (("one", ["production"]), ("two", [])):
        server.post("/v2/prompts", name=name, prompt=text, labels=labels)
    suite = make(project, server, 1, agent="def answer(params): return params['prompt']")
    run = suite.run(prompts={"prompt": 2}, name="v{prompt}")
    assert (project.trial(run.run, "c0").trial.output, run.name) == ("two", "v2")
    with pytest.raises(UsageError, match="no version 9.*versions are 1, 2"):
        suite.run(prompts={"prompt": 9})

    project.edit("samecase.toml", 'side = "old"', f'prompt = {{ langfuse = "{name}" }}')
    project.edit(
        "samecase.toml", 'side = "new"', f'prompt = {{ langfuse = "{name}", version = 2 }}'
    )
    conditions = suite.check().conditions
    assert "(prompt Langfuse v1) to candidate (prompt Langfuse v2)" in conditions
    suite.langfuse.pull_prompt(name, project.folder / "pulled.md", label="production")
    assert project.read("pulled.md") == "one"

    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "no longer right")
    assert suite.gate("baseline", "candidate").conditions == conditions
    with pytest.raises(Unavailable, match="401"):
        suite.check()


def test_a_chat_prompt_is_its_messages(project, server):
    for role in ("system", "user"):
        server.post(
            "/v2/prompts", name=server.name, type="chat", prompt=[{"role": role, "content": "Hi"}]
        )
    suite = make(project, server, 1, agent="def answer(params): return params['chat'][0]['role']")
    for side, version in (("old", 1), ("new", 2)):
        project.edit(
            "samecase.toml",
            f'side = "{side}"',
            f'chat = {{ langfuse = "{server.name}", version = {version} }}',
        )
    decision = suite.check()
    assert decision.differences == ["chat"]
    assert project.trial(decision.candidate.run, "c0").trial.output == "user"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('prompts = { promt = "x" }', "no param 'promt'. Did you mean 'prompt'"),
        ('dataset = "a|b"', "could not find this name again"),
    ],
)
def test_a_bad_name_is_refused_before_anything_is_written(project, standin, table, message):
    with pytest.raises(UsageError, match=message):
        make(project, standin.remote, table=table).run()
    assert not standin.requests
