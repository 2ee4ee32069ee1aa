"""Scripted turns, simulated users and the final state."""

import json
import os
import shutil
import sys

import pytest
from support.project import ROOT, Project, flat, report
from support.provider import Reply, failure
from support.server import Response, Server

import samecase
from samecase import UsageError
from samecase.evaluators.catalogue import built_in
from samecase.tracing.exports import traces_in

pytestmark = pytest.mark.one_process
ONCE = "[run]\ndeterministic = true\nretries = 0\n"


def turns(*inputs, **more):
    return {"id": "c", "turns": [{"input": n, "expected_output": n} for n in inputs], **more}


def only_trial(project, side="candidate", **options):
    return project.trial(project.suite.run(side, **options).run, "c").trial


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_each_turn_sees_the_real_replies_and_each_attempt_has_its_own_session(project, kind):
    agent = f"""
    {kind} answer(input, session, history):
        called(session)
        return [input, history]
    """
    project.make(agent, [turns("a", "b")])
    trial = only_trial(project, repeats=2)
    first = [{"role": "user", "content": "a"}, {"role": "assistant", "content": ["a", []]}]
    assert (trial.output, trial.turns) == (["b", first], 2)
    assert trial.latency == pytest.approx(sum(turn.latency for turn in trial.conversation.turns))
    assert sorted(map(project.calls.count, set(project.calls))) == [2, 2]


def test_a_released_task_keeps_its_own_history_and_session(project):
    agent = 'def answer(input, history="mine", **more): return [history, sorted(more)]'
    project.make(agent, [{"id": "c", "input": 1, "expected_output": 1}])
    assert only_trial(project).output == ["mine", ["context", "params"]]


def test_a_retry_starts_again_with_fresh_state(project):
    agent = """
    import samecase
    def fresh():
        yield []
    def answer(input, state):
        state.append(input)
        if input == "b" and called("b") == 1:
            raise samecase.Unavailable("down", retry_after=0)
        return input
    def read(state):
        return state
    """
    project.make(agent, [turns("a", "b")], keys='setup = "agent:fresh"\nfinal_state = "agent:read"')
    assert only_trial(project).state == ["a", "b"]


def test_the_worst_turn_gives_the_score_and_is_named(project):
    agent = 'def answer(input, params): return "oops" if (params["side"], input) == ("new", "b") else input'
    decision = project.make(agent, [turns("a", "b", "c")], ONCE).check()
    (departure,) = decision.departures
    assert (decision.verdict, departure.turn, departure.candidate) == ("block", 2, "oops")
    assert 'turn 2: expected "b", got "oops"' in flat(report(decision))


def test_the_timeout_is_for_each_turn_and_a_crash_names_its_turn(project):
    agent = "import time\ndef answer(input): time.sleep(input); return input"
    project.make(agent, [turns(0.4, 0.4, 0.4, 30, 0)], "[run]\ntimeout = 1")
    trial = only_trial(project)
    assert (trial.status, trial.error) == ("task_error", "timed out after 1 s (in turn 4)")
    assert [turn.output for turn in trial.conversation.turns] == [0.4, 0.4, 0.4, None]


@pytest.mark.parametrize(
    "table", ['use = "not_contains"\nvalue = "@"', 'use = "no_leaks"\nof = ["personal_data"]']
)
def test_a_guard_reads_every_reply(project, table):
    agent = 'def answer(input): return "mei@shop.cn" if input == "a" else "bye"'
    project.make(agent, [turns("a", "b")], evaluators=f"[evaluators.safe]\n{table}")
    score = only_trial(project).scores["safe"]
    assert (score.value, score.turn) == (0, 1)


SHOP = """
import samecase
@samecase.tool
def refund(order): pass
@samecase.tool
def list_refunds(state): return state
def fresh():
    yield []
def answer(input, state, params):
    if input == "refund" and params["side"] == "old":
        refund("A1"), state.append("A1")
    return "It is refunded."
def read(state):
    return {"refunds": list_refunds(state)}
"""
STATE = 'setup = "agent:fresh"\nfinal_state = "agent:read"'
DATABASE = '[evaluators.database]\nuse = "equals"\non = "state"\nfield = "refunds"\n'
REFUND = {
    "id": "c",
    "turns": [{"input": "hello"}, {"input": "refund"}],
    "expected_output": {"refunds": ["A1"], "tools": ["refund"]},
}


