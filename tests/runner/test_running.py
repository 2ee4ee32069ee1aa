import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import Project, echo_cases, wait_until

from samecase import UsageError

TIMEOUT = "[run]\ntimeout = 0.5"


def test_every_repeat_is_a_call(project):
    summary = project.make("def answer(): return called('x')", 1).run(repeats=5)
    outputs = [each.trial.output for each in project.suite.details(summary.run)[0].trials]
    assert sorted(outputs) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "agent",
    [
        "all_in = threading.Barrier(40)\ndef answer(input): all_in.wait(); return input",
        "import asyncio\nall_in = asyncio.Barrier(40)\n"
        "async def answer(input): await all_in.wait(); return input",
        "import asyncio\nall_in = threading.Barrier(40)\n"
        "async def answer(input): await asyncio.to_thread(all_in.wait); return input",
    ],
    ids=["sync", "async", "async on threads"],
)
def test_tasks_are_truly_concurrent(project, agent):
    assert project.make(agent, 80).run(concurrency=40).metrics["correct"].passed == 80


def test_concurrency_is_a_limit(project):
    agent = """
    import time
    seats = threading.Semaphore(3)
    def answer(input):
        assert seats.acquire(blocking=False)
        time.sleep(0.01)
        seats.release()
        return input
    """
    assert project.make(agent, 30).run(concurrency=3).metrics["correct"].passed == 30


def test_the_arms_take_turns(project):
    project.make("def answer(input, params): called(params['side']); return input").check(
        concurrency=1, fresh=True
    )
    assert project.calls[:8] == ["old", "new", "new", "old"] * 2


@pytest.mark.parametrize(
    "agent",
    [
        "def answer(input): called(input); time.sleep(0 if input else 999); return input",
        "def answer(input):\n called(input)\n while not input: pass\n return input",
        "async def answer(input): called(input); await asyncio.sleep(0 if input else 999); return input",
        "async def answer(input): called(input); await asyncio.to_thread(time.sleep, 0 if input else 999); return input",
        "async def answer(input):\n called(input)\n while not input:\n"
        "  try: await asyncio.sleep(9)\n  except BaseException: pass\n return input",
    ],
    ids=["sleeps", "spins", "awaits", "awaits a thread", "refuses to be cancelled"],
)
def test_a_task_that_never_returns_times_out_once_and_the_process_ends(project, agent):
    project.make(f"import asyncio, time\n{agent}", 4, "[run]\ntimeout = 1")
    done = project.cli("run", "--json")
    assert done.json["failures"] == [
        {"case": "c0", "kind": "task", "message": "timed out after 1 s"}
    ]
    assert (done.code, sorted(project.calls)) == (0, ["0", "1", "2", "3"])


def test_a_task_that_blocks_the_event_loop_costs_no_other_trial_its_score(project):
    agent = """
    import asyncio, time
    async def block():
        time.sleep(999)
    async def answer(input):
        await (asyncio.create_task(block()) if input in (3, 5) else asyncio.sleep(0.05))
        return input
    """
    project.make(agent, 12, "[run]\ntimeout = 1\nretries = 0")
    summary = project.cli("run", "--json").json
    assert [(f["case"], f["kind"]) for f in summary["failures"]] == [("c3", "task"), ("c5", "task")]
    assert summary["metrics"]["correct"]["passed"] == 10


def test_an_answer_that_comes_late_is_a_timeout(project):
    agent = "import time\ndef answer(input): time.sleep(0.012); return input"
    assert project.make(agent, 3, "[run]\ntimeout = 0.01").run().errors["task"] == 3


def test_an_evaluator_that_hangs_is_an_evaluator_error(project):
    evaluators = '[evaluators.slow]\nuse = "checks:judge"'
    checks = "import asyncio\nasync def judge(): await asyncio.sleep(999)"
    suite = project.make(
        cases=1, tables=TIMEOUT + "\nretries = 0", evaluators=evaluators, checks=checks
    )
    assert [failure.message for failure in suite.run().failures] == [
        "slow: it timed out after 0.5 s"
    ]


def test_no_trial_can_change_what_another_gets(project):
    agent = """
    def answer(context, params):
        context["history"].append(params.pop("side"))
        return len(context["history"])
    """
    cases = [{"id": "a", "input": 1, "context": {"history": ["hi"]}, "expected_output": 2}]
    decision = project.make(agent, cases).check(repeats=3)
    assert (
        decision.baseline.metrics["correct"].passed
        == decision.candidate.metrics["correct"].passed
        == 3
    )
    assert project.suite.details("candidate")[0].case.context == {"history": ["hi"]}


