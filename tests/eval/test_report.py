"""A job as text and as JSON."""

import io
import json
import sys
import traceback

import pytest

from hud import Job
from hud.eval import RunError
from hud.eval.cli.render import report
from tests.support.results import Terminal, finished, job_of

HOSTILE = "[bold]:smile:[/x]\x1b[2J\x9b\udc80\nend"


def text_of(runs):
    report.print_job(Job("id", "job", runs), file := io.StringIO())
    return file.getvalue()


def json_of(runs):
    return json.loads(json.dumps(report.as_json(Job("id", "job", runs), "completed"), allow_nan=False))


def hostile_job():
    error = RunError("grade", "environment", HOSTILE, HOSTILE, f'  File "{HOSTILE[:-4]}", line 1', HOSTILE)
    parts = [{"name": HOSTILE, "value": 1}]
    runs = [
        finished("a", 1, template=HOSTILE + "long" * 30, columns={HOSTILE: HOSTILE}, subscores=parts),
        finished("b", 0.5),
        finished("c", 0.25),
        finished(HOSTILE, None, error=error),
    ]
    runs[0].trace.stop_reason = HOSTILE
    return Job("id", HOSTILE, runs)


def test_each_mean_has_its_denominator_and_errors_as_zero_beside_it():
    runs = [
        finished(f"t{task}", reward, columns={"level": f"level {level}"})
        for task, (level, rewards) in enumerate([(10, [1, 1]), (10, [1, None]), (2, [0, 0]), (2, [0, 1])])
        for reward in rewards
    ]
    runs[0].trace.stop_reason, runs[1].failed_attempts = "timeout", [finished("t0", None)] * 2
    lines = [" ".join(line.split()) for line in text_of(runs).splitlines()]
    table = lines.index("level mean graded errors errors as 0 95% interval")
    assert lines[table + 1].startswith("level 2 0.250 4 0 0.250 0.")
    assert lines[table + 2] == "level 10 1.000 3 1 0.750 0.319 to 1.000"
    assert "pass@2 0.667 3 0.750" in lines
    assert "No RL signal in 2 of 3 groups (equal rewards: 1 at 0, 1 at 1)" in lines
    assert (
        "Stopped before finishing: 1 run (1 timeout)" in lines
        and "Retried: 1 run, after 2 failed attempts" in lines
    )
    assert lines[-2] == "reward 0.571 over 7 graded, 0.500 with errors as zero, 1 error"
    result = json_of(runs)
    assert result["by_column"]["level"]["level 10"]["reward_errors_as_zero"] == 0.75
    assert [group["slug"] for group in result["flat_groups"]] == ["t0", "t2"] and result["groups"] == 3


def test_errors_are_grouped_by_the_line_that_raised_or_else_by_their_wording():
    def raised(key):
        try:
            return {}[key]
        except KeyError as error:
            return RunError.of(error, "grade", "environment")

    def elsewhere():
        try:
            return {}["a"]
        except KeyError as error:
            return RunError.of(error, "grade", "environment")

    errors = [raised("a"), raised("b"), raised("c"), elsewhere()] + [
        RunError("agent", "infrastructure", "InfrastructureError", message)
        for message in (
            "HTTP 500 from 127.0.0.1:41234 (req_9f2a)",
            "HTTP 500 from 127.0.0.1:50001 (req_b771)",
            "HTTP 401 from 127.0.0.1:41234 (req_0c1d)",
        )
    ]
    runs = [finished(f"t{task}", None, error=error) for task, error in enumerate(errors)]
    runs += [finished("kept", 1, error=RunError("agent", "agent", "ValueError", "oops"))] * 9
    causes = [(cause["runs"], cause["message"][:8]) for cause in json_of(runs)["causes"]]
    assert causes == [(3, "'a'"), (2, "HTTP 500"), (1, "'a'"), (1, "HTTP 401"), (9, "oops")]
    text = text_of(runs)
    assert "3 runs: KeyError in grade (environment)\n  'a' (and 2 other messages)" in text
    assert "in t0, t1 and 1 more task" in text and "9 runs: ValueError in agent (agent), still graded" in text


def test_the_code_that_raised_inside_a_task_group_is_shown():
    try:
        int("x")
    except ValueError as error:
        trace = "".join(traceback.format_exception(ExceptionGroup("group", [error])))
    error = RunError("grade", "environment", "ValueError", "bad", trace)
    assert '\n    int("x")\n' in text_of([finished("a", None, error=error)])


def test_a_large_job_with_endless_variety_has_a_short_report():
    runs = [
        finished(
            f"t{n}",
            None if n % 5 == 0 else n % 2,
            template=f"template {n % 500}",
            columns={"id": n, **{f"column {c}": n % 40 for c in range(30)}},
            subscores=[{"name": f"criterion {n}", "value": 1}],
            error=RunError("grade", "environment", f"Error{n}", "long " * 999) if n % 5 == 0 else None,
        )
        for n in range(3000)
    ]
    text, result = text_of(runs), json_of(runs)
    assert text.count("\n") < 90 and len(text) < 8000
    assert "and 595 more errors of 595 other causes" in text and "and 492 more" in text
    assert "id" not in result["by_column"] and len(result["by_subscore"]) == 100


@pytest.mark.parametrize("rewards", [{}, {"a": [None]}, {"a": [7]}, {"a": [-1e300], "b": [1e300]}])
def test_a_job_with_no_interval_is_still_reported(rewards):
    runs = job_of(rewards).runs
    assert "reward" in text_of(runs) and "interval" not in text_of(runs) and json_of(runs)["ci95"] is None


def test_an_answer_that_json_cant_hold_does_not_cost_the_report():
    run = finished("a", 0)
    run.trace.content = loop = []
    loop.append(loop)
    assert json_of([run])["runs"][0]["answer"] == "[[...]]"


def test_plain_text_has_no_control_characters_even_if_colour_is_forced(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = text_of(hostile_job().runs)
    assert text.replace("\n", "").isprintable() and r"[bold]:smile:[/x]\x1b[2J\x9b\udc80 end" in text


@pytest.mark.parametrize("columns", [66, 80])
def test_a_terminal_gets_styles_whole_figures_and_no_markup(columns):
    script = """
import sys
from hud.eval.cli.render import compare, report
from tests.eval.test_report import hostile_job
report.print_job(hostile_job(), sys.stdout)
compare.show_comparison(hostile_job(), hostile_job(), sys.stdout, False)
"""
    with Terminal(sys.executable, "-c", script, columns=columns) as terminal:
        assert terminal.finish() == 0, terminal.screen
    assert b"\x1b[1m" in terminal.raw and "\x9b".encode() not in terminal.raw
    assert r"1 run: [bold]:smile:[/x]\x1b[2J" in terminal.screen[0]
    row = next(line for line in terminal.screen if line.startswith("add "))
    assert row.split()[:5] == ["add", "0.375", "2", "1", "0.250"] and len(row.split()) == 8


def test_the_median_time_of_two_lies_between_them():
    runs = [finished("a", 1), finished("b", 1)]
    runs[0].timings, runs[1].timings = {"agent": 2.0}, {"agent": 10.0}
    assert "median 6 s, longest 10 s" in text_of(runs)
