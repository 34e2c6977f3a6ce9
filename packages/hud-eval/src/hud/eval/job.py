"""The runs of an evaluation."""

import uuid
from dataclasses import dataclass, field
from typing import Self

from hud.agents.run import Run
from hud.eval.checks import check_count
from hud.eval.summary import Summary


@dataclass
class Job:
    """`runs` go task by task, in the taskset's order. Passing a job to `run` adds to it."""

    id: str
    name: str
    runs: list[Run] = field(default_factory=list, repr=False)
    group: int = 1

    @classmethod
    async def start(cls, name: str, group: int = 1) -> Self:
        check_count("group", group)
        return cls(uuid.uuid4().hex, name, group=group)

    @property
    def results(self) -> dict[str, list[Run]]:
        by_slug: dict[str, list[Run]] = {}
        for run in self.runs:
            by_slug.setdefault(run.slug, []).append(run)
        return by_slug

    @property
    def errors(self) -> list[Run]:
        """The ungraded runs."""
        return [run for run in self.runs if run.reward is None]

    @property
    def reward(self) -> float | None:
        """The mean over the graded runs, or None when there are none. `summary` has its denominator."""
        return self.summary.reward

    @property
    def summary(self) -> Summary:
        return Summary.of(self.runs)
