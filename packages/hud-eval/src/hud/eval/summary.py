"""A job's rewards in a few numbers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from hud.agents.run import Run
from hud.eval.statistics import clustered_interval, pass_at_k


@dataclass(frozen=True)
class Summary:
    """`reward` is the mean over `graded` runs. `errors` counts the ungraded ones."""

    total: int
    graded: int
    errors: int
    reward: float | None
    reward_errors_as_zero: float | None
    ci95: tuple[float, float] | None
    pass_at_k: dict[int, float]

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        by_slug: dict[str, list[float | None]] = {}
        for run in runs:
            by_slug.setdefault(run.slug, []).append(run.reward)
        return cls.of_rewards(by_slug.values())

    @classmethod
    def of_rewards(cls, rewards_by_task: Iterable[Sequence[float | None]]) -> Self:
        tasks = list(rewards_by_task)
        groups = [group for task in tasks if (group := [reward for reward in task if reward is not None])]
        total, graded = sum(map(len, tasks)), sum(map(len, groups))
        earned = math.fsum(reward for group in groups for reward in group)
        return cls(
            total=total,
            graded=graded,
            errors=total - graded,
            reward=earned / graded if graded else None,
            reward_errors_as_zero=earned / total if total else None,
            ci95=clustered_interval(groups),
            pass_at_k=pass_at_k(groups),
        )

    def __str__(self) -> str:
        errors = f"{self.errors} error{'s' * (self.errors != 1)}"
        if self.reward is None:
            return f"no reward: 0 of {self.total} graded, {errors}"
        return (
            f"reward {self.reward:.3f} over {self.graded} graded, "
            f"{self.reward_errors_as_zero:.3f} with errors as zero, {errors}"
        )
