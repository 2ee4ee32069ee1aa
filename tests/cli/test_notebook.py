"""Results as tables, and as rows for a data frame."""

import json
from xml.etree import ElementTree

import msgspec
import pytest
from support.project import echo_cases
from support.verdicts import make_suite

pytestmark = pytest.mark.one_process

ODD = "<script>客服 & $x$</script>"


def shown(result):
    """The paragraphs, and each table's rows by their headings."""
    page = ElementTree.fromstring(result._repr_html_())
    assert not list(page.iter("script"))
    tables = [[[c.text or "" for c in row] for row in t.iter("tr")] for t in page.iter("table")]
    rows = [[dict(zip(head, row, strict=True)) for row in body] for head, *body in tables]
    return [paragraph.text for paragraph in page.iter("p")], *rows


def test_a_verdict_shows_its_rules_and_what_is_missing(project):
    decision = make_suite(project, "pass", "invalid", "block").check()
    (title, *_), rules, metrics = shown(decision)
    assert title.startswith("BLOCK. On 4 cases")
    assert [rule["verdict"] for rule in rules[:3]] == ["block", "invalid", "pass"]
    expected = {"metric": "correct", "baseline": 1, "candidate": 0.75, "delta": -0.25, "worse": 1}
    assert decision.rows()[0].items() >= expected.items()
    assert [(m["missing"], m["delta"]) for m in metrics if m["metric"] == "broken"] == [("4", "")]

    (title,), metrics = shown(decision.candidate)
    assert title.endswith("4 of 4 trials, 4 evaluator errors")
    assert {"metric": "broken", "mean": "", "scored": "0", "planned": "4"} in metrics


def test_a_comparison_keeps_text_as_text_and_cuts_a_long_table(project):
    cases = [case | {"metadata": {"topic": f"{ODD}{case['id']}"}} for case in echo_cases(60)]
    suite = make_suite(project, "pass", cases=cases)
    suite.check()
    comparison = suite.compare("baseline", "candidate", by="topic")
    paragraphs, metrics = shown(comparison)
    assert (len(metrics), metrics[1]["slice"]) == (100, f"topic={ODD}c0")
    assert f"rows() has all {len(comparison.rows())}." in paragraphs


def test_runs_and_trials_give_flat_rows(project):
    suite = make_suite(project, "block", cases=echo_cases(2, metadata={"trial": "mine"}))
    assert shown(suite.runs()) == (["There are no rows."],)
    suite.check()
    _, runs = shown(suite.runs())
    assert {r["variant"]: r["score.correct"] for r in runs} == {"baseline": "1", "candidate": "0.5"}
    assert len(json.loads(msgspec.json.encode(suite.runs()))) == 2
    first, _ = suite.rows("candidate")
    expected = {"case_id": "c0", "trial": 0, "output": "wrong", "metadata.trial": "mine"}
    assert first.items() >= (expected | {"score.correct": 0}).items()
