"""What a reviewer and a script get: the comment, the short report, and a bundle to decide on."""

import zipfile

from support.project import Project, report
from support.viewer import get

import samecase

AGENT = """
import logging, os
logging.basicConfig(level="INFO")
def answer(input):
    print("printed", os.environ.get("SHOP_API_KEY"))
    logging.info("logged " + input)
    return "We refund it within 30 days, as we always do."
"""
CASES = [{"id": "a", "input": "能退货吗"}]
KEY = {"SHOP_API_KEY": "sk-0123456789abcdefghij"}


def test_a_reviewer_decides_from_the_bundle_in_a_clean_clone(project, tmp_path):
    project.make(AGENT, CASES, "[run]\ndeterministic = true", evaluators="", variants="")
    project.commit()
    project.git("checkout", "-qb", "change")
    project.edit("agent.py", "30 days", "3 days")
    project.commit()
    done = project.cli("check", "--markdown", tmp_path / "report.md", "--json", env=KEY)
    assert [(s["action"], s["command"]) for s in done.json["next"]] == [
        ("review", "samecase review")
    ]
    comment = (tmp_path / "report.md").read_text("utf-8")
    assert (
        "| 能退货吗 | We refund it within 30 days, as we always do. | We refund it within 3 days"
        in comment
    )
    assert '+    return "We refund it within 3 days' in comment
    assert "--resume" not in comment

    assert "printed" not in done.err
    shown = project.cli("show", "candidate", "a").out
    assert ("printed [secret:SHOP_API_KEY]" in shown, "logged 能退货吗" in shown) == (True, True)
    assert "logged 能退货吗" in project.cli("run", "--prints").err

    with zipfile.ZipFile(artifact := tmp_path / "artifact.zip", "w") as file:
        file.write(project.suite.export(tmp_path / "bundle.zip").file, "bundle.zip")
    project.git("clone", "-q", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.git("branch", "main", "origin/main")
    assert "--from" in clone.cli("review", "--from", artifact).out
    assert (
        clone.cli("review", "approve", "--from", artifact, "--reason", "OK", "--by", "A").code == 0
    )
    assert clone.calls == []
    assert clone.suite.check().verdict == "pass"
    clone.edit("agent.py", "3 days", "1 day")
    assert clone.suite.check().verdict == "review"


def test_what_the_agents_programs_print_is_kept_with_its_trial(project):
    agent = """
    import subprocess, sys
    print("loading")
    def answer(input):
        server = f"import os, sys; print('serving {input}', os.environ['SHOP_API_KEY'])"
        subprocess.run([sys.executable, "-c", server], stderr=sys.stderr)
        return subprocess.check_output(["echo", input], text=True).strip()
    """
    cases = [{"id": id, "input": id, "expected_output": id} for id in ("one", "two")]
    project.make(agent, cases, "[run]\ndeterministic = true")
    done = project.cli("check", env=KEY)
    assert done.code == 0
    assert "loading" in done.err
    assert "serving" not in done.out + done.err
    shown = project.cli("show", "candidate", "one").out
    assert "serving one [secret:SHOP_API_KEY]" in shown
    assert "serving two" not in shown


def test_the_usual_report_fits_on_a_screen(project):
    agent = "def answer(input, params): return input if params['side'] == 'old' else -input"
    decision = project.make(agent, 40, "[run]\nisolate = false").check()
    assert report(decision, full=False).count("\n") <= 30 < report(decision).count("\n")


def test_one_other_call_in_a_long_loop_marks_only_that_call(project, address, tmp_path):
    agent = """
    import samecase
    @samecase.tool
    def look(page): return page
    @samecase.tool
    def read(page): return page
    def answer(input, params):
        for page in range(25):
            if page == 9 and params["side"] == "new":
                read(99)
            (look, read)[page % 2](page)
        return input if params["side"] == "old" else "wrong"
    """
    decision = project.make(agent, 3, "[run]\nisolate = false\ndeterministic = true").check()
    assert (decision.departures[0].kind, decision.departures[0].candidate) == ("tool", "read")
    samecase.write_reports(decision, html=tmp_path / "report.html", suite=project.folder)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (page.count("data-difference"), page.count("16 equal steps")) == (3, 3)


def test_cases_sort_by_a_measure(project, address):
    agent = "import time\ndef answer(input): return time.sleep([0.1, 0.3, 0][input]) or input"
    project.make(agent, 3, "[run]\nisolate = false").run()
    assert list(get(address, "/cases", sort="latency").rows) == ["c1", "c0", "c2"]
    assert list(get(address, "/cases", sort="latency", order="best").rows) == ["c2", "c0", "c1"]