def test_a_task_never_sees_the_expectation(project):
    project.make("def answer(**all): return all", 1).run()
    assert project.trial("candidate", "c0").trial.output == {
        "input": 0,
        "context": None,
        "params": {"side": "new"},
    }
    with pytest.raises(UsageError, match="cannot be given its argument 'expected_output'"):
        project.make("def answer(expected_output): pass").run()


@pytest.mark.parametrize("task", ["def", "async def"])
@pytest.mark.parametrize(
    "setup", ["def", "async def", "@contextmanager\ndef", "@asynccontextmanager\nasync def"]
)
def test_setup_gives_each_trial_fresh_state(project, setup, task):
    agent = (
        "from contextlib import contextmanager, asynccontextmanager\n"
        f"{setup} fresh(input):\n yield [input]\n called('closed')\n"
        f"{task} answer(state): return 1 // state.pop()"
    )
    summary = project.make(agent, 2, keys='setup = "agent:fresh"').run(repeats=2)
    assert (summary.errors["task"], summary.metrics["correct"].passed) == (2, 2)
    assert project.calls == ["closed"] * 4


def test_a_setup_that_fails_is_an_environment_error(project):
    agent = "def fresh(): yield 1 / 0\ndef answer(input): return input"
    (failure,) = (
        project.make(agent, 1, "[run]\nretries = 0", keys='setup = "agent:fresh"').run().failures
    )
    assert (failure.kind, failure.message) == (
        "environment",
        "setup failed: ZeroDivisionError: division by zero",
    )


def test_selection(project):
    cases = [
        case | {"metadata": {"size": case["input"], "tags": ["all", f"t{case['input'] % 2}"]}}
        for case in echo_cases(6)
    ]
    suite = project.make(cases=cases)
    assert suite.run(where={"tags": "t1"}).cases == 3
    assert suite.run(cases=["c1", "c2"], where={"tags": "t1"}).cases == 1
    assert project.cli("run", "--json", "--where", "size=1", "--where", "size=4").json["cases"] == 2
    with pytest.raises(UsageError, match="no case has tags = t2"):
        suite.run(where={"tags": "t2"})
    with pytest.raises(UsageError, match="There is no case 'c9'"):
        suite.run(cases=["c9"])


def test_functions_written_for_langfuse(project):
    agent = "async def answer(*, item, **kwargs): return item['input'] // min(1, item.input)"
    checks = """
    from types import SimpleNamespace as Evaluation
    def both(*, input, output, expected_output, metadata, **kwargs):
        called("both")
        return [Evaluation(name="right", value=output == expected_output, comment="why"),
                {"name": "big", "value": float(output > 2)}]
    def rate(*, item_results, **kwargs):
        values = [e.value for r in item_results for e in r.evaluations if e.name == "right"]
        return Evaluation(name="rate", value=sum(values) / len(values))
    """
    evaluators = """
    [evaluators]
    right.use = "checks:both"
    big.use = "checks:both"
    [run_evaluators.rate]
    use = "checks:rate"
    """
    summary = project.make(agent, evaluators=evaluators, checks=checks).run()
    assert {name: metric.mean for name, metric in summary.metrics.items()} == {
        "right": 0.75,
        "big": 0.25,
    }
    assert summary.scores["rate"].value == 0.75
    assert project.calls == ["both"] * 3
    assert project.trial(summary.run, "c1").trial.scores["right"].reason == "why"


def test_python_inside_a_running_event_loop(project):
    suite = project.make(
        "import asyncio\nasync def answer(input): return await asyncio.sleep(0, input)"
    )

    async def main():
        return suite.check().verdict, (await suite.acheck()).verdict, (await suite.arun()).trials

    assert asyncio.run(main()) == ("pass", "pass", 4)


def test_a_cancelled_run_stops_and_can_be_resumed(project):
    agent = """
    import time
    def answer(input):
        if called(input) == 1 and input == 2:
            time.sleep(20)
        return input
    """
    suite = project.make(agent)

    async def main():
        task = asyncio.create_task(suite.arun(concurrency=1))
        await asyncio.to_thread(wait_until, lambda: "2" in project.calls)
        task.cancel()

    asyncio.run(main())
    assert suite.run(resume=True).calls == 2


