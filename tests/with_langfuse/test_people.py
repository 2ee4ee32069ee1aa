import pytest
from support.provider import Reply

pytestmark = pytest.mark.one_process

AGENT = (
    'def answer(input, params): return -1 if params["side"] == "new" and input in (1, 2) else input'
)
ASKS = (
    '[langfuse]\n[rules.holds]\nmetric = "correct"\nrequire = "no_regression"\non_fail = "review"'
)


def annotate(standin, trace, name, value, **more):
    score = {"traceId": trace, "name": name, "value": value, "dataType": "CATEGORICAL"}
    standin.keep_score(score | {"source": "ANNOTATION", "authorUserId": "u1"} | more)


def test_the_queue_goes_to_langfuse_once_and_its_answers_come_back(project, standin):
    suite = project.make(AGENT, tables=ASKS)
    suite.check()
    assert [suite.review.push().added for _ in range(2)] == [2, 0]
    first, second = (item["objectId"] for item in standin.queue_items)
    annotate(standin, first, "samecase_review", "approve", comment="没问题")
    annotate(standin, second, "samecase_review", "approve")
    queue = suite.review.pull()
    assert (queue.verdict, len(queue.entries), "needs a reason" in queue.notes[0]) == (
        "review",
        1,
        True,
    )
    annotate(standin, second, "samecase_review", "reject", comment="金额错了")
    assert suite.review.pull().verdict == "block"
    assert suite.review.pull().entries == []


def test_peoples_scores_there_calibrate_a_judge(project, standin, provider):
    provider.play(Reply(arguments={"rubric": {"reasoning": "", "verdict": "pass"}}))
    judge = '[evaluators.kind]\nuse = "judge"\nmodel = "openai:gpt-4o-mini"\nrubric = "Be kind."'
    suite = project.make(tables="[langfuse]", evaluators=judge)
    run = suite.run().run
    for case, label in {"c0": "pass", "c1": "fail"}.items():
        annotate(standin, project.trial(run, case).traces[-1].id, "kindness", label)
    result = suite.judge.calibrate(langfuse="kindness")
    assert result.confusion == {"fail": {"pass": 1}, "pass": {"pass": 1}}


def test_a_trace_on_the_server_becomes_a_case(project, standin):
    suite = project.make(
        cases=[{"id": "a", "input": "打13812345678", "expected_output": 1}], tables="[langfuse]"
    )
    trace = project.trial(suite.run().run, "a").traces[-1].id
    assert suite.dataset.add(trace, reason="r", expected=2).case.input == "打[PHONE_1]"
