"""Rows from CSV and TSV."""

import csv
import io
import re
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from hud import Environment, Taskset
from hud.eval.task_files import read_rows

quiz_env, zoo = Environment("quiz"), Environment("zoo")


@quiz_env.template()
async def quiz(question: str, expected_answer: str, weight: float = 1.0):
    yield question


class Colour(Enum):
    RED = "red"


class Point(BaseModel):
    x: int


@zoo.template()
async def typed(
    text: str | None = None,
    count: int = 0,
    ratio: float = 0.0,
    flag: bool = False,
    day: date | None = None,
    moment: datetime | None = None,
    price: Decimal | None = None,
    size: Literal["S", "L", 3] = "S",
    colour: Colour | None = None,
    items: list[int] | None = None,
    point: Point | None = None,
    either: int | str = 0,
    bare=None,
    hinted=3,
):
    yield text


@zoo.template()
async def add(a: int, b: int = 1):
    yield a


@zoo.template()
async def fetch(id: str):
    yield id


EXPECTED = [quiz("Où, Zoë?", "007", 1.5), quiz('Say "hi"\ntwice', "hi")]
CLEAN = 'question,expected_answer,weight\n"Où, Zoë?",007,1.5\n"Say ""hi""\ntwice",hi,\n'
SEMICOLONS = 'question;expected_answer;weight\nOù, Zoë?;007;1,5\n"Say ""hi""\ntwice";hi;\n'


@pytest.fixture(autouse=True)
def _restore_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def read(tmp_path):
    def read(data, env=quiz_env, name="rows.csv", **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return read_rows(tmp_path / name, env=env, **options).tasks

    return read


@pytest.fixture
def column(read):
    """What one argument gets from these cells, in a file with semicolons."""

    def column(name, *cells, separator=";"):
        lines = [("slug", "template", name), *((f"s{n}", "typed", cell) for n, cell in enumerate(cells))]
        tasks = read("\n".join(map(separator.join, lines)), zoo)
        return [task.args[name] for task in tasks]

    return column


SAVED = {
    "clean": CLEAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "pipes": SEMICOLONS.replace(";", "|"),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "title": "Quiz; by us,,\nQuestion,of the day\n,,\n" + CLEAN,
    "title with a stray quote": '"Best" quiz\n' + CLEAN,
    "empty rows": CLEAN.replace("1.5\n", "1.5\n\n,,\n  \n") + ",,\n",
    "header's case": CLEAN.replace("question,expected_answer", "QUESTION , Expected Answer"),
    "spaces": CLEAN.replace('",007,', '" , 007, '),
    "empty column": CLEAN.replace("weight\n", "weight,\n").replace("1.5\n", "1.5,\n"),
    "short row": CLEAN.replace("hi,\n", "hi"),
    "row numbers": "," + CLEAN.replace('\n"O', '\n0,"O').replace('\n"S', '\n1,"S'),
    "code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_however_it_was_saved_the_rows_and_slugs_are_those_of_python(read, data):
    assert read(data) == read(data, name="ROWS.TSV") == EXPECTED


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\r"), min_size=1).filter(str.strip)


@settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(TEXT, TEXT, st.integers() | st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(",;\t"))
def test_what_the_csv_module_quotes_is_read_back(read, question, answer, weight, separator):
    file = io.StringIO()
    lines = [("question", "expected_answer", "weight"), (question, answer, weight), ("q", "a", 0.5)]
    csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(lines)
    task, expected = read(file.getvalue())[0], quiz(question, answer, weight)
    assert (task.args, task.slug) == (expected.args, expected.slug)


def test_a_cell_may_be_large_and_tsv_may_have_bare_quotes(read):
    text = f'question\texpected_answer\n"Hi" she said\t{"x" * 1_000_000}\n'
    assert read(text, name="a.tsv") == [quiz('"Hi" she said', "x" * 1_000_000)]


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        (
            "text",
            ["007", "1.50", "TRUE", "null", "1E5", '" a "', '"#N/A"'],
            ["007", "1.50", "TRUE", "null", "1E5", " a ", "#N/A"],
        ),
        (
            "count",
            ["12.0", "\u22124", "1 234", "1,234,567", "1e3", "9007199254740993"],
            [12, -4, 1234, 1234567, 1000, 2**53 + 1],
        ),
        ("ratio", ["2", "2.0", ".5", "0.125", "1.234", "1,234"], [2, 2.0, 0.5, 0.125, 1.234, 1234]),
        ("ratio", ["1.234", "1,234", "1.234,5"], [1234, 1.234, 1234.5]),
        ("ratio", ["9007199254740993", "9007199254740993.0"], [2**53 + 1] * 2),
        ("flag", ["TRUE", "no", "1", "FALSCH"], [True, False, True, False]),
        ("day", ["2024/1/2", "2 Jan 2024", "January 2, 2024", "2024-01-02 00:00"], [date(2024, 1, 2)] * 4),
        ("day", ["01/02/2024", "31.01.2024"], [date(2024, 2, 1), date(2024, 1, 31)]),
        ("day", ["01/02/2024", "1/31/2024"], [date(2024, 1, 2), date(2024, 1, 31)]),
        (
            "moment",
            ["1/31/2024 12:05 AM", "2024-01-31T13:00:00Z"],
            ["2024-01-31T00:05:00", datetime(2024, 1, 31, 13, tzinfo=UTC)],
        ),
        ("price", ["1.50"], [Decimal("1.50")]),
        ("size", ["l", "3"], ["L", 3]),
        ("colour", ["Red"], [Colour.RED]),
        ("items", ["[1, 2]"], [[1, 2]]),
        ("point", ['{"x": 1}'], [Point(x=1)]),
        ("either", ["7", "007", "x"], [7, "007", "x"]),
        ("bare", ["words"], ["words"]),
        ("hinted", ["4"], [4]),
    ],
)
def test_a_cell_gives_what_python_would(column, name, cells, values):
    assert repr(column(name, *cells)) == repr([typed(**{name: value}).args[name] for value in values])


