"""A job's breakdowns."""

import pickle

import pytest

from hud import Environment, LocalRuntime, Taskset
from hud.eval.analysis.summary import Group, PassRate, Summary
from hud.graders import EvaluationResult, SubScore
from tests.support.results import finished, job_of
from tests.support.sums import idle


def counts(parts):
    return {name: (it.reward, it.graded, it.errors, it.reward_errors_as_zero) for name, it in parts.items()}


async def test_a_real_job_is_broken_down_by_template_column_and_subscore():
    env = Environment("parts")

    @env.template()
    async def rubric(value: float):
        yield "go"
        assert value >= 0
        tests = SubScore(name="tests", value=value, children=[SubScore(name="unit", value=1)])
        yield EvaluationResult(reward=value, subscores=[tests])

    @env.template()
    async def broken():
        yield "go"

    rows = [rubric(1), rubric(0.5), rubric(0), rubric(-1), broken()]
    for row, level in zip(rows, ["easy", "easy", "hard", "hard"], strict=False):
        row.columns = {"level": level}
    summary = (await Taskset("all", rows).run(idle, runtime=LocalRuntime(env), group=2)).summary
    assert counts(summary.by_template) == {"rubric": (0.5, 6, 2, 0.375), "broken": (None, 0, 2, 0)}
    assert counts(summary.by_column["level"]) == {
        "easy": (0.75, 4, 0, 0.75),
        "hard": (0, 2, 2, 0),
        "(none)": (None, 0, 2, 0),
    }
    assert counts(summary.by_subscore) == {"tests": (0.5, 6, 2, 0.375), "tests/unit": (1, 6, 2, 0.75)}
    assert summary.by_column["level"]["easy"].ci95 == Summary.of_rewards([[1, 1], [0.5, 0.5]]).ci95
    assert (summary.tasks, summary.graded_tasks, summary.groups, len(summary.flat_groups)) == (5, 3, 3, 3)


def test_any_json_may_be_a_columns_value():
    values = [True, 1, 2.5, ["a", "é"], {"b": 1, "a": 2}, {"a": 2, "b": 1}, None]
    runs = [finished(f"t{place}", 1, columns={"c": value}) for place, value in enumerate(values)]
    parts = Summary.of(runs).by_column["c"]
    assert list(parts) == ['{"a": 2, "b": 1}', "true", "1", "2.5", '["a", "é"]', "(none)"]


def test_subscores_of_one_name_stay_apart_and_malformed_ones_are_skipped():
    parts = [{"name": "bash", "value": 1}, {"name": "bash", "value": 0}, {"name": "x", "value": "1"}, None]
    runs = [finished("a", 1, subscores=parts), finished("b", 1, subscores="nonsense")]
    assert counts(Summary.of(runs).by_subscore) == {"bash": (1, 1, 0, 1), "bash #2": (0, 1, 0, 0)}


def test_a_group_is_flat_when_two_or_more_graded_rewards_are_all_equal():
    runs = job_of({"mixed": [0, 1], "lone": [1, None], "rounded": [0.3, 0.1 + 0.2, None]}).runs
    runs += [finished("again", reward, group=group) for reward, group in [(0, "x"), (1, "y")] * 2]
    summary = Summary.of(runs)
    assert summary.groups == 4
    assert summary.flat_groups == [
        Group("rounded", "rounded", 2, pytest.approx(0.3)),
        Group("again", "x", 2, 0),
        Group("again", "y", 2, 1),
    ]


def test_an_error_takes_one_task_out_of_pass_at_k_and_says_so():
    summary = job_of({"a": [1, 0], "b": [1, 1], "c": [0, None], "d": [None, None]}).summary
    assert summary.pass_rates == {1: PassRate(0.5, 3, 0.375), 2: PassRate(1, 2, 0.5)}
    assert summary.pass_at_k == {1: 0.5, 2: 1}


def test_a_summary_is_of_the_runs_that_the_job_had_then():
    job = job_of({"a": [1]})
    summary = job.summary
    job.runs.append(finished("b", 0))
    assert summary.by_template["add"].total == 1


def test_a_summary_can_be_pickled_after_its_breakdowns_were_read():
    summary = job_of({"a": [1, 0], "b": [1, None]}).summary
    before = dict(summary.by_template)
    copy = pickle.loads(pickle.dumps(summary))
    assert copy == summary and copy.by_template == before


def test_a_near_miss_is_not_shown_as_perfect():
    assert str(Summary.of_rewards([[1.0] * 9999 + [0.0]])).startswith("reward 0.9999 over 10000 graded")
    assert str(Summary.of_rewards([[0.0] * 9999 + [1.0]])).startswith("reward 0.0001 over")


def test_an_error_counts_only_against_the_subscores_that_its_task_would_report():
    def parts(*names):
        return [{"name": name, "value": 1} for name in names]

    runs = [
        finished("mail", 1, subscores=parts("sent", "polite")),
        finished("mail", None),
        finished("shop", 1, subscores=parts("paid", "polite")),
        finished("plain", 1),
        finished("plain", None),
        finished("never", None),
        finished("other", None, template="other"),
    ]
    errors = {name: part.errors for name, part in Summary.of(runs).by_subscore.items()}
    assert errors == {"sent": 1, "paid": 0, "polite": 2}
