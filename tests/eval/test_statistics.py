import itertools
import random

import pytest
from scipy import stats

from hud.eval.summary import Summary


@pytest.mark.parametrize("passes", [0, 10])
def test_equal_rewards_get_wilsons_interval_over_the_tasks(passes):
    summary = Summary.of_rewards([[float(passes > 0)] * 4] * 10)
    assert summary.ci95 == pytest.approx(tuple(stats.binomtest(passes, 10).proportion_ci(method="wilson")))


@pytest.mark.parametrize("count", [2, 3, 4, 9, 30, 1500])
def test_unbounded_rewards_get_students_interval_over_the_task_means(count):
    draw = random.Random(count)
    groups = [[draw.gauss(5, 3) for _ in range(3)] for _ in range(count)]
    expected = stats.ttest_1samp([sum(group) / 3 for group in groups], 0).confidence_interval()
    assert Summary.of_rewards(groups).ci95 == pytest.approx(tuple(expected), rel=1e-5)


def test_the_interval_covers_the_true_mean_when_rollouts_of_a_task_agree():
    draw, covered = random.Random(0), 0
    for _ in range(400):
        chances = [draw.betavariate(0.2, 0.8) for _ in range(12)]
        low, high = Summary.of_rewards(
            [[float(draw.random() < chance) for _ in range(8)] for chance in chances]
        ).ci95
        covered += low <= 0.2 <= high
    assert covered >= 0.92 * 400


def test_pass_at_k_is_the_share_of_subsets_with_a_pass():
    groups = [[1, 0, 0, 0.5], [0, 0, 0, 0, None], [1, 1, 0, 1]]
    for k, value in Summary.of_rewards(groups).pass_at_k.items():
        subsets = [subset for group in groups for subset in itertools.combinations(group[:4], k)]
        assert value == pytest.approx(sum(1 in subset for subset in subsets) / len(subsets))
    assert list(Summary.of_rewards(groups).pass_at_k) == [1, 2, 4]