def test_between_commas_a_point_is_a_decimal_point(column):
    assert column("ratio", "1.234", separator=",") == [1.234]


def test_in_a_column_of_whole_numbers_a_comma_separates_thousands(column):
    assert column("count", '"1,200"', separator=",") == column("count", "1,200") == [1200]
    assert column("count", '"1,000"', separator=",") == [1000]
    assert column("count", "1.000", "1.200") == [1000, 1200]


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("ratio", ["1.234"], r"could be 1234 or 1\.234; write 1234 or 1\.2340"),
        ("price", ["1.234"], "could be 1234 or"),
        ("count", ["1,000"], "could be 1000 or 1.000"),
        ("ratio", ["1,234", "1.5", "1,5"], "could be"),
        ("ratio", ["50%"], "takes a number"),
        ("ratio", ["NaN"], "takes a number"),
        ("ratio", ["1e999"], "too large"),
        ("count", ["2²"], "takes a number"),
        ("count", ["1.5"], "whole number"),
        ("count", ["1,200", "12,0"], "whole number"),
        ("count", ["1.23457E+11"], "dropped its last digits"),
        ("day", ["01/02/2024"], "write 2024-02-01 or 2024-01-02"),
        ("day", ["45322"], "written as in 2024-01-31"),
        ("day", ["31/01/24"], "written as in 2024-01-31"),
        ("day", ["2024-01-31 10:00"], "no time of day"),
        ("flag", ["maybe"], "true or false"),
        ("colour", ["rad"], "did you mean 'red'"),
        ("items", ["1, 2"], "as JSON"),
        ("items", ["1"], "JSON array"),
        ("bare", ["4"], "give the argument a type"),
        ("text", ["#REF!"], "formula"),
    ],
)
def test_a_doubtful_cell_is_refused_with_its_line_and_the_fix(column, name, cells, message):
    with pytest.raises(ValueError, match=rf"rows\.csv:2: {name} is .*{message}"):
        column(name, *cells)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("weight", "wieght"), ":1: unknown column 'wieght'; did you mean 'weight'"),
        ("Title\n\nqestion,expected_anser\nq,a", ":3: unknown column 'qestion'; did you mean 'question'"),
        (CLEAN.replace("weight", "slgu"), ":1: .*did you mean 'slug'"),
        (CLEAN.replace("weight", "Question"), ":1: the column 'Question' repeats 'question'"),
        (CLEAN.replace("weight", "template"), ":2: unknown template '1.5'.*called slug"),
        ("x,y\nz,w\n", ":1: no line names the columns.*question, expected_answer"),
        (CLEAN + "q,,2\n", ":5: .*missing argument 'expected_answer'"),
        (CLEAN + "q,a,2,3\n", ":5: '3' is in column 4, which has no heading"),
        (CLEAN + '"q,a,2\n', ":5: the quote .* is not closed"),
        (CLEAN + CLEAN, ":5: this line repeats the header"),
        (CLEAN + "q,a,2\nq,a,2\n", r":6: .*repeats .*rows\.csv:5"),
        (CLEAN + "q,a,2\nTotal,x,3.5\n", ":6: this line is a total"),
        (CLEAN + "q,a,x\nr,a,y\n", r":5: weight is 'x'.*\n.*:6: weight is 'y'"),
        (b"PK\x03\x04", ": this is a workbook"),
    ],
)
def test_a_bad_sheet_is_refused_with_its_line(read, text, message):
    with pytest.raises(ValueError, match=rf"rows\.csv{message}"):
        read(text)