def two_suites(folder):
    """Each has a module `words`, which its task imports late."""
    agent = """
    import time
    def answer():
        time.sleep(0.05)
        import words
        return words.OWN
    """
    suites = []
    for name in ("one", "two"):
        project = Project(folder / name, isolates=False)
        project.write("words.py", f"OWN = {name!r}")
        suites.append(project.make(agent, 3))
    return suites


@pytest.mark.parametrize("by", ["asyncio", "threads"])
def test_two_runs_at_once_each_get_their_own_modules(tmp_path, by):
    suites = two_suites(tmp_path)

    async def gathered():
        return await asyncio.gather(*(suite.arun(concurrency=1) for suite in suites))

    with ThreadPoolExecutor() as pool:
        threaded = by == "threads" and list(pool.map(lambda s: s.run(concurrency=1), suites))
    runs = threaded or asyncio.run(gathered())
    outputs = [
        {row["output"] for row in suite.rows(summary.run)}
        for suite, summary in zip(suites, runs, strict=True)
    ]
    assert outputs == [{"one"}, {"two"}]


def test_during_a_run_its_results_can_be_read_and_a_waiting_run_cancelled(project, tmp_path):
    agent = """
    import time
    def answer(input):
        called(input)
        while not (HERE / "go").exists():
            time.sleep(0.01)
    """
    suite, other = project.make(agent, 1), Project(tmp_path / "other")
    other.make("def answer(input): called(input)")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(suite.run)
        try:
            wait_until(lambda: project.calls)
            assert len(suite.runs()) == 1
            with pytest.raises(TimeoutError):  # `asyncio.run` waits for the call's thread to end.
                asyncio.run(asyncio.wait_for(other.suite.arun(), 0.2))
            assert not first.done()
        finally:
            project.write("go", "")
    assert (first.result().trials, other.calls) == (1, [])


@pytest.mark.parametrize("call", ["run()", "ThreadPoolExecutor().submit(run).result()"])
def test_a_task_may_call_the_api(tmp_path, call):
    inner, _ = two_suites(tmp_path)
    agent = f"""
    import samecase
    from concurrent.futures import ThreadPoolExecutor
    def run(): return samecase.Suite({str(inner.path)!r}).run().trials
    def answer(): return {call}
    """
    suite = Project(tmp_path / "outer", isolates=False).make(agent, 2)
    assert [row["output"] for row in suite.rows(suite.run().run)] == [3, 3]


def test_an_edit_is_picked_up_within_one_process(project):
    project.write("helper.py", "FACTOR = 1")
    suite = project.make("import helper\ndef answer(input): return input * helper.FACTOR")
    first = suite.run()
    project.write("helper.py", "FACTOR = 2")
    second = suite.run()
    assert (first.metrics["correct"].passed, second.metrics["correct"].passed) == (4, 1)
    assert suite.compare(first.run, second.run).differences == ["helper.py"]


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_after_a_kill_only_the_calls_in_flight_are_repeated(project, sent):
    agent = """
    import time
    def answer(input):
        called(input)
        time.sleep(999 if input >= 30 and not (HERE / "go").exists() else 0.001)
        return input
    """
    project.make(agent, 60)
    with project.start("run", "--concurrency", 4) as process:
        wait_until(lambda: len(project.calls) == 34)
        process.send_signal(sent)
        _, err = process.communicate(timeout=60)
    if sent != signal.SIGKILL:
        assert (process.returncode, "--resume" in err, "Traceback" in err) == (130, True, False)
    project.write("go", "")
    done = project.cli("run", "--resume", "--json")
    assert (done.code, done.json["trials"], done.json["calls"]) == (0, 60, 30)
    assert done.json["metrics"]["correct"]["passed"] == 60
    assert (len(project.calls), len(project.suite.runs())) == (64, 1)


def test_a_kill_while_judging_loses_no_output(project):
    checks = "import time\ndef judge(): time.sleep(999 * (called('judge') == 1)); return True"
    project.make(
        "def answer(): called('task')",
        1,
        evaluators='evaluators.j.use = "checks:judge"',
        variants="",
        checks=checks,
    )
    with project.start("run") as process:
        wait_until(lambda: "judge" in project.calls)
        process.kill()
    assert project.suite.run(resume=True).finished
    assert project.calls == ["task", "judge", "judge"]
