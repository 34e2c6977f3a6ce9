"""How far a mean reward can be trusted. Each group is the graded rewards of one task."""

import math
from collections.abc import Sequence
from statistics import NormalDist

Groups = Sequence[Sequence[float]]

_Z = NormalDist().inv_cdf(0.975)


def clustered_interval(groups: Groups) -> tuple[float, float] | None:
    """A 95% interval for the mean, counting the rollouts of one task as related.

    Rewards within [0, 1] get Wilson's interval at the effective sample size, which keeps a width at 0
    and at 1. Others get Student's. With one task, the interval speaks of that task alone.
    """
    rewards = [reward for group in groups for reward in group]
    if len(groups) == 1:
        groups = [[reward] for reward in rewards]
    if not rewards:
        return None
    count, mean = len(groups), math.fsum(rewards) / len(rewards)
    spread = math.hypot(*(math.fsum(group) - mean * len(group) for group in groups)) / len(rewards)
    margin = _t_quantile(count - 1) * spread * math.sqrt(count / (count - 1)) if count > 1 else None
    if not all(0 <= reward <= 1 for reward in rewards):
        return None if margin is None else (mean - margin, mean + margin)
    # Equal rewards show no spread, which says little when tasks are few: each then counts once.
    size = mean * (1 - mean) * (_Z / margin) ** 2 if margin and margin > 1e-12 else count
    if all(reward in (0, 1) for reward in rewards):
        size = min(size, len(rewards))
    return _wilson(mean, max(size, 1))


def pass_at_k(groups: Groups) -> dict[int, float]:
    """The unbiased chance that one of k rollouts earns full reward, for each k that every task allows."""
    most = min(map(len, groups), default=0)
    counts = [(len(group), sum(reward < 1 for reward in group)) for group in groups]
    return {
        k: math.fsum(1 - math.comb(failed, k) / math.comb(tried, k) for tried, failed in counts) / len(counts)
        for k in range(1, most + 1)
        if k == most or k.bit_count() == 1 or k in (5, 10, 100)
    }


def _wilson(mean: float, size: float) -> tuple[float, float]:
    weight = _Z**2 / size
    centre = (mean + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * mean * (1 - mean) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(mean, centre - margin)), min(1.0, max(mean, centre + margin))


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
