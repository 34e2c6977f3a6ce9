"""One attempt, and its steps a page at a time. Large values stay on the disk until the page asks for them."""

import base64
import json
import sqlite3
from pathlib import Path
from typing import Any

from hud.eval.store.videos import videos_of
from hud.eval.viewer import grid
from hud.eval.viewer.blobs import DamagedBlobError, find_blob, media_type, start_of
from hud.eval.viewer.job import Moment

_PREVIEW_BYTES = 4000
_EXACT_IN_JAVASCRIPT = 2**53


class NoRolloutError(Exception):
    """The job has no attempt with this id."""


def record_of(now: Moment, attempt: int) -> dict[str, Any]:
    db, folder = now.db, now.overview.folder
    found = db.execute(
        "SELECT slot, task, state, reward, started_at, ended_at, outcome, detail, row, group_size "
        "FROM attempts JOIN tasks ON tasks.first_slot = task JOIN batches ON batches.id = batch "
        "WHERE attempts.id = ?",
        (attempt,),
    ).fetchone()
    if found is None:
        raise NoRolloutError(f"this job has no rollout {attempt}")
    slot, task, state, reward, started_at, ended_at, outcome, detail, row, group = found
    first = slot - (slot - task) % grid.WIDEST
    slots = range(first, min(first + grid.WIDEST, task + group))
    around = list(grid.attempts_in(db, slots[0], slots[-1]))
    shown = grid.shown_attempts(around)
    return {
        **_for_page(outcome, folder),
        **_for_page(detail, folder),
        "id": attempt,
        "task": _for_page(row, folder),
        "number": slot - task + 1,
        "group": group,
        "state": "abandoned" if state == "running" and not now.is_running else state,
        "reward": reward,
        "started_at": started_at,
        "ended_at": ended_at,
        "steps": db.execute("SELECT count(*) FROM steps WHERE attempt = ?", (attempt,)).fetchone()[0],
        "videos": videos_of(folder, trace_id_of(db, attempt)),
        "siblings": [grid.cell(shown[it], now.is_running) if it in shown else None for it in slots],
        "other_tries": [
            grid.cell(it, now.is_running) for it in around if it.slot == slot and it.id != attempt
        ],
    }


def trace_id_of(db: sqlite3.Connection, attempt: int) -> str:
    query = "SELECT json_extract(outcome, '$.trace_id') FROM attempts WHERE id = ?"
    if (found := db.execute(query, (attempt,)).fetchone()) is None:
        raise NoRolloutError(f"this job has no rollout {attempt}")
    return str(found[0])


def neighbours_in_order(db: sqlite3.Connection, attempt: int) -> dict[str, int | None]:
    """Return the attempts of the nearest slots on each side that have a result or are running."""
    found: dict[str, int | None] = {}
    for name, side, order in (("previous", "<", "DESC"), ("next", ">", "ASC")):
        nearest = [
            row
            for state in ("final", "running")
            for row in db.execute(
                f"SELECT slot, id FROM attempts WHERE state = '{state}' "
                f"AND slot {side} (SELECT slot FROM attempts WHERE id = ?) ORDER BY slot {order} LIMIT 1",
                (attempt,),
            )
        ]
        found[name] = (max if side == "<" else min)(nearest, key=lambda row: row[0])[1] if nearest else None
    return found


def steps_of(db: sqlite3.Connection, folder: Path, attempt: int, after: int, count: int) -> list[Any]:
    rows = db.execute(
        "SELECT step FROM steps WHERE attempt = ? AND number > ? ORDER BY number LIMIT ?",
        (attempt, after, count),
    )
    return [_slim(_for_page(text, folder)) for (text,) in rows]


def _slim(step: Any) -> Any:
    """Drop a turn's token ids and raw reply, which would be most of a trace and which aren't shown."""
    if not isinstance(step, dict):
        return {"source": "system", "extra": {"value": step}}
    unread = ("raw", "sample") if "tool_calls" in step else ()
    return {name: value for name, value in step.items() if name not in unread and value not in (None, [], {})}


def _for_page(text: str, folder: Path) -> Any:
    def described(value: dict[str, Any]) -> Any:
        if "$hud" not in value or "blob" not in value:
            return value
        try:
            path = find_blob(folder, value["blob"])
            start, size = start_of(path, _PREVIEW_BYTES), path.stat().st_size
        except OSError as error:
            return {**value, "is_missing": True, "is_damaged": isinstance(error, DamagedBlobError)}
        if value["$hud"] == "text":
            return {**value, "size": size, "start": start.decode(errors="replace").removesuffix("\ufffd")}
        is_image = media_type(start).startswith("image/")
        if value["$hud"] == "base64" and not is_image:  # Long text, which happens to be valid base64.
            text = {"$hud": "text", "is_base64": True, "start": base64.b64encode(start).decode()}
            return {**value, **text, "size": size * 4 // 3}
        return {**value, "size": size, "is_image": is_image}

    return json.loads(text, object_hook=described, parse_int=_exact)


def _exact(digits: str) -> object:
    """Parse an integer, and tag one that JavaScript would round, such as a 64-bit seed."""
    number = int(digits)
    return number if abs(number) <= _EXACT_IN_JAVASCRIPT else {"$hud": "float", "value": digits}
