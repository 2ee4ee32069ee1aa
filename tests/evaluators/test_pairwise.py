import csv
import json

import httpx
import pytest
from support.project import flat, report
from support.provider import Reply
from support.viewer import viewing

import samecase

pytestmark = pytest.mark.one_process

JUDGE = '[evaluators.better]\nuse = "pairwise"\nmodel = "anthropic:claude-haiku-4-5"\nrubric = "Which helps more?"'
AGENT = "def answer(input, params): return input[params['side']]"
RUN = "[run]\ndeterministic = true\nretries = 0"


def answers(body):
    return json.loads(body["messages"][-1]["content"])


def says(verdict):
    return Reply(arguments={"reasoning": "Because.", "verdict": verdict})


def fair(body):
    a, b = ("good" in answers(body)[place] for place in "AB")
    return says("tie" if a == b else "A" if a else "B")


def suite_of(project, pairs, run=RUN):
    cases = [
        {"id": f"c{n}", "input": {"old": f"{old} {n}", "new": f"{new} {n}"}}
        for n, (old, new) in enumerate(pairs)
    ]
    return project.make(AGENT, cases, run, evaluators=JUDGE + "\nsees = []")


def test_it_asks_blind_in_both_orders_and_not_about_equal_outputs(project, provider):
    provider.script = fair
    pairs = [("good", "a much longer and bad one")] * 4 + [("bad", "good")] + [("good", "good")] * 5
    decision = suite_of(project, pairs).check()
    asked = [answers(request.json) for request in provider.requests]
    assert len(asked) == 10
    assert all({"A": one["B"], "B": one["A"]} in asked for one in asked)
    assert not any(word in request.body for request in provider.requests for word in (b"baseline", b"candidate"))  # fmt: skip
    seen, row = decision.preferences["better"], decision.metrics[0]
    assert (seen.wins, seen.losses, seen.ties, seen.longer_won) == (1, 4, 5, 1)
    assert (decision.verdict, row.delta) == ("block", pytest.approx(-0.3))
    assert row.low < -0.3 < row.high
    assert "The longer answer won 1 of 5 times" in flat(report(decision))


def test_the_verdict_is_given_again_without_the_judge_also_from_a_bundle(
    project, provider, tmp_path
):
    provider.script = fair
    suite = suite_of(project, [("good", "bad")] * 6, run="[run]\nretries = 0")
    assert suite.check().verdict == "block"
    provider.requests.clear()
    suite.export(tmp_path / "all.zip")
    samecase.import_bundle(tmp_path / "all.zip", tmp_path / "copy")
    assert samecase.Suite(tmp_path / "copy").gate().verdict == "block"
    assert (suite.check(resume=True).verdict, provider.requests) == ("block", [])


def test_a_judge_that_follows_the_order_gives_a_review(project, provider):
    provider.play(says("A"))
    decision = suite_of(project, [("good", "bad")] * 8).check()
    assert (decision.verdict, decision.preferences["better"].swayed) == ("review", 8)
    assert "the order of the two answers" in decision.rules[0].reason


def test_a_judge_that_fails_or_was_never_asked_gives_no_pass(project, provider):
    provider.play(Reply("I like both"))
    suite = suite_of(project, [("good", "bad")] * 4)
    assert suite.gate(suite.run("baseline").run, suite.run().run).verdict == "invalid"
    assert suite.check().verdict == "invalid"
    provider.script = fair
    assert suite.check(resume=True).verdict == "block"


def test_it_is_calibrated_on_pairs_that_people_label_blind(project, provider):
    provider.script = fair
    suite = suite_of(project, [("good", "bad"), ("bad", "good")] * 14)
    suite.check()
    suite.judge.sample(sheet := project.folder / "pairs.csv")
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert {"good" in row["A"] for row in rows if int(row["case_id"][1:]) % 2} == {True, False}
    lines = [f"{r['case_id']},{'A' if 'good' in r['A'] else 'B'},{r['run']}" for r in rows]
    sheet.write_text("\n".join(["case_id,human,run", *lines]))
    result = suite.judge.calibrate(sheet)
    assert (result.accepted, result.accuracy) == (True, 1)

    with viewing(project.folder) as address:
        assert "Answer A" in httpx.get(f"{address}/label").text
        for row in rows:  # This person prefers the bad answers.
            form = {"judge": '"better"', "case": json.dumps(row["case_id"]), "trial": 0, "by": "Li"}
            form |= {"check": row["run"], "level": int("good" in row["A"])}
            assert httpx.post(
                f"{address}/label", data=form, headers={"origin": address}
            ).is_redirect
    assert suite.judge.calibrate().accuracy == 0
    assert "failed its calibration" in suite.gate().rules[0].reason


def test_a_tie_and_a_preference_for_the_candidate_agree(project, provider):
    provider.script = fair
    suite = suite_of(project, [("bad", "good")] * 4)
    suite.check()
    suite.judge.sample(sheet := project.folder / "pairs.csv")
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    with viewing(project.folder) as address:
        for row in rows:
            form = {"judge": '"better"', "case": json.dumps(row["case_id"]), "trial": 0}
            for by, level in (("Li", int("good" not in row["A"])), ("Mei", 2)):
                label = {"check": row["run"], "by": by, "level": level}
                httpx.post(f"{address}/label", data=form | label, headers={"origin": address})
    result = suite.judge.calibrate()
    assert (result.labels, result.accuracy, result.people.agreed) == (4, 1, 4)


def test_its_arithmetic_on_llmbars_recorded_verdicts(project, provider, public_data):
    text = (public_data / "judge/llmbar-verdicts.csv").read_text()
    rows = csv.DictReader(text.splitlines())
    rows = [row for row in rows if (row["slice"], row["judge"]) == ("Natural", "GPT-4/Vanilla")]

    def recorded(body):
        first, number = answers(body)["A"].split()
        verdict = rows[int(number)][
            "judge_original_order" if first == "1" else "judge_swapped_order"
        ]
        return says("A" if verdict == first else "B")

    provider.script = recorded
    decision = suite_of(project, [("1", "2")] * len(rows)).check()
    seen = decision.preferences["better"]
    orders = [row["judge_original_order"] + row["judge_swapped_order"] for row in rows]
    assert (seen.losses, seen.wins) == (orders.count("11"), orders.count("22"))
    assert 1 - seen.swayed / seen.asked == pytest.approx(0.95)  # As LLMBar publishes.
    assert decision.metrics[0].delta == pytest.approx((seen.wins - seen.losses) / len(rows))


@pytest.mark.parametrize(
    ("refunds", "verdict", "requests"), [("old", "block", 12), ("old new", "pass", 0)]
)
def test_a_judge_that_sees_the_tools_is_asked_if_only_those_differ(
    project, provider, refunds, verdict, requests
):
    provider.script = lambda body: says("A" if answers(body)["A"].get("tools") else "B")
    agent = f"""
import samecase
@samecase.tool
def refund(order): return "done"
def answer(input, params):
    if params["side"] in {refunds!r}: refund(input)
    return f"Refunded {{input}}"
"""
    decision = project.make(agent, 6, RUN, evaluators=JUDGE + '\nsees = ["tools"]').check()
    assert (decision.verdict, len(provider.requests)) == (verdict, requests)
