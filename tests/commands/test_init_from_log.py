"""Cases are committed, so they hold nothing of a log that the task does not get."""

import json

import pytest

import samecase

PERSON = {"customer_name": "Maria Lopez", "client_ip": "203.0.113.7"}
ROUTE = "def route(message, language='en'): return message"


def write_log(project, *rows, agent=ROUTE):
    project.write("bot.py", agent)
    return project.write("log.jsonl", "\n".join(map(json.dumps, rows)))


def only_case(project):
    case = json.loads(project.read("cases.jsonl"))
    assert "maria" not in case.pop("id").lower()
    return {key: value for key, value in case.items() if value}


def test_the_other_columns_are_left_out_and_named(project):
    row = {"id": "maria@example.com", "expected_output": "Hi Maria", "metadata": {"street": "Elm"}}
    write_log(project, PERSON | row | {"message": "Hello"})
    done = project.cli("init", "--task", "bot:route", "--cases", "log.jsonl")
    assert only_case(project) == {"input": "Hello"}
    assert "Left out: customer_name, client_ip, id, expected_output, street" in done.out
    assert "--metadata COLUMN" in done.out


@pytest.mark.parametrize(
    ("row", "agent", "case", "left_out"),
    [
        (
            {"request": {"message": "Hello", "language": "de", "sender": PERSON}},
            ROUTE,
            {"input": {"message": "Hello", "language": "de"}},
            ["input.sender"],
        ),
        (
            {"id": "Maria", "turns": [{"input": "Hi", "expected_output": "Hi Maria"}], "context": PERSON},
            "def route(input): return input",
            {"turns": [{"input": "Hi"}]},
            ["id", "context", "turns.expected_output"],
        ),
        (
            {"turns": [{"input": "Hi"}], "context": {"shop": "north"}, "sender": PERSON},
            "def route(input, context): return input",
            {"turns": [{"input": "Hi"}], "context": {"shop": "north"}},
            ["sender.customer_name", "sender.client_ip"],
        ),
    ],
    ids=["a nested request", "a conversation", "a task that takes the context"],
)  # fmt: skip
def test_a_case_holds_only_what_the_task_is_given(project, row, agent, case, left_out):
    write_log(project, row, agent=agent)
    done = project.cli("init", "--task", "bot:route", "--cases", "log.jsonl", "--json")
    assert (only_case(project), done.json["left_out"]) == (case, left_out)
    assert not any(project.suite.run().errors.values())


def test_an_object_that_the_task_takes_whole_has_its_keys_named(project):
    write_log(project, {"request": {"text": "Hi"} | PERSON}, agent="def route(input): return 1")
    done = project.cli("init", "--task", "bot:route", "--cases", "log.jsonl")
    assert "Each input holds: text, customer_name, client_ip" in done.out


def test_an_endpoint_gets_the_columns_that_were_asked_for_and_no_other(project):
    row = {"body": {"text": "Hello", "ip": "203.0.113.7"}, "user": {"plan": "gold"} | PERSON}
    samecase.init(
        project.folder,
        task="http://127.0.0.1/new",
        baseline_url="http://127.0.0.1/old",
        cases=write_log(project, row | {"channel": "app"}),
        input="body.text",
        metadata=["channel", "user.plan"],
    )
    metadata = {"channel": "app", "user_plan": "gold"}
    assert only_case(project) == {"input": "Hello", "metadata": metadata}


def test_a_table_is_read_the_same_way_and_a_wrong_column_is_a_mistake(project):
    project.write("bot.py", ROUTE)
    log = project.write("log.csv", "Customer Name,Channel,Message\nMaria Lopez,app,Hello\n")
    with pytest.raises(samecase.UsageError, match="no other column 'chanel'. Did you mean"):
        samecase.init(project.folder, task="bot:route", cases=log, metadata="chanel")
    samecase.init(project.folder, task="bot:route", cases=log, metadata="channel")
    assert only_case(project) == {"input": "Hello", "metadata": {"channel": "app"}}


def test_dataset_import_names_its_metadata_and_can_keep_only_some(project):
    log = write_log(project, {"message": "Hello", "channel": "app"} | PERSON)
    done = project.cli("dataset", "import", log, "--log", "--out", "all.jsonl")
    assert "channel, customer_name, client_ip" in done.out
    imported = samecase.import_dataset(log, project.folder / "cases.jsonl", metadata="channel")
    assert only_case(project) == {"input": "Hello", "metadata": {"channel": "app"}}
    assert [line.split(":")[0] for line in imported.left_out] == list(PERSON)


def test_redact_replaces_an_id_that_names_a_person_and_no_other(project):
    ids = ["maria@example.com", "+886912345678", "0912345678"]
    log = write_log(project, *({"id": id, "input": n} for n, id in enumerate(ids)))
    samecase.import_dataset(log, project.folder / "cases.jsonl", redact=True)
    assert [id in project.read("cases.jsonl") for id in ids] == [False, False, True]
