import csv
import json

import pytest
from pytest import approx

import samecase

CLEAN = "case_id,score,topic\n007,1,退款\nb,0.5,物流\n"


def compare(project, text, name="b.csv", **options):
    return samecase.compare_files(
        project.write("a.csv", CLEAN), project.write(name, text), **options
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("b.csv", "Results of May\n\nCase ID ;SCORE;Topic\n007;1;退款\n;;\nb;0,5;物流\n"),
        ("b.tsv", CLEAN.replace(",", "\t")),
        ("b.csv", ',case_id,score,topic,\n0,"007",TRUE,退款,\n1, b , .5,物流,\n'),
        ("b.jsonl", '{"case_id": "007", "score": true}\n\n{"case_id": "b", "score": 0.5}'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(project, name, text):
    rows = compare(project, text, name, by=["topic"]).metrics
    assert [(row.cases, row.candidate, row.delta) for row in rows] == [
        (2, 0.75, 0),
        (1, 0.5, 0),
        (1, 1, 0),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case_id,score\n007,1\nb,1,extra\n", "b.csv, line 3: the cell"),
        ("case_id,score\n007,1\n007,0\n", "line 3: case '007' is there twice"),
        ("case_id,score\n007,1\nb,good\n", 'line 3: score is "good"'),
        ("case_id,score\n007,1\nb,85\n", "line 3: score is 85, outside 0 to 1.*--range"),
        ('case_id,score\n007,1\n"b,1\n', "line 3: unexpected end of data"),
        ("id,score\n007,1\n", "header row with case_id"),
        ("case_id,accuracy\n007,1\n", "Name the one with the scores"),
        ("case_id,score\n", "no results"),
        ("case_id,score\n007,1\n", "1 case only in .*a.csv: b"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(project, text, message):
    with pytest.raises(samecase.UsageError, match=message):
        compare(project, text)


def test_the_flags_shape_the_rule(project):
    rows = [(n, "ab"[n % 2], int(n not in (0, 2)), int(n not in (1, 3))) for n in range(20)]
    for name, column in (("a.csv", 2), ("b.csv", 3)):
        project.write(
            name,
            "case_id,topic,score.acc\n" + "".join(f"{r[0]},{r[1]},{r[column]}\n" for r in rows),
        )

    def code(*flags):
        return project.cli("gate", "a.csv", "b.csv", *flags).code

    assert code() == 3
    assert code("--deterministic") == 0
    assert code("--deterministic", "--by", "topic") == 1
    assert code("--deterministic", "--by", "topic", "--max-drop", "0.2") == 0
    assert code("--max-drop", "5") == code("--max-drop", "much") == 2
    assert not (project.folder / ".samecase").exists()


def test_a_blank_score_is_missing(project):
    files = (
        project.write("a.csv", "case_id,score\na,1\nb,1\n"),
        project.write("b.csv", "case_id,score\na,1\nb,\n"),
    )
    assert samecase.gate_files(*files, deterministic=True).verdict == "invalid"


def test_windows_paths_are_files(project):
    done = project.cli("compare", r"C:\evals\a.csv", r"C:\evals\b.csv")
    assert (done.code, r"C:\evals\a.csv: No such file" in done.err) == (2, True)


def test_a_file_against_a_run_takes_the_suites_rules(project):
    suite = project.make("def answer(input): return 0", 3, "[run]\ndeterministic = true")
    lines = (json.dumps({"case_id": f"c{n}", "score": {"correct": 1}}) for n in range(3))
    file = str(project.write("old.jsonl", "\n".join(lines)))
    assert suite.check(file, "candidate").rules[0].cases == ["c1", "c2"]
    assert suite.gate(file, "candidate").verdict == "block"
    assert suite.gate(file, file).verdict == "pass"


@pytest.fixture
def split(public_data, tmp_path):
    def write(source, **wanted):
        path = tmp_path / f"{source}-{'-'.join(wanted.values())}.csv"
        with (public_data / f"results/{source}.csv").open() as file, path.open("w") as out:
            rows = [
                r | {"code": r["case_id"][1:]}
                for r in csv.DictReader(file)
                if wanted.items() <= r.items()
            ]
            writer = csv.DictWriter(out, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return path

    return write


def test_tau_bench_as_published(split):
    whole = split("taubench-airline")
    stability = samecase.compare_files(whole, whole).candidate.metrics["score"].stability
    assert list(stability.pass_all.values()) == approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)


def test_tau_bench_against_itself_is_a_review(split):
    decision = samecase.gate_files(*(split("taubench-airline", trial=n) for n in "01"))
    assert (decision.verdict, len(decision.metrics[0].better), len(decision.metrics[0].worse)) == (
        "review",
        10,
        9,
    )


@pytest.mark.parametrize(
    ("system", "published"),
    [("gpt-3.5-turbo-0613", [49.0, 50.3, 49.4, 59.0]), ("gpt-4o", [65.1, 75.6, 70.0, 76.0])],
)
def test_cruxeval_as_published(split, system, published):
    files = (split("cruxeval", system=name) for name in (system, f"{system}+cot"))
    _, *slices = samecase.compare_files(*files, by=["slice"]).metrics
    assert [100 * mean for row in slices for mean in (row.baseline, row.candidate)] == approx(
        published, abs=0.051
    )


def test_cruxeval_paired_difference(split):
    files = [split("cruxeval", system=name) for name in ("gpt-4o", "gpt-4o+cot")]
    overall, _, output = samecase.compare_files(*files, by=["slice"]).metrics
    assert (output.delta, (output.high - output.low) / 2 / 1.96) == approx(
        (0.0604, 0.0157), abs=2e-4
    )
    clustered = samecase.compare_files(*files, related_by="code").metrics[0]
    assert clustered.delta == overall.delta
    assert clustered.low < overall.low