def test_it_said_that_it_refunded_and_it_did_not(project):
    evaluators = DATABASE + '[evaluators.tools]\nuse = "tools"'
    suite = project.make(SHOP, [REFUND], ONCE, keys=STATE, evaluators=evaluators)
    decision = suite.check()
    assert (decision.verdict, decision.baseline.metrics["tools"].mean) == ("block", 1)
    assert 'the final state: expected ["A1"], got []' in flat(report(decision))

    project.write("agent.py", "raise SystemExit")
    project.code(
        "checks.py",
        "def f(state, conversation): return len(state['refunds']) == len(conversation) / 4",
    )
    project.edit(
        "samecase.toml",
        "[evaluators.tools]",
        '[evaluators.f]\nuse = "checks:f"\n[evaluators.tools]',
    )
    assert [suite.score(side).metrics["f"].mean for side in ("baseline", "candidate")] == [1, 0]


def test_an_approval_does_not_cover_another_state_behind_the_same_reply(project):
    agent = SHOP.replace(
        '    return "It', '    state += os.environ.get("ALSO", "").split()\n    return "It'
    )
    rule = '[rules.r]\nmetric = "database"\nrequire = "always"\non_fail = "review"'
    suite = project.make(
        f"import os\n{agent}", [REFUND], ONCE + rule, keys=STATE, evaluators=DATABASE
    )
    suite.check()
    assert suite.review.approve(reason="Known", by="Mei").verdict == "pass"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALSO", "B2")
        assert suite.check().verdict == "review"


def test_a_forbidden_call_is_found_in_its_turn(project):
    evaluators = '[evaluators.safe]\nuse = "forbidden_tools"\nvalue = ["refund"]'
    project.make(SHOP, [REFUND], keys=STATE, evaluators=evaluators)
    assert only_trial(project, "baseline").scores["safe"].reason.startswith("turn 2: it called")


def test_a_failing_final_state_is_no_fault_of_the_agent(project):
    agent = "def answer(input): return input\ndef read(): raise KeyError('db')"
    project.make(agent, [turns("a")], ONCE, keys='final_state = "agent:read"')
    trial = only_trial(project)
    assert (trial.status, trial.error) == (
        "environment_error",
        "final_state failed: KeyError: 'db'",
    )


def test_a_tool_whose_turn_is_unknown_passes_no_turn(project, models):
    agent = """
    import httpx, os
    def fresh():
        yield []
    def answer(input, state):
        if state:
            state.append({"role": "tool", "tool_call_id": state[-1]["tool_calls"][0]["id"], "content": "A1 is shipped"})
        body = {"model": "m", "messages": state or [{"role": "user", "content": "Please refund"}]}
        reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body).json()
        state.append(reply["choices"][0]["message"])
    """
    case = {"id": "c", "turns": [{"input": 1, "expected_output": {"tools": []}}, {"input": 2}]}
    project.make(
        agent, [case], keys='setup = "agent:fresh"', evaluators='[evaluators.t]\nuse = "tools"'
    )
    score = only_trial(project).scores["t"]
    assert (score.status, "in which turn refund ran" in score.reason) == ("error", True)


VAGUE = {
    "id": "c",
    "input": {"message": "Hi", "customer": 7},
    "user": {"goal": "Get a refund", "facts": ["ORD-7"], "manner": "curt", "max_turns": 3},
    "expected_output": "the hidden answer",
}
ECHO = 'def answer(input): return input["message"]'
MODEL_USER = '[user]\nmodel = "openai:gpt-4o-mini"\n'
STOPS = '[evaluators.ends]\nuse = "user_stops"'


def test_a_model_plays_the_user_at_its_own_cost_and_never_sees_the_expectation(project, provider):
    provider.play(Reply("It is ORD-7", delay=0.3), Reply("Thanks. ###STOP###"))
    project.make(ECHO, [VAGUE], MODEL_USER, evaluators=STOPS)
    trial = only_trial(project)
    assert trial.conversation.turns[1].input == {"message": "It is ORD-7", "customer": 7}
    assert (trial.cost, trial.turns, trial.scores["ends"].value) == (0, 2, 1)
    assert trial.conversation.user_cost == trial.evaluation_cost > 0
    assert trial.conversation.user_seconds > 0.3 > trial.latency
    sent = b"".join(request.body for request in provider.requests).decode()
    assert ("curt" in sent, "ORD-7" in sent, "hidden answer" in sent) == (True, True, False)


