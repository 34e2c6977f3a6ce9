"""`store=` and `Job.load`."""

import asyncio
import base64
import copy
import gc
import hashlib
import math
import os
import pickle
import shutil
import weakref
from datetime import date
from pathlib import Path

import numpy as np
import pytest

from hud import Environment, Job, LocalRuntime, Task, Taskset, Trace
from hud.agents import InfrastructureError
from hud.eval.store import JobChangedError, StoreError
from hud.graders import EvaluationResult, SubScore
from hud.types import Step
from tests.jobs.support import EACH_ITS_OWN, query, rows
from tests.support.sums import adder, idle, sums
from tests.support.waiting import eventually

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
FIELDS = (
    *("slug", "task_id", "args", "columns", "job_id", "group_id", "trace_id", "runtime", "reward", "grade"),
    *("error", "teardown_error", "timings", "prompt", "bindings", "trace"),
)


def facts(run):
    return {name: getattr(run, name) for name in FIELDS} | {"failed": list(map(facts, run.failed_attempts))}


class Turn(Step):
    tokens: list[int]
    logprobs: object = None


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "job #1?"


async def test_a_loaded_job_equals_the_live_one_wherever_it_is_moved(folder, tmp_path):
    env, calls = Environment(), []

    @env.template()
    async def case(n: int):
        yield [{"role": "system", "content": "be brief"}, {"role": "user", "content": f"case {n}"}]
        assert n != 1
        yield EvaluationResult(reward=n / 3, isError=n == 5, subscores=[SubScore(name="half", value=0.5)])
        assert n != 2

    async def agent(run):
        calls.append(run.args["n"])
        run.record(Turn(source="agent", tokens=[1, 2]))
        run.trace.content, run.trace.extra["cost"] = {"n": [run.args["n"]]}, 0.1
        if calls == [0]:
            raise InfrastructureError("500")
        assert run.args["n"] != 3

    tasks = [case(n) for n in range(6)]
    tasks[0].columns = {"level": "easy"}
    job = await Taskset("cases", tasks).run(agent, group=2, retries=1, store=folder)
    live = copy.deepcopy(list(map(facts, job.runs)))
    assert [run.reward for run in job.runs[::2]] == [0, None, 2 / 3, 1, 4 / 3, None]
    assert job.path == folder and job.runs[4].teardown_error and job.runs[0].failed_attempts

    loaded = Job.load(shutil.move(folder, tmp_path / "moved"))
    assert list(map(facts, loaded.runs)) == live and loaded.summary == job.summary
    assert (loaded.id, loaded.name, loaded.group, loaded.status) == (job.id, "cases", 2, "completed")
    assert sorted(os.listdir(loaded.path)) == ["job.db", "lock"]


async def test_a_job_is_found_by_id_prefix_or_latest():
    with pytest.raises(StoreError, match="no job 'latest'"):
        Job.load("latest")
    first, second = [await rows(1).run(adder, EACH_ITS_OWN, store=True) for _ in range(2)]
    assert first.path == Path(os.environ["HUD_JOBS_DIR"]) / first.id
    assert Job.load(first.id).id == Job.load(first.id[:8]).id == first.id
    assert Job.load("latest").id == second.id
    assert (await rows(1).run(adder, EACH_ITS_OWN)).path is None


class Unprintable:
    def __repr__(self):
        raise RuntimeError


async def test_no_value_in_a_trace_costs_the_reward(folder):
    loop, unread = [], iter([1])
    loop.append(loop)
    deep = []
    for _ in range(5000):
        deep = [deep]
    kept = {"half \ud800": "\udfff\x00", "inf": -math.inf, "bytes": b"\xff" * 2000, "tag": {"$hud": "float"}}
    odd = [loop, deep, Unprintable(), unread, 10**5000, {(1, 2): {3}}, date(2020, 1, 2), np.arange(2)]

    async def agent(run):
        await adder(run)
        run.record(Step(source="agent", extra=kept))
        run.record(Turn(source="agent", tokens=[], logprobs=odd))
        run.trace.extra["odd"] = odd
        raise ValueError("\ud83d")

    job = await rows(1).run(agent, EACH_ITS_OWN, store=folder)
    (run,) = Job.load(folder).runs
    assert run.reward == 1 and run.error.message == "\ud83d" and run.trace.steps[2].extra == kept
    assert run.trace.steps[3].logprobs[-3:] == [{"(1, 2)": [3]}, "2020-01-02", [0, 1]]
    assert job.runs[0].trace.steps[3].logprobs is odd and next(unread) == 1
    assert query(folder, "SELECT min(json_valid(step)) FROM steps") == [(1,)]


