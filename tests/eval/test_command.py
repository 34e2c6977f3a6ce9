"""`hud eval`."""

import json
import os
import signal
import subprocess

import pytest

from tests.support.programs import HUD, hud, server_process

ENV = """
    from hud import Environment
    env = Environment("sums")
    print("noise from the import")

    @env.template()
    async def add(a: int, b: int = 1):
        answer = yield f"{a}+{b}"
        print("noise from the grader \\x1b[2J")
        if a >= 6:
            raise KeyError("no such case")
        yield answer == str(a + b) and a < 2

    tasks = [add(a) for a in range(8)]
"""
AGENTS = """
    import asyncio, os
    from hud.agents import Agent

    class Adder(Agent):
        async def __call__(self, run):
            print("noise from the agent")
            os.system("echo noise from its child")
            run.trace.content = str(sum(map(int, run.prompt_text.split("+"))))

    class Introducer(Agent):
        async def __call__(self, run):
            run.trace.content = self.config.model

    async def stalls(run):
        run.trace.content = "1"
        if run.args["a"] >= 3:
            await asyncio.Event().wait()
"""


@pytest.fixture
def evaluate(write, tmp_path):
    write("env.py", ENV)
    write("agents.py", AGENTS)
    return lambda *arguments, **options: hud("eval", *arguments, cwd=tmp_path, **options)


def rewards(result):
    return [run["reward"] for run in json.loads(result.stdout)["runs"]]


@pytest.mark.parametrize("runtime", ["local", "inline"])
def test_json_is_all_that_stdout_holds_and_ungraded_runs_exit_1(evaluate, runtime):
    result = evaluate("env.py", "agents.py:Adder", "--json", "--runtime", runtime, "--all", "--full", "--yes")
    job = json.loads(result.stdout)
    assert result.returncode == 1 and rewards(result) == [1, 1, 0, 0, 0, 0, None, None]
    assert (job["status"], job["total"], job["graded"], job["errors"]) == ("completed", 8, 6, 2)
    assert (
        job["reward"] == job["pass_at_k"]["1"] == pytest.approx(1 / 3)
        and job["reward_errors_as_zero"] == 0.25
    )
    assert job["ci95"][0] < job["reward"] < job["ci95"][1] and job["job_id"]
    last = job["runs"][-1]
    assert last["answer"] == "8" and last["slug"].startswith("add-") and last["trace_id"] and last["group_id"]
    expected = {"phase": "grade", "fault": "environment", "type": "KeyError", "message": "'no such case'"}
    assert expected.items() <= last["error"].items()


def test_the_text_report_groups_errors_and_keeps_escapes_from_the_terminal(evaluate):
    text = evaluate("env.py", "agents.py:Adder").stdout
    assert "reward 0.333 over 6 graded, 0.250 with errors as zero, 2 errors" in text
    assert "2 runs" in text and 'raise KeyError("no such case")' in text
    assert "noise from the grader \\x1b[2J" in text and "\x1b" not in text


def test_rows_are_chosen_and_repeated(evaluate):
    result = evaluate(
        ".", "agents.py:Adder", "--task-ids", "add-e4ad4daa, 3,4", "--limit", 2, "--group", 2, "--json"
    )
    assert result.returncode == 0 and rewards(result) == [1, 1, 0, 0]


def test_the_agent_is_configured_and_bounded(evaluate):
    result = evaluate("env.py", "agents.py:Introducer", "--limit", 1, "-m", "1", "--json")
    assert rewards(result) == [1]
    result = evaluate("env.py", "agents.py:stalls", "--task-ids", 3, "--agent-timeout", 0.1, "--json")
    assert rewards(result) == [0] and json.loads(result.stdout)["runs"][0]["stop_reason"] == "timeout"


def test_a_data_file_is_served_from_the_env_beside_it_and_nothing_else_runs(evaluate, write):
    row = '{"env": "sums", "id": "add", "args": {"a": "1"}}'
    write("other.py", "import pathlib; pathlib.Path('ran').touch()  # Environment(")
    folder = write("rows.jsonl", row).parent
    write("data/rows.json", f"[{row}]")
    assert rewards(evaluate("rows.jsonl", "agents.py:Adder", "--json")) == [1]
    assert rewards(evaluate("data/rows.json", "agents.py:Adder", "--json", "--env", "env.py")) == [1]
    assert "--env" in evaluate("data/rows.json", "null").stderr and not (folder / "ran").exists()


def test_a_tasks_file_may_import_its_templates(evaluate, write):
    write("tasks.py", "from env import add\ntasks = [add(0, 5)]")
    assert rewards(evaluate("tasks.py", "agents.py:Adder", "--json")) == [1]


