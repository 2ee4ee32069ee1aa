import json
from random import Random
from zipfile import ZipFile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import UNSET
from rapidfuzz import process

import samecase
from samecase import Case, UsageError
from samecase.datasets import read_cases
from samecase.datasets.exporting import cases_as
from samecase.datasets.lint import alike_groups
from samecase.model import Dataset

CLEAN = 'question,answer,risk level\n订单在哪？,007,high\n"退货, 可以吗",Yes,low\n'
ROWS = [
    ["question", "answer", "risk level"],
    ["订单在哪？", "007", "high"],
    ["退货, 可以吗", "Yes", "low"],
]


@pytest.fixture
def imported(tmp_path):
    def read(name, content=None, **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        result = samecase.import_dataset(path, tmp_path / "out.jsonl", force=True, **options)
        return list(read_cases(tmp_path / "out.jsonl")), result

    return read


def test_cells_are_text_and_other_columns_are_metadata(imported, tmp_path):
    cases, _ = imported("a.csv", CLEAN)
    assert [(c.input, c.expected_output, c.metadata) for c in cases] == [
        ("订单在哪？", "007", {"risk_level": "high"}),
        ("退货, 可以吗", "Yes", {"risk_level": "low"}),
    ]
    assert "订单在哪？" in (tmp_path / "out.jsonl").read_text()


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ('question, answer, risk level\n订单在哪？, 007, high\n"退货, 可以吗", Yes, low', {}),
        (f"```csv\n{CLEAN}```\n", {}),
        ("\n".join("\t".join(row) for row in ROWS), {}),
        ("\n".join(";".join(row) for row in [ROWS[0], *ROWS[:0:-1]]), {}),
        ("Question bank, 2026\n\n" + CLEAN.replace("high\n", "high\n,,\n\n"), {}),
        (CLEAN.replace("question,answer,risk level", " Question ,ANSWER,Risk Level"), {}),
        (CLEAN.encode("gb18030"), {"encoding": "gb18030"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_cases(imported, saved, options):
    assert imported("a.csv", saved, **options)[1].dataset == imported("b.csv", CLEAN)[1].dataset


def test_a_workbooks_error_cell_is_not_taken_for_an_empty_one(imported, tmp_path):
    book = openpyxl.Workbook()
    for row in (["input", "expected"], ["a", "#REF!"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert imported("a.xlsx")[0][0].expected_output == "#REF!"


def test_a_workbooks_tags_may_have_any_white_space(imported, tmp_path):
    def save(cell):
        book = openpyxl.Workbook()
        book.active.append(["input", "expected_output"])
        book.active["A2"], book.active[cell] = "Hi", "#REF!"
        book.save(tmp_path / "plain.xlsx")
        with ZipFile(tmp_path / "plain.xlsx") as plain, ZipFile(tmp_path / "a.xlsx", "w") as spaced:
            for name in plain.namelist():
                spaced.writestr(name, plain.read(name).replace(b"<c r=", b"<c\n r = "))

    save("B2")
    assert imported("a.xlsx")[0][0].expected_output == "#REF!"
    save("K1000000")
    with pytest.raises(UsageError, match="a sheet spans over"):
        imported("a.xlsx")


def test_a_workbook_gives_the_same_cases_and_names_its_other_sheets(imported, tmp_path):
    book = openpyxl.Workbook()
    for row in (["测试集"], [], *ROWS):
        book.active.append([None, None, *row])
    numbers = book.create_sheet("numbers")
    numbers.append(["input", "expected"])
    numbers.append([3, 0.1 + 0.2])
    book.save(tmp_path / "a.xlsx")
    _, result = imported("a.xlsx")
    assert result.dataset == imported("b.csv", CLEAN)[1].dataset
    assert "sheet numbers" in result.left_out[0]
    (case,), _ = imported("a.xlsx", sheet="numbers")
    assert (case.input, case.expected_output) == ("3", "0.3")
    numbers["XFD1000000"] = "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UsageError, match="spans over"):
        imported("a.xlsx")


def test_yaml_keeps_texts_as_texts(imported):
    text = "- id: 007\n  input: {body: Yes, day: 2026-01-02, at: 12:30, n: 3, ok: true, q: '3'}\n"
    (case,), _ = imported("a.yaml", text)
    assert case.id == "007"
    assert case.input == {
        "body": "Yes",
        "day": "2026-01-02",
        "at": "12:30",
        "n": 3,
        "ok": True,
        "q": "3",
    }


def test_columns_and_paths_can_be_named(imported):
    row = {"k": 5, "q": {"text": "hi", "lang": "en"}, "a": 1, "b": None}
    options = {"input": "q.text", "expected": ["a", "b"], "id": "k"}
    cases, _ = imported("a.json", json.dumps({"data": [row]}), **options)
    assert cases == [Case("5", "hi", None, {"a": 1, "b": None}, {"q": {"lang": "en"}})]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "content", "options", "said"),
    [
        ("a.csv", "input,expected\na,b\nc,d,e\n", {}, "line 3: the cell"),
        ("a.csv", "input,expected\na,b\n,d\n", {}, "line 3: input is empty"),
        ("a.csv", "input,expected\na,b\na,c\n", {}, "line 3: an earlier case has the same input"),
        (
            "a.csv",
            CLEAN.replace("订单", "訂單").replace("货", "貨").replace("吗", "嗎").encode("big5"),
            {},
            "line 2.*--encoding big5",
        ),
        ("a.csv", CLEAN.encode("utf-16-le"), {}, "--encoding"),
        ("a.csv", CLEAN, {"encoding": "klingon"}, "no encoding 'klingon'"),
        ("a.csv", "foo,bar\n1,2\n", {}, "--input COLUMN"),
        ("a.csv", CLEAN, {"expected": "anwser"}, "Did you mean 'answer'"),
        ("a.xlsx", CLEAN, {}, "not an xlsx workbook"),
        ("a.json", "[" * 100_000, {}, "nested 64 deep"),
        ("a.yaml", "[" * 2000, {}, "nested 64 deep"),
        ("a.yaml", "&a [*a]", {}, "nested 64 deep"),
        ("a.yaml", LAUGHS, {}, "aliases expand"),
        ("a.yaml", "- input: a\n  input: b\n", {}, "line 2: each key"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_place(imported, tmp_path, name, content, options, said):
    with pytest.raises(UsageError, match=said):
        imported(name, content, **options)
    assert not (tmp_path / "out.jsonl").exists()


def test_promptfoo_assertions_become_expectations_or_are_listed(imported):
    text = """
    prompts: [file://prompt.txt]
    tests:
      - vars: {city: 台北}
        assert:
          - {type: icontains, value: rain}
          - {type: javascript, value: output.length < 9}
    """
    (case,), result = imported("promptfooconfig.yaml", text)
    assert (case.input, case.expected_output) == ({"city": "台北"}, {"icontains": "rain"})
    assert [line.split()[0] for line in result.left_out] == ["javascript", "prompts:"]


def test_a_langfuse_export_loses_only_what_it_lists(imported):
    item = {
        "id": "i",
        "input": {"q": 1},
        "expectedOutput": 2,
        "sourceTraceId": "t",
        "datasetId": "d",
    }
    items = [item, item | {"id": "j", "status": "ARCHIVED"}]
    cases, result = imported("a.json", json.dumps(items))
    assert cases == [Case("i", {"q": 1}, None, 2, {"source": {"trace": "t"}})]
    assert [line.split()[0] for line in result.left_out] == ["datasetid:", "archived"]


@pytest.mark.parametrize(
    ("name", "format", "expected"),
    [
        ("deepeval.csv", "DeepEval", "Mount Everest"),
        ("deepeval.json", "DeepEval", "Mount Everest"),
        ("inspect.jsonl", "input from question", "Leprosy"),
        ("openai-evals.jsonl", "expected_output from ideal", "foo"),
        ("promptfoo-simple.csv", "promptfoo", {"icontains": "bonjour"}),
        ("promptfoo-metadata.csv", "promptfoo", {"contains": "algorithm"}),
        ("pydantic-evals.yaml", "pydantic-evals", "2021-05-08T00:00:00Z"),
    ],
)
def test_the_samples_of_other_tools_import(imported, public_data, name, format, expected):
    cases, result = imported(public_data / "formats" / name)
    assert format in result.format
    assert result.expectations == result.cases
    assert str(expected) in str([case.expected_output for case in cases])


TEXTS = st.text(max_size=6) | st.sampled_from(
    ["007", "=1+1", "input", "id", " 中文 ", "null", 'a,"b\n', "metadata"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)
CASES = st.builds(
    lambda id, input, metadata, more: Case(id, input, metadata=metadata, **more),
    TEXTS.filter(str.strip),
    VALUES,
    st.dictionaries(TEXTS, VALUES, max_size=2),
    st.fixed_dictionaries({}, optional={"context": VALUES, "expected_output": VALUES}),
)


@settings(max_examples=150)
@given(st.lists(CASES, min_size=1, max_size=4, unique_by=lambda case: case.id))
def test_any_dataset_keeps_its_version_through_every_export(tmp_path_factory, cases):
    folder, dataset = tmp_path_factory.mktemp("trip"), Dataset(cases)
    for suffix in (".jsonl", ".json", ".csv", ".tsv"):
        (path := folder / f"cases{suffix}").write_bytes(cases_as(dataset, path))
        samecase.import_dataset(path, folder / "back.jsonl", force=True)
        assert read_cases(folder / "back.jsonl").version == dataset.version, path.read_text()


def test_lint_finds_each_kind_of_flaw(project):
    def case(id, input, expected="a", **more):
        return {"id": id, "input": input, "expected_output": expected, **more}

    project.write("prompt.md", "例如：我想把上个月买的鞋退掉。")
    stale = {
        "context": {"snapshot": {"date": "2026-11-01"}},
        "metadata": {"confirmed": "2026-10-01"},
    }
    cases = [
        case("twin", "hello"),
        case("twin2", "hello", metadata={"source": "synthetic"}),
        case("yes", "refund"),
        case("no", "refund", "b"),
        case("near", "Where is my parcel now?"),
        case("near2", "where is my parcel, now"),
        {"id": "bare", "input": "nothing expected"},
        case("phone", "请打13812345678给我"),
        case("leaked", "我想把上个月买的鞋退掉"),
        case("stale", "sum", **stale),
    ]
    tables = (
        '[params]\nprompt = { file = "prompt.md" }\n[rules.r]\nmetric = "correct"\nmax_drop = 0.05'
    )
    project.make(cases=cases, tables=tables)
    done = project.cli("dataset", "lint", "--json")
    assert {flaw["check"]: flaw["cases"][:2] for flaw in done.json["flaws"]} == {
        "duplicate": ["twin", "twin2"],
        "conflict": ["yes", "no"],
        "near_duplicate": ["near", "near2"],
        "unscorable": ["bare"],
        "personal_data": ["phone"],
        "leak": ["leaked"],
        "stale": ["stale"],
        "small_slice": ["twin", "twin2"],
    }
    assert (done.code, done.json["synthetic"], "13812345678" in done.out) == (1, 1, False)
    project.make()
    assert project.suite.dataset.lint().flaws == []


def test_near_duplicates_are_found_among_many_texts_with_few_comparisons(monkeypatch):
    random = Random(1)
    letters = "订单退货发票物流地址修改查询取消会员积分优惠支付失败商品"
    texts = {f"c{n}": "".join(random.choices(letters, k=20)) for n in range(4000)}
    texts |= {f"d{n}": f"{texts[f'c{n}'][:9]}呢{texts[f'c{n}'][10:]}" for n in range(50)}
    compared, extract = [], process.extractOne

    def counting(text, candidates, **options):
        compared.append(len(candidates))
        return extract(text, candidates, **options)

    monkeypatch.setattr(process, "extractOne", counting)
    assert alike_groups(texts, 90) == [[f"c{n}", f"d{n}"] for n in range(50)]
    assert sum(compared) < 10 * len(texts)


def test_big5_is_what_excel_saves_under_that_name(imported):
    (case,), _ = imported(
        "a.csv", "問題,答案\r\n訂單在哪裏,查\r\n".encode("cp950"), encoding="Big5"
    )
    assert case.input == "訂單在哪裏"


@pytest.mark.sample
def test_each_row_of_a_merged_cell_has_its_value(imported, tmp_path):
    book = openpyxl.Workbook()
    for row in (["测试集"], ["input", "risk"], ["a", "high"], ["b"], [], ["c"], ["d"]):
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("B3:B6")
    book.save(tmp_path / "a.xlsx")
    assert [c.metadata.get("risk") for c in imported("a.xlsx")[0]] == ["high", "high", "high", None]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('contains-all:"1,000",in stock', {"contains": ["1,000", "in stock"]}),
        ('icontains-all: "a ""b""", "c\\"d"', {"icontains": ['a "b"', 'c"d']}),
        ("not-contains-any: a, b", {"not_contains": ["a", "b"]}),
        ("contains: {{ city }}的天气", {"contains": "台北的天气"}),
        ("note: 见附件", {"equals": "note: 见附件"}),
        ("grade", {"equals": "grade"}),
        ("contains: {{ city | upper }}", None),
        ("not-llm-rubric: is rude", None),
        ("not-factuality: x", None),
        ("similar:cosine(0.8): x", None),
        ("trajectory:tool-used: search", None),
        ("word-count: 5", None),
        ("guardrails", None),
        ("contains", None),
        ("file://check.py", None),
    ],
)
def test_a_promptfoo_cell_has_promptfoos_meaning_or_is_listed(imported, cell, expected):
    quoted = cell.replace('"', '""')
    (case,), result = imported("a.csv", f'city,__expected\n台北,"{quoted}"\n')
    assert (case.expected_output or None) == expected
    assert bool(result.left_out) == (expected is None)


def test_promptfoos_lists_make_cases_and_its_defaults_apply_to_each(imported):
    text = """
    defaultTest:
      vars: {ask: "Weather in {{city}}?"}
      assert: [{type: contains, value: "{{city}}"}]
    tests:
      - vars: {city: [台北, Oslo]}
      - vars: {city: Rome, days: [mon, tue]}
        options: {disableVarExpansion: true}
    """
    cases, _ = imported("a.yaml", text)
    assert [(case.input, case.expected_output["contains"]) for case in cases] == [
        ({"ask": "Weather in 台北?", "city": "台北"}, "台北"),
        ({"ask": "Weather in Oslo?", "city": "Oslo"}, "Oslo"),
        ({"ask": "Weather in Rome?", "city": "Rome", "days": ["mon", "tue"]}, "Rome"),
    ]


@pytest.mark.parametrize(
    ("text", "input", "expected", "listed"),
    [
        (",question,ground_truth,answer,faithfulness\n0,q,right,old,1.0", "q", "right", "answer"),
        ("question,contexts,answer,faithfulness\nq,['c'],old,1.0", "q", UNSET, "answer"),
        ("question,answer,ground_truths\nq,old,['right']", "q", "right", "answer"),
        ("user_input,response,reference\nq,old,right", "q", "right", "response"),
        ("query,answer,ground_truth\nq,old,right", "q", "right", "answer"),
        ("问题,答案,参考答案\nq,old,right", "q", "right", "答案"),
        ("question,answer,reference\nq,right,faq.md", "q", "right", "reference"),
        ('inputs,outputs,dataset_id\n{"q": 1},{"a": 2},d', {"q": 1}, {"a": 2}, "dataset_id"),
        ('inputs,outputs,run_type\n{"q": 1},{"a": 2},chain', {"q": 1}, UNSET, "outputs"),
        ('input,choices,target\nq,"a b, c",B', {"question": "q", "choices": ["a b", "c"]}, "B", ""),
        ("input,choices,target\nq,a b,B", {"question": "q", "choices": ["a", "b"]}, "B", ""),
    ],
)
def test_an_old_answer_is_never_the_expectation(imported, text, input, expected, listed):
    (case,), result = imported("a.csv", text)
    assert (case.input, case.expected_output) == (input, expected)
    assert listed in [line.partition(":")[0] for line in result.left_out or [""]]


FIND = {"name": "find", "args": {"id": 1}}
DEEPEVAL_CALL = {"name": "find", "type": "FUNCTION", "output": "x", "inputParameters": {"id": 1}}
TAU2_ACTIONS = [
    {"action_id": "1", "name": "find", "arguments": {"id": 1}, "info": None, "compare_args": None},
    {"action_id": "2", "name": "reboot", "arguments": {}, "requestor": "user"},
]


def adk(*steps):
    text = {"parts": [{"text": "查订单"}]}
    turns = [{"user_content": text, "finalResponse": text, "intermediate_data": s} for s in steps]
    return {"eval_set_id": "s", "eval_cases": [{"eval_id": "e", "conversation": turns}]}


@pytest.mark.parametrize(
    "document",
    [
        [{"input": "q", "actual_output": None, "expected_tools": [DEEPEVAL_CALL]}],
        [{"user_input": "q", "reference_tool_calls": [FIND]}],
        adk({"tool_uses": [FIND | {"id": "adk-1"}]}),
        adk({"invocationEvents": [{"content": {"parts": [{"functionCall": FIND}]}}]}),
        [{"query": "q", "expected_tool_use": [{"tool_name": "find", "tool_input": {"id": 1}}]}],
        [{"id": "1", "user_scenario": "q", "evaluation_criteria": {"actions": TAU2_ACTIONS}}],
    ],
)
def test_expected_calls_take_the_form_that_the_evaluator_reads(imported, document):
    (case,), _ = imported("a.json", json.dumps(document))
    calls = case.metadata.get("expected_tools") or case.expected_output["tools"]
    assert calls == [{"name": "find", "arguments": {"id": 1}}]


def test_each_turn_of_an_adk_conversation_is_a_case(imported):
    (first, second), _ = imported("a.json", json.dumps(adk({"tool_uses": [FIND]}, None)))
    assert (first.id, first.context, second.expected_output["tools"]) == ("e-turn-1", None, [])
    assert [message["role"] for message in second.context["history"]] == ["user", "assistant"]
    with pytest.raises(UsageError, match="item 1: this is not a case of ADK: it lacks 'name'"):
        imported("a.json", json.dumps(adk({"tool_uses": [{}]})))
