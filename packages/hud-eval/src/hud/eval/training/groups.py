"""How each run did, beside the others of its group."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

from hud.agents.run import Run
from hud.eval.analysis.ranking import Failed, ranked_groups
from hud.eval.analysis.statistics import ROUNDING, mean


class Standing(NamedTuple):
    """A run's reward and advantage. `group_size` counts the runs in its group's mean, with this one."""

    reward: float
    advantage: float
    group_size: int


def advantages(
    runs: Iterable[Run],
    *,
    normalize: bool = False,
    include_taken_over: bool = False,
    failed: Failed = "lowest",
) -> list[float | None]:
    """Return each run's advantage: its reward less the mean of its group.

    Args:
        runs: Whole groups of runs, such as `job.runs`. A group is those with one slug and `group_id`.
        normalize: Whether to divide by the group's standard deviation.
        include_taken_over: Whether to count the runs that a person took over.
        failed: What becomes of a run whose `error.after_agent` is true. With `"lowest"` it counts with the
            lowest reward of its group's graded runs, or 0 if that is lower. With `"drop"` it is left out, so
            a policy that is failing can escape its penalty by breaking the grader.

    Returns:
        A number for each run, in order, which is 0 where a group's rewards are all equal. Any other run that
        is ungraded, or is left out, gets None and is no part of the mean. So do all the runs of a group in
        which none could be graded.

    Raises:
        TypeError: `runs` is not a list of runs.
        ValueError: `failed` is neither of those.
    """
    found = standings(listed(runs), normalize=normalize, include_taken_over=include_taken_over, failed=failed)
    return [standing and standing.advantage for standing in found]


def standings(
    runs: list[Run], *, normalize: bool, include_taken_over: bool, failed: Failed
) -> list[Standing | None]:
    groups = ranked_groups(runs, failed=failed, include_taken_over=include_taken_over)
    found: list[Standing | None] = [None] * len(runs)
    for group in groups.values():
        rewards = list(group.values())
        # Dividing would make a full-sized signal of a rounding error.
        is_flat = max(rewards) - min(rewards) < ROUNDING
        centre, scale = mean(rewards), statistics.pstdev(rewards) if normalize and not is_flat else 1.0
        for index, reward in group.items():
            found[index] = Standing(reward, 0.0 if is_flat else (reward - centre) / scale, len(group))
    return found


def listed(runs: Iterable[Run]) -> list[Run]:
    found = list(runs) if isinstance(runs, Iterable) else [runs]
    if not isinstance(runs, Iterable) or not all(isinstance(run, Run) for run in found):
        raise TypeError(f"expected a list of runs, such as job.runs, not {runs!r:.100}")
    return found
