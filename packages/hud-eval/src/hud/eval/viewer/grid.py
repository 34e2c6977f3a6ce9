"""A job's tasks by their attempts, a page at a time."""

import math
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from hud.eval.analysis.spending import Spending
from hud.eval.analysis.statistics import mean
from hud.eval.store.results import Result, parse, read_results

# A larger group takes several lines.
WIDEST = 64
_MOST_LINES, _MOST_CELLS = 50, 800


@dataclass(slots=True)
class Line:
    """Some slots of one task, and the attempt to show for each that has one."""

    task: int
    slots: range
    attempts: list[Result]

    @property
    def rewards(self) -> list[float | None]:
        return [it.reward for it in self.attempts if it.state == "final"]

    @property
    def seconds(self) -> float | None:
        times = [sum(it.timings.values()) for it in self.attempts if it.state == "final"]
        return mean(times) if times else None

    @property
    def spending(self) -> Spending:
        return Spending.of(it.usage for it in self.attempts)


def page_size(db: sqlite3.Connection) -> int:
    (group,) = db.execute("SELECT coalesce(max(group_size), 1) FROM batches").fetchone()
    return min(_MOST_LINES, _MOST_CELLS // min(int(group), WIDEST))


def count_lines(db: sqlite3.Connection) -> int:
    batches = db.execute("SELECT slots, group_size FROM batches")
    return sum(slots // group * math.ceil(group / WIDEST) for slots, group in batches)


def empty_lines(db: sqlite3.Connection) -> Iterator[Line]:
    for task, group in db.execute(
        "SELECT tasks.first_slot, group_size FROM tasks CROSS JOIN batches ON batches.id = batch ORDER BY 1"
    ):
        for first in range(task, task + group, WIDEST):
            yield Line(task, range(first, min(first + WIDEST, task + group)), [])


def lines_in_order(db: sqlite3.Connection, start: int, count: int) -> list[Line]:
    """Read a page of lines through indexes alone, so that it costs the same in a job of any size."""
    lines = list(islice(empty_lines(db), start, start + count))
    return fill(lines, attempts_in(db, lines[0].slots[0], lines[-1].slots[-1])) if lines else []


def attempts_in(db: sqlite3.Connection, first: int, last: int) -> Iterator[Result]:
    for state in ("= 'final'", "= 'running'", "IN ('retried', 'abandoned')"):
        yield from read_results(db, f"state {state} AND slot BETWEEN ? AND ?", first, last)


def fill(lines: list[Line], attempts: Iterable[Result]) -> list[Line]:
    shown = shown_attempts(attempts)
    for line in lines:
        line.attempts = [shown[slot] for slot in line.slots if slot in shown]
    return lines


def shown_attempts(attempts: Iterable[Result]) -> dict[int, Result]:
    """Choose the attempt to show for each slot: its result, or failing that its latest attempt."""
    return {it.slot: it for it in sorted(attempts, key=lambda it: (it.state == "final", it.id))}


def line_as_data(db: sqlite3.Connection, line: Line, is_running: bool) -> dict[str, Any]:
    text, batch, group = db.execute(
        "SELECT row, batch, group_size FROM tasks JOIN batches ON batches.id = batch "
        "WHERE tasks.first_slot = ?",
        (line.task,),
    ).fetchone()
    row, cells = parse(text), {it.slot: cell(it, is_running) for it in line.attempts}
    return {
        "slug": row["slug"],
        "batch": batch,
        "group": group,
        "first": line.slots[0] - line.task,
        "cells": [cells.get(slot) for slot in line.slots],
        **short_mean(line.rewards),
        "after_agent": count_after_agent(line.attempts),
        "seconds": line.seconds,
        "usage": asdict(line.spending),
    }


def cell(attempt: Result, is_running: bool) -> dict[str, Any]:
    error = next(iter(attempt.errors.values()), None)
    return {
        "id": attempt.id,
        "state": "abandoned" if attempt.state == "running" and not is_running else attempt.state,
        "reward": attempt.reward,
        "error": error and error.type,
        "taken_over": attempt.taken_over,
        "after_agent": count_after_agent([attempt]) > 0,
    }


def count_after_agent(attempts: Iterable[Result]) -> int:
    """Count the results that failed after the agent."""
    return sum(it.state == "final" and bool(it.error and it.error.after_agent) for it in attempts)


def short_mean(rewards: list[float | None]) -> dict[str, Any]:
    graded = [it for it in rewards if it is not None]
    return {
        "reward": mean(graded) if graded else None,
        "graded": len(graded),
        "errors": len(rewards) - len(graded),
        "reward_errors_as_zero": mean([it or 0.0 for it in rewards]) if rewards else None,
    }
