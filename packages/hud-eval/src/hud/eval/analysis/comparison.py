"""Two jobs, paired by task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from hud.agents.run import Run
from hud.eval.analysis.statistics import ROUNDING, Interval, clustered_interval, mean
from hud.eval.analysis.summary import Summary, count_after_agent, count_taken_over, rewards_by_slug


@dataclass(frozen=True)
class Difference:
    """The mean over `tasks` of B's mean reward less A's. Each task counts once.

    `taken_over` counts the runs behind it, in either job, that a person took over.
    """

    mean: float
    tasks: int
    ci95: Interval | None
    taken_over: int

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out 0."""
        return self.ci95 is not None and not self.ci95[0] <= 0 <= self.ci95[1]


@dataclass(frozen=True, slots=True)
class Side:
    """One job's mean reward on one task."""

    reward: float
    graded: int
    errors: int
    reward_errors_as_zero: float
    taken_over: int
    after_agent: int = 0


@dataclass(frozen=True, slots=True)
class Move:
    """A task whose mean changed, with its rewards in each job."""

    slug: str
    change: float
    rewards_a: Sequence[float | None]
    rewards_b: Sequence[float | None]

    @property
    def a(self) -> Side:
        return _side(self.rewards_a)

    @property
    def b(self) -> Side:
        return _side(self.rewards_b)


@dataclass(frozen=True)
class Comparison:
    """Two jobs, A and B, compared task by task.

    Attributes:
        a: A's summary, over the tasks that both jobs have.
        b: B's summary, over the same tasks.
        difference: B less A, over the tasks that both graded, or None if there are none.
        difference_errors_as_zero: The same over all shared tasks, with each ungraded run as 0. It shows
            whether errors alone made a job look better.
        moved: The tasks whose means changed, the largest change first.
        ungraded: The slugs of shared tasks that have no graded run in one job or both.
        only_in_a: The slugs of the tasks that only A has.
        only_in_b: The slugs of the tasks that only B has.
    """

    a: Summary
    b: Summary
    difference: Difference | None
    difference_errors_as_zero: Difference | None
    moved: list[Move]
    ungraded: list[str]
    only_in_a: list[str]
    only_in_b: list[str]

    @classmethod
    def of(cls, a: Sequence[Run], b: Sequence[Run]) -> Self:
        """Compare the runs `a` of one job with the runs `b` of another, pairing their tasks by slug."""
        in_a, in_b = rewards_by_slug(a), rewards_by_slug(b)
        shared = [slug for slug in in_a if slug in in_b]
        changes, changes_as_zero, moved, ungraded = [], [], [], []
        ends = {0.0, 1.0}
        for slug in shared:
            (before, before_as_zero), (after, after_as_zero) = _means(in_a[slug]), _means(in_b[slug])
            changes_as_zero.append(after_as_zero - before_as_zero)
            ends.update((before or 0.0, after or 0.0))
            if before is None or after is None:
                ungraded.append(slug)
                continue
            changes.append(change := after - before)
            if abs(change) >= ROUNDING:
                moved.append(Move(slug, change, in_a[slug], in_b[slug]))
        width = max(ends) - min(ends)
        of_a, of_b = (Summary.of_rewards(rewards[slug] for slug in shared) for rewards in (in_a, in_b))
        helped = of_a.taken_over + of_b.taken_over
        helped_in_pairs = helped - sum(count_taken_over(in_a[slug] + in_b[slug]) for slug in ungraded)
        as_zero = _difference(changes_as_zero, width, helped)
        of_graded = as_zero if changes == changes_as_zero else _difference(changes, width, helped_in_pairs)
        return cls(
            a=of_a,
            b=of_b,
            difference=of_graded,
            difference_errors_as_zero=as_zero,
            moved=sorted(moved, key=lambda move: -abs(move.change)),
            ungraded=ungraded,
            only_in_a=[slug for slug in in_a if slug not in in_b],
            only_in_b=[slug for slug in in_b if slug not in in_a],
        )


def on_shared_tasks(jobs: Sequence[Sequence[Run]]) -> list[Summary]:
    """Summarise each job's runs over the tasks that all of the jobs have, so that the means compare."""
    first, *others = rewards = [rewards_by_slug(runs) for runs in jobs]
    shared = [slug for slug in first if all(slug in other for other in others)]
    return [Summary.of_rewards(job[slug] for slug in shared) for job in rewards]


def _means(rewards: Sequence[float | None]) -> tuple[float | None, float]:
    """Return the mean over the graded runs, and the mean with errors as zero."""
    if not (graded := [reward for reward in rewards if reward is not None]):
        return None, 0.0
    reward = mean(graded)
    return reward, reward * (len(graded) / len(rewards))


def _side(rewards: Sequence[float | None]) -> Side:
    (reward, as_zero), errors = _means(rewards), rewards.count(None)
    assert reward is not None, "a task that moved was graded in both jobs"
    return Side(
        reward,
        len(rewards) - errors,
        errors,
        as_zero,
        count_taken_over(rewards),
        count_after_agent([rewards]),
    )


def _difference(changes: Sequence[float], width: float, taken_over: int) -> Difference | None:
    """Summarise the changes. `width` is that of the rewards' range, the most that a task can move."""
    if not changes:
        return None
    interval = clustered_interval([(change,) for change in changes], (-width, width))
    return Difference(mean(changes), len(changes), interval, taken_over)