@pytest.mark.parametrize(
    "reply", [failure(400), failure(500), Reply(""), Reply("ha", stop="length")]
)
def test_a_failing_user_is_an_environment_error(project, provider, reply):
    provider.play(reply)
    project.make(ECHO, [VAGUE], MODEL_USER + ONCE, evaluators=STOPS)
    trial = only_trial(project)
    assert (trial.status, trial.scores) == ("environment_error", {})
    assert trial.error.startswith("the simulated user failed")


PATIENT = 'def reply(history): return None if history[-1]["content"] == "done" else "And?"'
FUNCTION_USER = '[user]\nuse = "checks:reply"\n'
SLOW = 'def answer(params, history): return "done" if params["side"] == "old" and history else "hm"'


@pytest.mark.parametrize("rule", ['"ends"\nrequire = "always"', '"turns"\nmax = 2.5'])
def test_reaching_max_turns_and_the_number_of_turns_can_be_gated(project, rule):
    tables = f"{FUNCTION_USER}{ONCE}[rules.r]\nmetric = {rule}"
    decision = project.make(SLOW, [VAGUE], tables, evaluators=STOPS, checks=PATIENT).check()
    assert (decision.verdict, decision.baseline.turns, decision.candidate.turns) == ("block", 2, 3)


@pytest.mark.parametrize("user", [MODEL_USER, FUNCTION_USER])
def test_with_reuse_both_sides_hear_the_same_user(project, provider, user):
    provider.script = lambda body: Reply(os.urandom(4).hex())
    checks = "import os\ndef reply(): return os.urandom(4).hex()"
    tables = f'{user}[run]\ndeterministic = true\nreuse = "1d"'
    project.make(ECHO, [VAGUE], tables, evaluators=STOPS, checks=checks).check()
    before, after = (project.trial(side, "c").trial for side in ("baseline", "candidate"))
    assert (before.turns, before.output) == (3, after.output)


def test_the_user_is_part_of_the_contract(project):
    suite = project.make(SLOW, [VAGUE], FUNCTION_USER, evaluators=STOPS, checks=PATIENT)
    suite.record("The first cases")
    before = suite.run("baseline").run
    project.code("checks.py", "def reply(): return None")
    with pytest.raises(UsageError, match="unrecorded change"):
        suite.check(locked=True)
    with pytest.raises(UsageError, match="another simulated user"):
        suite.check(before, "candidate")


def test_a_commit_hears_todays_user(project):
    agent = 'def answer(input): return input["message"]'
    checks = 'def reply(history): return None if history[2:] else "old user"'
    suite = project.make(
        agent, [VAGUE], FUNCTION_USER + ONCE, variants="", evaluators=STOPS, checks=checks
    )
    project.commit()
    project.edit("checks.py", "old user", "new user")
    decision = suite.check()
    assert (decision.verdict, project.trial(decision.baseline.run, "c").trial.output) == (
        "pass",
        "new user",
    )


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"turns": []}, "at least one turn"),
        ({"input": 1, "turns": [{"input": 1}]}, "either `input`, or `turns`"),
        ({"turns": ["hello"]}, "line 1: turns: Expected `object`"),
        ({"turns": [{"input": 1, "expected": 1}]}, "unknown field `expected`"),
        ({"input": 1, "user": "mei"}, "Your own keys go in `metadata`"),
        ({"input": 1, "user": {"goal": "g", "max_turns": 0}}, "max_turns must be"),
        ({"input": 1, "user": {"goal": "g"}}, "nobody plays the user"),
    ],
)
def test_mistakes_in_a_conversation(project, case, message):
    with pytest.raises(UsageError, match=message):
        project.make(cases=[case | {"expected_output": 1}]).run()


