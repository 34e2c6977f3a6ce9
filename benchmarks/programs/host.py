"""The host's side of the benchmarks, which either SDK can run. It prints numbers, one to a line."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hud import LocalRuntime, Run, Runtime, SubprocessRuntime, Task, Taskset, connect
from hud.agents.base import Agent

ENV = Path(__file__).with_name("env.py")
CONCURRENCY = 8


class Adder(Agent):
    async def __call__(self, run: Run) -> None:
        run.trace.content = str(sum(map(int, run.prompt_text.split("+"))))


async def pause(news: object) -> str:
    print(news, flush=True)
    return await asyncio.to_thread(sys.stdin.readline)


async def forward(url: str, *ca: str) -> None:
    """Print the forwarder's port. Each line of input has a template hold the server's interpreter."""
    async with connect(Runtime(url, {"ca": ca[0]} if ca else {})) as client:
        while await pause(urlsplit(client.binding("daemon").url).port):
            await client.start_task("hold_interpreter", {"seconds": 3})


async def rollouts(place: str, count: str) -> None:
    """Print rollouts a second, for a whole batch with its start and its end."""
    providers: dict[str, Any] = {"subprocess": SubprocessRuntime, "local": LocalRuntime}
    provider = providers[place](ENV) if place in providers else Runtime(place)
    rows = Taskset(
        "bench", [Task(env="bench", id="add", args={"a": a}, slug=str(a)) for a in range(int(count))]
    )
    began = time.perf_counter()
    job = await rows.run(Adder(), runtime=provider, max_concurrent=CONCURRENCY)
    seconds = time.perf_counter() - began
    assert [run.reward for run in job.runs] == [1.0] * len(rows)
    print(len(rows) / seconds)


async def episodes(url: str, count: str) -> None:
    """Print starts and grades a second, over connections that stay open."""

    async def play(numbers: range) -> None:
        async with connect(Runtime(url)) as client:
            for a in numbers:
                await client.start_task("add", {"a": a})
                assert (await client.grade({"answer": str(a + 1)}))["score"] == 1

    began = time.perf_counter()
    await asyncio.gather(*(play(range(first, int(count), CONCURRENCY)) for first in range(CONCURRENCY)))
    print(int(count) / (time.perf_counter() - began))


async def sessions(url: str, count: str) -> None:
    """Suspend a task in each session, pause, and print how many grades are right. Half should be 0."""
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(connect(Runtime(url))) for _ in range(int(count))]
        for a, client in enumerate(clients):
            await client.start_task("add", {"a": a})
        await pause(len(clients))
        asked = (it.grade({"answer": str(a + a % 2)}) for a, it in enumerate(clients))
        # A session that a contestant has lost is one that it graded wrongly.
        grades = await asyncio.gather(*asked, return_exceptions=True)
        print(sum(isinstance(it, dict) and it["score"] == a % 2 for a, it in enumerate(grades)), flush=True)


# The original logs a traceback for each rollout in this process, and is not to be charged for printing it.
logging.disable()

if __name__ == "__main__":
    commands: list[Callable[..., Coroutine[Any, Any, None]]] = [forward, rollouts, episodes, sessions]
    asyncio.run(next(it for it in commands if it.__name__ == sys.argv[1])(*sys.argv[2:]))
