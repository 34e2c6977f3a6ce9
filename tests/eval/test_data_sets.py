"""Rows from plain records, in JSON Lines and Parquet, and the flags that choose and order them."""

import csv
import gzip
import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Literal

import pyarrow
import pyarrow.parquet
import pytest

from hud import Environment, Task, Taskset
from tests.jobs.support import query, refusal, report
from tests.support.programs import hud, server_process

quiz, zoo = Environment("quiz"), Environment("zoo")


@quiz.template()
async def ask(question: str, answer: str, points: int = 1):
    yield question


@zoo.template()
async def typed(
    text: str = "default",
    count: int = 0,
    ratio: float = 0.0,
    flag: bool = False,
    day: date | None = None,
    moment: datetime | None = None,
    price: Decimal | None = None,
    size: Literal["S", 3] = "S",
    items: list[int] | None = None,
    table: dict[str, int] | None = None,
    either: int | str = 0,
    limit: int | None = 5,
    bare=None,
    hinted=3,
):
    yield text


@zoo.template()
async def add(a: int, b: int = 1):
    yield a


RECORDS = [
    {"Question": "Où?", "answer": "007", "points": 1200},
    {"Question": 'Say "hi"\ntwice', "answer": "hi", "points": None},
]
EXPECTED = [ask("Où?", "007", 1200), ask('Say "hi"\ntwice', "hi")]
FORMATS = ["a.jsonl", "a.json", "a.jsonl.gz", "a.csv", "a.tsv.gz", "a.parquet"]
ENV = """
    from hud import Environment
    env = Environment("quiz")

    @env.template()
    async def ask(question: str, answer: str, points: int = 1):
        yield (yield question) == answer
"""


@pytest.fixture(autouse=True)
def _restore_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def save(tmp_path):
    def save(records, name="a.jsonl"):
        path = tmp_path / name
        if name.endswith(".parquet"):
            is_table = isinstance(records, pyarrow.Table)
            pyarrow.parquet.write_table(records if is_table else pyarrow.Table.from_pylist(records), path)
            return path
        with (gzip.open if name.endswith(".gz") else open)(path, "wt", encoding="utf-8", newline="") as file:
            if ".jsonl" in name:
                file.writelines(json.dumps(record) + "\n" for record in records)
            elif ".json" in name:
                json.dump(records, file, indent=2)
            else:
                writer = csv.DictWriter(file, list(records[0]), delimiter="\t" if ".tsv" in name else ",")
                writer.writeheader()
                writer.writerows(records)
        return path

    return save


@pytest.fixture
def read(save):
    def read(records, name="a.jsonl", env=quiz, **options):
        return list(Taskset.from_file(save(records, name), env=env, **options))

    return read


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_rows_and_slugs_of_python(save, name):
    taskset = Taskset.from_file(save(RECORDS, name), env=quiz)
    assert (taskset.name, list(taskset)) == ("a", EXPECTED)


@pytest.mark.parametrize("name", FORMATS)
def test_columns_are_renamed_or_left_out_and_an_id_is_metadata(read, name):
    records = [
        {"id": f"q{n}", "idx": "i", "tags": "t", "Problem": f"p{n}", "answer": "long", "final": "a", "x": "x"}
        for n in range(2)
    ]
    rename = {"problem": "question", "final": "answer", "answer": "columns.working", "x": None}
    tasks = read(records, name, rename=rename)
    assert [task.slug for task in tasks] == [ask("p0", "a").slug, ask("p1", "a").slug]
    assert tasks[1].columns == {"id": "q1", "idx": "i", "tags": "t", "working": "long"}
    assert [task.slug for task in read(records, name, rename=rename | {"id": "slug"})] == ["q0", "q1"]
    with pytest.raises(ValueError, match=r"missing argument 'question'; .*problem.*--rename COLUMN=question"):
        read(records, name)
    with pytest.raises(ValueError, match="no column 'finale' to rename; did you mean 'final'"):
        read(records, name, rename={"finale": "answer"})
    with pytest.raises(ValueError, match="'final' repeats 'answer'"):
        read(records, name, rename={"final": "answer"})


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_an_id_that_is_meant_as_a_template_is_never_metadata(read, name):
    assert read([{"env": "zoo", "id": "add", "a": 1}], name, zoo) == [add(1)]
    assert read([{"template": "add", "id": "x", "a": 1}], name, zoo)[0].columns == {"id": "x"}
    for ids in (["add", "other"], ["ad"], ["subtract", "subtract"]):
        with pytest.raises(ValueError, match=f"unknown template '{ids[-1]}'"):
            read([{"id": id, "a": a} for a, id in enumerate(ids)], name, zoo)


