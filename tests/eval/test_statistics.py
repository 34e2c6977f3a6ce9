"""The figures, against scipy and statsmodels, and their coverage, by simulation."""

import itertools
import math
import random

import numpy as np
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS

from hud.eval.analysis.summary import Summary


def wilson(passes, count):
    return pytest.approx(tuple(stats.binomtest(passes, count).proportion_ci(method="wilson")), abs=1e-9)


@pytest.mark.parametrize("group", [1, 4])
@pytest.mark.parametrize("count", [2, 3, 10, 57])
def test_tasks_that_pass_or_fail_get_wilsons_interval_however_often_they_repeat(count, group):
    for passes in range(count + 1):
        summary = Summary.of_rewards([[float(task < passes)] * group for task in range(count)])
        assert summary.ci95 == wilson(passes, count)


def test_one_task_gets_the_interval_of_its_rollouts():
    assert Summary.of_rewards([[1, 0, 0, None, 1, 1]]).ci95 == wilson(3, 5)


def test_one_task_that_survived_among_many_counts_once():
    assert Summary.of_rewards([[1] * 50, [None] * 50]).ci95 == wilson(1, 1)


def test_a_large_job_with_unequal_groups_gets_the_cluster_robust_interval():
    draw = random.Random(0)
    chances = [draw.betavariate(0.5, 0.5) for _ in range(3000)]
    groups = [[draw.random() * chance for _ in range(draw.randint(1, 8))] for chance in chances]
    tasks, rewards = zip(*((task, it) for task, group in enumerate(groups) for it in group), strict=True)
    fit = OLS(rewards, np.ones(len(rewards))).fit(cov_type="cluster", cov_kwds={"groups": np.array(tasks)})
    (low, high), (expected_low, expected_high) = Summary.of_rewards(groups).ci95, fit.conf_int()[0]
    assert high - low == pytest.approx(expected_high - expected_low, rel=0.003)
    assert low == pytest.approx(expected_low, abs=2e-4)


@pytest.mark.parametrize("count", [2, 3, 4, 9, 30, 1500])
def test_unbounded_rewards_get_at_least_students_interval_and_little_more(count):
    draw = random.Random(count)
    groups = [[draw.gauss(0, 3) for _ in range(3)] for _ in range(count)]
    expected = stats.ttest_1samp([sum(group) / 3 for group in groups], 0).confidence_interval()
    low, high = Summary.of_rewards(groups).ci95
    assert low <= expected.low + 1e-6 and expected.high - 1e-6 <= high
    assert high - low < 1.4 * (expected.high - expected.low)


@pytest.mark.parametrize("count", [2, 3, 4, 9, 30, 1500])
def test_evenly_spread_unbounded_rewards_get_exactly_students(count):
    rewards = [-5.0, 5.0] * (count // 2) + [0.0] * (count % 2)
    expected = stats.ttest_1samp(rewards, 0).confidence_interval()
    assert Summary.of_rewards([[it] for it in rewards]).ci95 == pytest.approx(tuple(expected), rel=1e-5)


@pytest.mark.parametrize("reward", [0.0, 0.5, 1.0, -1.0, 100.0])
def test_noise_in_equal_rewards_does_not_collapse_the_interval(reward):
    equal = Summary.of_rewards([[reward]] * 10).ci95
    noisy = Summary.of_rewards([[reward + 1e-7 * task] for task in range(10)]).ci95
    assert noisy == pytest.approx(equal, abs=1e-5) and equal[1] - equal[0] > 0.25


def test_the_order_of_runs_changes_no_figure():
    draw = random.Random(0)
    groups = [[draw.random() for _ in range(draw.randint(1, 5))] + [None] for _ in range(200)]
    assert Summary.of_rewards(groups) == Summary.of_rewards([group[::-1] for group in groups[::-1]])


def test_rewards_too_large_to_add_still_have_a_mean():
    summary = Summary.of_rewards([[1.5e308], [1.5e308], [None]])
    assert (summary.reward, summary.ci95) == (1.5e308, None)
    assert summary.reward_errors_as_zero == pytest.approx(1e308)


def attempts(draw, a, b, group):
    chance = draw.betavariate(a, b)
    return [float(draw.random() < chance) for _ in range(group)]


# The true mean, and one task's rewards.
POPULATIONS = {
    "rollouts of a task agree": (0.2, lambda draw: attempts(draw, 0.2, 0.8, 8)),
    "nearly all fail": (1 / 31, lambda draw: attempts(draw, 0.05, 1.5, 8)),
    "nearly all pass": (30 / 31, lambda draw: attempts(draw, 1.5, 0.05, 8)),
    "unequal groups": (0.5, lambda draw: attempts(draw, 0.3, 0.3, draw.choice([1, 1, 2, 16]))),
    "near-constant with rare zeros": (0.855, lambda draw: [draw.uniform(0.94, 0.96) * (draw.random() < 0.9)]),
    "partial credit": (0.5, lambda draw: [draw.random()]),
    "plus or minus one": (0.8, lambda draw: [1.0 if draw.random() < 0.9 else -1.0]),
    "normal": (5, lambda draw: [draw.gauss(5, 3)]),
}


@pytest.mark.parametrize("name", POPULATIONS)
def test_the_interval_covers_the_true_mean(name):
    (truth, task), draw, coverage = POPULATIONS[name], random.Random(0), []
    for count in (3, 10, 30, 100):
        intervals = [Summary.of_rewards([task(draw) for _ in range(count)]).ci95 for _ in range(500)]
        coverage.append(sum(low <= truth <= high for low, high in intervals) / 500)
    print(name, coverage)  # The table in docs/reference/statistics.md.
    assert min(coverage) >= 0.9 and coverage[-1] <= 0.99


def test_pass_at_k_is_the_share_of_subsets_with_a_pass():
    groups = [[1, 0, 0, 0.5], [0, 0, 0, 0, None], [1, 1, 0, 1]]
    for k, value in Summary.of_rewards(groups).pass_at_k.items():
        subsets = [subset for group in groups for subset in itertools.combinations(group[:4], k)]
        assert value == pytest.approx(sum(1 in subset for subset in subsets) / len(subsets))
    assert list(Summary.of_rewards(groups).pass_at_k) == [1, 2, 4]


def test_pass_at_k_of_a_large_group_is_hypergeometric():
    rates = Summary.of_rewards([[1.0] * 3 + [0.0] * 19_997]).pass_at_k
    assert rates == pytest.approx({k: stats.hypergeom(20_000, 3, k).sf(0) for k in rates})
    assert rates[20_000] == 1


def test_a_full_reward_that_was_rounded_down_passes():
    assert Summary.of_rewards([[math.nextafter(1, 0)], [0.999]]).pass_at_k == {1: 0.5}
