"""Two jobs side by side, as text for people and as JSON for programs."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self, TextIO

from hud.eval.analysis.comparison import Comparison, Difference, Move
from hud.eval.analysis.spending import Spending
from hud.eval.analysis.summary import Mean, figure, mean_as_data
from hud.eval.cli.render.page import Page, cell, count, marked, one_line, with_after_agent
from hud.eval.cli.render.report import spending_of
from hud.eval.job import Job
from hud.eval.store.agents import agents_and_models_in
from hud.eval.store.database import snapshot
from hud.eval.store.environments import environment_changes

_MOST_MOVES = 8


@dataclass(frozen=True)
class ComparedJob:
    """A job in a comparison, with what ran it and what that spent. What was not recorded is None."""

    job: Job
    agent: str | None
    model: str | None
    spent: Spending

    @classmethod
    def of(cls, job: Job) -> Self:
        agents, models = agents_and_models_in(job.path) if job.path else ([], [])
        return cls(job, ", ".join(agents) or None, ", ".join(models) or None, spending_of(job))

    def as_json(self, mean: Mean) -> dict[str, Any]:
        """Return the job's entry, with `mean` as its figures."""
        return {
            "job_id": self.job.id,
            "name": self.job.name,
            **mean_as_data(mean),
            "usage": asdict(self.spent),
            "agent": self.agent,
            "model": self.model,
        }


@dataclass(frozen=True)
class Pair:
    """Two jobs, their comparison, and what differs in their environments."""

    a: ComparedJob
    b: ComparedJob
    comparison: Comparison
    environment_changes: list[str]

    @classmethod
    def of(cls, a: ComparedJob, b: ComparedJob) -> Self:
        return cls(a, b, Comparison.of(a.job.runs, b.job.runs), _environment_changes(a.job, b.job))


def show_comparison(a: Job, b: Job, file: TextIO, as_json: bool) -> None:
    """Print two jobs' comparison. A positive difference means that B did better."""
    pair = Pair.of(ComparedJob.of(a), ComparedJob.of(b))
    if as_json:
        print(json.dumps(pair_as_json(pair), allow_nan=False), file=file)
    else:
        _print(Page(file), pair)


def _environment_changes(a: Job, b: Job) -> list[str]:
    if not (a.path and b.path):
        return []
    with snapshot(a.path) as in_a, snapshot(b.path) as in_b:
        return environment_changes(in_a, in_b)


def _print(page: Page, pair: Pair) -> None:
    comparison = pair.comparison
    for letter, side in (("A", pair.a), ("B", pair.b)):
        spent = f"  {side.spent}" if side.spent else ""
        agent = f"  {one_line(side.agent)}" if side.agent else ""
        model = f" ({one_line(side.model)})" if side.model else ""
        name, details = one_line(side.job.name, 40), f"  {one_line(side.job.id)}{spent}"
        page.line((f"{letter}  ", "bold"), name, (details, "dim"), agent + model)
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
    print_findings(page, pair, "B")


def print_findings(page: Page, pair: Pair, letter: str) -> None:
    """Print a pair's difference, its verdict and every warning. `letter` stands for the second job."""
    a, b, comparison = pair.a.job, pair.b.job, pair.comparison
    for why, slugs in (
        ("only in A", comparison.only_in_a),
        (f"only in {letter}", comparison.only_in_b),
        (f"ungraded in A or {letter}", comparison.ungraded),
    ):
        if slugs:
            example = ("such as " if len(slugs) > 1 else "") + one_line(slugs[0], 60)
            page.line((f"Left out: {count(len(slugs), 'task')} {why} ({example})", "yellow"))
    args = {run.slug: run.args for run in a.runs}
    if unlike := list(dict.fromkeys(run.slug for run in b.runs if args.get(run.slug, run.args) != run.args)):
        example = one_line(unlike[0], 60)
        page.line(
            (
                f"Paired, but with other arguments in {letter}: {count(len(unlike), 'task')} ({example})",
                "yellow",
            )
        )
    for label, side in (("A", comparison.a), (letter, comparison.b)):
        if side.taken_over:
            page.line(
                (
                    f"* Counted, but taken over by a person: {count(side.taken_over, 'run')} in {label}",
                    "yellow",
                )
            )
    difference, as_zero = comparison.difference, comparison.difference_errors_as_zero
    if difference:
        better = sum(move.change > 0 for move in comparison.moved)
        worse, same = len(comparison.moved) - better, difference.tasks - len(comparison.moved)
        page.line(f"Tasks in {letter}: {better} better, {worse} worse, {same} the same")
        page.line(f"{letter} - A:".ljust(16), _in_words(difference))
    if as_zero:
        page.line("Errors as zero: ", _in_words(as_zero))
    page.line(_verdict(difference, letter))
    if pair.environment_changes:
        files = one_line(", ".join(pair.environment_changes), 60)
        page.line(
            (f"The environment differs ({files}), so that does not compare the agents alone.", "yellow")
        )
    if difference and difference.taken_over:
        page.line(("A person had a hand in that, so it does not compare the agents alone.", "yellow"))
    if difference and as_zero and _verdict(difference, letter) != _verdict(as_zero, letter):
        page.line(("That changes if errors count as zero, so look at them first.", "yellow"))


def _verdict(difference: Difference | None, letter: str) -> tuple[str, str]:
    if difference is None:
        return "No task was graded in both jobs.", "bold red"
    if not difference.is_clear:
        return f"No clear difference between A and {letter}.", "bold"
    if difference.mean > 0:
        return f"{letter} is better than A.", "bold green"
    return f"{letter} is worse than A.", "bold red"


def _in_words(difference: Difference) -> str:
    interval = f", 95% interval {' to '.join(map(signed, difference.ci95))}" if difference.ci95 else ""
    change = marked(signed(difference.mean), difference.taken_over)
    return f"{change} over {count(difference.tasks, 'task')}{interval}"


def signed(value: float) -> str:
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
        change = marked(signed(move.change), a.taken_over + b.taken_over)
        means = [marked(figure(side.reward), side.taken_over) for side in (a, b)]
        graded = ", ".join(with_after_agent(side.graded, side.after_agent) for side in (a, b))
        rows.append([move.slug, change, *means, graded, as_zero])
    if len(moves) > _MOST_MOVES:
        rows.append([f"and {len(moves) - _MOST_MOVES} more, which --json lists"])
    return rows


def pair_as_json(pair: Pair) -> dict[str, Any]:
    comparison = pair.comparison
    difference, as_zero = comparison.difference, comparison.difference_errors_as_zero
    return {
        "a": pair.a.as_json(comparison.a),
        "b": pair.b.as_json(comparison.b),
        "difference": difference and vars(difference),
        "difference_errors_as_zero": as_zero and vars(as_zero),
        "moved": [
            {"slug": move.slug, "change": move.change, "a": asdict(move.a), "b": asdict(move.b)}
            for move in comparison.moved
        ],
        "ungraded": comparison.ungraded,
        "only_in_a": comparison.only_in_a,
        "only_in_b": comparison.only_in_b,
        "environment_changes": pair.environment_changes,
    }
