"""Whatever is done to a file, its reader gives a result or a `UsageError`.

SAMECASE_FUZZ sets the number of damaged copies of each sample.
"""

import json
import os
import random
from copy import deepcopy

import pytest

import samecase
from samecase.commands.judge.label_files import paired, read_labels
from samecase.datasets import read_cases
from samecase.replay import Recording
from samecase.suite import read_suite_file

COPIES = int(os.environ.get("SAMECASE_FUZZ", 60))
VALUES = [
    None,
    True,
    -1,
    0,
    1e308,
    10**30,
    "",
    " ",
    "x",
    "订单",
    "[",
    [],
    [None],
    [[]],
    {},
    {"": 1},
]
PIECES = [
    *(bytes([b]) for b in b"\0\n\r\t\"',;:=[]{}#&*!-.\\9\xff"),
    b"1e999",
    b"nan",
    b"\xef\xbb\xbf",
]

CASE = {"id": "a", "input": {"q": "订单"}, "expected_output": [1], "metadata": {"risk": "high"}}
MESSAGES = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
ATTRIBUTES = {
    "gen_ai.operation.name": {"stringValue": "chat"},
    "gen_ai.usage.input_tokens": {"intValue": "5"},
    "input.value": {"stringValue": json.dumps({"messages": MESSAGES})},
    "tags": {"arrayValue": {"values": [{"boolValue": True}]}},
}
SPAN = {
    "traceId": "ab" * 16,
    "spanId": "cd" * 8,
    "name": "agent",
    "startTimeUnixNano": "1",
    "status": {"code": 2, "message": "no"},
    "attributes": [{"key": key, "value": value} for key, value in ATTRIBUTES.items()],
}
OBSERVATION = {
    "id": "o",
    "traceId": "t",
    "type": "GENERATION",
    "name": "chat",
    "startTime": "2026-01-01T00:00:00Z",
    "input": MESSAGES,
    "usageDetails": {"input": 1, "output": 2},
}
SUITE = """name = "s"
dataset = "cases.jsonl"
task = { url = "http://127.0.0.1:9/{{input}}", headers = { A = "{{env.B}}" } }
variants.a = { prompt = { file = "p.md" } }
run = { timeout = 1.5, repeats = 2 }
[evaluators.e]
use = "equals"
[rules.r]
metric = "e"
where = { risk = ["high"] }
max_drop = "5%"
"""


def imported(**options):
    return lambda path: samecase.import_dataset(
        path, path.with_name("out.jsonl"), force=True, **options
    )


def gated(path):
    return samecase.gate_files(path, path)


def added(path):
    (path.parent / "cases.jsonl").write_text('{"input": 1, "expected_output": 1}\n')
    suite = samecase.Suite(path.with_name("samecase.toml"))
    suite.dataset.add(path, expected=1, reason="fuzz", by="A")
    for entry in (path.parent / "samecase-ledger").iterdir():
        entry.unlink()


SAMPLES = {
    "native.jsonl": (read_cases, CASE),
    "suite.toml": (read_suite_file, SUITE),
    "table.csv": (imported(input="q", expected="a"), 'id,q,a,risk\n1,"a, b",{},high\n2,订单,7,\n'),
    "rows.json": (imported(input="q.text"), {"data": [{"q": {"text": "a"}, "tags": ["x"]}]}),
    "chat.jsonl": (imported(), {"input": MESSAGES, "ideal": "hello"}),
    "items.json": (imported(), [{"id": "a", "input": 1, "expectedOutput": 2, "metadata": {"k": 1}}]),
    "tests.yaml": (imported(), "tests:\n- vars: &v {q: hi}\n  assert: [{type: equals, value: a}]\n"),
    "tests.json": (imported(), {"tests": [{"vars": {"q": 1}, "assert": [{"type": "equals", "value": 1}]}]}),
    "results.csv": (gated, "case_id,trial,score,latency,topic\na,0,1,1.5,x\nb,0,0.5,2,y\na,1,,1,x\n"),
    "results.jsonl": (gated, {"case_id": "a", "trial": 0, "score": {"x": 1}, "cost": 0.1, "k": "v"}),
    "labels.csv": (lambda p: paired(read_labels(p, "utf-8")), "case_id,human,judge\na,pass,fail\nb,1,1\n"),
    "recording.jsonl": (Recording.read, '{"format": 1}\n{"case": "a", "request": {"tool": "t", "arguments": {}}}\n'),
    "messages.json": (added, MESSAGES),
    "otlp.json": (added, {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]}),
    "langfuse.json": (added, {"id": "t", "input": {"q": "hi"}, "observations": [OBSERVATION]}),
}  # fmt: skip


def with_other_bytes(data, dice):
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(data) + 1)
        put = dice.choice([*PIECES, b"", data[dice.randrange(len(data) + 1) :][:12]])
        data = data[:at] + put + data[at + dice.choice([0, 0, 1, 1, 5, 20]) :]
    return data


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def with_another_value(document, dice):
    holder, key = dice.choice(list(places(document := deepcopy(document))))
    if dice.random() < 0.2:
        del holder[key]
    else:
        holder[key] = dice.choice(VALUES)
    return document


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused(project, name):
    project.make()
    (read, sample), path, dice = SAMPLES[name], project.folder / name, random.Random(name)
    is_text = isinstance(sample, str)
    whole = (sample if is_text else json.dumps(sample)).encode()
    path.write_bytes(whole)
    read(path)
    crashes = {}
    for _ in range(COPIES):
        if is_text or dice.random() < 0.3:
            path.write_bytes(with_other_bytes(whole, dice))
        else:
            path.write_text(json.dumps(with_another_value(sample, dice)))
        try:
            read(path)
        except samecase.UsageError:
            continue
        except Exception as error:
            crashes.setdefault(repr(error)[:80], path.read_bytes())
    assert not crashes, "\n".join(f"{error}: {data}" for error, data in crashes.items())
