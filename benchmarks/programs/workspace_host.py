"""Runs a batch of rollouts whose agent gives one shell command, and prints how many were graded right."""

import asyncio
import sys
from pathlib import Path

from hud import Run, SubprocessRuntime, Task, Taskset
from hud.agents.base import Agent

ENV = Path(__file__).with_name("workspace_env.py")
CONCURRENCY = 8


class Writer(Agent):
    async def __call__(self, run: Run) -> None:
        shell = await run.client.open("shell")
        await shell.run(f"echo {run.prompt_text} > answer", check=True)


async def main(count: int) -> None:
    tasks = [Task(env="bench", id="write", args={"number": it}, slug=str(it)) for it in range(count)]
    provider = SubprocessRuntime(ENV)
    job = await Taskset("bench", tasks).run(Writer(), runtime=provider, max_concurrent=CONCURRENCY)
    print(sum(run.reward == 1 for run in job.runs))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
