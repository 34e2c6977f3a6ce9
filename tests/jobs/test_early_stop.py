import asyncio

import pytest

from hud import Job, Task, Taskset
from hud.agents import InfrastructureError
from tests.jobs.support import EACH_ITS_OWN, rows
from tests.support.sums import adder


def failing(is_broken):
    async def agent(run):
        if is_broken(run):
            raise InfrastructureError(f"401 for request {run.trace_id}")
        await adder(run)

    return agent


@pytest.mark.parametrize("width", [1, 30])
async def test_a_job_that_only_fails_stops_and_says_why(tmp_path, width):
    job = await rows(500).run(failing(bool), EACH_ITS_OWN, max_concurrent=width, store=tmp_path / "job")
    assert job.reward is None and len(job.runs) < 50 and job.missing == 500 - len(job.runs)
    assert f"all {len(job.runs)} rollouts failed" in job.stop_reason and "401" in job.stop_reason
    loaded = Job.load(job.path)
    assert (loaded.status, loaded.stop_reason, loaded.missing) == ("stopped", job.stop_reason, job.missing)


@pytest.mark.parametrize(("count", "group", "broken"), [(3, 40, 1), (100, 1, 90)])
async def test_broken_tasks_at_the_head_stop_nothing(count, group, broken):
    job = await rows(count).run(failing(lambda run: run.args["a"] < broken), EACH_ITS_OWN, group, 2)
    assert (job.status, len(job.runs), len(job.errors)) == ("completed", count * group, broken * group)


async def test_one_working_template_is_found_among_broken_ones():
    tasks = [Task(env="sums", id="nope", args={"n": n}) for n in range(60)]
    tasks[33] = Task(env="sums", id="add", args={"a": 1})
    job = await Taskset("t", tasks).run(adder, EACH_ITS_OWN, max_concurrent=2)
    assert (job.summary.total, job.summary.graded) == (60, 1)


async def test_quick_failures_do_not_outvote_a_slow_success():
    failures, many = [], asyncio.Event()

    async def agent(run):
        if run.slug != "add0":
            raise InfrastructureError("500")
        await many.wait()

    def on_run(run):
        failures.append(run)
        if len(failures) == 12:
            many.set()

    job = await rows(40).run(agent, EACH_ITS_OWN, max_concurrent=2, on_run=on_run)
    assert (job.summary.total, job.summary.graded) == (40, 1)


async def test_graded_failures_mixed_causes_and_opting_out_stop_nothing():
    async def crashes(run):
        run.trace.content = "wrong"
        raise KeyError

    mixed = Taskset("t", [Task(env="sums", id="nope"), *rows(29)])
    for job in [
        await rows(30).run(crashes, EACH_ITS_OWN, max_concurrent=1),
        await mixed.run(failing(bool), EACH_ITS_OWN, max_concurrent=1),
        await rows(30).run(failing(bool), EACH_ITS_OWN, max_concurrent=1, stop_early=False),
    ]:
        assert (job.status, len(job.runs)) == ("completed", 30)


async def test_rerunning_the_broken_tasks_of_a_working_job_reaches_them_all(tmp_path):
    tasks = [*rows(1), *(Task(env="sums", id="nope", args={"n": n}) for n in range(20))]
    job = await Taskset("t", tasks).run(adder, EACH_ITS_OWN, max_concurrent=1, store=tmp_path / "job")
    await job.resume(adder, EACH_ITS_OWN, errors=True)
    assert [len(run.failed_attempts) for run in job.runs] == [0] + [1] * 20
