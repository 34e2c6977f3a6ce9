"""Two jobs, paired by task."""

import io
import json
import math
import random

import pytest
from scipy import optimize, stats

from hud.eval.cli.render.compare import show_comparison
from hud.eval.comparison import Comparison
from tests.support.results import job_of


def compare(pairs):
    a, b = ({f"t{task}": pair[side] for task, pair in enumerate(pairs)} for side in (0, 1))
    return Comparison.of(job_of(a).runs, job_of(b).runs)


def shown(a, b, as_json=False):
    show_comparison(job_of(a, "old"), job_of(b, "new"), file := io.StringIO(), as_json)
    return json.loads(file.getvalue()) if as_json else file.getvalue()


def tango(gained, lost, count):
    """The score interval for paired proportions, with the constrained estimate in closed form."""

    def statistic(change):
        b = -gained - lost + (2 * count - gained + lost) * change
        root = math.sqrt(max(0, b**2 + 8 * count * lost * change * (1 - change)))
        variance = 2 * (root - b) / (4 * count) + change * (1 - change)
        return (gained - lost - count * change) / math.sqrt(count * variance)

    z, observed = stats.norm.ppf(0.975), (gained - lost) / count
    return (
        optimize.brentq(lambda change: statistic(change) - z, -1 + 1e-9, observed - 1e-9),
        optimize.brentq(lambda change: statistic(change) + z, observed + 1e-9, 1 - 1e-9),
    )


@pytest.mark.parametrize(
    ("gained", "lost", "same"), [(0, 0, 10), (3, 0, 7), (1, 6, 2), (4, 4, 0), (40, 22, 300)]
)
def test_tasks_that_pass_or_fail_get_tangos_interval(gained, lost, same):
    difference = compare([([0], [1])] * gained + [([1], [0])] * lost + [([1], [1])] * same).difference
    assert difference.ci95 == pytest.approx(tango(gained, lost, gained + lost + same), abs=1e-7)


def test_many_tasks_get_the_paired_t_interval():
    draw = random.Random(0)
    a = [draw.uniform(0.2, 0.7) for _ in range(2000)]
    b = [reward + draw.uniform(-0.2, 0.25) for reward in a]
    difference = compare([([x], [y]) for x, y in zip(a, b, strict=True)]).difference
    assert difference.ci95 == pytest.approx(tuple(stats.ttest_rel(b, a).confidence_interval()), abs=5e-5)
    assert difference.is_clear


@pytest.mark.parametrize("count", [3, 10, 60])
def test_one_agent_seldom_differs_from_itself(count):
    draw, alarms = random.Random(count), 0
    for _ in range(200):
        chances = [draw.betavariate(0.5, 0.5) for _ in range(count)]
        pairs = [[[float(draw.random() < it) for _ in range(size)] for size in (1, 2)] for it in chances]
        alarms += compare(pairs).difference.is_clear
    assert alarms <= 0.08 * 200


A = {"up": [0, 0], "down": [1, 1], "same": [1, 0], "lost": [1, 1], "old": [0, 0]}
B = {"new": [1], "same": [0, 1], "down": [1, 0], "up": [1, None], "lost": [None, None]}


def test_tasks_are_paired_by_slug_and_the_rest_are_named():
    result = shown(A, B, as_json=True)
    assert [(move["slug"], move["change"]) for move in result["moved"]] == [("up", 1), ("down", -0.5)]
    side = {"reward": 1, "graded": 1, "errors": 1, "reward_errors_as_zero": 0.5, "taken_over": 0}
    assert result["moved"][0]["b"] == side | {"after_agent": 0}
    assert (result["only_in_a"], result["only_in_b"], result["ungraded"]) == (["old"], ["new"], ["lost"])
    assert (result["difference"]["mean"], result["difference"]["tasks"]) == (pytest.approx(1 / 6), 3)
    assert result["difference_errors_as_zero"]["mean"] == -0.25
    assert (result["a"]["total"], result["b"]["graded"], result["b"]["errors"]) == (8, 5, 3)


def test_the_text_gives_the_difference_the_moves_and_what_was_left_out():
    text = shown(A, B)
    assert "+0.167 over 3 tasks, 95% interval -" in text and "-0.250 over 4 tasks" in text
    assert "1 better, 1 worse, 1 the same" in text and "No clear difference" in text
    assert "1 task only in A (old)" in text and "1 task ungraded in A or B (lost)" in text
    assert "up +1.000 0.000 1.000 2, 1 0.000, 0.500" in " ".join(text.split())


def test_a_gain_that_rests_on_errors_is_flagged_and_the_list_stays_short():
    text = shown({f"t{n}": [1, 0] for n in range(500)}, {f"t{n}": [1, None] for n in range(500)})
    assert "B is better than A." in text and "changes if errors count as zero" in text
    assert "and 492 more" in text and text.count("\n") < 30


def test_jobs_with_nothing_to_pair_say_so():
    assert "no task in common" in shown({"a": [1]}, {"b": [1]})
    assert "No task was graded in both" in shown({"a": [1]}, {"a": [None]})
    assert shown({}, {}, as_json=True)["difference"] is None


def test_a_difference_counts_only_the_takeovers_that_went_into_it():
    a, b = job_of(A), job_of(B)
    for slug in ("up", "lost", "old"):
        a.results[slug][0].taken_over = True
    result = Comparison.of(a.runs, b.runs)
    assert (result.difference.taken_over, result.difference_errors_as_zero.taken_over) == (1, 2)
