"""Running many rollouts, a bounded number at a time."""

import asyncio
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.eval.batch import batch
from hud.eval.run import Attempt
from hud.eval.timeouts import Timeouts
from hud.lifetime.tasks import cancel_and_join
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
# Jitter must not draw from the generator that a user has seeded.
_jitter = random.SystemRandom()


@dataclass(frozen=True, slots=True)
class Slot:
    """One rollout that a job owes: its place among the job's runs, and its row."""

    index: int
    task: Task
    group_id: str


@dataclass(frozen=True)
class Scheduler:
    agent: AgentFunction
    provider: Provider
    job_id: str
    max_concurrent: int
    timeouts: Timeouts
    retries: int

    async def run(self, slots: Iterable[Slot], on_end: Callable[[Slot, Run], None]) -> None:
        """Take each slot only when there is room for it. A cancellation keeps the runs already decided."""
        running: set[asyncio.Task[None]] = set()
        ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()

        async def wait_for_one() -> None:
            running.remove(task := await ended.get())
            task.result()

        async with batch(self.provider):
            try:
                for slot in slots:
                    running.add(task := asyncio.create_task(self._fill(slot, on_end)))
                    task.add_done_callback(ended.put_nowait)
                    if len(running) >= self.max_concurrent:
                        await wait_for_one()
                while running:
                    await wait_for_one()
            finally:
                await cancel_and_join(*running)

    async def _fill(self, slot: Slot, on_end: Callable[[Slot, Run], None]) -> None:
        failed: list[Run] = []
        last: Run | None = None
        try:
            while True:
                attempt = Attempt(slot.task, self.timeouts, self.job_id, slot.group_id)
                try:
                    await attempt.play(self.agent, self.provider)
                finally:
                    if attempt.is_decided:
                        last, attempt.run.failed_attempts = attempt.run, list(failed)
                error = attempt.run.error
                if not error or error.fault != "infrastructure" or len(failed) == self.retries:
                    return
                backoff = min(_FIRST_BACKOFF_SECONDS * 2 ** min(len(failed), 10), _LONGEST_BACKOFF_SECONDS)
                failed.append(attempt.run)
                await asyncio.sleep(backoff * _jitter.uniform(0.5, 1))
        finally:
            if last:
                on_end(slot, last)
