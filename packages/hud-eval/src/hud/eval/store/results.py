"""The little of each attempt that a job's figures need, read many times faster than its run."""

import json
import sqlite3
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from sys import intern
from typing import Any, TypeAlias

from pydantic_core import from_json

from hud.agents.outcome import RunError, restore_error
from hud.eval.analysis.causes import signature
from hud.eval.analysis.spending import Spending

# For each subscore: its name, its value and its children.
_Outline: TypeAlias = tuple[tuple[str | None, float | None, "_Outline"], ...]

_NOTHING: dict[str, Any] = {}
_SUBSCORE_FIELDS = ("name", "value", "children")
_SPENDING_FIELDS = {field.name for field in fields(Spending)}


@dataclass(slots=True)
class Result:
    """Has what `Summary` and `Comparison` read of a run. `errors` go by cause, and have no traceback."""

    id: int
    slot: int
    task: int
    state: str
    reward: float | None
    slug: str
    task_id: str
    group_id: str
    columns: dict[str, Any]
    evaluation: dict[str, Any]
    errors: dict[str, RunError]
    timings: dict[str, float]
    usage: Spending | None
    stop_reason: object
    taken_over: bool

    @property
    def error(self) -> RunError | None:
        """The run's own error, which comes before any of its teardown."""
        first = next(iter(self.errors.values())) if self.errors else None
        return None if first and first.phase == "teardown" else first


def read_results(db: sqlite3.Connection, where: str = "1", *values: object) -> Iterator[Result]:
    last_task, row = None, _NOTHING
    for attempt, slot, task, state, reward, text, group_id, row_text in db.execute(
        "SELECT id, slot, task, state, reward, outcome, group_id, row "
        f"FROM attempts JOIN tasks ON first_slot = task WHERE {where}",
        values,
    ):
        if task != last_task:
            last_task, row = task, parse(row_text)
        outcome = parse(text)
        subscores = (outcome["evaluation"] or _NOTHING).get("subscores")
        errors = outcome["error"], outcome["teardown_error"]
        yield Result(
            *(attempt, slot, task, intern(state), reward, row["slug"], row["id"], intern(group_id)),
            row.get("columns") or _NOTHING,
            _evaluation(_outline(subscores)) if subscores else _NOTHING,
            dict(map(_cause, filter(None, errors))) if any(errors) else _NOTHING,
            outcome["timings"],
            _spending(outcome["usage"]) if "usage" in outcome else None,
            outcome["stop_reason"],
            outcome.get("taken_over", False),
        )


def parse(text: str) -> Any:
    """As `decode`, but a value in a blob stays a reference to it."""
    if '"$hud"' not in text:
        try:
            return from_json(text)
        except ValueError:  # It is the quicker, but refuses lone surrogates.
            pass
    return json.loads(text, object_hook=_untagged)


def _untagged(value: dict[str, Any]) -> Any:
    kind = value.get("$hud")
    return dict(value["items"]) if kind == "dict" else float(value["value"]) if kind == "float" else value


def _outline(parts: object) -> _Outline:
    """Without their info, since a judge's reasons would fill the memory."""
    outline = []
    for part in parts if isinstance(parts, list) else ():
        name, value, children = map((part if isinstance(part, dict) else _NOTHING).get, _SUBSCORE_FIELDS)
        is_usable = isinstance(name, str) and isinstance(value, int | float)
        outline.append(
            (name, value, _outline(children) if children else ()) if is_usable else (None, None, ())
        )
    return tuple(outline)


@lru_cache(maxsize=4096)
def _evaluation(outline: _Outline) -> dict[str, Any]:
    """Most of a job's attempts share a few."""
    parts = [(name, value, _evaluation(children)["subscores"]) for name, value, children in outline]
    return {"subscores": [dict(zip(_SUBSCORE_FIELDS, part, strict=True)) for part in parts]}


def _spending(usage: dict[str, Any]) -> Spending:
    """A `Usage` would take several times the time and memory. Unless it says, it is of one call."""
    known = {name: usage[name] for name in _SPENDING_FIELDS & usage.keys()}
    return Spending(**{"llm_call_count": 1, **known})


def _cause(saved: dict[str, Any]) -> tuple[str, RunError]:
    error = restore_error({name: "" if isinstance(it, dict) else it for name, it in saved.items()})
    name = f"{zlib.crc32(ascii(signature(error)).encode()):08x}"
    return name, replace(error, message=error.message[:400], traceback="", output="")
