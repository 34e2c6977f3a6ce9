"""Filtering, searching and sorting the grid."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from hud.eval.analysis.statistics import ROUNDING
from hud.eval.analysis.summary import column_label, natural_order
from hud.eval.store.results import Result, parse
from hud.eval.viewer import grid
from hud.eval.viewer.grid import Line
from hud.eval.viewer.ledger import Ledger

_REMEMBERED = 4

_KINDS: dict[str, Callable[[Result], object]] = {
    "passed": lambda it: it.reward is not None and it.reward > 1 - ROUNDING,
    "failed": lambda it: it.reward is not None and it.reward <= 1 - ROUNDING,
    "ungraded": lambda it: it.state == "final" and it.reward is None,
    "errors": lambda it: it.errors,
    "after_agent": lambda it: grid.count_after_agent([it]),
    "limited": lambda it: it.stop_reason not in (None, "done"),
    "running": lambda it: it.state == "running",
    "taken_over": lambda it: it.taken_over,
}


class Query(BaseModel):
    """The grid's filters and order. `low` and `below` bound the reward, and `column` goes with `value`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    search: str = ""
    show: Literal[
        "", "passed", "failed", "ungraded", "errors", "after_agent", "limited", "running", "taken_over"
    ] = ""
    cause: str | None = None
    template: str | None = None
    column: str | None = None
    value: str = ""
    low: float | None = None
    below: float | None = None
    sort: Annotated[str, Field(pattern=r"^(-?(task|reward|errors|spread|time|cost))?$")] = ""

    @property
    def is_plain(self) -> bool:
        return self == Query()


@dataclass(frozen=True)
class Selection:
    """The lines that a query leaves. `matches` has the position of each attempt that passes, by id."""

    lines: list[Line]
    matches: dict[int, int]


def select(db: sqlite3.Connection, ledger: Ledger, query: Query) -> Selection:
    if (selection := ledger.selections.get(query)) is None:
        if len(ledger.selections) >= _REMEMBERED:
            ledger.selections.clear()
        selection = ledger.selections[query] = _select(db, ledger, query)
    return selection


def _select(db: sqlite3.Connection, ledger: Ledger, query: Query) -> Selection:
    lines = grid.fill(list(grid.empty_lines(db)), ledger.attempts.values())
    tests = list(_tests(db, query))
    passing = {it.id for line in lines for it in line.attempts if all(test(it) for test in tests)}
    if tests:
        lines = [line for line in lines if any(it.id in passing for it in line.attempts)]
    if query.sort:
        key = _ORDERS[query.sort.lstrip("-")]
        keyed = [(key(line) if line.attempts else None, line) for line in lines]
        known = sorted((it for it in keyed if it[0] is not None), key=_first, reverse=query.sort[0] == "-")
        lines = [line for _, line in known] + [line for value, line in keyed if value is None]
    ids = (it.id for line in lines for it in line.attempts if it.id in passing)
    return Selection(lines, {attempt: index for index, attempt in enumerate(ids)})


def _tests(db: sqlite3.Connection, query: Query) -> Iterator[Callable[[Result], object]]:
    column, low, below = query.column, query.low, query.below
    if query.show:
        yield _KINDS[query.show]
    if query.cause is not None:
        yield lambda it: it.state == "final" and query.cause in it.errors
    if query.template is not None:
        yield lambda it: it.task_id == query.template
    if column is not None:
        yield lambda it: column_label(it.columns.get(column)) == query.value
    if low is not None:
        yield lambda it: it.reward is not None and it.reward >= low
    if below is not None:
        yield lambda it: it.reward is not None and it.reward < below
    if needle := query.search.strip().casefold():
        tasks = _search(db, "SELECT first_slot, row FROM tasks", needle, ("slug", "args", "columns"))
        found = _search(db, "SELECT id, detail FROM attempts", needle, ("prompt",))
        found |= _search(db, "SELECT id, outcome FROM attempts", needle, ("trace_id", "answer", "error"))
        yield lambda it: it.task in tasks or it.id in found


def _search(db: sqlite3.Connection, rows: str, needle: str, fields: tuple[str, ...]) -> set[int]:
    # Most rows are ruled out unparsed. A \u escape may be a letter of another case.
    escaped = json.dumps(needle)[1:-1]
    candidates = ((key, text) for key, text in db.execute(rows) if escaped in text.lower() or "\\u" in text)
    return {key for key, text in candidates if _mentions([*map(parse(text).get, fields)], needle, fields)}


def _mentions(value: object, needle: str, fields: tuple[str, ...]) -> bool:
    if isinstance(value, dict):
        if "$hud" in value:
            return False
        # A traceback's paths would match nearly anything.
        is_error = "error" in fields and "traceback" in value
        value = [value.get("type"), value.get("message")] if is_error else list(value.values())
    if isinstance(value, list):
        return any(_mentions(it, needle, fields) for it in value)
    return value is not None and needle in str(value).casefold()


def _first(pair: tuple[Any, Line]) -> Any:
    return pair[0]


def _spread(line: Line) -> float | None:
    graded = [it for it in line.rewards if it is not None]
    return max(graded) - min(graded) if graded else None


_ORDERS: dict[str, Callable[[Line], Any]] = {
    "task": lambda line: natural_order(line.attempts[0].slug),
    "reward": lambda line: grid.short_mean(line.rewards)["reward"],
    "errors": lambda line: line.rewards.count(None),
    "spread": _spread,
    "time": lambda line: line.seconds,
    "cost": lambda line: line.spending.cost_usd,
}
