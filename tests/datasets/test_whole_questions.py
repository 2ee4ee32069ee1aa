"""An imported case has the whole question, with its conversation and images, and nothing else."""

import json
import random
import uuid

import pytest

import samecase
from samecase.privacy import find


def imported(project, name, content, **options):
    text = content if isinstance(content, str) else json.dumps(content)
    out = project.folder / "cases.jsonl"
    samecase.import_dataset(project.write(name, text), out, force=True, **options)
    cases = map(json.loads, out.read_text("utf-8").splitlines())
    return [{k: v for k, v in case.items() if k not in ("id", "metadata")} for case in cases]


def chat(*texts, role="role", content="content", names=("user", "assistant")):
    return [{role: names[at % 2], content: text} for at, text in enumerate(texts)]


TWO_TURNS = {
    "turns": [
        {"input": "Hi", "expected_output": "Yes?"},
        {"input": "Bye", "expected_output": "Bye!"},
    ]
}
SAID = ("Hi", "Yes?", "Bye", "Bye!")


@pytest.mark.parametrize(
    ("name", "content", "cases"),
    [
        ("alpaca.json", [{"instruction": "A", "input": "", "output": "1"}, {"instruction": "B", "input": "b", "output": "2"}],
         [{"input": "A", "expected_output": "1"}, {"input": "B\n\nb", "expected_output": "2"}]),
        ("choice.csv", "question,A,B,answer\n几天,三,七,B\n合计,,,1",
         [{"input": {"question": "几天", "choices": {"A": "三", "B": "七"}}, "expected_output": "B"}]),
        ("chats.json", [{"messages": chat(*SAID)}], [TWO_TURNS]),
        ("unanswered.json", [{"messages": chat(*SAID)}, {"messages": chat("Well?")}], [TWO_TURNS, {"input": "Well?"}]),
        ("sharegpt.json", [{"conversations": chat(*SAID, role="from", content="value", names=("human", "gpt"))}], [TWO_TURNS]),
        ("mt-bench.json", [{"turns": ["Hi", "Bye"], "reference": ["Yes?", "Bye!"]}], [TWO_TURNS]),
        ("fastgpt.json", [{"q": "Bye", "a": "Bye!", "history": chat("Hi", "Yes?", role="obj", content="value", names=("Human", "AI"))}],
         [{"input": "Bye", "context": {"history": chat("Hi", "Yes?")}, "expected_output": "Bye!"}]),
        ("log.csv", "conversation_id,turn,message\n1,2,cancel it\n2,1,Order B\n1,1,Order A\n2,2,cancel it",
         [{"turns": [{"input": f"Order {id}"}, {"input": "cancel it"}]} for id in "AB"]),
    ],
)  # fmt: skip
def test_a_format(project, name, content, cases):
    assert imported(project, name, content) == cases


def test_a_named_list_of_messages_loses_only_its_last_reply(project):
    cases = imported(project, "log.json", [{"messages": chat(*SAID)}], input="messages", log=True)
    assert cases == [{"input": chat(*SAID[:3])}]


@pytest.mark.one_process
def test_init_takes_conversations_and_images(project, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    log = tmp_path / "log.csv"
    log.write_text("session_id,question,image\n1,What is it?,a.png\n1,And now?,\n")
    project.write(
        "bot.py",
        "def reply(question, history, image=None):\n    return [question, len(history), image and len(open(image, 'rb').read())]",
    )
    samecase.init(project.folder, task="bot:reply", cases=log)
    (case,) = project.suite.details(project.suite.run().run)
    turns = case.trials[0].trial.conversation.turns
    assert [turn.output for turn in turns] == [["What is it?", 0, 4], ["And now?", 2, None]]
    log.write_text("question,image\nWhat is it?,../secret.png\n")
    with pytest.raises(samecase.UsageError, match=r"line 2: \.\./secret\.png is outside"):
        samecase.import_dataset(log, project.folder / "other.jsonl")


def test_no_random_id_holds_personal_data():
    rng = random.Random(0)
    ids = [uuid.UUID(int=rng.getrandbits(128)) for _ in range(1500)]
    assert not [id for id in ids if find(f"Job {id} and {id.hex} are stuck")]
    assert [each.kind for each in find("tel13812345678 卡4111111111111111")] == ["phone", "card"]
