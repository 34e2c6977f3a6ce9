"""Two jobs side by side, as text for people and as JSON for programs."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TextIO

from hud.eval.analysis.comparison import Comparison, Difference, Move
from hud.eval.analysis.summary import Mean, figure, mean_as_data
from hud.eval.cli.render.page import Page, cell, count, marked, one_line, with_after_agent
from hud.eval.cli.render.report import spending_of
from hud.eval.job import Job
from hud.eval.store.database import snapshot
from hud.eval.store.environments import environment_changes

_MOST_MOVES = 8


def show_comparison(a: Job, b: Job, file: TextIO, as_json: bool) -> None:
    """Print two jobs' comparison. A positive difference means that B did better."""
    comparison = Comparison.of(a.runs, b.runs)
    changes = _environment_changes(a, b)
    if as_json:
        report = _as_json(a, b, comparison) | {"environment_changes": changes}
        print(json.dumps(report, allow_nan=False), file=file)
    else:
        _print(Page(file), a, b, comparison, changes)


def _environment_changes(a: Job, b: Job) -> list[str]:
    if not (a.path and b.path):
        return []
    with snapshot(a.path) as in_a, snapshot(b.path) as in_b:
        return environment_changes(in_a, in_b)


def _print(page: Page, a: Job, b: Job, comparison: Comparison, changes: Sequence[str]) -> None:
    for letter, job in (("A", a), ("B", b)):
        spent = f"  {spending}" if (spending := spending_of(job)) else ""
        page.line((f"{letter}  ", "bold"), one_line(job.name, 40), (f"  {one_line(job.id)}{spent}", "dim"))
    if not comparison.a.tasks:
        page.section()
        page.line("These jobs have no task in common. Tasks are paired by slug.")
        return
    better = [move for move in comparison.moved if move.change > 0]
    worse = [move for move in comparison.moved if move.change < 0]
    page.tables(*(_moves(title, moves) for title, moves in (("better", better), ("worse", worse)) if moves))
    header = [count(comparison.a.tasks, "shared task"), "mean", "graded", "errors", "errors as 0"]
    page.tables([header, _row("A", comparison.a), _row("B", comparison.b)])

    page.section()
    for why, slugs in (
        ("only in A", comparison.only_in_a),
        ("only in B", comparison.only_in_b),
        ("ungraded in A or B", comparison.ungraded),
    ):
        if slugs:
            example = ("such as " if len(slugs) > 1 else "") + one_line(slugs[0], 60)
            page.line((f"Left out: {count(len(slugs), 'task')} {why} ({example})", "yellow"))
    args = {run.slug: run.args for run in a.runs}
    if unlike := list(dict.fromkeys(run.slug for run in b.runs if args.get(run.slug, run.args) != run.args)):
        example = one_line(unlike[0], 60)
        page.line(
            (f"Paired, but with other arguments in B: {count(len(unlike), 'task')} ({example})", "yellow")
        )
    for letter, side in (("A", comparison.a), ("B", comparison.b)):
        if side.taken_over:
            page.line(
                (
                    f"* Counted, but taken over by a person: {count(side.taken_over, 'run')} in {letter}",
                    "yellow",
                )
            )
    difference, as_zero = comparison.difference, comparison.difference_errors_as_zero
    if difference:
        same = difference.tasks - len(comparison.moved)
        page.line(f"Tasks in B: {len(better)} better, {len(worse)} worse, {same} the same")
        page.line("B - A:          ", _in_words(difference))
    if as_zero:
        page.line("Errors as zero: ", _in_words(as_zero))
    page.line(_verdict(difference))
    if changes:
        files = one_line(", ".join(changes), 60)
        page.line(
            (f"The environment differs ({files}), so that does not compare the agents alone.", "yellow")
        )
    if difference and difference.taken_over:
        page.line(("A person had a hand in that, so it does not compare the agents alone.", "yellow"))
    if difference and as_zero and _verdict(difference) != _verdict(as_zero):
        page.line(("That changes if errors count as zero, so look at them first.", "yellow"))


def _verdict(difference: Difference | None) -> tuple[str, str]:
    if difference is None:
        return "No task was graded in both jobs.", "bold red"
    if not difference.is_clear:
        return "No clear difference between A and B.", "bold"
    return (
        ("B is better than A.", "bold green") if difference.mean > 0 else ("B is worse than A.", "bold red")
    )


def _in_words(difference: Difference) -> str:
    interval = f", 95% interval {' to '.join(map(_signed, difference.ci95))}" if difference.ci95 else ""
    change = marked(_signed(difference.mean), difference.taken_over)
    return f"{change} over {count(difference.tasks, 'task')}{interval}"


def _signed(value: float) -> str:
    return ("+" if value > 0 else "") + figure(value)


def _row(label: str, mean: Mean) -> list[str]:
    return [
        label,
        marked(cell(mean.reward), mean.taken_over),
        str(mean.graded),
        with_after_agent(mean.errors, mean.after_agent),
        cell(mean.reward_errors_as_zero),
    ]


def _moves(title: str, moves: Sequence[Move]) -> list[list[str]]:
    rows = [[f"{title} in B", "change", "A", "B", "graded", "errors as 0"]]
    for move in moves[:_MOST_MOVES]:
        a, b = move.a, move.b
        as_zero = f"{figure(a.reward_errors_as_zero)}, {figure(b.reward_errors_as_zero)}"
        change = marked(_signed(move.change), a.taken_over + b.taken_over)
        means = [marked(figure(side.reward), side.taken_over) for side in (a, b)]
        graded = ", ".join(with_after_agent(side.graded, side.after_agent) for side in (a, b))
        rows.append([move.slug, change, *means, graded, as_zero])
    if len(moves) > _MOST_MOVES:
        rows.append([f"and {len(moves) - _MOST_MOVES} more, which --json lists"])
    return rows


def _as_json(a: Job, b: Job, comparison: Comparison) -> dict[str, Any]:
    difference, as_zero = comparison.difference, comparison.difference_errors_as_zero
    return {
        "a": {"job_id": a.id, "name": a.name, **mean_as_data(comparison.a), "usage": asdict(spending_of(a))},
        "b": {"job_id": b.id, "name": b.name, **mean_as_data(comparison.b), "usage": asdict(spending_of(b))},
        "difference": difference and vars(difference),
        "difference_errors_as_zero": as_zero and vars(as_zero),
        "moved": [
            {"slug": move.slug, "change": move.change, "a": asdict(move.a), "b": asdict(move.b)}
            for move in comparison.moved
        ],
        "ungraded": comparison.ungraded,
        "only_in_a": comparison.only_in_a,
        "only_in_b": comparison.only_in_b,
    }
