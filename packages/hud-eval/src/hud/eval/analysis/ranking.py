"""The rewards by which the runs of a group are ranked for training."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from hud.agents.record import failed_after_agent
from hud.agents.run import Run

Failed: TypeAlias = Literal["lowest", "drop"]
GroupKey: TypeAlias = tuple[str, str | None]


def ranked_groups(
    runs: Sequence[Run], *, failed: Failed = "lowest", include_taken_over: bool = False
) -> dict[GroupKey, dict[int, float]]:
    """Give each group's rewards by the runs' positions. A group with no graded run is left out.

    A run that failed after the agent gets the lowest of the others, or 0 if that is lower. So breaking a
    grader never pays, and a grader that is simply broken teaches nothing.
    """
    if failed not in ("lowest", "drop"):
        raise ValueError(f'failed must be "lowest" or "drop", not {failed!r}')
    groups: defaultdict[GroupKey, dict[int, float]] = defaultdict(dict)
    failures: defaultdict[GroupKey, list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        if run.taken_over and not include_taken_over:
            continue
        if failed_after_agent(run):
            failures[run.slug, run.group_id].append(index)
        elif (reward := run.reward) is not None:
            groups[run.slug, run.group_id][index] = reward
    if failed == "lowest":
        for key in failures.keys() & groups.keys():
            groups[key] |= dict.fromkeys(failures[key], lowest_of(groups[key].values()))
    return dict(groups)


def lowest_of(rewards: Iterable[float]) -> float:
    """Give what a run that failed after the agent counts with, beside these rewards of its group."""
    return min(0.0, *rewards)