@pytest.mark.parametrize(
    ("record", "args"),
    [
        ({"text": " a\r\n#N/A "}, {"text": " a\r\n#N/A "}),
        ({"text": ""}, {"text": ""}),
        ({"text": 42}, {"text": "42"}),
        ({"text": None, "count": "", "size": "", "day": None}, {}),
        ({"limit": None}, {"limit": None}),
        ({"count": 3.0, "ratio": 3.0}, {"count": 3, "ratio": 3.0}),
        ({"count": "1,200", "ratio": "1.234"}, {"count": 1200, "ratio": 1.234}),
        ({"count": 2**62 + 1}, {"count": 2**62 + 1}),
        ({"flag": 1, "size": 3.0}, {"flag": True, "size": 3}),
        ({"either": "7", "bare": "7"}, {"either": "7", "bare": "7"}),
        ({"hinted": "7"}, {"hinted": "7"}),
        ({"either": 7, "bare": [7]}, {"either": 7, "bare": [7]}),
        ({"items": "[1]", "day": "31/01/2024"}, {"items": [1], "day": "2024-01-31"}),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_value_is_fitted_to_its_argument(read, name, record, args):
    [task] = read([{"template": "typed", **record}], name, zoo)
    assert repr(task.args) == repr(args)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": 1.5}, "takes text"),
        ({"text": True}, "takes text"),
        ({"text": ["a"]}, "takes text"),
        ({"count": 1.5}, "JSON integer"),
        ({"count": 1e17}, "JSON integer"),
        ({"count": True}, "JSON integer"),
        ({"flag": 2}, "true or false"),
        ({"day": 1706659200000}, "takes a date"),
        ({"ratio": float("nan")}, "NaN"),
        ({"bare": b"\xff"}, "leave its column out"),
    ],
)
def test_a_doubtful_value_is_refused_with_its_row(read, record, message):
    empty = dict.fromkeys(record)
    with pytest.raises(ValueError, match=rf"a\.parquet:2: {next(iter(record))} is .*{message}"):
        read([{"template": "typed", **it} for it in (empty, record)], "a.parquet", zoo)


def test_parquets_own_types_give_what_python_would(read):
    moment = datetime(2024, 1, 31, 13, tzinfo=UTC)
    table = pyarrow.table(
        {
            "template": pyarrow.array(["typed"]).dictionary_encode(),
            "ratio": pyarrow.array([0.1], pyarrow.float32()),
            "day": [datetime(2024, 1, 31)],  # noqa: DTZ001
            "moment": pyarrow.array([moment], pyarrow.timestamp("ns", "UTC")),
            "price": [Decimal("1.50")],
            "table": pyarrow.array([[("a", 1)]], pyarrow.map_(pyarrow.string(), pyarrow.int8())),
            "level": [2],
            "image": [b"\x89PNG"],
        }
    )
    [task] = read(table, "a.parquet", zoo, rename={"image": None})
    expected = typed(ratio=0.1, day=date(2024, 1, 31), moment=moment, price=Decimal("1.50"), table={"a": 1})
    assert (task.args, task.slug, task.columns) == (expected.args, expected.slug, {"level": 2})


def test_a_32_bit_float_keeps_its_meaning_wherever_it_is(read):
    single = pyarrow.float32()
    nested = pyarrow.struct([("a", pyarrow.list_(single)), ("b", pyarrow.map_(pyarrow.string(), single))])
    table = pyarrow.table(
        {
            "template": ["typed"],
            "count": pyarrow.array([2**30], pyarrow.float64()).cast(single),
            "bare": pyarrow.array([{"a": [0.1, None], "b": [("c", 0.2)]}], nested),
        }
    )
    [task] = read(table, "a.parquet", zoo)
    assert task.args == {"count": 2**30, "bare": {"a": [0.1, None], "b": {"c": 0.2}}}


def test_one_comma_does_not_multiply_a_column_in_silence(read, caplog):
    records = [{"template": "typed", "ratio": it} for it in ("3.375", "1,2")]
    with pytest.raises(ValueError, match=r"could be 3375 or 3\.375"):
        read(records, env=zoo)
    assert read(records, "a.csv", zoo)[0].args == {"ratio": 3375} and "decimal comma" in caplog.text


def test_a_misspelt_name_to_rename_to_is_refused(read):
    with pytest.raises(ValueError, match="did you mean 'answer'"):
        read([{"question": "q", "answer": "long", "solution": "a"}], rename={"solution": "anwser"})


def test_stray_quotes_in_a_tsv_join_no_rows(tmp_path):
    (path := tmp_path / "a.tsv").write_text('question\tanswer\n"Who\ta\nWhat\tb\nIs it 12"\tc\n')
    assert list(Taskset.from_file(path, env=quiz)) == [
        ask('"Who', "a"),
        ask("What", "b"),
        ask('Is it 12"', "c"),
    ]