async def test_a_step_of_an_unknown_class_keeps_its_fields(folder):
    async def agent(run):
        run.record(Turn(source="agent", tokens=[7]))

    await rows(1).run(agent, EACH_ITS_OWN, store=folder)
    query(folder, "UPDATE steps SET type = 'elsewhere:Turn' WHERE type IS NOT NULL")
    step = Job.load(folder).runs[0].trace.steps[2]
    assert isinstance(step, Step) and not isinstance(step, Turn) and step.tokens == [7]


async def test_images_and_large_text_are_files_named_by_content(folder):
    values = {"screen": base64.b64encode(PNG).decode(), "log": "é\ud800 " * 50_000}

    async def agent(run):
        run.record(Step(source="tool", extra=values))

    await rows(3).run(agent, EACH_ITS_OWN, store=folder)
    blobs = {file.name: file for file in (folder / "blobs").glob("*/*")}
    assert len(blobs) == 2 and blobs[hashlib.sha256(PNG).hexdigest()].read_bytes() == PNG
    assert Job.load(folder).runs[2].trace.steps[2].extra == values
    shutil.rmtree(folder / "blobs")
    assert Job.load(folder).runs[2].trace.steps[2].extra["screen"].startswith("[missing blob")


@pytest.mark.parametrize("answer", ["word " * 10_000, "é" * 40_000], ids=["ascii", "accents"])
async def test_a_blob_that_was_cut_short_is_marked_and_is_mended_when_saved_again(folder, answer, caplog):
    async def agent(run):
        run.trace.content = answer

    job = await rows(1).run(agent, EACH_ITS_OWN, store=folder)
    [blob] = (folder / "blobs").glob("*/*")
    os.truncate(blob, 1001)
    [run] = Job.load(folder).runs
    assert (run.reward, run.trace.content) == (0, f"[damaged blob {blob.name}]") and "damaged" in caplog.text
    await rows(1).run(agent, EACH_ITS_OWN, job=job)
    assert [run.trace.content for run in Job.load(folder).runs] == [answer] * 2


async def test_saved_steps_leave_the_memory_and_come_back_whole(folder):
    steps = []

    async def agent(run):
        run.record(step := Turn(source="agent", tokens=[1]))
        steps.append(weakref.ref(step))

    job = await rows(4).run(agent, EACH_ITS_OWN, store=folder)
    gc.collect()
    assert job.summary.graded == 4 and [step() for step in steps] == [None] * 4
    first, second, third, fourth = (run.trace for run in job.runs)
    assert isinstance(first, Trace) and type(first.steps[2]) is Turn
    assert second.model_dump()["steps"][2]["tokens"] == [1]
    assert pickle.loads(pickle.dumps(third)).steps[2].tokens == [1]
    assert fourth == Job.load(folder).runs[3].trace


async def test_a_running_rollouts_steps_and_a_grade_before_its_teardown_can_be_read(folder):
    env, may_answer = sums(), asyncio.Event()
    env.shutdown(env.gate.wait)

    async def agent(run):
        run.record(step := Step(source="agent", extra={"draft": True}))
        await may_answer.wait()
        step.extra["draft"] = False
        await adder(run)

    job = await Job.start("slow")
    running = asyncio.create_task(rows(1).run(agent, LocalRuntime(env), job=job, store=folder))
    try:
        await eventually(lambda: job.missing and query(folder, "SELECT 1 FROM steps WHERE number = 3"))
        assert (Job.load(folder).status, Job.load(folder).runs) == ("running", [])
        may_answer.set()
        (run,) = await eventually(lambda: Job.load(folder).runs)
        assert run.reward == 1 and run.trace.steps[2].extra == {"draft": False} and not running.done()
    finally:
        may_answer.set()
        env.gate.set()
        await running


async def test_a_run_is_saved_before_it_is_reported(folder):
    def on_run(run):
        assert run.trace_id in [saved.trace_id for saved in Job.load(folder).runs]

    await rows(5).run(adder, EACH_ITS_OWN, store=folder, on_run=on_run)


async def test_a_job_spans_calls_even_overlapping_ones_and_after_loading(folder):
    job = await Job.start("training", group=2)
    await rows(1).run(adder, EACH_ITS_OWN, job=job, store=folder)
    await asyncio.gather(*(rows(2).run(idle, EACH_ITS_OWN, job=job, group=n) for n in (1, 3)))
    assert {run.trace_id for run in Job.load(folder).runs} == {run.trace_id for run in job.runs}
    await rows(1).run(adder, EACH_ITS_OWN, job=Job.load(folder))
    loaded = Job.load(folder)
    assert (len(loaded.runs), len({run.group_id for run in loaded.runs}), loaded.missing) == (12, 6, 0)


