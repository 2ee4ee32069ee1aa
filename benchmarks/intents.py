"""`check` on public intent data: the local model with five examples an intent against twenty."""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import public_data

SUITE = """
name = "{name}"
dataset = "cases.jsonl"
task = "classifier:classify"
setup = "classifier:ready"
variants.baseline.prompt = {{ file = "five.md" }}
variants.candidate.prompt = {{ file = "twenty.md" }}
run = {{ deterministic = true, concurrency = 1, timeout = 600 }}
evaluators.intent.use = "equals"
rules.accuracy = {{ metric = "intent", by = "domain", max_drop = 0.02 }}
"""
OUT_OF_SCOPE = """
rules.out_of_scope = { metric = "intent", where = { risk = "high" }, require = "no_regression" }
"""
TASK = '''
from intent_routing.local.encoder import Encoder
from intent_routing.local.matcher import match

encoder = Encoder()

def ready(params):
    """Embeds the prompt's examples outside the time of the first answer."""
    yield match(encoder, params["prompt"], "")

def classify(input, params):
    return match(encoder, params["prompt"], input).intent
'''


def clinc150():
    data = json.loads(public_data.path("intent/clinc150.json").read_bytes())
    domains = json.loads(public_data.path("intent/clinc150-domains.json").read_bytes())
    domain_of = {intent: domain for domain, intents in domains.items() for intent in intents}
    metadata = {intent: {"domain": domain, "risk": "low"} for intent, domain in domain_of.items()}
    metadata["oos"] = {"domain": "out_of_scope", "risk": "high"}
    cases = [
        {
            "id": f"{label}-{at}",
            "input": text,
            "expected_output": label,
            "metadata": metadata[label],
        }
        for at, (text, label) in enumerate(data["test"] + data["oos_test"])
    ]
    return data["train"] + data["oos_train"], cases


def crosswoz():
    lines = public_data.path("intent/crosswoz-first-turns.jsonl").read_text("utf-8").splitlines()
    examples, cases = [], []
    for row in map(json.loads, lines):
        domains = {act[1] for act in row["dialog_act"]} & {"餐馆", "酒店", "景点"}
        if len(domains) != 1:
            continue
        (domain,) = domains
        if sum(label == domain for _, label in examples) < 20:
            examples.append((row["content"], domain))
        else:
            case = {"id": row["dialogue_id"], "input": row["content"], "expected_output": domain}
            cases.append(case | {"metadata": {"domain": domain}})
    return examples, cases


def write_suite(name, folder, unlabelled=None):
    """With `unlabelled`, it has that many cases, and no expectations or evaluators."""
    examples, cases = {"clinc150": clinc150, "crosswoz": crosswoz}[name]()
    suite = SUITE.format(name=name) + OUT_OF_SCOPE * (name == "clinc150")
    if unlabelled:
        cases = [{"input": case["input"]} for case in random.Random(0).sample(cases, unlabelled)]
        suite = suite.partition("evaluators.")[0]
    by_intent = defaultdict(list)
    for text, intent in examples:
        by_intent[intent].append(f"- {text}\n")
    folder.mkdir(parents=True, exist_ok=True)
    for file, number in (("five.md", 5), ("twenty.md", 20)):
        sections = (f"### {intent}\n{''.join(own[:number])}" for intent, own in by_intent.items())
        (folder / file).write_text("\n".join(sections), encoding="utf-8")
    public_data.write_lines(folder / "cases.jsonl", cases)
    (folder / "classifier.py").write_text(TASK)
    (folder / "samecase.toml").write_text(suite)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=["clinc150", "crosswoz"])
    parser.add_argument("folder", type=Path, help="where the suite and its results go")
    arguments = parser.parse_args()
    write_suite(arguments.dataset, arguments.folder)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "samecase", "check", "--suite", arguments.folder])
    print(f"{time.perf_counter() - started:.0f} s")
