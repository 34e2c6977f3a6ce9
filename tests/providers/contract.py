"""What every provider must do. `python -m tests.providers.contract NAME` checks one that needs Ray."""

import asyncio
import pickle
import sys
import tempfile
from pathlib import Path

from hud import HostedRuntime, Job, SubprocessRuntime, Task, Taskset
from hud.eval import Warm
from hud.types import Step

ENV = """
from hud import Environment

env = Environment("contract")

@env.template()
async def add(a: int):
    answer = yield f"{a}+1"
    yield answer == str(a + 1)

@env.template()
async def broken(phase: str):
    assert phase != "setup", "in setup"
    yield "0+0"
    raise KeyError("in the grader")

@env.template()
async def halve():
    first = yield "verify"
    yield first["score"] / 2
"""

CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def row(id, **args):
    return Task(env="contract", id=id, args=args)


async def adds_odd_numbers(run):
    a, b = map(int, run.prompt_text.split("+"))
    run.trace.content = str(a + b) if a % 2 else "wrong"


@check
async def each_rollout_gets_its_own_reward(provider, folder):
    job = await Taskset("t", [row("add", a=a) for a in range(3)]).run(adds_odd_numbers, provider, group=2)
    assert [(run.prompt, run.reward) for run in job.runs] == [
        (f"{a}+1", a % 2) for a in range(3) for _ in range(2)
    ]
    assert not any(run.error or run.teardown_error for run in job.runs)


@check
async def the_environments_failure_is_no_reward_and_is_not_retried(provider, folder):
    rows = Taskset("t", [row("broken", phase="setup"), row("broken", phase="grade")])
    job = await rows.run(adds_odd_numbers, provider, retries=1, stop_early=False)
    assert [(it.reward, it.error.phase, it.error.fault, it.failed_attempts) for it in job.runs] == [
        (None, "setup", "environment", []),
        (None, "grade", "environment", []),
    ]


async def raises_after_answering(run):
    await adds_odd_numbers(run)
    run.record(Step(source="agent", extra={"thought": "oops"}))
    raise ZeroDivisionError


@check
async def the_agents_failure_is_graded_on_what_it_left(provider, folder):
    (run,) = (await row("add", a=1).run(raises_after_answering, provider)).runs
    assert (run.reward, run.error.fault, run.error.type) == (1, "agent", "ZeroDivisionError")
    assert run.trace.collect(lambda step: step.extra.get("thought")) == ["oops"]


@check
async def a_verifier_gives_the_final_reward(provider, folder):
    task = row("add", a=1).model_copy(update={"verifier": row("halve")})
    assert [run.reward for run in (await task.run(adds_odd_numbers, provider)).runs] == [0.5]


class Stalling:
    """Stalls on the row of 3, and says so in a file, until that file is there from the start."""

    def __init__(self, mark):
        self.mark = str(mark)

    async def __call__(self, run):
        if run.args["a"] == 3 and not Path(self.mark).exists():
            Path(self.mark).touch()
            await asyncio.Event().wait()
        await adds_odd_numbers(run)


@check
async def a_cancelled_job_keeps_what_had_ended_and_resumes(provider, folder):
    agent, rows = Stalling(folder / "stalled"), Taskset("t", [row("add", a=1), row("add", a=3)])
    running = asyncio.create_task(rows.run(agent, provider, max_concurrent=1, store=folder / "job"))
    while not (Path(agent.mark).exists() or running.done()):
        await asyncio.sleep(0.02)
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled()
    job = Job.load(folder / "job")
    assert ([run.reward for run in job.runs], job.missing) == ([1], 1)
    assert [run.reward for run in (await job.resume(agent, provider)).runs] == [1, 1]


@check
async def it_works_from_behind_a_routing_function(provider, folder):
    job = await row("add", a=1).run(adds_odd_numbers, lambda task: provider(task), group=2)
    assert [run.reward for run in job.runs] == [1, 1]


@check
async def two_batches_can_use_it_at_once(provider, folder):
    jobs = await asyncio.gather(*(row("add", a=a).run(adds_odd_numbers, provider) for a in (1, 2)))
    assert [job.reward for job in jobs] == [1, 0]


@check
async def a_copy_for_another_process_works(provider, folder):
    assert (await row("add", a=1).run(adds_odd_numbers, pickle.loads(pickle.dumps(provider)))).reward == 1


ON_RAY = {
    "hosted": lambda source: HostedRuntime(SubprocessRuntime(source), workers=1),
    "hosted-warm": lambda source: HostedRuntime(Warm(SubprocessRuntime(source), size=1), workers=1),
}


async def main(name):
    with tempfile.TemporaryDirectory() as top:
        (source := Path(top, "source/env.py")).parent.mkdir()
        source.write_text(ENV)
        # Entered, and with a CPU left over for the copy, since a cluster takes long to start.
        async with ON_RAY[name](source) as provider:
            for each in CHECKS:
                (folder := Path(top, each.__name__)).mkdir()
                await each(provider, folder)
                print(each.__name__)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
