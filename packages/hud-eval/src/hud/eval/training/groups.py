"""How each run did, beside the others of its group."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from hud.agents.run import Run
from hud.eval.analysis.statistics import ROUNDING, mean


class Standing(NamedTuple):
    """A run's reward and advantage. `group_size` counts the runs in its group's mean, with this one."""

    reward: float
    advantage: float
    group_size: int


def advantages(
    runs: Iterable[Run], *, normalize: bool = False, include_taken_over: bool = False
) -> list[float | None]:
    """Return each run's advantage: its reward less the mean of its group.

    Args:
        runs: Whole groups of runs, such as `job.runs`. A group is those with one slug and `group_id`.
        normalize: Whether to divide by the group's standard deviation.
        include_taken_over: Whether to count the runs that a person took over.

    Returns:
        A number for each run, in order, which is 0 where a group's rewards are all equal. A run that is
        ungraded, or left out as taken over, gets None and is no part of the mean.

    Raises:
        TypeError: `runs` is not a list of runs.
    """
    found = standings(listed(runs), normalize=normalize, include_taken_over=include_taken_over)
    return [standing and standing.advantage for standing in found]


def standings(runs: list[Run], *, normalize: bool, include_taken_over: bool) -> list[Standing | None]:
    groups: defaultdict[tuple[str, str | None], dict[int, float]] = defaultdict(dict)
    for index, run in enumerate(runs):
        if (reward := usable_reward(run, include_taken_over)) is not None:
            groups[run.slug, run.group_id][index] = reward
    found: list[Standing | None] = [None] * len(runs)
    for group in groups.values():
        rewards = list(group.values())
        # Dividing would make a full-sized signal of a rounding error.
        is_flat = max(rewards) - min(rewards) < ROUNDING
        centre, scale = mean(rewards), statistics.pstdev(rewards) if normalize and not is_flat else 1.0
        for index, reward in group.items():
            found[index] = Standing(reward, 0.0 if is_flat else (reward - centre) / scale, len(group))
    return found


def usable_reward(run: Run, include_taken_over: bool) -> float | None:
    return None if run.taken_over and not include_taken_over else run.reward


def listed(runs: Iterable[Run]) -> list[Run]:
    found = list(runs) if isinstance(runs, Iterable) else [runs]
    if not isinstance(runs, Iterable) or not all(isinstance(run, Run) for run in found):
        raise TypeError(f"expected a list of runs, such as job.runs, not {runs!r:.100}")
    return found
