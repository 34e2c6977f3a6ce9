import asyncio
import contextlib
import gc
import itertools
import weakref

import pytest

from hud import LocalRuntime, Task, Taskset
from hud.agents.types import AgentStep, Usage
from hud.eval import Job
from tests.support.sums import adder, sums
from tests.support.waiting import eventually

FRESH = LocalRuntime(lambda task: sums())


def row(a):
    return Task(env="sums", id="add", args={"a": a})


def endless(taken=None):
    for a in itertools.count():
        if taken is not None:
            taken.append(a)
        yield row(a)


async def test_runs_come_as_they_finish():
    gate = asyncio.Event()

    async def agent(run):
        if run.args["a"] == 0:
            await gate.wait()
        await adder(run)

    order = []
    async for run in Taskset("t", [row(0), row(1)]).stream(agent, FRESH):
        order.append((run.args["a"], run.reward))
        gate.set()
    assert order == [(1, 1), (0, 1)]


async def test_groups_come_whole_with_their_ungraded_runs():
    rows = [row(0), row("x"), row(2)]
    async with Taskset("t", rows).stream(adder, FRESH, group=3, by_group=True, max_concurrent=2) as stream:
        groups = [group async for group in stream]
    assert {group[0].args["a"]: [run.reward for run in group] for group in groups} == {
        0: [1] * 3,
        "x": [None] * 3,
        2: [1] * 3,
    }
    assert [len({run.group_id for run in group}) for group in groups] == [1] * 3


@pytest.mark.parametrize("by_group", [False, True])
async def test_it_stays_a_bounded_distance_ahead_of_its_consumer(by_group):
    taken, ended = [], []

    async def agent(run):
        ended.append(run)

    options = {"rows": endless(taken), "group": 2, "ahead": 6, "by_group": by_group}
    async with Taskset().stream(agent, FRESH, **options) as stream:
        for consumed in range(4):
            for _ in range(1 if by_group or consumed == 0 else 2):
                await anext(stream)
            await eventually(lambda expected=2 * (3 + consumed): len(ended) == expected)
            await Taskset("meanwhile", [row(0)]).run(adder, FRESH)
            assert len(taken) == 3 + consumed


async def test_with_one_group_ahead_the_source_sees_every_result():
    level = 0

    async def curriculum():
        while True:
            yield row(level)

    levels = []
    async with Taskset().stream(adder, FRESH, rows=curriculum(), group=2, by_group=True, ahead=2) as stream:
        while level < 4:
            levels.append((await anext(stream))[0].args["a"])
            level += 1
    assert levels == [0, 1, 2, 3]


@pytest.mark.parametrize("how", ["block", "error", "bare break"])
async def test_leaving_ends_the_rollouts_in_progress(how):
    working = set()

    async def agent(run):
        if run.args["a"]:
            working.add(run)
            try:
                await asyncio.Event().wait()
            finally:
                working.remove(run)

    tasks_before, stream = (
        len(asyncio.all_tasks()),
        Taskset().stream(agent, FRESH, rows=endless(), max_concurrent=4),
    )
    if how == "bare break":
        async for _ in stream:
            await eventually(lambda: len(working) == 4)
            break
        await eventually(lambda: len(asyncio.all_tasks()) == tasks_before)
    else:
        with pytest.raises(KeyError) if how == "error" else pytest.MonkeyPatch.context():
            async with stream:
                await anext(stream)
                await eventually(lambda: len(working) == 4)
                {"block": 1}[how]
    assert (working, len(asyncio.all_tasks())) == (set(), tasks_before)


@pytest.mark.parametrize("retries", [0, 2])
async def test_a_clean_up_that_fails_does_not_undo_leaving(retries):
    begun = []

    @contextlib.asynccontextmanager
    async def provider(task):
        async with FRESH(task) as runtime:
            try:
                yield runtime
            except asyncio.CancelledError:
                raise OSError("can't delete the sandbox") from None

    async def agent(run):
        begun.append(run)
        if run.args["a"] and not run.failed_attempts:
            await asyncio.Event().wait()

    async with Taskset().stream(
        agent, provider, rows=endless(), ahead=2, retries=retries, store=True
    ) as stream:
        await anext(stream)
        await eventually(lambda: len(begun) == 2)
    assert (len(begun), Job.load(stream.path).missing) == (2, 1)


@pytest.mark.parametrize("store", [None, True])
async def test_it_keeps_no_run_that_it_has_yielded(store):
    stream = Taskset().stream(adder, FRESH, rows=endless(), max_concurrent=2, store=store)
    # Behind a timer that is due sooner, the loop keeps the rollouts' cancelled timers, with their contexts.
    async with asyncio.timeout(60), stream:
        runs = [weakref.ref(await anext(stream)) for _ in range(8)]
        gc.collect()
        assert [run() for run in runs[:4]] == [None] * 4


