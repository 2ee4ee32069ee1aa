"""All that a release offered is still there, unless it is listed here. See released/README.md."""

import httpx
import pytest
from released import surface
from released.releases import RELEASES
from support.project import ROOT

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=str)

# Each has its upgrade step in the changelog.
REMOVED_PARAMETERS = {"cluster keyword_only"}
REMOVED_OPTIONS = {("--cluster", "value")}


def gone(released, now, on_purpose=()):
    return sorted(set(released).difference(now, on_purpose))


def assert_takes_the_same_calls(name, released, now):
    def optional(parameters):
        return [parameter.removesuffix(" required") for parameter in parameters]

    def positional(parameters):
        return [parameter for parameter in optional(parameters) if "positional" in parameter]

    assert not gone(optional(released), optional(now), REMOVED_PARAMETERS), name
    assert positional(now)[: len(positional(released))] == positional(released), name
    newly_required = [p for p in now if p.endswith(" required") and p not in released]
    assert not newly_required, name


def test_python_names_keep_their_members_and_parameters(release):
    now = surface.python_names()
    assert not gone(release.surface["python"], now)
    for name, released in release.surface["python"].items():
        if isinstance(released, list):
            assert_takes_the_same_calls(name, released, now[name])
        else:
            assert now[name] == released, name


def test_commands_keep_their_arguments_and_options(release):
    now = surface.commands()
    assert not gone(release.surface["commands"], now)
    for name, released in release.surface["commands"].items():
        command = now[name]
        assert command["arguments"][: len(released["arguments"])] == released["arguments"], name
        options = released["options"].items()
        assert not gone(options, command["options"].items(), REMOVED_OPTIONS), name
        assert set(command["required"]) <= set(released["required"]), name


def test_the_suite_keeps_its_keys_and_choices(release, project):
    assert not gone(release.surface["suite"], surface.suite_keys(project.cli("schema").json))


def test_the_action_keeps_its_inputs_defaults_and_outputs(release):
    now = surface.action(ROOT / "action.yml")
    assert not gone(release.surface["action"]["inputs"].items(), now["inputs"].items())
    assert not gone(release.surface["action"]["outputs"], now["outputs"])


def test_pytest_keeps_its_options(release, pytestconfig):
    for option in release.surface["options"]["pytest"]:
        assert pytestconfig.getoption(option, default=None) is not None, option


def test_the_viewer_keeps_its_routes_and_shows_the_released_store(release, tmp_path):
    project, runs = release.with_store(tmp_path), release.runs_of("broken")
    case = project.suite.details(runs[0])[0].case.id
    with project.start("view", "--port", "0", "--no-open") as viewer:
        try:
            address = viewer.stdout.readline().split()[0]
            with httpx.Client(base_url=address, headers={"origin": address}, timeout=60) as client:
                for route in release.surface["routes"]["viewer"]:
                    # With nothing asked for, a route may refuse, but it must be there.
                    assert client.request(*route.split()).status_code in (200, 303, 400), route
                for path in ("/compare", "/cases", "/trace"):
                    query = {"run": runs} | ({"case": case} if path == "/trace" else {})
                    page = client.get(path, params=query, follow_redirects=True)
                    assert page.status_code == 200, path
                    assert "broken" in page.text, path
        finally:
            viewer.kill()
