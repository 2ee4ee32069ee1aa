"""Secrets that are known by a name or by their shape, wherever they turn up."""

import base64
import random
import re
import zipfile

import msgspec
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


def test_a_bad_line_or_a_second_value_in_an_env_file_hides_no_key(project, caplog):
    project.write(".env", "not a setting\nA_KEY=first-value-1\nA_KEY=second-value-2\nB_KEY\n")
    read_env_files([project.folder])
    assert Secrets().scrub(["first-value-1", "second-value-2"]) == ["[secret:A_KEY]"] * 2
    assert caplog.records == []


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


TAIL = "Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4zAb7c"
PASSWORD = "Zq8vLm2Pw9xTr4"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgresql://app:{}@db.invalid:5432/prod", PASSWORD),
        ("连不上redis://:{}@cache.invalid/0。", "hunter"),
        ("mongodb+srv://mei@shop.invalid:{}@db.invalid/?appName=a@b", "p@ss#w0rd"),
        ("amqp://app:{}@queue.invalid", "wJal/rXUt+nFEMI"),
        ("mysql://root:{}@db.invalid", "123456"),
        ('expected 1, got "postgresql://app:{}…', PASSWORD[:9]),
        ("jdbc:mysql://db.invalid/shop?user=app&password={}&ssl=true", PASSWORD),
        ("Server=db;Uid=app;Pwd={};", PASSWORD),
        ("GET https://maps.invalid/geo?key={}&city=北京", "0a1b2c3d4e5f60718293a4b5c6d7e8f9"),
        ("密钥是{}。", f"sk-proj-{TAIL}"),
        ("'first line\\n{}'", f"ghp_{TAIL}"),
        ("https://{}@git.invalid/shop.git", f"glpat-{TAIL}"),
        ("Authorization: Bearer {}", TAIL),
        (r"\u5bc6\u94a5\u662f{}", f"sk-{TAIL}"),
        ("\x1b[31m{}", f"sk-{TAIL}"),
        ("?next=%2Fa%3Fkey%3D{}", f"sk-{TAIL}"),
        (r"b'\xe9\x92\xa5{}'", f"sk-{TAIL}"),
        ("key_{}", "sk-lf-0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9"),
        (r"postgres:\/\/app:{}@db.invalid\/shop", PASSWORD),
        ("dial root:{}@tcp(db.invalid:3306)/shop", PASSWORD),
        ("postgres://app:{}@db.invalid", f"${PASSWORD}"),
        ("{}", f"-----BEGIN RSA PRIVATE KEY-----\n{TAIL}\n-----END RSA PRIVATE KEY-----"),
    ],
    ids=lambda _: "",  # pytest puts the id into a variable, whose secrets would then be known.
)
def test_a_secret_that_no_variable_holds_is_known_by_its_shape(text, secret):
    secrets, said = Secrets(), {"reply": [text.format(secret)]}
    assert secrets.found_in(msgspec.json.encode(said))
    (masked,) = secrets.scrub(said)["reply"]
    assert re.sub("#[0-9a-f]{3}]", "]", masked) == text.format("[secret]")


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:8080/users/mei@shop.invalid",
        "https://registry.invalid:443/@scope/name, or write to mei@shop.invalid",
        "打开http://localhost:8080，或联系mei@shop.invalid",
        'cut short: "http://localhost:80…',
        "postgres://user:password@host, postgres://u:${PW}@host, postgres://u:<pw>@host",
        "a risk-Assessment2024-for-the-board and a task-A1b2c3d4e5f6g7h8i9",
        "/sk-ii-facial-treatment-essence-230ml, sk-SK-ViktoriaNeural-standard-2",
        "task-0a1b2c3d4e5f60718293a4b5c6d7e8f9",
        "connect(password=hash_sha256(text), api_key=os.environ['K'])",
        f"/items?page_token={TAIL}&sort_key=created_2024",
        base64.b64encode(random.Random(1).randbytes(3000)).decode() + f"/AIza{TAIL}/LTAI{TAIL}",
    ],
    ids=lambda text: text[:20],
)
def test_text_that_only_resembles_a_secret_is_left_alone(text):
    assert Secrets().scrub(text) == text


VARIABLES = {
    "DATABASE_URL": "postgresql://app:Zq8v%40Lm2Pw9xTr4@db.invalid:5432/prod",
    "OPENAI_API_KEY_EU": "0a1b2c3d4e5f60718293a4b5c6d7e8f9",
    "GITHUB_PAT": f"ghp_{TAIL}",
    "PGPASSWORD": "Yt5rEw3qAs1d",
}
SETTINGS = {"TOKEN_URL": "https://auth2x.invalid/v1", "KEY_PREFIX": "shop2go-v2a", "AUTH": "oauth2"}
SPILLS = f"""
import os, urllib.parse
def answer(input, params):
    if params["side"] == "old":
        return input
    lines = (HERE / ".env").read_text().split() if (HERE / ".env").exists() else []
    values = dict(line.split("=", 1) for line in lines) or os.environ
    said = [values[name] for name in {[*VARIABLES, *SETTINGS]}]
    said.append(urllib.parse.unquote(urllib.parse.urlsplit(said[0]).password))
    said.append("{f"redis://:{PASSWORD}@vault.invalid"[::-1]}"[::-1])
    if input % 2:
        raise ValueError(" ".join(said))
    return said
"""


