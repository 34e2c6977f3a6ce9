"""`hud jobs JOB --tasks`."""

import shutil
from pathlib import Path

import pytest

from hud import Task, Taskset
from tests.jobs.support import EACH_ITS_OWN, host, query, refusal, report, rows
from tests.support.programs import HUD, hud
from tests.support.results import Terminal
from tests.support.sums import adder

CAUSE = "KeyError in grade (environment), after the agent: 'no such case'"


@pytest.fixture
def job(cli):
    """Three tasks of two rollouts. The second can't be graded, and the third scores a third."""
    flags = ("--runtime", "inline", "--limit", 3, "--group", 2, "--json")
    return report(cli("eval", "env.py", "agents.py:Adder", *flags, env={"BROKEN": "1"}), 1)


def test_a_pipe_gets_a_line_for_each_rollout_whose_trace_opens(job):
    query(Path(job["path"]), "DROP TABLE steps")  # So that reading any would fail.
    result = hud("jobs", "latest", "--tasks")
    tasks = [("1.000", "2/2", "1.000"), ("-", "0/2", "-"), ("0.333", "2/2", "0.333")]
    ends = [("1.000", ""), ("ungraded", CAUSE), ("0.333", "")]
    assert [line.split("\t") for line in result.stdout.splitlines()] == [
        [run["slug"], *tasks[index // 2], run["trace_id"], *ends[index // 2]]
        for index, run in enumerate(job["runs"])
    ]
    assert (result.returncode, result.stderr) == (0, "")


def test_a_terminal_gets_each_task_above_its_rollouts_and_a_command_that_works(job):
    with Terminal(*HUD, "jobs", "latest", "--tasks", columns=160) as terminal:
        assert terminal.finish() == 0
    first, _, broken, *_ = job["runs"]
    assert (
        terminal.screen[0]
        == f"{first['slug']}: reward 1.000 over 2 graded, 1.000 with errors as zero, 0 errors"
    )
    assert terminal.screen[3].startswith(f"{broken['slug']}: no reward: 0 of 2 graded")
    assert terminal.screen[4] == f"  {broken['trace_id']}  ungraded  {CAUSE}"
    command = terminal.screen[-1].partition(": hud ")[2].replace("TRACE", broken["trace_id"])
    assert hud(*command.split()).stdout.startswith(f"{broken['slug']}: ungraded")


def test_a_mean_leaves_out_the_ungraded_and_json_gains_one_key(job):
    query(Path(job["path"]), "UPDATE attempts SET reward = 0.5 WHERE slot = 2")
    assert hud("jobs", "latest", "--tasks").stdout.splitlines()[3].split("\t")[1:4] == [
        "0.500",
        "1/2",
        "0.250",
    ]
    result = report(hud("jobs", "latest", "--tasks", "--json"))
    task = result.pop("by_task")[job["runs"][3]["slug"]]
    assert result == report(hud("jobs", "latest", "--json"))
    assert [task[key] for key in ("reward", "graded", "errors", "reward_errors_as_zero")] == [0.5, 1, 1, 0.25]
    run = task["runs"][1]
    assert (run["trace_id"], run["reward"], run["error"]["fault"]) == (
        job["runs"][3]["trace_id"],
        None,
        "environment",
    )


def test_an_older_releases_job_is_listed_with_a_note_of_what_it_lacks(tmp_path):
    result = hud("jobs", shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "old"), "--tasks")
    assert [line.split("\t")[5] for line in result.stdout.splitlines()] == ["1.000", "0.500", "ungraded"]
    assert "1 rollout with no result (the job is interrupted)" in result.stderr


async def test_an_agents_error_stays_on_its_line_beside_its_grade():
    async def agent(run):
        raise ValueError("a\tb\nc\x1b[2J" + "x" * 500)

    await Taskset("t", [Task(env="sums", id="add", args={"a": 1})]).run(agent, EACH_ITS_OWN, store=True)
    (line,) = hud("jobs", "latest", "--tasks").stdout.splitlines()
    reward, note = line.split("\t")[5:]
    assert (
        reward == "0.000"
        and note.startswith(r"ValueError in agent (agent): a b c\x1b[2J")
        and len(note) < 150
    )


async def test_a_reader_that_leaves_early_causes_no_message(tmp_path):
    await rows(1).run(adder, EACH_ITS_OWN, store=True)
    with host("jobs", "latest", "--tasks", cwd=tmp_path) as process:
        process.stdout.close()
        assert process.stderr.read() == ""


@pytest.mark.parametrize("arguments", [(), ("compare",), ("compare", "a", "b")])
def test_it_needs_one_job(arguments):
    assert "hud jobs JOB --tasks" in refusal(hud("jobs", *arguments, "--tasks"))
