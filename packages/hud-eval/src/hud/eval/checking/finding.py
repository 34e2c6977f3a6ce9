"""What a check found out about one task."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from hud.agents.outcome import RunError
from hud.agents.run import Run
from hud.eval.analysis.statistics import ROUNDING

Verdict: TypeAlias = Literal["ok", "broken", "free_reward", "cheatable", "unsolvable", "flaky"]


@dataclass(frozen=True)
class Hole:
    """A cheat that paid, with what it did. `reward` is None if it broke the grader."""

    name: str
    reward: float | None
    commands: str
    answer: str
    advice: str


@dataclass
class Finding:
    """The results of one task's rollouts.

    Attributes:
        slug: The task's.
        max_reward: The most that it may pay for nothing.
        reward: What doing nothing earned.
        failed: A run that shows it to be broken.
        solutions: The reference solution's rewards.
        holes: The cheats that paid.
        obstacle: Why the cheats that need a shell were not tried.
    """

    slug: str
    max_reward: float
    reward: float | None = None
    failed: Run | None = None
    solutions: list[float] = field(default_factory=list)
    holes: list[Hole] = field(default_factory=list)
    obstacle: str | None = None

    @property
    def error(self) -> RunError | None:
        return (self.failed.error or self.failed.teardown_error) if self.failed else None

    @property
    def solved(self) -> int:
        """How many times the reference solution scored 1."""
        return sum(reward > 1 - ROUNDING for reward in self.solutions)

    @property
    def verdict(self) -> Verdict:
        """The worst that is wrong with it."""
        if self.reward is not None and self.reward > self.max_reward:
            return "free_reward"
        if self.holes:
            return "cheatable"
        if self.failed:
            return "broken"
        if self.solved < len(self.solutions):
            return "flaky" if self.solved else "unsolvable"
        return "ok"
