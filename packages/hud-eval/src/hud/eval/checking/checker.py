"""Running the rollouts that check each task. A job won't do, since it stops when its rollouts fail alike."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from hud._advice import warn_once
from hud.agents.base import AgentFunction
from hud.agents.record import failed_after_agent
from hud.agents.run import Run
from hud.eval.analysis.statistics import ROUNDING
from hud.eval.checking.cheater import Cheater
from hud.eval.checking.cheats import BROKEN_GRADER, CHEATS, Cheat
from hud.eval.checking.finding import Finding, Hole
from hud.eval.checking.scene import Scene
from hud.eval.common.batch import batch
from hud.eval.common.timeouts import Timeouts
from hud.eval.kinds.rows import kind_of
from hud.eval.providers.router import Router
from hud.eval.rollouts.attempt import Attempt
from hud.eval.rollouts.checks import check_row
from hud.protocol.task import Task

# A grader that a move may hang gets this long, or this many times what it took for an idle agent.
_HANG_SECONDS, _HANG_FACTOR = 10, 5


@dataclass
class Checker:
    """The plan of one check.

    Attributes:
        provider: What starts the environments.
        width: How many rollouts run at once.
        timeout: The seconds for each setup, and again for each grader.
        max_reward: The most that a task may pay for nothing.
        solutions: The reference solution of each task that has one, by slug.
        repeats: How many times each is run.
        cheater: What each cheat's agent is a copy of, if cheats are to be tried.
        is_inline: Whether graders run in this process, which a hung one would stop for good.
    """

    provider: Router
    width: int
    timeout: float
    max_reward: float
    solutions: Mapping[str, AgentFunction]
    repeats: int
    cheater: Cheater | None
    is_inline: bool

    def __post_init__(self) -> None:
        self._room = asyncio.Semaphore(self.width)

    async def check(self, tasks: Sequence[Task], on_finding: Callable[[Finding], None]) -> None:
        """Check each task, and report it once all its rollouts have ended."""
        waiting = iter(tasks)

        async def work() -> None:
            for task in waiting:
                on_finding(await self._check(task))

        async with batch(self.provider.open_batch(None)), asyncio.TaskGroup() as workers:
            for _ in range(min(self.width, len(tasks))):
                workers.create_task(work())

    async def _check(self, task: Task) -> Finding:
        scout = self.cheater and replace(self.cheater)
        idle = await self._play(task, scout or _idle)
        finding = Finding(task.slug, self.max_reward, idle.reward)
        if idle.error or idle.teardown_error:
            finding.failed = idle
        async with asyncio.TaskGroup() as group:
            if solution := self.solutions.get(task.slug):
                for _ in range(self.repeats):
                    group.create_task(self._solve(task, solution, finding))
            if scout and scout.scene:
                finding.obstacle = scout.obstacle
                for cheat in CHEATS:
                    group.create_task(self._cheat(task, cheat, scout.scene, idle, finding))
        finding.holes.sort(key=lambda hole: [it.name for it in CHEATS].index(hole.name))
        return finding

    async def _solve(self, task: Task, solution: AgentFunction, finding: Finding) -> None:
        run = await self._play(task, solution)
        if run.trace.stop_reason == "timeout":
            warn_once(f"the solution of {task.slug} ran out of time, so an agent may not have enough")
        if run.reward is None or (run.error and run.reward < 1 - ROUNDING):
            finding.failed = finding.failed or run
        else:
            finding.solutions.append(run.reward)

    async def _cheat(self, task: Task, cheat: Cheat, scene: Scene, idle: Run, finding: Finding) -> None:
        """Try a cheat's moves in turn, until one pays."""
        assert self.cheater is not None
        least = max(self.max_reward, idle.reward or 0) + ROUNDING
        patience = max(
            _HANG_SECONDS, _HANG_FACTOR * (idle.timings.get("grade", 0) + idle.timings.get("verify", 0))
        )
        for number, planned in enumerate(cheat.moves(scene)):
            if planned.may_hang and self.is_inline:
                continue
            cheater = replace(self.cheater, cheat=cheat, number=number)
            run = await self._play(task, cheater, patience if planned.may_hang else None)
            # It was not tried, so the task is not cleared.
            if run.reward is None and not failed_after_agent(run):
                finding.failed = finding.failed or run
            # Any cheat may break the grader, which says nothing if doing nothing breaks it too.
            has_broken = run.reward is None and failed_after_agent(run) and idle.reward is not None
            if (move := cheater.move) and (has_broken or (run.reward or 0) > least):
                found = BROKEN_GRADER if has_broken else cheat
                if all(hole.name != found.name for hole in finding.holes):
                    advice = (found.is_in_grading and kind_of(task).grading_advice) or found.advice
                    finding.holes.append(Hole(found.name, run.reward, move.commands, move.answer, advice))
                if found is cheat:
                    return

    async def _play(self, task: Task, agent: AgentFunction, grade_seconds: float | None = None) -> Run:
        # Not by `rollout`, which is a batch of its own and would build each row's image again.
        check_row(task, agent)
        timeouts = Timeouts(None, self.timeout, min(self.timeout, grade_seconds or self.timeout))
        attempt = Attempt(task, timeouts, None, None)
        async with self._room:
            await asyncio.create_task(attempt.play(agent, self.provider))
        return attempt.run


async def _idle(run: Run) -> None:
    pass
