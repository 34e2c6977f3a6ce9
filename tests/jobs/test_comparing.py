"""`hud jobs compare`: more than two jobs, and each job's model."""

import asyncio
import re
import shutil
from pathlib import Path

import pytest

from hud import Taskset
from hud.agents import InfrastructureError
from hud.agents.types import AgentStep
from tests.jobs.support import EACH_ITS_OWN, refusal, report, rows
from tests.support.models import KEY, ChatServer
from tests.support.programs import HUD, hud
from tests.support.results import Terminal
from tests.support.sums import adder


async def run_job(name, tasks, *, solves=(), loses=(), model=None):
    async def solver(run):
        run.record(AgentStep(model=model))
        if run.args["a"] in loses:
            raise InfrastructureError("down")
        if run.args["a"] in solves:
            await adder(run)

    chosen = [task for task in rows(20) if task.args["a"] in tasks]
    return await Taskset(name, chosen).run(solver, EACH_ITS_OWN, store=True)


@pytest.fixture
def jobs():
    """All have the tasks 0 to 3. Only the first two have 4 to 7."""
    return [
        asyncio.run(run_job("base", range(8), solves={0}, model="small")),
        asyncio.run(run_job("tuned", range(8), solves=range(8), model="large")),
        asyncio.run(run_job("part", [*range(4), 9], solves={1, 9}, loses={3})),
    ]


def table(text):
    header, *lines = (re.split(r"  +", line) for line in text.partition("\n\n")[0].splitlines())
    return [dict(zip(header, line, strict=True)) for line in lines]


def test_means_are_over_the_tasks_that_all_have_and_differences_over_each_pairs(jobs):
    text = hud("jobs", "compare", "base", "tuned", "part").stdout
    columns = (
        "name",
        "agent",
        "model",
        "mean",
        "graded",
        "errors",
        "errors as 0",
        "difference from A",
        "paired tasks",
    )
    assert [[row[it] for it in columns] for row in table(text)] == [
        ["base", "solver", "small", "0.250", "4", "0", "0.250", "-", "-"],
        ["tuned", "solver", "large", "1.000", "4", "0", "1.000", "+0.875", "8"],
        ["part", "solver", "-", "0.333", "3", "1", "0.250", "0.000", "3"],
    ]
    assert table(text)[1]["95% interval"] == "0.510 to 1.000"
    assert "The means leave out 4 of 8 in A, 4 of 8 in B, 1 of 5 in C." in text
    assert "B is better than A." in text and "not corrected for making 2 comparisons" in text
    of_two = hud("jobs", "compare", "base", "part").stdout.rpartition("\n\n")[2]
    assert "1 task ungraded in A or B (add3)" in of_two and of_two.replace("B", "C") in text


def test_json_has_each_pairs_whole_comparison(jobs):
    result = report(hud("jobs", "compare", "base", "tuned", "part", "--json"))
    assert (result["shared_tasks"], result["intervals_corrected"]) == (4, False)
    assert [(it["job_id"], it["model"], it["reward"]) for it in result["jobs"]] == [
        (jobs[0].id, "small", 0.25),
        (jobs[1].id, "large", 1),
        (jobs[2].id, None, pytest.approx(1 / 3)),
    ]
    assert result["comparisons"] == [
        report(hud("jobs", "compare", "base", it, "--json")) for it in ("tuned", "part")
    ]


async def test_jobs_with_no_task_in_common_get_no_means_but_keep_their_differences(jobs):
    await run_job("other", [15], solves={15})
    text = hud("jobs", "compare", "base", "tuned", "other").stdout
    assert [(row["mean"], row["difference from A"]) for row in table(text)] == [
        ("-", "-"),
        ("-", "+0.875"),
        ("-", "-"),
    ]
    assert "No task is in every job" in text and "A and C have no task in common" in text
    assert "no job 'nope'" in refusal(hud("jobs", "compare", "base", "tuned", "nope"))


def test_a_narrow_terminal_gets_the_table_in_parts(jobs):
    with Terminal(*HUD, "jobs", "compare", "base", "tuned", "part", columns=70) as terminal:
        assert terminal.finish() == 0
    parts = [line.split()[1:] for line in terminal.screen if line.startswith("B  ")]
    whole = hud("jobs", "compare", "base", "tuned", "part").stdout.splitlines()[2].split()[1:]
    assert len(parts) > 1 and [word for part in parts for word in part] == whole


def test_models_come_from_configs_rows_and_an_older_releases_job(cli, write, tmp_path):
    released = shutil.copytree(
        next((Path(__file__).parent / "release-0.1.0/jobs").iterdir()), tmp_path / "old"
    )
    write("rows.jsonl", '{"env": "sums", "id": "add", "args": {"a": 1}, "agent_config": {"model": "of-row"}}')
    with ChatServer(["2"]) as server:
        flags = (
            "-m",
            "of-flag",
            "-c",
            f"base_url={server.url}",
            "-c",
            f"api_key={KEY}",
            "--runtime",
            "inline",
        )
        flags += ("-c", 'price={"input": 0, "output": 1000000}', "--limit", 1, "--json")
        ran = [report(cli("eval", it, "openai_compatible", *flags)) for it in ("env.py", "rows.jsonl")]
    assert [it.model for it in server.requests] == ["of-flag", "of-row"]
    ids = [it["job_id"] for it in ran]
    assert [
        (row["agent"], row["model"], row["cost"])
        for row in table(cli("jobs", "compare", released, *ids).stdout)
    ] == [
        ("OpenAIChatAgent", "policy", "$2.12"),
        ("OpenAIChatAgent", "of-flag", f"${ran[0]['usage']['cost_usd']:.2f}"),
        ("OpenAIChatAgent", "of-row", f"${ran[1]['usage']['cost_usd']:.2f}"),
    ]
    first, second, *_ = cli("jobs", "compare", released, ids[0]).stdout.splitlines()
    assert first.endswith("  OpenAIChatAgent (policy)") and second.endswith("  OpenAIChatAgent (of-flag)")


async def test_a_job_that_was_resumed_with_another_model_names_both():
    async def solver(run):
        run.record(AgentStep(model="second"))

    job = await run_job("mixed", range(2), loses={1}, model="first")
    await job.resume(solver, EACH_ITS_OWN, errors=True)
    assert report(hud("jobs", "compare", "mixed", "mixed", "--json"))["a"]["model"] == "first, second"