async def test_misuse_of_store_is_refused(folder, tmp_path):
    stored, unstored = [await rows(1).run(adder, EACH_ITS_OWN, store=store) for store in (folder, None)]
    (tmp_path / "file").touch()
    for options, words in [
        ({"store": folder}, "already holds a job"),
        ({"store": tmp_path}, "is not empty"),
        ({"store": tmp_path / "file" / "job"}, "can't be saved in"),
        ({"store": 1}, "store= takes"),
        ({"store": tmp_path / "other", "job": stored}, "is stored in"),
        ({"store": True, "job": unstored}, "were not stored"),
    ]:
        with pytest.raises((StoreError, TypeError, ValueError), match=words):
            await rows(1).run(adder, EACH_ITS_OWN, **options)
    with pytest.raises(ValueError, match="only a stored job"):
        await unstored.resume(adder, EACH_ITS_OWN)
    assert len(Job.load(folder).runs) == 1


async def test_a_cancelled_job_is_resumed_from_python_by_one_caller_at_a_time(folder):
    calls, stuck, stall = [], asyncio.Event(), True

    async def agent(run):
        calls.append(run.slug)
        if len(calls) == 4 and stall:
            stuck.set()
            await asyncio.Event().wait()
        await adder(run)

    running = asyncio.create_task(rows(3).run(agent, EACH_ITS_OWN, 2, 1, store=folder))
    await stuck.wait()
    stale = Job.load(folder)
    with pytest.raises(StoreError, match=f"already running, in process {os.getpid()}"):
        await stale.resume(agent, EACH_ITS_OWN)
    running.cancel()
    await asyncio.wait([running])
    job = Job.load(folder)
    assert (job.status, job.missing, len(job.runs)) == ("interrupted", 3, 3)
    with pytest.raises(JobChangedError, match=r"the agent was agent, and is now idle.*force=True"):
        await job.resume(idle, EACH_ITS_OWN)

    await job.resume(agent, EACH_ITS_OWN)
    await stale.resume(agent, EACH_ITS_OWN)
    assert calls[4:] == ["add1", "add2", "add2"] and (job.status, job.reward) == ("completed", 1)
    assert list(map(facts, job.runs)) == list(map(facts, stale.runs))
    assert [len({run.group_id for run in runs}) for runs in job.results.values()] == [1, 1, 1]


async def test_a_slot_cancelled_between_retries_is_still_owed_and_keeps_its_attempt(folder):
    job, is_down = await Job.start("retried"), True

    async def agent(run):
        if is_down:
            raise InfrastructureError("500")

    running = asyncio.create_task(rows(1).run(agent, EACH_ITS_OWN, job=job, retries=99, store=folder))
    await eventually(lambda: job.missing and query(folder, "SELECT 1 FROM attempts WHERE state = 'retried'"))
    running.cancel()
    await asyncio.wait([running])
    assert job.runs == Job.load(folder).runs == [] and job.missing == 1
    is_down = False
    (run,) = (await job.resume(agent, EACH_ITS_OWN)).runs
    assert run.reward == 0 and run.failed_attempts[0].error.message == "500"


async def test_a_deleted_folder_stops_the_job_and_the_error_has_its_rewards(folder):
    async def agent(run):
        if run.slug == "add1":
            shutil.rmtree(folder)
        await asyncio.sleep(0.01)
        await adder(run)

    with pytest.raises(StoreError, match="moved or deleted") as caught:
        await rows(5000).run(agent, EACH_ITS_OWN, max_concurrent=1, store=folder)
    assert caught.value.job.reward == 1 and caught.value.job.missing > 0


async def test_a_row_with_odd_columns_is_stored_and_resumed(folder):
    row = Task(env="sums", id="mirror", args={"value": "x" * 100_000}, columns={"day": date(2020, 1, 2)})

    async def agent(run):
        if not folder.with_name("up").exists():
            raise InfrastructureError("500")
        run.trace.content = run.prompt

    job = await row.run(agent, runtime=EACH_ITS_OWN, store=folder)
    folder.with_name("up").touch()
    (run,) = (await job.resume(agent, EACH_ITS_OWN, errors=True)).runs
    assert (run.reward, run.columns, len(run.failed_attempts)) == (1, {"day": "2020-01-02"}, 1)


async def test_a_job_never_reads_another_that_has_taken_its_folder(folder):
    live = await rows(1).run(adder, EACH_ITS_OWN, store=folder)
    loaded = Job.load(folder)
    shutil.rmtree(folder)
    await rows(1).run(idle, EACH_ITS_OWN, store=folder)
    for read in (
        lambda: live.runs[0].trace.steps,
        lambda: loaded.runs[0].trace.steps,
        lambda: loaded.runs[0].prompt,
    ):
        with pytest.raises(StoreError, match="no longer holds"):
            read()
    with pytest.raises(StoreError, match="no longer holds"):
        await loaded.resume(adder, EACH_ITS_OWN)
    assert live.reward == loaded.reward == 1
