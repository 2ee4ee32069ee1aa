import shutil

import pytest
from support.project import ROOT, Project

import samecase

EXAMPLE = ROOT / "examples/analytics-agent"


@pytest.mark.slow
def test_the_example_goes_as_its_readme_says(tmp_path):
    ignored = shutil.ignore_patterns(".samecase", "__pycache__")
    project = Project(shutil.copytree(EXAMPLE, tmp_path / "example", ignore=ignored))
    done = project.cli("check", "--locked", "--json")
    figure = done.json["metrics"][0]
    assert (done.code, figure["delta"] > 0, figure["worse"]) == (1, True, ["revenue-east"])

    words = ["--from-trace", "trace.json", "--expected", '{"number": 1507400}', "--reason", "r"]
    case = project.cli("dataset", "add", *words, "--metadata", "risk=high", "--json").json["case"]
    assert "[PHONE_1]，工单TK-20261130" in case["context"]["history"][0]["content"]
    assert project.cli("replay", "record").code == 0
    assert project.cli("check", "--locked").code == 2
    project.suite.record("the new case's tools")
    project.suite.export(tmp_path / "all.zip")

    samecase.import_bundle(tmp_path / "all.zip", tmp_path / "copy")
    again = Project(tmp_path / "copy").cli("check", "--locked", "--json").json
    assert again["metrics"][0]["worse"] == ["revenue-east", case["id"]]
