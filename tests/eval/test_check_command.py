"""`hud check`, `hud init` and `hud version`."""

import json
import os
import pty
import shlex
import signal
import subprocess
from contextlib import suppress

import pytest

import hud as package
from tests.support.programs import HUD, hud, server_process
from tests.support.waiting import eventually

ENV = """
    import asyncio, pathlib
    from hud import Environment
    env = Environment("kinds")
    print("noise from the import")

    @env.template()
    async def case(kind: str, n: int = 0):
        if kind == "setup":
            raise KeyError("[bold]no such case\\x1b[2J")
        answer = yield "prompt"
        if kind == "hangs":
            pathlib.Path("hanging").touch()
            await asyncio.Event().wait()
        yield answer.strip() if kind == "assumes" else {"free": 0.25, "penalty": -1}.get(kind, 0)
        assert kind != "teardown"

    tasks = [case(kind) for kind in ["sound", "penalty", "free", "setup", "assumes", "teardown"]]
"""


@pytest.fixture
def check(write, tmp_path):
    write("env.py", ENV)
    return lambda *arguments, **options: hud("check", *arguments, cwd=tmp_path, **options)


def test_each_task_gets_a_verdict(check, tmp_path):
    result = check("--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1 and not (tmp_path / ".hud").exists()
    assert [report[key] for key in ("total", "ok", "broken", "free_reward")] == [6, 2, 3, 1]
    assert [
        (it["verdict"], it["reward"], it["error"] and it["error"]["phase"]) for it in report["tasks"]
    ] == [
        ("ok", 0, None),
        ("ok", -1, None),
        ("free_reward", 0.25, None),
        ("broken", None, "setup"),
        ("broken", None, "grade"),
        ("broken", 0, "teardown"),
    ]


def test_the_text_says_where_and_why(check):
    text = check("--runtime", "inline").stdout
    assert "\tenv.py: tasks[2]\tgives 0.25 for doing nothing\n" in text
    assert "answer.strip()" in text and "leaves None" in text and "\x1b" not in text
    assert text.endswith("6 tasks: 2 ok, 3 broken, 1 with reward for nothing\n")


def test_a_terminal_gets_a_table_with_the_users_text_as_written(check, tmp_path):
    ours, theirs = pty.openpty()
    command, env, shown = [*HUD, "check", "--task-ids", "3"], {**os.environ, "COLUMNS": "200"}, b""
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
    row = next(line for line in shown.decode().splitlines() if "breaks in setup" in line)
    assert b"Problem" in shown and "[bold]no such case" in row and "\t" not in row and b"\x1b[2J" not in shown


def test_a_small_reward_may_be_allowed(check):
    assert check("--limit", 3).returncode == 1
    assert check("--limit", 3, "--max-reward", 0.25).returncode == 0


def test_a_grader_that_hangs_is_broken(check, write):
    write("rows.csv", "kind\nhangs\n")
    [task] = json.loads(check("rows.csv", "--timeout", 0.3, "--json").stdout)["tasks"]
    assert (task["place"], task["verdict"], task["error"]["type"]) == ("rows.csv:2", "broken", "TimeoutError")


async def test_an_interrupt_reports_what_was_checked(check, write, tmp_path):
    write("rows.csv", "kind\nsound\nhangs\n")
    command = [*HUD, "check", "rows.csv", "--max-concurrent", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        await eventually((tmp_path / "hanging").exists)
        process.send_signal(signal.SIGINT)
        assert "1 ok, 0 broken, 0 with reward for nothing, 1 not checked" in process.communicate()[0]
    assert process.returncode == 130


def test_a_sheet_takes_its_types_from_the_env_that_is_named(check, write):
    write("data/rows.csv", "kind;n\nsound;1\n")
    assert check("data/rows.csv", "--env", "env.py").returncode == 0
    write("data/env.py", "import not_installed")
    result = check("data/rows.csv")
    assert result.returncode == 2 and "env.py failed to load: ModuleNotFoundError" in result.stderr


async def test_rows_are_checked_against_a_running_server_before_any_runs(check, write, tmp_path):
    write("data/good.csv", "Kind,N\nsound,1\n")
    write(
        "data/bad.jsonl",
        """
        {"env": "kinds", "id": "case", "args": {"kind": "hangs"}}
        {"env": "kind", "id": "case", "args": {"kind": "a"}}
        {"env": "kinds", "id": "cas"}
        {"env": "kinds", "id": "case", "args": {"knd": "a"}}
        {"env": "kinds", "id": "case", "args": {"kind": "a", "n": "abc"}}
        {"env": "kinds", "id": "case"}
        """,
    )
    token = {"HUD_TOKEN": "t"}
    async with server_process(tmp_path / "env.py", env=token, cwd=tmp_path) as server:
        assert check("data/good.csv", "--runtime", server.url, env=token).returncode == 0
        assert "set HUD_TOKEN" in check("data/good.csv", "--runtime", server.url).stderr
        result = check("data/bad.jsonl", "--runtime", server.url, env=token)
    assert result.returncode == 2 and not (tmp_path / "hanging").exists()
    words = ["'kinds'?", "'case'?", "'kind'?", "'abc'", "missing argument 'kind'"]
    for number, (line, word) in enumerate(zip(result.stderr.splitlines(), words, strict=True), 2):
        assert f"bad.jsonl:{number}: " in line and word in line


def test_a_new_project_runs_with_the_commands_that_are_printed(tmp_path):
    printed = hud("init", "my env", "--dir", "projects", cwd=tmp_path).stdout.partition("Next:\n")[2]
    (cd, folder), *commands = map(shlex.split, printed.splitlines())
    results = [hud(*arguments, cwd=tmp_path / folder) for _, *arguments in commands]
    assert cd == "cd" and [result.returncode for result in results] == [0, 0, 0]
    assert "strawberry" in results[0].stdout and "3 ok" in results[1].stdout
    assert json.loads(hud(*commands[2][1:], "--json", cwd=tmp_path / folder).stdout)["reward"] == 1


def test_init_overwrites_nothing(write, tmp_path):
    readme, agent = write("README.md", "mine"), write("agent.py", "mine")
    for arguments, words in [
        ([], "already has agent.py"),
        (["-f"], "--force"),
        (["x", "-t", "cua"], "'cua'"),
    ]:
        result = hud("init", *arguments, cwd=tmp_path)
        assert result.returncode == 2 and words in result.stderr
    assert "env.py" in json.loads(hud("init", "x", "--dry-run", "--json", cwd=tmp_path).stdout)["files"]
    assert sorted(tmp_path.iterdir()) == [readme, agent] and agent.read_text() == "mine"
    agent.unlink()
    assert hud("init", cwd=tmp_path).returncode == 0 and readme.read_text() == "mine"


def test_version_names_the_packages():
    version = json.loads(hud("version", "--json").stdout)
    assert version["version"] == version["packages"]["hud-eval"] == package.__version__
    assert hud("version").stdout.startswith(f"hud {package.__version__}\n")


@pytest.mark.parametrize(
    "name", ["check", "init", "version", "task", "task list", "task start", "task grade"]
)
def test_help_has_examples(name):
    assert f"Examples:\n    hud {name}" in hud(*name.split(), "--help").stdout
