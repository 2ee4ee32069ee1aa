"""A judge is tried once, before the agent is paid for, and its model shows what it accepts."""

import base64
import json

import pytest
from support.provider import Reply, failure
from support.server import Response

from samecase import UsageError

pytestmark = pytest.mark.one_process

AGENT = "def answer(input):\n called(input)\n return input"
JUDGE = '[evaluators.good]\nuse = "judge"\nmodel = "openai:any"\nrubric = "It is good."\n'
JPEG = base64.b64encode(b"\xff\xd8\xff\xe0" + bytes(60)).decode()


def passing(body):
    keys = body["tools"][0]["function"]["parameters"]["properties"]
    return Reply(arguments={key: {"reasoning": "So.", "verdict": "PASS"} for key in keys})


def refusal(message):
    return Response({"error": {"message": message}}, 400)


@pytest.fixture
def judge(provider):
    provider.script, provider.hides_trials = passing, False
    return provider


def test_what_the_model_refuses_is_learnt_once(project, judge):
    def strict(body):
        if "max_tokens" in body:
            return refusal("Use 'max_completion_tokens' instead")
        return refusal("temperature is not supported") if "temperature" in body else passing(body)

    judge.script = strict
    suite = project.make(AGENT, 2, evaluators=JUDGE + "temperature = 0")
    assert (suite.run().metrics["good"].mean, len(judge.requests)) == (1, 3 + 2)
    assert (suite.run().metrics["good"].mean, len(judge.requests)) == (1, 3 + 2 + 2)


def test_only_a_refusal_of_the_form_stops_the_run(project, judge):
    judge.play(refusal("there is no such model"))
    suite = project.make(AGENT, 2, evaluators=JUDGE)
    with pytest.raises(UsageError, match="refused a trial request.*no such model"):
        suite.run()
    assert project.calls == []
    first = [failure(503)]
    judge.script = lambda body: first.pop() if first else passing(body)
    assert suite.run().metrics["good"].mean == 1


def test_a_criterion_may_have_any_name(project, judge):
    criteria = 'criteria = { "is polite" = "Is it?", "語氣" = "Is the tone right?" }'
    run = project.make(AGENT, 1, evaluators=JUDGE + criteria).run().run
    keys = judge.requests[-1].json["tools"][0]["function"]["parameters"]["properties"]
    assert list(keys) == ["criterion_1", "criterion_2"]
    assert "語氣: pass" in project.trial(run, "c0").trial.scores["good"].reason


def test_an_image_in_an_output_is_attached_by_its_real_type(project, judge):
    project.make(
        f"def answer(): return {{'image': 'data:image/png;base64,{JPEG}'}}", 1, evaluators=JUDGE
    ).run()
    material, _, image = judge.requests[-1].json["messages"][-1]["content"]
    assert json.loads(material["text"])["output"] == {"image": "[the file attachment 1]"}
    assert image["image_url"]["url"] == f"data:image/jpeg;base64,{JPEG}"


def test_a_simulated_users_reasoning_stays_with_it(project, judge):
    judge.play(
        Reply("The code is 4417. Too early for ###STOP###.</think>Refund it."), Reply("###STOP###")
    )
    cases = [{"id": "a", "input": "Hi", "user": {"goal": "A refund"}}]
    suite = project.make(
        AGENT,
        cases,
        '[user]\nmodel = "openai:any"',
        evaluators='[evaluators.ends]\nuse = "user_stops"',
    )
    suite.run()
    assert project.calls == ["Hi", "Refund it."]


def test_a_judge_with_no_key_gives_no_traceback(project):
    project.make(AGENT, 2, "[run]\nretries = 0", evaluators=JUDGE)
    done = project.cli("run")
    assert (done.code, "OPENAI_API_KEY" in done.out, "Traceback" in done.err) == (4, True, False)