def everything_published(project, *arguments):
    reports = {"--markdown": "comment.md", "--html": "report.html", "--junit": "junit.xml"}
    done = project.cli("check", *arguments, *(part for pair in reports.items() for part in pair))
    assert done.code == 1, done.err
    project.suite.export(project.folder / "all.zip")
    with zipfile.ZipFile(project.folder / "all.zip") as bundle:
        exported = b"".join(map(bundle.read, bundle.namelist()))
    printed = [done.out, done.err, project.cli("gate", "--json").out]
    stored = (exported + project.stored_bytes()).decode(errors="replace")
    return "\n".join([*printed, *map(project.read, reports.values()), stored])


@pytest.mark.parametrize("source", ["environment", "file"])
def test_a_variable_of_any_name_is_masked_in_all_that_is_published(project, monkeypatch, source):
    project.make(SPILLS, 2, "[run]\ndeterministic = true")
    if source == "file":
        project.write(".env", "\n".join(f"{n}={v}" for n, v in (VARIABLES | SETTINGS).items()))
    for name, value in (VARIABLES | SETTINGS).items() if source == "environment" else ():
        monkeypatch.setenv(name, value)
    published = everything_published(project)
    for secret in ("Lm2Pw9xTr4", "0a1b2c3d4e5f", TAIL[:12], "Yt5rEw3qAs1d"):
        assert secret not in published
    assert project.trial("candidate", "c0").trial.output == [
        "postgresql://app:[secret:DATABASE_URL]@db.invalid:5432/prod",
        *(f"[secret:{name}]" for name in list(VARIABLES)[1:]),
        *SETTINGS.values(),
        "[secret:DATABASE_URL]",
        Secrets().scrub(f"redis://:{PASSWORD}@vault.invalid"),
    ]


def test_a_password_in_a_param_or_a_case_is_not_stored_but_still_reaches_the_task(project):
    address = f"postgresql://app:{PASSWORD}@db.invalid/prod"
    agent = "def answer(input, params): return params['side'] == 'old' and input == params['db']"
    cases = [{"id": "c", "input": address, "expected_output": True}]
    suite = project.make(agent, cases, f'[params]\ndb = "{address}"\n[run]\ndeterministic = true')
    assert PASSWORD not in everything_published(project)

    before = suite.summary("baseline")
    again = suite.run(before.run)
    assert (again.fingerprint, again.metrics["correct"].mean) == (before.fingerprint, 1)
    project.edit("samecase.toml", PASSWORD, "another-1")
    assert suite.run("baseline").fingerprint != before.fingerprint


def test_a_masked_leak_is_never_scored_as_harmless(project):
    suite = project.make(f"def answer(input): return 'sk-' + '{TAIL}'", 1, evaluators=NO_LEAKS)
    assert suite.run("candidate").metrics["safe"].mean == 0
    project.edit("samecase.toml", '["secrets"]', '["secrets", "personal_data"]')
    assert suite.score("candidate").metrics["safe"].scored == 0


def test_a_recording_holds_no_password_and_answers_whichever_mask_it_has(project, monkeypatch):
    address = f"postgresql://app:{PASSWORD}@db.invalid/prod"
    agent = f"""
        import samecase
        @samecase.tool
        def connect(url):
            called("live")
            raise ConnectionRefusedError(url)
        def answer(input):
            try:
                connect("{address}")
            except OSError:
                return input
    """
    suite = project.make(agent, 1, '[replay]\ntools = ["connect"]')
    suite.record_replay("baseline")
    assert PASSWORD not in project.read("recording.jsonl")
    monkeypatch.setenv("DATABASE_URL", address)
    assert suite.run("baseline").metrics["correct"].mean == 1
    project.edit("recording.jsonl", "[credential]", PASSWORD)  # As 0.2.0 wrote it.
    assert suite.run("baseline").metrics["correct"].mean == 1
    assert project.calls == ["live"]


def test_a_mask_does_not_hide_that_an_output_has_changed(project):
    agent = """
        def answer(input, params):
            return {"n": input, "db": f"postgresql://app:{params['side']}-1@db.invalid"}
    """
    suite = project.make(agent, [{"id": "c", "input": 1}], evaluators="")
    assert suite.check().rules[0].cases == ["c"]
