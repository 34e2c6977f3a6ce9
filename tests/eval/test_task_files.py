import json
import os
import sys

import pytest

from hud import Task, Taskset

ROWS = [
    {"env": "e", "id": "t", "args": {"text": "a\u2028b\x85é", "none": None}},
    {"env": "e", "id": "t", "slug": "second", "columns": {"level": 2}},
]
EXPECTED = [Task.model_validate(row) for row in ROWS]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
JSONL = "\n".join(LINES) + "\n"


@pytest.fixture(autouse=True)
def _restore_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", JSONL.encode()),
        ("a.jsonl", JSONL.encode("utf-8-sig")),
        ("a.jsonl", b"".join((line + "\n").encode("utf-8-sig") for line in LINES)),
        ("a.jsonl", JSONL.encode("utf-16")),
        ("a.jsonl", JSONL.encode("utf-16-be")),
        ("a.jsonl", JSONL.replace("\n", "\r\n").encode()),
        ("a.jsonl", ("\n  \n" + JSONL.replace("\n", "\n\n")).encode()),
        ("a.jsonl", json.dumps(ROWS).encode()),
        ("A.JSON", json.dumps(ROWS, indent=2).encode()),
        ("a.json", JSONL.encode()),
        ("a.json", f"```json\n{JSONL}```\n".encode()),
        ("a.json", json.dumps({"name": "tasks", "notes": [1], "tasks": ROWS}).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_however_it_was_saved_the_rows_are_the_same(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert list(Taskset.from_file(tmp_path / name)) == EXPECTED


@pytest.mark.parametrize("name", ["out.json", "out.jsonl"])
def test_rows_survive_a_round_trip(tmp_path, name):
    rows = [*EXPECTED, Task(env="e", id="v", runtime_config={"image": "i"}, verifier=EXPECTED[1])]
    assert list(Taskset.from_file(Taskset("t", rows).to_file(tmp_path / name))) == rows


@pytest.mark.parametrize(
    ("third", "message"),
    [
        ('{"env": "e", "id": }', r"tasks\.jsonl:3: bad JSON"),
        ('{"env": "e", "id": "x"', r"tasks\.jsonl:3: bad JSON"),
        ('{"env": "e", "id": "x", "args": {"a": NaN}}', r"tasks\.jsonl:3: .*NaN"),
        ('{"env": "e", "id": "x", "id": "y"}', r"tasks\.jsonl:3: .*'id' is given twice"),
        (LINES[0], r"tasks\.jsonl:3: .*repeats .*tasks\.jsonl:1"),
        ('{"env": "e", "id": "x", "arg": {}}', r"tasks\.jsonl:3: unknown key 'arg'; did you mean 'args'"),
        ('{"env": "e", "id": "x", "runtime_config": {"limit": {}}}', r"jsonl:3: .*did you mean 'limits'"),
        ('{"env": "e"}', r"tasks\.jsonl:3: id: Field required"),
        ('{"env": "e", "id": "x", "args": {"a": 1e999}}', r"tasks\.jsonl:3: .*too large"),
        ('{"env": "e", "id": "x",}', r"tasks\.jsonl:3: .*no comma after the last"),
        ("// a note", r"tasks\.jsonl:3: .*no comments"),
        ("{'env': 'e'}", r"tasks\.jsonl:3: .*double quotes"),
        ("7", r"tasks\.jsonl:3: a row is an object"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(write, third, message):
    with pytest.raises(ValueError, match=message):
        Taskset.from_file(write("tasks.jsonl", f'{JSONL}{third}\n{{"env": "e", "id": "last"}}\n'))


def test_a_row_in_an_array_has_its_line_too(write):
    with pytest.raises(ValueError, match=r"tasks\.json:4: unknown key 'ev'"):
        Taskset.from_file(write("tasks.json", f'{{"tasks":\n[\n{LINES[0]},\n{{"ev": "e"}}]}}'))


@pytest.mark.parametrize("value", ["NaN", '{"a": 1, "a": 2}'])
def test_a_bad_value_deep_in_an_array_has_its_own_line(write, value):
    with pytest.raises(ValueError, match=r"tasks\.json:4: bad JSON at column 7"):
        Taskset.from_file(write("tasks.json", f'[\n{LINES[0]},\n{{"args":\n{{"x": {value}}}}}]'))


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("last", "message"), [("k99999", "'k99999' is given twice"), ("k", "2,000 different")]
)
def test_an_object_with_very_many_keys_is_refused_without_a_long_wait(write, last, message):
    members = ", ".join(f'"{key}": 1' for key in [*(f"k{n}" for n in range(100_000)), last])
    with pytest.raises(ValueError, match=rf"tasks\.jsonl:1: .*{message}"):
        Taskset.from_file(write("tasks.jsonl", f"{{{members}}}"))


@pytest.mark.parametrize("name", ["tasks.jsonl", "tasks.csv"])
def test_an_enormous_line_is_refused(write, name):
    os.truncate(path := write(name, JSONL), 10**9)
    with pytest.raises(ValueError, match=f"{name}:3: this line is longer than 256 MiB"):
        Taskset.from_file(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_has_no_rows(tmp_path, encoding):
    (path := tmp_path / "a.jsonl").write_bytes("".encode(encoding))
    assert len(Taskset.from_file(path)) == 0


def test_json_that_is_not_unicode_is_refused_until_its_encoding_is_named(tmp_path):
    (path := tmp_path / "a.json").write_bytes('\n{"env": "e", "id": "é"}'.encode("cp1252"))
    with pytest.raises(ValueError, match=r"a\.json:2: this is not UTF-8; .*--encoding"):
        Taskset.from_file(path)
    assert list(Taskset.from_file(path, encoding="cp1252").tasks) == ["é"]


def test_rows_whose_hashes_meet_by_chance_are_both_kept(write):
    def read(*numbers):
        lines = (json.dumps({"env": "e", "id": "t", "args": {"a": a}}) for a in numbers)
        return {task.args["a"]: task.slug for task in Taskset.from_file(write("a.jsonl", "\n".join(lines)))}

    one, other = 14978, 83503
    assert read(one)[one] == read(other)[other]
    assert read(one, other) == read(other, one) and len(set(read(one, other).values())) == 2
    for again, line in [(one, 1), (other, 2)]:
        with pytest.raises(ValueError, match=rf"a\.jsonl:3: .*repeats .*a\.jsonl:{line}"):
            read(one, other, again)


DECLARATIONS = "from hud import Task, Taskset\nrow = lambda id: Task(env='e', id=id)\n"


def test_a_python_file_gives_only_its_tasks(write):
    path = write("rows.py", DECLARATIONS + "tasks = [row('a')]\nheldout = [row('b')]")
    assert list(Taskset.from_file(path).tasks) == ["a"]


def test_without_tasks_it_gives_every_row_and_says_from_where(write, caplog):
    text = (
        "easy = [row('a'), row('b')]\nfor last in easy: pass\none = row('c')\nmore = Taskset('m', [row('d')])"
    )
    assert list(Taskset.from_module(write("rows.py", DECLARATIONS + text)).tasks) == ["a", "b", "c", "d"]
    assert "rows.py: easy" in caplog.text and "rows.py: more" in caplog.text


def test_a_folder_counts_an_imported_list_once(write, tmp_path):
    write("env.py", DECLARATIONS + "tasks = [row('a')]")
    write("tasks.py", "from env import row, tasks\ntasks = tasks + [row('b')]")
    assert list(Taskset.from_module(tmp_path).tasks) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("tasks = [row]", r"tasks\[0\] is .*call a template"), ("tasks = [row('a')] * 2", "repeats")],
)
def test_a_bad_list_is_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        Taskset.from_file(write("rows.py", DECLARATIONS + text))