def test_an_endpoint_gets_the_session_and_the_history_and_its_state_is_read(project):
    sessions = {}

    def respond(request):
        if request.method == "GET":
            return Response(sessions[request.path[1:]])
        sessions[request.json["session"]] = request.json["history"]
        return Response(request.json["input"])

    with Server(respond) as server:
        checks = (
            f"import httpx\ndef read(session): return httpx.get('{server.url}/' + session).json()"
        )
        project.make(cases=[turns(1, 2)], keys='final_state = "checks:read"', checks=checks)
        project.edit("samecase.toml", '"agent:answer"', f'{{ url = "{server.url}" }}')
        trial = only_trial(project)
        assert (trial.scores["correct"].value, [m["content"] for m in trial.state]) == (1, [1, 1])
        project.edit("samecase.toml", '" }', '", body = "{{input}}" }')
        with pytest.raises(UsageError, match="which turns belong together"):
            project.suite.run()


def test_a_command_talks_with_a_simulated_user(project):
    source = (
        "import json, sys; print(json.dumps('done' if json.load(sys.stdin)['history'] else 'hm'))"
    )
    project.make(cases=[VAGUE], tables=FUNCTION_USER, evaluators=STOPS, checks=PATIENT)
    command = json.dumps([sys.executable, "-c", source])
    project.edit("samecase.toml", '"agent:answer"', f"{{ command = {command} }}")
    assert [turn.output for turn in only_trial(project).conversation.turns] == ["hm", "done"]


def test_replay_shards_and_bundles(project, tmp_path):
    agent = """
    import samecase
    @samecase.tool
    def count(): return called("live")
    def answer(input): return count()
    """
    cases = [turns(1, 2), turns(3, 4) | {"id": "d"}]
    suite = project.make(agent, cases, f'{ONCE}concurrency = 1\n[replay]\ntools = ["count"]')
    suite.record_replay("baseline")
    for shard in (1, 2):
        job = Project(
            shutil.copytree(
                project.folder, tmp_path / str(shard), ignore=shutil.ignore_patterns(".samecase")
            )
        )
        job.suite.check_shard(f"{shard}/2"), job.suite.export(tmp_path / f"{shard}.zip")
    suite.merge(tmp_path / "1.zip", tmp_path / "2.zip")
    decision = suite.check(resume=True)
    assert (decision.verdict, decision.candidate.metrics["correct"].mean, len(project.calls)) == (
        "pass",
        1,
        4,
    )
    (
        suite.export(tmp_path / "all.zip"),
        samecase.import_bundle(tmp_path / "all.zip", tmp_path / "copy"),
    )
    assert (
        Project(tmp_path / "copy").trial("candidate", "d").trial
        == project.trial("candidate", "d").trial
    )


@pytest.mark.parametrize("rubric", ['"goal_reached" }', '"policy" }\npolicy = "Ask first."'])
def test_a_judge_reads_the_whole_conversation_with_its_tools(project, provider, rubric):
    provider.play(Reply(arguments={"rubric": {"reasoning": "r", "verdict": "fail"}}))
    judge = f'[evaluators.j]\nuse = "judge"\nmodel = "openai:gpt-4o-mini"\nrubric = {{ built_in = {rubric}'
    project.make(SHOP, [REFUND], keys=STATE, evaluators=judge)
    assert only_trial(project, "baseline").scores["j"].value == 0
    system, user = (message["content"] for message in provider.requests[0].json["messages"])
    material = json.loads(user)
    assert (len(material["conversation"]), material["tools"][0]["turn"]) == (4, 2)
    assert ("Ask first." in system) == ("policy" in rubric)


def test_a_chat_log_and_a_session_become_redacted_cases(project):
    said = ["I am mei@shop.cn", "Refund it"]
    log = [{"role": role, "content": text} for text in said for role in ("user", "assistant")]
    session = [
        {
            "id": f"t{n}",
            "sessionId": "s",
            "input": text,
            "observations": [{"id": f"o{n}", "startTime": f"2026-12-0{n}T00:00:00Z"}],
        }
        for n, text in [(2, "Second"), (1, "First")]
    ]
    suite, asked = project.make(), []
    for name, document in {"log.json": log, "session.json": session}.items():
        path = project.write(name, json.dumps(document))
        asked.append(
            suite.dataset.add(path, conversation=True, expected="ok", reason="r").case.script
        )
    assert asked == [["I am [EMAIL_1]", "Refund it"], ["First", "Second"]]
    assert suite.run().trials == 6


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_conversations_survive_export_and_import(project, suffix):
    suite = project.make(cases=[turns("a", "b", metadata={"k": "v"}), VAGUE | {"id": "d"}])
    suite.dataset.export(path := project.folder / f"out{suffix}")
    samecase.import_dataset(path, project.folder / "again.jsonl")
    assert [json.loads(line) for line in project.read("again.jsonl").splitlines()] == [
        turns("a", "b", metadata={"k": "v"}),
        VAGUE | {"id": "d"},
    ]


