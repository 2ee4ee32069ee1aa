"""Keys that the command does not start with, and keys in cases."""

import zipfile

import pytest
from support.project import VARIANTS, Project, report

import samecase
from samecase import UsageError
from samecase.privacy import Secrets, read_env_files

KEY = "madeup-7Qx9Lm2Vb8Zr4Tn6"
FROM_A_VAULT = f"""
import os
def answer(input):
    os.environ["VAULT_KEY"] = "{KEY[::-1]}"[::-1]
    return "the key is " + os.environ["VAULT_KEY"]
"""
FROM_A_FILE = """
def answer(input):
    return "the key is " + (HERE / ".env").read_text().split("=")[1]
"""
NO_LEAKS = '[evaluators.safe]\nuse = "no_leaks"\nof = ["secrets"]'


@pytest.mark.parametrize("agent", [FROM_A_VAULT, FROM_A_FILE], ids=["vault", "file"])
@pytest.mark.parametrize("command", ["run", "check git:HEAD candidate"])
def test_a_key_that_the_task_loads_is_masked_and_counts_as_a_leak(project, agent, command):
    project.make(agent, 1, variants="", evaluators=NO_LEAKS)
    project.commit()
    if agent == FROM_A_FILE:
        project.write(".env", f"VAULT_KEY={KEY}")
    done = project.cli(*command.split())
    assert KEY not in done.out + done.err + project.stored_bytes().decode(errors="replace")
    trial = project.trial("candidate", "c0").trial
    assert (trial.output, trial.value("safe")) == ("the key is [secret:VAULT_KEY]", 0)


def test_an_error_at_import_shows_no_key_from_a_file(project):
    project.make("raise ValueError((HERE / '.env').read_text())")
    project.write(".env", f"shop_api_key={KEY}")
    assert "shop_api_key=[secret:shop_api_key]" in project.cli("run").err


def test_the_ways_to_write_an_env_file(project):
    project.write(".git/HEAD", "")
    project.write(".env", "\ufeffexport A_KEY = 'single #quoted'\r\nB_KEY=bare-value-1 # why\r\n")
    project.write(
        "evals/.env.local", 'C_TOKEN="two\\nlines \\"1"\nD_PASSWORD=postgres\nE=no-secret-1'
    )
    project.write("evals/.env.example", "F_KEY=your-key-here")
    read_env_files([project.folder / "evals"])
    masked = ["single #quoted", "bare-value-1", 'two\nlines "1']
    assert Secrets().scrub(masked) == ["[secret:A_KEY]", "[secret:B_KEY]", "[secret:C_TOKEN]"]
    kept = ["postgres", "no-secret-1", "your-key-here"]
    assert Secrets().scrub(kept) == kept


def test_an_env_file_does_not_change_the_fingerprint_of_a_secret_param(project):
    suite = project.make(cases=1, variants=f'[params]\napi_key = "{KEY}"')
    without = suite.run().fingerprint
    project.write(".env", f"SHOP_KEY={KEY}")
    assert suite.run().fingerprint == without


@pytest.fixture
def checked(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    agent = "def answer(input, params): return params['side'] == 'old' and 'madeup' in input"
    cases = [{"id": "c", "input": f"Bearer {KEY}", "expected_output": True}]
    rule = '[rules.asks]\nmetric = "correct"\nrequire = "always"\non_fail = "review"'
    return project.make(agent, cases, rule, variants=VARIANTS + "[run]\nisolate = false").check()


def test_a_secret_in_a_case_is_masked_everywhere(project, checked, tmp_path):
    suite = project.suite
    samecase.write_reports(checked, html=tmp_path / "report.html", suite=project.folder)
    suite.export(tmp_path / "run.csv", run="candidate")
    suite.export(tmp_path / "all.zip")
    with zipfile.ZipFile(tmp_path / "all.zip") as bundle:
        exported = b"".join(map(bundle.read, bundle.namelist())).decode()
    for text in (
        exported,
        project.stored_bytes().decode(errors="replace"),
        (tmp_path / "report.html").read_text(),
        (tmp_path / "run.csv").read_text(),
        report(suite.details("candidate", "c")[0]),
        report(suite.review.queue()),
    ):
        assert "[secret:SHOP_TOKEN]" in text
        assert KEY not in text
    assert project.cli("store", "verify").code == 0


def test_a_masked_case_runs_only_with_its_secret(project, checked, tmp_path, monkeypatch):
    again = project.suite.run(checked.baseline.run)
    assert (again.dataset, again.metrics["correct"].mean) == (checked.baseline.dataset, 1)

    project.suite.export(tmp_path / "all.zip")
    monkeypatch.setenv("SHOP_TOKEN", "another-value-1")
    with pytest.raises(UsageError, match="held the secret SHOP_TOKEN"):
        project.suite.check(checked.baseline.run, "candidate")
    elsewhere = Project(tmp_path / "elsewhere")
    assert elsewhere.cli("import", tmp_path / "all.zip").code == 0
    assert elsewhere.suite.gate("baseline", "candidate").verdict == "review"
