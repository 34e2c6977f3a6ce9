"""The driver of the cluster's benchmarks. It prints one JSON object of figures."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from hud import HostedRuntime, Job, LocalRuntime, Run, SubprocessRuntime, Task, Taskset
from hud.agents.steps import AgentStep

ENV = Path(__file__).with_name("env.py")
SEATS = 16
WAIT_SECONDS = 1
ROLLOUTS = 1000
STEPS = 20
AT_ONCE = 500
TURNS = ("ours", "direct", "direct", "ours") * 2


async def adder(run: Run, seconds: float = 0, steps: int = 0) -> None:
    for _ in range(steps):
        run.record(AgentStep(content=os.urandom(512).hex()))
    await asyncio.sleep(seconds)
    run.trace.content = str(sum(map(int, run.prompt_text.split("+"))))
    run.trace.extra["pid"] = os.getpid()


async def batch(provider: Any, count: int, at_once: int, agent: Any = adder, **options: Any) -> Job:
    rows = Taskset("bench", [Task(env="bench", id="add", args={"a": a}, slug=str(a)) for a in range(count)])
    job = await rows.run(agent, provider, max_concurrent=at_once, **options)
    assert [run.reward for run in job.runs] == [1.0] * count, job.errors[:1]
    return job


async def timed(work: Coroutine[Any, Any, object], clock: Callable[[], float] = time.perf_counter) -> float:
    began = clock()
    await work
    return clock() - began


async def costs() -> dict[str, dict[str, float]]:
    """One worker, so that both have one event loop. The start is left out: it doesn't grow with the job.

    The machine's speed drifts within seconds by more than the difference, so the two take short turns.
    """
    figures: dict[str, dict[str, float]] = {}
    for kind, count in ((LocalRuntime, 150), (SubprocessRuntime, 60)):
        providers: dict[str, Any] = {"ours": HostedRuntime(kind(ENV), workers=1), "direct": kind(ENV)}
        async with AsyncExitStack() as stack:
            for provider in providers.values():
                if hasattr(provider, "__aenter__"):
                    await stack.enter_async_context(provider)
                await batch(provider, 10, 2)
            for at_once in (1, 30):
                turns: dict[str, list[float]] = {name: [] for name in providers}
                for name in TURNS:
                    turns[name].append(await timed(batch(providers[name], count, at_once)) / count * 1000)
                metric = f"time per rollout, {kind.__name__}, {at_once} at once (ms)"
                figures[metric] = {name: fmean(times) for name, times in turns.items()}
    return figures


async def growth(*counts: str) -> dict[str, float]:
    rates = {}
    for workers in map(int, counts):
        async with HostedRuntime(LocalRuntime(ENV), workers=workers, per_worker=SEATS) as provider:
            agent, seats = partial(adder, seconds=WAIT_SECONDS), workers * SEATS
            while (
                len({run.trace.extra["pid"] for run in (await batch(provider, seats, seats, agent)).runs})
                < workers
            ):
                pass
            rates[workers] = 4 * seats / await timed(batch(provider, 4 * seats, seats, agent))
    figures = {f"an agent that waits, workers: {n} (rollouts/s)": rate for n, rate in rates.items()}
    return figures | {
        f"that, as a share of {n} times one worker's (%)": 100 * rates[n] / n / rates[1]
        for n in rates
        if n > 1
    }


async def budget() -> dict[str, float]:
    """The terms of the formulas in docs/reference/scaling.md."""
    async with HostedRuntime(LocalRuntime(ENV), workers=1, per_worker=AT_ONCE) as provider:
        worker = psutil.Process((await batch(provider, 10, 2)).runs[0].trace.extra["pid"])
        processes = [psutil.Process(), worker]
        idle = [it.memory_info().rss for it in processes]
        waiting = asyncio.create_task(
            batch(provider, AT_ONCE, AT_ONCE, partial(adder, seconds=5), store="wide")
        )
        peaks = idle
        while not (await asyncio.wait([waiting], timeout=0.25))[0]:
            peaks = [max(peak, it.memory_info().rss) for peak, it in zip(peaks, processes, strict=True)]
        waiting.result()

        async def cpu(steps: int, store: str | None) -> list[float]:
            before = [sum(it.cpu_times()[:2]) for it in processes]
            await batch(provider, ROLLOUTS, 30, partial(adder, steps=steps), store=store)
            spent = (sum(it.cpu_times()[:2]) - was for it, was in zip(processes, before, strict=True))
            return [seconds / ROLLOUTS * 1000 for seconds in spent]

        plain, stored = await cpu(0, None), await cpu(0, "plain")
        long, long_stored = await cpu(STEPS, None), await cpu(STEPS, "long")
        calls = await timed(batch(provider, 200, 1), time.process_time) / 200 * 1000
    disk = [
        sum(it.stat().st_size for it in Path(name).glob("job.db*")) / ROLLOUTS for name in ("plain", "long")
    ]
    return {
        "d: driver CPU per rollout (ms)": plain[0],
        "d_alone: the same, where no other shares its calls to Ray (ms)": calls,
        "d_step: driver CPU per step of 1 KiB (ms)": (long[0] - plain[0]) / STEPS,
        "s: store CPU per rollout (ms)": stored[0] - plain[0],
        "s_step: store CPU per step (ms)": (long_stored[0] - long[0] - stored[0] + plain[0]) / STEPS,
        "w: worker CPU per rollout, with its environment in process (ms)": plain[1],
        "w_step: worker CPU per step (ms)": (long[1] - plain[1]) / STEPS,
        "m_d: driver memory per running rollout (KiB)": (peaks[0] - idle[0]) / AT_ONCE / 1024,
        "m_w: worker memory per running rollout (KiB)": (peaks[1] - idle[1]) / AT_ONCE / 1024,
        "M_w: memory of an idle worker (MiB)": idle[1] / 1024**2,
        "b: disk per rollout (KiB)": disk[0] / 1024,
        "b_step: disk per step (KiB)": (disk[1] - disk[0]) / STEPS / 1024,
    }


if __name__ == "__main__":
    commands: list[Callable[..., Coroutine[Any, Any, object]]] = [costs, growth, budget]
    print(json.dumps(asyncio.run(next(it for it in commands if it.__name__ == sys.argv[1])(*sys.argv[2:]))))
