"""`hud task`."""

import json
import sys

import pytest

from hud import Runtime, connect
from tests.support.programs import hud, original_python, server_process

ENV = """
    from hud import Environment
    env = Environment("sums")
    starts = []

    @env.template()
    async def add(a: int, b: int = 1):
        starts.append(a)
        answer = yield f"{a}+{b}"
        yield {"score": float(answer == str(a + b)), "info": {"starts": len(starts)}}

    @env.template()
    async def odd(fails: str = ""):
        print("noise")
        assert fails != "setup"
        yield [{"role": "system", "content": "Be \\x1b[2Jbrief."}, {"role": "user", "content": "Hi"}]
        yield {"score": 0.0, "isError": fails == "grade", "content": "no judge"}

    tasks = [add(1), add(2)]
"""


@pytest.fixture
def task(write, tmp_path):
    write("env.py", ENV)

    def task(*arguments, state="state", **options):
        return hud("task", *arguments, cwd=tmp_path, env={"XDG_STATE_HOME": str(tmp_path / state)}, **options)

    return task


@pytest.fixture(params=["ours", "original"])
async def url(request, task, tmp_path):
    python = sys.executable if request.param == "ours" else original_python()
    async with server_process(tmp_path / "env.py", python=python) as server:
        yield server.url


def test_tasks_are_listed(task):
    assert task("list").stdout.startswith('add-e4ad4daa\tadd\t{"a": 1}\n')
    listed = json.loads(task("--json", "list").stdout)
    assert listed[0] == {"slug": "add-e4ad4daa", "id": "add", "args": {"a": 1}}
    assert task("list", "-q", "-s", "env.py").stdout.split() == [entry["slug"] for entry in listed]


def test_without_a_server_each_step_has_a_fresh_process(task):
    assert task("start", "add-e4ad4daa").stdout == "1+1\n"
    assert task("start", "odd").stdout == "system: Be \\x1b[2Jbrief.\n\nuser: Hi\n"
    assert task("grade", "1", "--answer-file", "-", input="3").stdout == "1.0\n"
    assert json.loads(task("grade", "add", "-a", '{"a": 5}', "--answer", "3", "--json").stdout)["score"] == 0


async def test_a_grade_is_of_the_task_that_was_started(task, url):
    def grade(*arguments, **options):
        frame = json.loads(task("grade", *arguments, "-u", url, "--json", **options).stdout)
        return frame["score"], frame["info"]["starts"]

    assert task("start", "add", "-a", '{"a": 7}', "-u", url).stdout == "7+1\n"
    refused = task("grade", "odd", "--answer", "8", "-u", url)
    assert refused.returncode == 2 and "has not been started" in refused.stderr
    for _ in range(2):
        assert task("start", "add-e4ad4daa", "-s", ".", "-u", url).stdout == "1+1\n"
    assert "several such tasks" in task("grade", "add", "-u", url).stderr
    assert grade("add-e4ad4daa", "--answer", "2") == (1, 3)
    assert grade("add", "--answer", "8") == (1, 3)
    # Nothing is left parked, not even the start that was replaced.
    assert grade("add", "-a", '{"a": 3}', "--answer", "4") == (1, 4)
    session = json.loads(task("start", "add", "-a", '{"a": 4}', "-u", url, "--json").stdout)["session_id"]
    assert grade("add", "--answer", "5", "--session", session, state="elsewhere") == (1, 5)
    lost = task("grade", "add", "--answer", "5", "-u", url)
    assert (lost.returncode, lost.stdout) == (1, "") and "start it again" in lost.stderr


async def test_a_task_that_another_program_started_is_graded(task, url):
    async with connect(Runtime(url)) as client:
        await client.start_task("add", {"a": 9})
    assert task("list", "-u", url).stdout == "add\ta, b\nodd\tfails\n"
    assert task("grade", "add", "--answer", "10", "-u", url).stdout == "1.0\n"


@pytest.mark.parametrize(
    ("step", "fails", "words"),
    [("start", "setup", 'assert fails != "setup"'), ("grade", "grade", "no judge")],
)
def test_a_failure_is_never_printed_as_a_reward(task, step, fails, words):
    result = task(step, "odd", "-a", json.dumps({"fails": fails}))
    assert (result.returncode, result.stdout) == (1, "") and words in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["start", "ad"], "did you mean 'add'"),
        (["start", "add"], "2 tasks use 'add'; give --args, or name one: add-e4ad4daa"),
        (["start", "add", "-a", "a=1"], "JSON object"),
        (["start", "add", "-a", '{"a": "x"}'], "argument 'a' is 'x'"),
        (["start", "add", "-u", "tcp://127.0.0.1"], "needs a host and a port"),
        (["grade", "0", "--answer", "1", "--answer-file", "env.py"], "not both"),
        (["grade", "0", "--answer-file", "missing.txt"], "No such file"),
        (["list", "-s", "evn.py"], "did you mean 'env.py'"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_exits_2_with_one_message(task, arguments, words):
    result = task(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr and "Traceback" not in result.stderr


VERIFIED = """
    from hud import Environment
    env, judge = Environment("first"), Environment("judge")

    @env.template()
    async def say():
        yield {"score": 0, "said": (yield "Say 42.")}

    @judge.template()
    async def check():
        yield int((yield "")["said"]) == 42

    tasks = [say()]
    tasks[0].verifier = check()
"""


def test_a_rows_verifier_gives_the_reward_or_is_said_not_to_run(task, write):
    write("env.py", VERIFIED)
    assert [task("grade", "say", "--answer", it).stdout for it in ("42", "41")] == ["1.0\n", "0.0\n"]
    broken = task("grade", "say", "--answer", "many")
    assert (broken.returncode, broken.stdout) == (1, "") and "ValueError in verify" in broken.stderr
    alone = task("grade", "say", "--args", "{}", "--answer", "42")
    assert alone.stdout == "0.0\n" and "its verifier does not run" in alone.stderr
