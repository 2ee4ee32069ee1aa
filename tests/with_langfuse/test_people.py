import pytest
from support.provider import Reply

pytestmark = pytest.mark.one_process

AGENT = (
    'def answer(input, params): return -1 if params["side"] == "new" and input in (1, 2) else input'
)
ASKS = '[rules.holds]\nmetric = "correct"\nrequire = "no_regression"\non_fail = "review"'


def test_the_queue_goes_to_langfuse_once_and_its_answers_come_back(project, server):
    suite = server.make(project, AGENT, tables=ASKS)
    suite.check()
    pushes = [suite.review.push() for _ in range(3)]
    assert [queued.added for queued in pushes] == [2, 0, 0]
    first, second = (shown["traceId"] for shown in server.queued(pushes[0]))
    server.annotate(first, "samecase_review", "approve", "没问题")
    server.annotate(second, "samecase_review", "approve")
    queue = suite.review.pull()
    assert (queue.verdict, len(queue.entries)) == ("review", 1)
    assert "needs a reason" in queue.notes[0]
    server.annotate(second, "samecase_review", "reject", "金额错了")
    assert suite.review.pull().verdict == "block"
    assert suite.review.pull().entries == []
    server.annotate(second, "samecase_review", "reject", "日期也错了")
    (entry,) = suite.review.pull().entries
    assert "日期也错了" in project.read(entry)


def test_peoples_scores_there_calibrate_a_judge(project, server, provider):
    provider.play(Reply(arguments={"rubric": {"reasoning": "", "verdict": "pass"}}))
    judge = '[evaluators.kind]\nuse = "judge"\nmodel = "openai:gpt-4o-mini"\nrubric = "Be kind."'
    suite = server.make(project, evaluators=judge)
    run = suite.run().run
    for case, label in {"c0": "pass", "c1": "fail"}.items():
        server.annotate(project.trial(run, case).traces[-1].id, "kindness", label)
    result = suite.judge.calibrate(langfuse="kindness")
    assert result.confusion == {"fail": {"pass": 1}, "pass": {"pass": 1}}


def test_a_trace_on_the_server_becomes_a_case(project, server):
    suite = server.make(project)
    trace = server.add_span(input="打13812345678")
    assert suite.dataset.add(trace, reason="r", expected=2).case.input == "打[PHONE_1]"
