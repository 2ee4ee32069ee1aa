"""The files in `other_tools` were saved by the tools themselves."""

import json
from pathlib import Path

import pytest

import samecase
from samecase import UsageError
from samecase.datasets import read_results

SAVED = Path(__file__).parent / "other_tools"
MISSING, NOT_APPLICABLE = "error", "not_applicable"


def scores(name):
    """Of each case's first trial, by the first word of its id."""
    run = read_results(SAVED / name, {})
    return {
        id.split()[0]: {
            m: s.status if s.value is None else s.value for m, s in trials[0].scores.items()
        }
        for id, trials in run.trials.items()
    }


def edited(tmp_path, name, edit):
    document = json.loads((SAVED / name).read_text())
    edit(document)
    (tmp_path / name).write_text(json.dumps(document))
    return tmp_path / name


@pytest.mark.parametrize("name", ["promptfoo.json", "promptfoo.jsonl"])
def test_promptfoo(name):
    assert scores(name) == {
        "greets": {"pass": 1, "echo": 1},
        "refund": {"pass": 0, "echo": 0},
        "down": {"pass": MISSING, "echo": MISSING},
        "free": {"pass": NOT_APPLICABLE, "echo": NOT_APPLICABLE},
    }
    run = read_results(SAVED / name, {})
    assert (run.repeats("greets"), run.trial("greets", 0).cost) == (2, 0.001)
    assert run.dataset.cases["greets"].metadata == {"topic": "chat"}


def test_inspect():
    parts = {"parts_short": 0.5, "parts_polite": 0.5}
    assert scores("inspect.json") == {
        "greets": {"includes": 1, **parts},
        "2": {"includes": 0, **parts},
        "3": dict.fromkeys(["includes", *parts], MISSING),
    }


@pytest.mark.parametrize("name", ["deepeval.json", "deepeval.csv"])
def test_deepeval(name):
    assert scores(name) == {
        "greets": {"pass": 0, "exact_match": 1, "answer_length": 0.25},
        "refund": {"pass": 0, "exact_match": 0, "answer_length": 0.25},
        "down": {"pass": MISSING, "exact_match": 1, "answer_length": MISSING},
    }


@pytest.mark.parametrize("name", ["ragas.csv", "ragas.json"])
def test_ragas(name):
    assert scores(name) == {
        "你好": {"exact_match": 1, "string_present": 1},
        "refund": {"exact_match": 0, "string_present": 1},
    }


@pytest.mark.parametrize(
    "names",
    [
        ("promptfoo.json", "promptfoo.jsonl"),
        ("deepeval.json", "deepeval.csv"),
        ("ragas.csv", "ragas.json"),
    ],
)
def test_two_ways_to_save_a_run_give_the_same_cases(names):
    comparison = samecase.compare_files(*(SAVED / name for name in names))
    assert not any(row.worse or row.better for row in comparison.metrics)


def test_a_case_is_known_by_its_content_and_not_its_place(tmp_path):
    def reorder(run):
        run["testCases"].reverse()
        run["testCases"][0]["name"], run["testCases"][1]["name"] = "test_case_0", "test_case_7"

    comparison = samecase.compare_files(
        SAVED / "deepeval.json", edited(tmp_path, "deepeval.json", reorder)
    )
    assert not any(row.worse or row.better for row in comparison.metrics)


def test_one_file_with_two_providers(tmp_path, project):
    def add_a_broken_provider(document):
        results = document["results"]["results"]
        results[:] = [result for result in results if result["gradingResult"]]
        broken = {"promptIdx": 1, "provider": {"id": "cheap"}, "success": False}
        results += [result | broken for result in results if result["testCase"]["assert"]]
        results += [r | {"promptIdx": 1} for r in results if not r["testCase"]["assert"]]

    file = edited(tmp_path, "promptfoo.json", add_a_broken_provider)
    with pytest.raises(UsageError, match=r"#1: shop, Q: \{\{q\}\}\n.*#2: cheap"):
        read_results(file, {})
    assert project.cli("gate", f"{file}#1", f"{file}#2", "--deterministic").code == 1


def test_a_cancelled_inspect_log_lacks_scores(tmp_path):
    def cancel(log):
        log["samples"] = [s for s in log["samples"] if s["id"] == "greets"]
        log["samples"][0]["scores"]["includes"]["value"] = float("nan")

    file = edited(tmp_path, "inspect.json", cancel)
    assert read_results(file, {}).planned == 6
    assert samecase.gate_files(file, file).verdict == "invalid"


def test_a_deepeval_metric_that_passes_when_it_is_low(tmp_path):
    def toxicity(score):
        def edit(run):
            for case in run["testCases"]:
                metric = {"name": "Toxicity", "threshold": 0.5, "score": score, "success": True}
                case["metricsData"] = [metric]
                case["success"] = True

        return edited(tmp_path, "deepeval.json", edit).rename(tmp_path / f"{score}.json")

    assert samecase.gate_files(toxicity(0.0), toxicity(0.4), deterministic=True).verdict == "block"
    with pytest.raises(UsageError, match="a high toxicity is good in one and bad in the other"):
        samecase.gate_files(toxicity(0.0), toxicity(0.9))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.eval", "PK", "inspect log convert"),
        ("a.json", '{"name": "package"}', "this is not a results file"),
        ("a.json", "[1, 2]", "this is not a results file"),
        ("a.json", '{"results": [', "this is not JSON"),
        ("a.json", '{"eval": {}}', "no samples"),
    ],
)
def test_other_files_are_refused(project, name, text, message):
    with pytest.raises(UsageError, match=message):
        read_results(project.write(name, text), {})