def test_the_support_example_blocks_and_names_the_turn_and_the_row(tmp_path):
    example = ROOT / "examples/support-agent"
    project = Project(shutil.copytree(example, tmp_path / "e", ignore=shutil.ignore_patterns(".*")))
    done = project.cli("check")
    assert done.code == 1
    for line in project.read("README.md").split("```text")[1].partition("```")[0].splitlines():
        assert flat(line) in flat(done.out)


TAU_AGENT = """
import httpx
client = httpx.Client()
def fresh():
    yield []
def answer(input, context, state, params):
    state.append({"role": "user", "content": input})
    while True:
        body = {"model": "gpt-4o", "messages": state, "user": context}
        reply = client.post(params["url"] + "/chat/completions", json=body).json()
        state.append(message := reply["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"]
        state.append(client.post(params["url"] + "/tool", json=[context, len(state)]).json())
"""


def test_tau_benchs_conversations_score_as_their_recorded_traces_do(project, public_data):
    episodes = json.loads((public_data / "traces/taubench-airline-trajectories.json").read_text())
    episodes = episodes if os.environ.get("SAMECASE_WHOLE") else episodes[::12]
    traces = list(traces_in(episodes))
    names = {call.name for trace in traces for call in trace.tool_calls}
    reads = sorted(n for n in names if not n.startswith(("book", "cancel", "update", "send")))
    table, cases, recorded = built_in("tools")(use="tools", ignore=reads), [], {}
    for at, (episode, trace) in enumerate(zip(episodes, traces, strict=True)):
        actions = episode["info"].get("task", {}).get("actions", [])
        expected = {"tools": [{"name": a["name"], "arguments": a["kwargs"]} for a in actions]}
        said = [m["content"] for m in episode["traj"][:-1] if m["role"] == "user"]
        cases.append(
            {
                "id": str(at),
                "turns": [{"input": s} for s in said],
                "context": str(at),
                "expected_output": expected,
            }
        )
        trace.spans[0].attributes = {"samecase.traces_tools": True}
        recorded[str(at)] = table.score(
            samecase.Case("", expected_output=expected), None, trace
        ).value

    def respond(request):
        at, length = (
            request.json
            if request.path == "/tool"
            else (request.json["user"], len(request.json["messages"]))
        )
        rest = episodes[int(at)]["traj"][length + 1 :] or [{"role": "assistant", "content": "Bye"}]
        return Response(rest[0] if request.path == "/tool" else {"choices": [{"message": rest[0]}]})

    with Server(respond) as server:
        evaluators = f'[evaluators.t]\nuse = "tools"\nignore = {json.dumps(reads)}\n[params]\nurl = "{server.url}"'
        suite = project.make(TAU_AGENT, cases, keys='setup = "agent:fresh"', evaluators=evaluators)
        rows = suite.rows(suite.run().run)
    played = {row["case_id"]: row["score.t"] for row in rows}
    assert played == recorded
    assert set(played.values()) == {0, 1}


@pytest.mark.parametrize(
    ("reply", "asked_again", "heard"),
    [
        ("Say yes to confirm.", "Yes, go ahead", ["Yes, go ahead"]),
        ("Shall I?", "Yes, go ahead ###STOP###", ["Yes, go ahead"]),
        ("It is done. Anything else?", "###STOP###", []),
    ],
)
def test_a_message_that_comes_with_the_sign_to_stop_is_not_lost(
    project, provider, reply, asked_again, heard
):
    provider.play(Reply("Yes, go ahead ###STOP###"), Reply(asked_again), Reply("###STOP###"))
    project.make(f"def answer(input): return {reply!r}", [VAGUE], MODEL_USER, evaluators=STOPS)
    assert [turn.input["message"] for turn in only_trial(project).conversation.turns[1:]] == heard
