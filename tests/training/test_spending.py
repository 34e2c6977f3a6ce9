"""Tokens, cost, stop reasons and takeovers in summaries, progress and comparisons."""

import io
import json
import sys

import pytest

from hud import Job
from hud.agents.steps import AgentStep, Usage
from hud.eval.analysis.spending import Spending
from hud.eval.cli.render import report
from hud.eval.cli.render.compare import show_comparison
from hud.eval.cli.render.progress import Progress
from tests.support.results import Terminal, finished
from tests.training.runs import run_of


def call(cost):
    usage = Usage(
        prompt_tokens=1000, cached_tokens=400, completion_tokens=50, cost_usd=cost, llm_call_count=1
    )
    return AgentStep(usage=usage)


def shown(runs):
    report.print_job(job := Job("id", "job", runs), file := io.StringIO())
    return [" ".join(line.split()) for line in file.getvalue().splitlines()], report.as_json(job, "completed")


def test_failed_attempts_and_ungraded_runs_were_paid_for_too():
    retried = run_of(1, call(1), call(1))
    retried.failed_attempts = [run_of(None, call(0.5))]
    lines, result = shown([retried, run_of(None, call(0.25)), run_of(0)])
    assert "Tokens: 4,000 in (1,600 cached), 200 out, over 4 model calls" in lines
    assert "Cost: $2.75; $0.5000 went on failed attempts" in lines
    assert (result["usage"]["cost_usd"], result["usage"]["unpriced_calls"]) == (2.75, 0)
    assert [run["usage"] and run["usage"]["cost_usd"] for run in result["runs"]] == [2.5, 0.25, None]


@pytest.mark.parametrize(
    "costs", [[[1, None, None]], [[1], [None, None]], [[1, None], [None]]], ids=["in a run", "across", "both"]
)
def test_a_cost_that_is_partly_unknown_looks_partial(costs):
    lines, result = shown([run_of(1, *map(call, run)) for run in costs])
    assert "Cost: at least $1.00, since no price is known for 2 calls" in lines
    assert (result["usage"]["cost_usd"], result["usage"]["unpriced_calls"]) == (1, 2)


def test_an_unknown_cost_is_not_zero_and_an_agent_with_no_model_has_none():
    lines, result = shown([run_of(1, call(None))])
    assert "Cost: unknown, since the model has no price" in lines and result["usage"]["cost_usd"] is None
    assert "Cost: $0.00" in shown([run_of(1, call(0))])[0]
    assert not [line for line in shown([run_of(1)])[0] if line.startswith(("Cost", "Tokens"))]


@pytest.mark.parametrize(("cost", "text"), [(1234.5, "$1,234.50"), (0.0123, "$0.0123"), (2e-6, "$0.000002")])
def test_a_small_cost_is_not_rounded_away(cost, text):
    assert Spending(cost_usd=cost).cost == text


def test_stop_reasons_are_counted():
    runs = [run_of(0) for _ in range(5)]
    for run, reason in zip(runs, ["refusal", "max_steps", "max_steps", "done", None], strict=True):
        run.trace.stop_reason = reason
    lines, result = shown(runs)
    assert result["stop_reasons"] == {"max_steps": 2, "refusal": 1, "done": 1}
    assert "Stopped before finishing: 3 runs (2 max_steps, 1 refusal)" in lines


def helped_job():
    runs = [
        finished(slug, reward, template=slug, subscores=[{"name": f"{slug}-part", "value": 1}])
        for slug, reward in [("a", 1), ("a", 0), ("a", 0), ("b", 0.5)]
    ]
    runs[0].taken_over = True
    return runs


def test_a_takeover_is_marked_in_each_mean_that_it_is_part_of():
    lines, result = shown(helped_job())
    assert "reward 0.375 over 4 graded (1 taken over), 0.375 with errors as zero, 0 errors" in lines
    means = dict(line.split()[:2] for line in lines if line.startswith(("a ", "b ", "a-part", "b-part")))
    assert means == {"a": "*0.333", "b": "0.500", "a-part": "*1.000", "b-part": "1.000"}
    assert [line.split()[1][0] for line in lines if line.startswith(("pass@1", "pass@2"))] == ["*", "*"]
    assert result["taken_over"] == 1 and [run["taken_over"] for run in result["runs"]] == [True, *[False] * 3]
    assert [(group["slug"], group["graded"]) for group in result["flat_groups"]] == [("a", 2)]


def test_a_comparison_marks_takeovers_and_shows_what_each_job_spent():
    a, b = Job("1", "a", [run_of(0, call(2)), run_of(0, slug="b")]), Job("2", "b", helped_job())
    show_comparison(a, b, text := io.StringIO(), as_json=False)
    assert text.getvalue().count("*0.3") == 2 and "taken over by a person: 1 run in B" in text.getvalue()
    assert text.getvalue().count("*+0.417 over 2 tasks") == 2 and "not compare the agents" in text.getvalue()
    assert "*+0.333" in text.getvalue() and "*+0.500" not in text.getvalue()
    assert "1,050 tokens, $2.00" in text.getvalue()
    show_comparison(a, b, text := io.StringIO(), as_json=True)
    result = json.loads(text.getvalue())
    assert (result["a"]["taken_over"], result["b"]["taken_over"], result["a"]["usage"]["cost_usd"]) == (
        0,
        1,
        2,
    )
    assert {move["slug"]: move["b"]["taken_over"] for move in result["moved"]} == {"a": 1, "b": 0}


def test_progress_shows_a_runs_spending_and_a_large_jobs_total():
    run = run_of(1, call(0.5), taken_over=True)
    run.trace.stop_reason = "max_steps"
    Progress(1, file := io.StringIO()).add(run)
    assert (
        file.getvalue()
        == "[1/1] 1.000  a  taken over by a person  stopped by max_steps  1,050 tokens, $0.5000\n"
    )
    progress = Progress(200, file := io.StringIO(), earlier=[run_of(0, call(None))])
    for _ in range(199):
        progress.add(run)
    last = file.getvalue().splitlines()[-1]
    assert "(199 taken over)" in last and last.endswith("210,000 tokens, at least $99.50")


def test_a_terminal_shows_the_spending_so_far():
    script = """
import sys
from hud.eval.cli.render.progress import Progress
from tests.training.test_spending import call, run_of
with Progress(3, sys.stderr) as progress:
    progress.add(run_of(1, call(1.5)))
    input()
"""
    with Terminal(sys.executable, "-c", script) as terminal:
        terminal.wait_for("1,050 tokens, $1.50")