def test_a_last_task_may_be_called_total(read):
    assert read(CLEAN + "total,x,9\n")[-1] == quiz("total", "x", 9)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Привет", "cp1251"), ("日本語", "shift_jis"), ("中文", "gbk"), ("café", "mac_roman")],
)
def test_another_code_page_gets_a_warning_until_it_is_named(read, caplog, word, encoding):
    data = f"question,expected_answer\n{word},a\n".encode(encoding)
    assert read(data, encoding=encoding) == [quiz(word, "a")] and not caplog.text
    [task] = read(data)
    assert re.search(
        rf"rows\.csv:2: .*Windows-1252: .*{re.escape(task.args['question'])}.*--encoding", caplog.text
    )


@pytest.mark.parametrize("text", ["5 €", "£3", "½", "Où", "naïve", "™", "\x1b[31mé\x1b[0m"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_short_file_is_not_taken_for_another_encoding(read, caplog, text, encoding):
    assert read(f"text\n{text}".encode(encoding), zoo) == [typed(text)]
    assert ("--encoding" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (b"\xef\xbb\xbftext\n\xe9", None, ":2: this is not UTF-8"),
        (b"text\n\x81\xe9", None, ":2: this is not UTF-8"),
        (b"text\n\xe9", "utf-8", ":2: this is not UTF-8"),
        (b"text\na", "hex", ": there is no encoding 'hex'"),
    ],
)
def test_bytes_that_do_not_fit_their_encoding_are_refused(read, data, encoding, message):
    with pytest.raises(ValueError, match=rf"rows\.csv{message}"):
        read(data, zoo, encoding=encoding)


def test_what_was_assumed_is_said(read, caplog):
    text = "question,expected_answer,Source Page,columns.weigh\nZoë,a,07,x\n"
    assert read(text.encode("cp1252"))[0].columns == {"source_page": "07", "weigh": "x"}
    assert "Windows-1252" in caplog.text and "source_page (no column fills weight)" in caplog.text


@pytest.mark.parametrize(
    ("cell", "value", "words"),
    [
        ("a ", "a", "were dropped"),
        ('"a "', "a ", "its quotes keep"),
        ("a\xa0b", "a\xa0b", "no-break space"),
        ("e\u0301", "e\u0301", "decomposed"),
    ],
)
def test_what_a_spreadsheet_hides_in_a_text_is_pointed_out(read, caplog, cell, value, words):
    assert read("question, expected_answer\nq, é") and not caplog.text
    assert read(f"question,expected_answer\nq,{cell}") == [quiz("q", value)]
    assert "rows.csv:2: expected_answer" in caplog.text and words in caplog.text


def test_a_row_may_have_every_field(read):
    [task] = read(
        'env\tid\tslug\targs\tquestion\tagent_config\nquiz\tquiz\t01\t{"expected_answer": " "}\tq\t{"x": 1}'
    )
    assert (task.slug, task.args, task.agent_config) == ("01", quiz("q", " ").args, {"x": 1})


def test_several_templates_share_a_sheet(read):
    assert read("template,a,text,id\nadd,1,,\ntyped,,1,\nfetch,,,1", zoo) == [add(1), typed("1"), fetch("1")]
    assert read("template,a,size\nadd,1,big", zoo)[0].columns == {"size": "big"}
    with pytest.raises(ValueError, match=r":2: add\(\): unknown argument 'text'"):
        read("template,a,text\nadd,1,x\ntyped,,x", zoo)
    with pytest.raises(ValueError, match=":2: unknown template 'ad'; did you mean 'add'"):
        read("template,a\nad,1", zoo)


def test_the_columns_choose_the_template_only_when_one_fits(read):
    assert read("a,b\n1,2", zoo) == [add(1, 2)]
    with pytest.raises(ValueError, match=r":2: say which .* column named template: typed, add, fetch"):
        read("a,text\n1,x", zoo)


ENV = """
    from hud import Environment
    env = Environment("zoo")

    @env.template()
    async def add(a: int, b: int = 1):
        yield a
"""


def test_the_types_come_from_the_env_beside_it_and_a_folder_finds_its_sheet(write, tmp_path):
    sheet = write("tasks.csv", "a\n1\n")
    with pytest.raises(ValueError, match=r"no env\.py beside"):
        Taskset.from_file(sheet)
    write("env.py", ENV)
    assert list(Taskset.from_file(sheet).tasks) == list(Taskset.from_file(tmp_path).tasks) == ["add-e4ad4daa"]
    write("tasks.json", "[]")
    with pytest.raises(ValueError, match=r"tasks\.csv and tasks\.json; name the one"):
        Taskset.from_file(tmp_path)
