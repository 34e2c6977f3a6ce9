"""The CPU of a rollout that starts a browser, shows a page and grades it."""

import asyncio
import os

from benchmarks.harness import PROGRAMS, Samples, interleave, machine_cpu_seconds
from hud import Run, SubprocessRuntime, Task

ROLLOUTS = 5


def measure(rounds: int) -> Samples:
    return interleave(rounds, {"ours": "chromium-headless-shell", "whole Chromium": "chromium"}, _each)


def _each(program: str) -> dict[str, float]:
    os.environ["BROWSER_PROGRAM"] = program
    one, more = (asyncio.run(_batch(it)) for it in (1, 1 + ROLLOUTS))
    return {"CPU of a rollout with a browser (ms)": 1000 * (more - one) / ROLLOUTS}


async def _batch(count: int) -> float:
    async def idle(run: Run) -> None:
        pass

    before, provider = machine_cpu_seconds(), SubprocessRuntime(PROGRAMS / "browser_env.py")
    assert (await Task(env="bench", id="show").run(idle, provider, group=count, max_concurrent=1)).reward == 1
    return machine_cpu_seconds() - before
