"""How far a mean reward can be trusted. Each group is the graded rewards of one task, and none is empty."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from itertools import chain
from statistics import NormalDist
from typing import TypeAlias

Groups: TypeAlias = Sequence[Sequence[float]]
Interval: TypeAlias = tuple[float, float]
# How many tasks have each (sum of rewards, number of runs).
_Outcomes: TypeAlias = Counter[tuple[float, int]]
# Offsets from the mean, each with its share of the runs.
_Points: TypeAlias = list[tuple[float, float]]

# Weights that should sum to 1 miss it by rounding. Rewards this close are the same reward.
ROUNDING = 1e-9

_Z = NormalDist().inv_cdf(0.975)
_BINS = 32
_WIDEST_RANGE = 1e100  # Squares must not overflow.


def mean(values: Collection[float]) -> float:
    """Return the mean. It is the same in any order, so a resumed or loaded job has the same figures."""
    try:
        return math.fsum(values) / len(values)
    except OverflowError:
        return 2 * math.fsum(value / 2 / len(values) for value in values)


def clustered_interval(groups: Groups, usual: Interval = (0.0, 1.0)) -> Interval | None:
    """A 95% interval for the mean over all such tasks, counting the rollouts of one task as related.

    It is a score interval: a candidate mean is judged by the variance of the likeliest distribution that
    has it, and not by the variance observed. That is Wilson's interval for values of 0 and 1, and Tango's
    for their paired differences. Once a value leaves the `usual` range, nothing says where the range
    ends, so the interval also takes in Student's.
    """
    values = list(chain.from_iterable(groups))
    if not values:
        return None
    floor, ceiling = min(usual[0], min(values)), max(usual[1], max(values))
    is_bounded = usual[0] - ROUNDING <= floor and ceiling <= usual[1] + ROUNDING
    if (len(groups) == 1 and not is_bounded) or ceiling - floor > _WIDEST_RANGE:
        return None
    centre, size = mean(values), len(values)
    outcomes = Counter(zip(map(math.fsum, groups), map(len, groups), strict=True))
    # Kish's effective number of tasks, which is smaller when some weigh more than others.
    tasks = size**2 / sum(count * runs**2 for (_, runs), count in outcomes.items())
    variance = _variance_of_mean(outcomes, centre, size) if len(groups) > 1 else 0.0

    # However alike the tasks were, this share of unseen ones may sit at either end of the range.
    unseen = _Z**2 / (tasks + _Z**2)
    below, above = unseen * (centre - floor), unseen * (ceiling - centre)
    if variance > ROUNDING**2:
        points = _histogram(outcomes, centre, size)
        # Rao and Scott's correction: as many independent draws as would give the mean this variance.
        draws = math.fsum(share * offset**2 for offset, share in points) / variance * tasks / (tasks - 1)
        below = max(below, _reach([(-offset, share) for offset, share in points], draws))
        above = max(above, _reach(points, draws))
    if is_bounded:
        return max(floor, centre - below), min(ceiling, centre + above)
    margin = _t_quantile(max(1, int(tasks) - 1)) * math.sqrt(variance)
    return centre - max(below, margin), centre + max(above, margin)


def pass_at_k(tasks: Counter[tuple[int, int]], ks: Collection[int]) -> dict[int, tuple[float, int]]:
    """Return, for each k, the unbiased chance that one of k rollouts passes, and how many tasks have k.

    `tasks` counts the tasks with each number of (rollouts, passes).
    """
    chances: dict[int, list[float]] = {k: [] for k in sorted(ks)}
    counts = Counter[int]()
    most = max(ks, default=0)
    for (tried, passed), count in tasks.items():
        # 1 - C(tried - passed, k) / C(tried, k), a draw at a time: the binomials have too many digits.
        chance = 0.0
        for drawn in range(min(tried, most)):
            chance += (1 - chance) * min(1, passed / (tried - drawn))
            if drawn + 1 in chances:
                chances[drawn + 1].append(chance * count)
                counts[drawn + 1] += count
    return {k: (math.fsum(parts) / counts[k], counts[k]) for k, parts in chances.items() if parts}


def _variance_of_mean(outcomes: _Outcomes, centre: float, size: int) -> float:
    """The cluster-robust estimate, corrected for the pull of each task on the mean (CR2)."""
    squares = (
        count * (earned - centre * runs) ** 2 / (size - runs) for (earned, runs), count in outcomes.items()
    )
    return math.fsum(squares) / size


def _histogram(outcomes: _Outcomes, centre: float, size: int) -> _Points:
    """Merge tasks with nearly the same mean into one point, which bounds the work of `_reach`."""
    offsets = [earned / runs - centre for earned, runs in outcomes]
    step = max(map(abs, offsets)) / _BINS or 1.0
    moments, weights = defaultdict(list), defaultdict[int, int](int)
    for offset, ((_, runs), count) in zip(offsets, outcomes.items(), strict=True):
        bucket = round(offset / step)
        moments[bucket].append(offset * runs * count)
        weights[bucket] += runs * count
    return [(math.fsum(moments[bucket]) / weight, weight / size) for bucket, weight in weights.items()]


def _reach(points: _Points, draws: float) -> float:
    """The largest rise in the mean that a score test accepts, by bisection.

    The likeliest distribution with that mean divides each share by 1 - tilt · (offset - rise), as in
    Owen's empirical likelihood, and the test's statistic comes to draws · tilt · rise. So a rise is accepted
    if the tilt that makes the statistic critical would move the mean at least that far.
    """
    low, high = 0.0, (furthest := max(points)[0])
    if furthest <= 0 or draws <= 0:
        return 0.0
    for _ in range(40):
        rise = (low + high) / 2
        tilt = _Z**2 / (draws * rise)
        is_accepted = tilt * (furthest - rise) >= 1 or (
            math.fsum(share * (offset - rise) / (1 - tilt * (offset - rise)) for offset, share in points) >= 0
        )
        low, high = (rise, high) if is_accepted else (low, rise)
    return low


@cache
def _t_quantile(freedom: int) -> float:
    """Student's 97.5th percentile, by bisection. Past 1,000 degrees, a series is as exact."""
    if freedom > 1000:
        return _Z + (_Z**3 + _Z) / (4 * freedom)
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_coverage(middle, freedom) < 0.95 else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def _t_coverage(angle: float, freedom: int) -> float:
    """P(|T| < t) for t = √freedom · tan(angle), by the finite series for whole degrees of freedom."""
    is_odd = freedom % 2
    term, total = math.cos(angle) if is_odd else 1.0, 0.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total
