"""Keeps many rollouts of a Harbor task alive at once. Between parts it prints a number and waits."""

import asyncio
import sys

from hud import NativeRuntime, Run, Taskset


async def pause(number: int) -> None:
    print(number, flush=True)
    await asyncio.to_thread(sys.stdin.readline)


async def main(task: str, count: int) -> None:
    async def solve(run: Run) -> None:
        await (await run.client.open("shell")).run("touch /tmp/done", check=True)

    async def solve_and_wait(run: Run) -> None:
        await solve(run)
        if await everyone.wait() == 0:
            await pause(count)
        await everyone.wait()

    tasks, everyone = Taskset.from_file(task), asyncio.Barrier(count)
    async with NativeRuntime() as provider:
        await tasks.run(solve, provider)
        await pause(0)
        job = await tasks.run(solve_and_wait, provider, group=count, max_concurrent=count)
    print(sum(run.reward == 1 for run in job.runs), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
