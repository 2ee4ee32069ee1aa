"""Which key, headers and body a judge or a simulated user sends, and to which server."""

import json

import pytest
from support.provider import KEY, Reply
from support.server import Response

from samecase import UsageError

OWN_KEY = "madeup-own-5Rt8Yu2Io"
PASSES = Reply(arguments={"rubric": {"reasoning": "fine", "verdict": "pass"}})
MODELS = {"openai:deepseek-chat": "/v1", "anthropic:deepseek-chat": ""}


@pytest.fixture
def vendor(provider, monkeypatch):
    """Another vendor's address. The provider on loopback answers for it, as its proxy."""
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    monkeypatch.setenv("http_proxy", provider.url)
    respond = provider.respond

    def as_proxy(request):
        return respond(request._replace(path=request.path.removeprefix("http://vendor.invalid")))

    monkeypatch.setattr(provider, "respond", as_proxy)
    provider.play(PASSES)
    return "http://vendor.invalid"


def judged(project, model, settings):
    table = f'[evaluators.kind]\nuse = "judge"\nrubric = "Kind?"\nmodel = {json.dumps(model)}'
    agent = "def answer(input): return called(input)"
    return project.make(agent, 1, evaluators=f"{table}\n{settings}\n[run]\nretries = 0")


def sent(provider):
    return " ".join(value for request in provider.requests for value in request.headers.values())


@pytest.mark.parametrize("model", MODELS)
def test_another_server_needs_a_key_of_its_own_before_the_agent_runs(
    project, provider, vendor, model
):
    suite = judged(project, model, f'base_url = "{vendor}{MODELS[model]}"')
    with pytest.raises(UsageError, match="_API_KEY is not sent to vendor.invalid.*api_key_env"):
        suite.run()
    assert (provider.requests, project.calls) == ([], [])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("variable", ["VENDOR", ""])
def test_another_server_gets_nothing_of_the_usual_account(
    project, provider, vendor, monkeypatch, model, variable
):
    monkeypatch.setenv("VENDOR", OWN_KEY)
    for name in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, KEY)
    for name in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, f"Gateway-Auth: {KEY}")
    settings = f'base_url = "{vendor}{MODELS[model]}"\napi_key_env = "{variable}"'
    assert judged(project, model, settings).run().metrics["kind"].mean == 1
    assert KEY not in sent(provider)
    assert (OWN_KEY in sent(provider)) == bool(variable)


@pytest.mark.parametrize("place", ["loopback", "named by the SDK's variable"])
def test_the_usual_key_goes_where_it_belongs(project, provider, vendor, monkeypatch, place):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{vendor}/v1")
    address = provider.url if place == "loopback" else vendor
    judged(project, "openai:gpt-4o-mini", f'base_url = "{address}/v1"').run()
    assert KEY in sent(provider)


def test_a_server_with_no_key_needs_no_setting_where_there_is_no_key(project, vendor, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    suite = judged(project, "openai:qwen3", f'base_url = "{vendor}/v1"')
    assert suite.run().metrics["kind"].mean == 1


@pytest.mark.parametrize("player", ["judge", "user"])
@pytest.mark.slow_rows
def test_headers_and_extra_body_are_sent_and_their_secrets_are_masked(
    project, provider, monkeypatch, player
):
    monkeypatch.setenv("VENDOR", OWN_KEY)
    monkeypatch.setenv("GATE", "madeup-gate-1")
    settings = """
        api_key_env = "VENDOR"
        headers = { X-Gate = "Gate {{env.GATE}}", X-Title = "shop" }
        extra_body = { enable_thinking = false, api_key = "{{env.GATE}}" }
    """
    provider.play(Response({"error": {"message": f"{OWN_KEY} and madeup-gate-1 are wrong"}}, 400))
    if player == "judge":
        judged(project, "openai:qwen3", settings)
    else:
        case = {"id": "c0", "user": {"goal": "A refund"}, "expected_output": 1}
        project.make(cases=[case], tables=f'[user]\nmodel = "openai:qwen3"\n{settings}')
    done = project.cli("check")
    request = provider.requests[0]
    headers = {name.lower(): value for name, value in request.headers.items()}
    assert headers["authorization"] == f"Bearer {OWN_KEY}"
    assert (headers["x-gate"], headers["x-title"]) == ("Gate madeup-gate-1", "shop")
    assert request.json["enable_thinking"] is False
    assert request.json["api_key"] == "madeup-gate-1"
    published = done.out + done.err + project.stored_bytes().decode(errors="replace")
    assert "[secret:VENDOR] and [secret:GATE]" in published
    assert "madeup-" not in published


def test_a_key_that_the_task_loads_is_in_time(project, provider):
    provider.play(PASSES)
    judged(project, "openai:qwen3", 'api_key_env = "LATE"')
    project.code("agent.py", f"import os\nos.environ['LATE'] = '{OWN_KEY}'\ndef answer(): return 1")
    assert project.cli("check").code == 0
    assert OWN_KEY in sent(provider)


def test_naming_the_key_changes_neither_the_judge_nor_the_contract(project, provider):
    provider.play(PASSES)
    suite = judged(project, "openai:qwen3", "")
    suite.record("The first cases", by="Mei")
    before = suite.run("baseline").run
    project.edit("samecase.toml", 'rubric = "', 'api_key_env = "OPENAI_API_KEY"\nrubric = "')
    assert suite.check(before, "candidate", locked=True).baseline.run == before


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("openai:m", 'api_key_env = "UNSET_HERE"', "the variable UNSET_HERE is not set"),
        ("openai:m", f'api_key_env = "{OWN_KEY}"', "give the name of a variable"),
        ("openai:m", 'headers = { X-Api-Key = "abc" }', "from the environment"),
        ("openai:m", 'headers = { X-Case = "{{input}}" }', "the only placeholder"),
        ("openai:m", 'headers = { X-Title = "商店" }', "in ASCII"),
        ("openai:m", "extra_body = { stream = true }", "sets stream itself"),
        ("openai:m", 'extra_body = { api_key = "abc" }', "from the environment"),
        ("openai:m", 'base_url = "api.deepseek.com"', "a whole address"),
        (["openai:m", "anthropic:m"], 'api_key_env = "K"', "two providers"),
    ],
)
def test_a_mistake_is_found_before_the_agent_runs(project, provider, model, settings, message):
    with pytest.raises(UsageError, match=message) as raised:
        judged(project, model, settings).run()
    assert OWN_KEY not in str(raised.value)
    assert project.calls == []