async def test_a_sources_error_comes_after_the_runs_of_its_rows():
    def source():
        yield from (row(0), row(1))
        yield "not a row"

    rewards = []
    with pytest.raises(TypeError, match="expected a Task"):
        async for run in Taskset().stream(adder, FRESH, rows=source()):
            rewards.append(run.reward)
    assert rewards == [1, 1]


async def test_a_source_whose_own_wait_is_cancelled_has_not_ended():
    async def source():
        yield row(0)
        download = asyncio.Future()
        download.cancel()
        yield await download

    stream = Taskset().stream(adder, FRESH, rows=source())
    async with stream:
        assert (await anext(stream)).reward == 1
        with pytest.raises(RuntimeError, match="source was waiting for was cancelled"):
            await anext(stream)


async def test_an_error_that_the_consumer_never_reached_is_only_logged(caplog):
    def source():
        yield row(0)
        raise OSError("no more shards")

    tasks_before = len(asyncio.all_tasks())
    async with Taskset().stream(adder, FRESH, rows=source()) as stream:
        await anext(stream)
        await eventually(lambda: len(asyncio.all_tasks()) == tasks_before)
    del stream
    gc.collect()
    assert [(it.name, "OSError: no more shards" in it.message) for it in caplog.records] == [
        ("hud.eval", True)
    ]


@pytest.mark.parametrize("store", [None, True])
async def test_a_group_shares_its_prompt_though_the_source_changes_the_row(store):
    def curriculum():
        task = row(0)
        for level in range(3):
            task.args["a"] = level
            yield task

    stream = Taskset().stream(adder, FRESH, rows=curriculum(), group=2, by_group=True, store=store)
    prompts = sorted([[run.prompt_text for run in group] async for group in stream])
    assert prompts == [["0+1"] * 2, ["1+1"] * 2, ["2+1"] * 2]
    if store:
        assert [run.args["a"] for run in Job.load(stream.path).runs] == [0, 0, 1, 1, 2, 2]


async def test_a_source_is_left_open_for_the_next_stream():
    async def source():
        for a in range(3):
            yield row(a)

    rows, seen = source(), []
    for _ in range(3):
        async with Taskset().stream(adder, FRESH, rows=rows, ahead=1) as stream:
            seen.append((await anext(stream)).args["a"])
    await rows.aclose()
    assert seen == [0, 1, 2]


async def test_a_cost_that_is_no_number_does_not_lift_the_budget():
    async def spender(run):
        run.record(AgentStep(usage=Usage(prompt_tokens=10, cost_usd=1 if run.args["a"] else float("nan"))))

    stream = Taskset().stream(spender, FRESH, rows=map(row, range(9)), ahead=1, budget=2, token_budget=1000)
    assert (len([run async for run in stream]), stream.stop_reason) == (3, "its budget of $2 is spent")


async def test_an_endless_stream_of_the_same_failure_stops():
    stream = Taskset().stream(adder, FRESH, rows=itertools.repeat(row("x")))
    assert 64 <= len([run async for run in stream]) < 200
    assert "failed in the same way" in stream.stop_reason


async def test_a_budget_ends_it_and_loses_no_run():
    async def spender(run):
        run.record(AgentStep(usage=Usage(prompt_tokens=10)))

    options = {"group": 2, "by_group": True, "max_concurrent": 1, "token_budget": 30}
    stream = Taskset().stream(spender, FRESH, rows=endless(), **options)
    assert ([len(group) async for group in stream], "30 tokens" in stream.stop_reason) == ([2, 1], True)


async def test_a_stored_stream_is_a_job_like_any_other(tmp_path):
    rows = itertools.cycle([row(0), row(1)])
    async with Taskset("train").stream(adder, FRESH, rows=rows, group=2, store=tmp_path / "job") as stream:
        yielded = {(await anext(stream)).trace_id for _ in range(9)}
    job = Job.load(stream.path)
    assert (job.id, job.name, job.reward) == (stream.job_id, "train", 1)
    assert yielded <= {run.trace_id for run in job.runs}
    await job.resume(adder, FRESH)
    assert (job.missing, len(job.runs) % 2, job.results.keys()) == (0, 0, {row(0).slug, row(1).slug})


async def test_rows_made_by_templates_need_no_runtime():
    add = sums().tasks["add"]
    assert [run.reward async for run in Taskset().stream(adder, rows=(add(a) for a in range(3)))] == [1] * 3


@pytest.mark.parametrize(
    ("options", "words"), [({"group": 4, "ahead": 3}, "whole group"), ({"rows": endless}, "iterable of rows")]
)
def test_bad_options_are_refused_at_the_call(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Taskset().stream(adder, FRESH, **options)
