"""A long rollout's prompts share their tokens, in memory and on the disk, and still read whole."""

import copy
import json
import pickle
import random
import tracemalloc

import pytest

from hud import Job, LocalRuntime
from hud.agents.trace import Trace
from hud.agents.types import AgentStep, Sample
from hud.eval.training import token_samples
from tests.agents.providers import asking
from tests.jobs.support import query
from tests.support.programs import hud

IDS = random.Random(0).choices(range(1000, 150_000), k=30_000)


def turn(prompt, output=(1,)):
    return AgentStep(sample=Sample(prompt_token_ids=prompt, output_token_ids=output))


def recording(prompts):
    async def agent(run):
        for prompt in prompts():
            run.record(turn(prompt, IDS[len(prompt) :][:50]))
        run.trace.content = "done"

    return agent


def growing(turns):
    return lambda: (IDS[: 50 + 100 * it] for it in range(turns))


def tangled():
    """Conversations that take turns, fork, are cut back and repeat."""
    choose, prompts = random.Random(1), [IDS[:300]]
    for _ in range(120):
        earlier = choose.choice(prompts[-choose.choice([1, 3, 30]) :])
        kept = choose.choice([len(earlier)] * 3 + [choose.randrange(len(earlier))])
        prompts.append(earlier[:kept] + choose.choices(range(5), k=choose.choice([0, 1, 400])) or [7])
    return [*prompts, [2**40] * 300, prompts[-1]]


async def stored(prompts, folder):
    task = asking()
    return await task().run(recording(prompts), LocalRuntime(task.env), store=folder)


def prompts_of(steps):
    return [it.sample.prompt_token_ids for it in steps if isinstance(it, AgentStep)]


async def test_ten_times_the_turns_take_about_ten_times_the_disk_and_memory(tmp_path):
    sizes, peaks = [], []
    for turns in (25, 250):
        job = await stored(growing(turns), tmp_path / str(turns))
        sizes.append(query(job.path, "SELECT sum(length(step)) FROM steps")[0][0])
        tracemalloc.start()
        (sample,) = token_samples(Job.load(job.path).runs)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert sample.token_ids == IDS[: 100 * turns]
    assert sizes[1] < 12 * sizes[0] and peaks[1] < 12 * peaks[0]


async def test_every_prompt_reads_whole_however_it_is_read(tmp_path):
    job = await stored(tangled, tmp_path / "job")
    (run,), (loaded,) = job.runs, Job.load(job.path).runs
    for steps in (run.trace.steps, loaded.trace.steps):
        assert prompts_of(steps) == prompts_of(pickle.loads(pickle.dumps(steps))) == tangled()
        assert prompts_of(copy.deepcopy(steps)) == tangled()
    printed = json.loads(hud("trace", run.trace_id, "--job", job.path, "--json").stdout)["steps"]
    for steps in (
        printed,
        loaded.trace.model_dump()["steps"],
        json.loads(loaded.trace.model_dump_json())["steps"],
    ):
        assert [it["sample"]["prompt_token_ids"] for it in steps if it.get("sample")] == tangled()
    assert "token ids kept" in hud("trace", run.trace_id, "--job", job.path).stdout


def test_a_recorded_prompt_can_still_be_changed():
    trace = Trace()
    for size in (300, 400, 500):
        trace.record(turn(IDS[:size]))
    first, second, third = (it.sample for it in trace.steps)
    first.prompt_token_ids.append(5)
    second.prompt_token_ids = [6]
    assert prompts_of(trace.steps) == [[*IDS[:300], 5], [6], IDS[:500]]
    assert third == Sample(prompt_token_ids=IDS[:500], output_token_ids=[1])
    assert dict(third)["prompt_token_ids"] + [1] == [*IDS[:500], 1]


@pytest.mark.parametrize(("turns", "version"), [(3, 1), (30, 2)])
async def test_only_a_job_that_earlier_releases_would_misread_has_format_2(turns, version, tmp_path):
    job = await stored(growing(turns), tmp_path / "job")
    assert query(job.path, "PRAGMA user_version") == [(version,)]