def test_records_may_differ_in_their_keys_and_templates(read):
    records = [{"template": "add", "a": 1}, {"text": "x", "template": "typed", "a": None}]
    assert read(records, env=zoo) == [add(1), typed("x")]
    with pytest.raises(ValueError, match=r"a\.jsonl:2: .*it is null, and add\(\) needs a value for 'a'"):
        read([records[0], {"template": "add", "a": None}], env=zoo)
    with pytest.raises(ValueError, match=r"a\.jsonl:2: add\(\): missing argument 'a'"):
        read([records[0], {"template": "add", "b": 2}], env=zoo)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_what_came_along_from_a_spreadsheet_is_pointed_out(read, caplog, name):
    lines = [("q", "a ", 1), ("", None, None), ("r", "a\xa0b", 2), ("Total", "", 3)]
    records = [dict(zip(("question", "answer", "points"), line, strict=True)) for line in lines]
    assert read(records[:3], name) == [ask(*lines[0]), ask(*lines[2])]
    for words in (":1: answer has spaces", ":2: this record is empty", ":3: answer has a no-break space"):
        assert words in caplog.text
    with pytest.raises(ValueError, match=":4: this line is a total"):
        read(records, name)


def test_a_column_called_tasks_wraps_no_rows(read):
    records = [{"question": question, "answer": "a", "tasks": []} for question in "pq"]
    assert [task.slug for task in read(records)] == [ask("p", "a").slug, ask("q", "a").slug]


def test_parquet_may_hold_gyms(read):
    row = {"prompt": "Go.", "gym": {"location": "local", "image_or_build_context": "i"}, "evaluate": "grade"}
    assert read([row], "a.parquet", None) == [Task(**row)]


@pytest.mark.parametrize(("name", "message"), [("a.parquet", "as Parquet"), ("a.jsonl.gz", "whole gzip")])
def test_a_file_that_was_cut_short_is_refused(save, name, message):
    path = save(RECORDS, name)
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(ValueError, match=message):
        Taskset.from_file(path, env=quiz)


def test_without_pyarrow_the_extra_is_named(save, monkeypatch):
    path = save(RECORDS, "a.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ValueError, match=r"needs pyarrow; .*pip install .*'pyarrow>="):
        Taskset.from_file(path, env=quiz)


def test_a_folder_finds_its_data_set(save, write, tmp_path):
    write("env.py", ENV)
    save(RECORDS, "tasks.parquet")
    assert list(Taskset.from_file(tmp_path)) == EXPECTED
    save(RECORDS[:1], "tasks.csv")
    assert list(Taskset.from_file(tmp_path)) == EXPECTED[:1]


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (["task", "list", "-q"], "7\n"),
        (["task", "start", "7", "--source"], "2+2\n"),
        (["task", "grade", "7", "--answer", "4", "--source"], "1.0\n"),
        (["check"], "1 task: 1 ok"),
    ],
)
def test_each_command_reads_a_renamed_data_set(save, write, command, output):
    write("env.py", ENV)
    path = save([{"id": 7, "problem": "2+2", "answer": 4}], "a.parquet")
    result = hud(*command, path, "--rename", "problem=question", "--rename", "id=slug")
    assert result.returncode == 0 and output in result.stdout, result.stderr


async def test_a_server_gives_records_their_types(save, write):
    path = save(RECORDS, "a.jsonl.gz")
    async with server_process(write("elsewhere/env.py", ENV)) as server:
        result = hud("task", "list", path, "-q", "--url", server.url)
    assert result.stdout.split() == [task.slug for task in EXPECTED], result.stderr


def test_a_shuffle_follows_its_seed_and_a_resumed_job_keeps_it(save, write, tmp_path):
    write("env.py", ENV)
    records = [{"problem": f"q{n}", "answer": "a"} for n in range(40)]

    def evaluate(*flags):
        flags = ("--rename", "problem=question", "--limit", "5", "--runtime", "inline", "--json", *flags)
        return report(hud("eval", save(records, "a.jsonl.gz"), "null", *flags))

    def slugs(job):
        return [run["slug"] for run in job["runs"]]

    job = evaluate("--shuffle", "--seed", "1")
    in_order = [ask(record["problem"], "a").slug for record in records]
    assert len(set(slugs(job)) & set(in_order)) == 5 and slugs(job) != sorted(slugs(job), key=in_order.index)
    records.reverse()
    assert slugs(evaluate("--shuffle", "--seed", "1")) == slugs(job) != slugs(evaluate("--shuffle"))

    (tmp_path / "a.jsonl.gz").unlink()
    query(tmp_path / job["path"], "DELETE FROM attempts WHERE slot % 2")
    resumed = report(hud("resume", job["path"], "--json"))
    assert slugs(resumed) == slugs(job) and resumed["runs"][1]["trace_id"] != job["runs"][1]["trace_id"]
    assert "--shuffle" in refusal(hud("check", tmp_path, "--seed", "1"))


async def test_listing_reports_a_wrong_argument_in_whole_rows(save, write):
    path = save([{"env": "quiz", "id": "ask", "args": {"question": "q", "anser": "a"}}])
    assert hud("task", "list", path).returncode == 0, "with no environment, there is nothing to check against"
    write("env.py", "import only_in_its_image")
    assert (listed := hud("task", "list", path)).returncode == 0 and "not checked" in listed.stderr
    async with server_process(write("env.py", ENV)) as server:
        for flags in ([], ["--url", server.url]):
            assert "a.jsonl:1: ask(): unknown argument 'anser'" in refusal(hud("task", "list", path, *flags))