async def test_a_running_server_is_used_with_its_token(evaluate, tmp_path):
    token = {"HUD_TOKEN": "t"}
    async with server_process(tmp_path / "env.py", env=token) as server:
        result = evaluate(
            "env.py", "agents.py:Adder", "--runtime", server.url, "--limit", 3, "--json", env=token
        )
    assert rewards(result) == [1, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["evn.py", "null"], "no such file or folder: evn.py; did you mean 'env.py'?"),
        (["broken.py", "null"], "No module named 'not_installed'\n  File"),
        (["agents.py", "null"], "has no tasks"),
        (["env.py", "nul"], "FILE.py:NAME"),
        (["env.py", "agents.py:Addr"], "did you mean 'Adder'"),
        (["env.py", "null", "-c", "modle=x"], "did you mean 'model'"),
        (["env.py", "null", "--task-ids", "99"], "no task '99'"),
        (["env.py", "null", "--runtime", "modal"], "'modal'"),
        (["env.py", "null", "--group", "0"], "--group"),
        (["env.py", "null", "--gateway"], "hosted service"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_exits_2_with_one_message(evaluate, write, arguments, words):
    write("broken.py", "import not_installed")
    result = evaluate(*arguments, "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr and "Traceback" not in result.stderr


def test_every_misspelt_row_is_refused_before_any_runs(evaluate, write):
    write(
        "rows.jsonl",
        """
        {"env": "sums", "id": "add", "args": {"a": 1}}
        {"env": "sum", "id": "add", "args": {"a": 2}}
        {"env": "sums", "id": "ad"}
        {"env": "sums", "id": "add", "args": {"a": 1, "bb": 2}}
        {"env": "sums", "id": "add", "args": {"a": "abc"}}
        """,
    )
    result = evaluate("rows.jsonl", "agents.py:Adder")
    assert result.returncode == 2 and "noise from the agent" not in result.stderr
    problems = [
        line.partition("rows.jsonl:")[2] for line in result.stderr.splitlines() if "rows.jsonl" in line
    ]
    for problem, start, words in zip(problems, "2345", ["'sums'?", "'add'?", "'b'?", "'abc'"], strict=True):
        assert problem.startswith(start) and words in problem


def test_an_interrupt_summarises_what_had_ended_and_exits_130(evaluate, tmp_path):
    command = [*HUD, "eval", "env.py", "agents.py:stalls", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, process_group=0, **pipes) as host:
        next(line for line in host.stderr if line.startswith("[3/8]"))
        os.killpg(host.pid, signal.SIGINT)
        job = json.loads(host.communicate()[0])
    assert host.returncode == 130 and (job["status"], job["graded"], job["errors"]) == ("interrupted", 3, 0)


def test_a_key_that_an_error_echoes_is_not_printed(evaluate, write):
    write(
        "leaky.py", "import os\nasync def agent(run): raise ValueError('bad key ' + os.environ['MY_API_KEY'])"
    )
    result = evaluate("env.py", "leaky.py:agent", "--limit", 1, env={"MY_API_KEY": "sk-hunter2"})
    assert "bad key [redacted:MY_API_KEY]" in result.stdout and "hunter2" not in result.stdout + result.stderr


def test_an_interrupt_does_not_wait_for_an_agents_thread(evaluate, write, tmp_path):
    write(
        "slow.py",
        "import asyncio, time\nasync def agent(run): print('in'); await asyncio.to_thread(time.sleep, 999)",
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [HUD[0], "-u", *HUD[1:], "eval", "env.py", "slow.py:agent", "--limit", "1", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as host:
        next(line for line in host.stderr if line == "in\n")
        host.send_signal(signal.SIGINT)
        assert json.loads(host.communicate()[0])["status"] == "interrupted" and host.returncode == 130


def test_a_key_in_the_hosts_environment_reaches_no_output(evaluate):
    result = evaluate("env.py", "agents.py:Adder", "--json", "-v", env={"OPENAI_API_KEY": "sk-hunter2"})
    assert "noise from the grader" in result.stderr and "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize("flags", [["-m", "a", "-m", "b"], ["-c", "model=a", "-m", "b"]])
def test_two_models_are_refused(evaluate, flags):
    result = evaluate("env.py", "agents.py:Introducer", *flags)
    assert result.returncode == 2 and "both a and b" in result.stderr


def test_another_repeated_option_gets_a_warning(evaluate):
    flags = "--task-ids 0 --task-ids 1 -m a -m a -c timeout_seconds=50 -c timeout_seconds=60 --json -vv"
    result = evaluate("env.py", "agents.py:Introducer", *flags.split())
    assert [run["answer"] for run in json.loads(result.stdout)["runs"]] == ["a"]
    assert "--task-ids is given 2 times" in result.stderr and result.stderr.count("is given") == 1
    assert "timeout_seconds is set more than once" in result.stderr
