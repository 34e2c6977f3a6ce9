"""Stores a rollout whose every prompt extends the last, reads its samples, and prints its peak memory."""

import asyncio
import random
import sys
import tracemalloc
from pathlib import Path

from hud import LocalRuntime, Run, Task
from hud.agents.types import AgentStep, Sample
from hud.eval.training import token_samples

READ, WRITTEN = 50, 50
TASK, ENV = Task(env="bench", id="add", args={"a": 1, "b": 2}), Path(__file__).with_name("env.py")


async def play(turns: int, folder: Path) -> None:
    async def agent(run: Run) -> None:
        choose, ids = random.Random(0), list[int]()
        for _ in range(turns):
            ids += choose.choices(range(150_000), k=READ)
            output, logprobs = (
                choose.choices(range(150_000), k=WRITTEN),
                [-choose.random() for _ in range(WRITTEN)],
            )
            run.record(
                AgentStep(
                    sample=Sample(prompt_token_ids=ids, output_token_ids=output, output_logprobs=logprobs)
                )
            )
            ids += output

    (sample,) = token_samples((await TASK.run(agent, LocalRuntime(ENV), store=folder)).runs)
    assert len(sample.token_ids) == turns * (READ + WRITTEN)


asyncio.run(play(5, Path(sys.argv[2], "first")))  # It imports and builds what any rollout needs.
tracemalloc.start()
asyncio.run(play(int(sys.argv[1]), Path(sys.argv[2], "job")))
print(tracemalloc.get_traced_memory()[1], flush=True)
