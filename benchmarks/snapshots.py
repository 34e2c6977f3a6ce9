"""Taking snapshots of a native sandbox, and starting branches, beside a plain start and a plain copy."""

import asyncio
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import Samples, interleave
from hud import Job, NativeRuntime, Run, Snapshot, Taskset
from hud.agents.base import AgentFunction
from tests.harbor.tasks import Sample

STARTS = 9
# Each 2 MB is 20 files.
WRITE = "mkdir {0} && head -c {1}M /dev/urandom | split -b 100K -a 4 - {0}/"

_BRANCH = "start of a branch, with {} MB changed (ms)"
_SNAPSHOT = "snapshot of {} MB of changes (ms)"
_LATER = "later snapshot, of 2 MB more than those 200 (ms)"


def measure(rounds: int) -> Samples:
    with tempfile.TemporaryDirectory(prefix="hud-bench-") as folder:
        tasks = Taskset.from_file(Sample().write(Path(folder, "plain")))
        contestants: dict[str, Callable[[], dict[str, float]]] = {
            "ours": lambda: asyncio.run(_ours(tasks)),
            "a plain start": lambda: asyncio.run(_plain(tasks)),
            "cp": _copy,
        }
        return interleave(rounds, contestants, lambda play: play())


async def _ours(tasks: Taskset) -> dict[str, float]:
    figures: dict[str, float] = {}

    async def timed_snapshot(run: Run, folder: str, megabytes: int, metric: str) -> Snapshot:
        await (await run.client.open("shell")).run(
            f"{WRITE.format(folder, megabytes)} && touch /tmp/done", check=True
        )
        began = time.perf_counter()
        snapshot = await run.snapshot()
        figures[metric] = 1000 * (time.perf_counter() - began)
        return snapshot

    async def parent(megabytes: int, run: Run) -> None:
        snapshots[megabytes] = await timed_snapshot(run, "/srv/first", megabytes, _SNAPSHOT.format(megabytes))
        if megabytes > 2:
            await timed_snapshot(run, "/srv/second", 2, _LATER)

    snapshots: dict[int, Snapshot] = {}
    async with NativeRuntime() as provider:
        for megabytes in (2, 200):
            await tasks.run(partial(parent, megabytes), provider)
            figures[_BRANCH.format(megabytes)] = await _start(snapshots[megabytes].run, reward=1)
    return figures


async def _plain(tasks: Taskset) -> dict[str, float]:
    async with NativeRuntime() as provider:
        start = await _start(lambda agent: tasks.run(agent, provider), reward=0)
    return dict.fromkeys([_SNAPSHOT.format(2), _BRANCH.format(2), _LATER, _BRANCH.format(200)], start)


async def _start(play: Callable[[AgentFunction], Awaitable[Job]], reward: float) -> float:
    """Give the median of the milliseconds from asking for one rollout until its agent is called."""
    waits: list[float] = []

    async def agent(run: Run) -> None:
        waits.append(time.perf_counter() - began)

    for _ in range(STARTS):
        began = time.perf_counter()
        assert (await play(agent)).runs[0].reward == reward
    return 1000 * median(waits)


def _copy() -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="hud-bench-") as folder:
        subprocess.run(WRITE.format("first", 200), shell=True, check=True, cwd=folder)
        began = time.perf_counter()
        subprocess.run(["cp", "-a", "first", "copy"], check=True, cwd=folder)
        return {_SNAPSHOT.format(200): 1000 * (time.perf_counter() - began)}
