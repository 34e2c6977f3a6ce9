"""Saving attempts: their steps while they run, and their outcomes as soon as they have one."""

import asyncio
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hud.agents.trace import Step, Trace, timestamp
from hud.eval.run import Attempt
from hud.eval.scheduler import Recorder, Slot
from hud.eval.store.redaction import Secrets, secrets_in
from hud.eval.store.steps import build_step, make_lazy, read_steps, type_name
from hud.eval.store.values import Encoder, decode, simplified
from hud.eval.store.writer import Writer


@dataclass(slots=True)
class _Entry:
    slot: Slot
    attempt: Attempt
    started_at: str
    saving: "asyncio.Future[None] | None" = None
    # The rest belong to the writer's thread.
    id: int | None = None
    state: str | None = None
    steps: int = 0
    is_exact: bool = False


class StoreRecorder(Recorder):
    def __init__(self, writer: Writer, execution: int, secrets: Secrets) -> None:
        self._writer = writer
        self._execution = execution
        self._secrets = secrets
        self._entries: dict[Attempt, _Entry] = {}

    def begin(self, slot: Slot, attempt: Attempt) -> None:
        self._writer.check()  # Nothing is paid for that can't be saved.
        entry = self._entries[attempt] = _Entry(slot, attempt, timestamp())
        attempt.on_graded = partial(self._save, entry, "final")

    async def end(self, attempt: Attempt, is_last: bool) -> None:
        entry, run = self._entries[attempt], attempt.run
        attempt.on_graded = None
        # The teardown adds its own error, and the environment's output to an earlier one.
        if entry.saving is None or run.error or run.teardown_error:
            self._save(entry, "final" if is_last else "retried" if attempt.is_decided else "abandoned")
        assert entry.saving is not None
        await entry.saving
        self._writer.check()

    def release(self, attempt: Attempt) -> None:
        entry, trace = self._entries.pop(attempt), attempt.run.trace
        is_saved = entry.saving and entry.saving.done() and not entry.saving.cancelled()
        is_unchanged = type(trace) is Trace and len(trace.steps) == entry.steps
        # A long job's steps would fill the memory. They go only if the disk gives the very same back.
        if is_saved and is_unchanged and entry.id and entry.is_exact and not self._writer.has_failed:
            make_lazy(trace, partial(_steps_of, self._writer.folder, entry.id))

    def write_progress(self, db: sqlite3.Connection) -> None:
        """Polling costs a quick rollout nothing, and works even while an agent blocks the event loop."""
        for entry in self._entries.copy().values():
            is_news = entry.state is None or len(entry.attempt.run.trace.steps) > entry.steps
            if is_news and entry.saving is None:
                self._write(entry, "running", db)

    def _save(self, entry: _Entry, state: str) -> None:
        entry.saving = self._writer.submit(partial(self._write, entry, state))

    def _write(self, entry: _Entry, state: str, db: sqlite3.Connection) -> None:
        encoder = Encoder(Secrets(_secrets_of(entry.attempt), self._secrets), self._writer.folder)
        if state == "final" and entry.slot.failed_attempts:
            db.execute(
                "UPDATE attempts SET state = 'retried' WHERE slot = ? AND state = 'final' AND reward IS NULL",
                (entry.slot.index,),
            )
        if entry.id and state != "running":  # An agent may have changed a step since it was recorded.
            db.execute("DELETE FROM steps WHERE attempt = ?", (entry.id,))
            entry.steps = 0
        self._write_attempt(entry, state, encoder, db)
        self._write_steps(entry, encoder, db)

    def _write_attempt(self, entry: _Entry, state: str, encoder: Encoder, db: sqlite3.Connection) -> None:
        run, trace = entry.attempt.run, entry.attempt.run.trace
        outcome = {
            "trace_id": trace.trace_id,
            "answer": trace.content,
            "status": trace.status,
            "stop_reason": trace.stop_reason,
            "evaluation": run.evaluation,
            "error": run.error and asdict(run.error),
            "teardown_error": run.teardown_error and asdict(run.teardown_error),
            "timings": run.timings,
            "runtime": run.runtime,
        }
        detail = {"prompt": run.prompt, "bindings": run.bindings, "extra": trace.extra}
        changing = (
            state,
            run.reward if state == "final" else None,
            None if state == "running" else timestamp(),
            encoder.encode(outcome),
            encoder.encode(detail),
        )
        if entry.id:
            db.execute(
                "UPDATE attempts SET (state, reward, ended_at, outcome, detail) = (?, ?, ?, ?, ?) "
                "WHERE id = ?",
                (*changing, entry.id),
            )
        else:
            entry.id = db.execute(
                "INSERT INTO attempts (state, reward, ended_at, outcome, detail, execution, slot, task, "
                "started_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*changing, self._execution, entry.slot.index, entry.slot.first_of_group, entry.started_at),
            ).lastrowid
        entry.state = state

    def _write_steps(self, entry: _Entry, encoder: Encoder, db: sqlite3.Connection) -> None:
        steps = entry.attempt.run.trace.steps[entry.steps :]
        rows = [
            (entry.id, number, type_name(type(step)), encoder.encode(simplified(step)))
            for number, step in enumerate(steps, entry.steps + 1)
        ]
        db.executemany("INSERT INTO steps VALUES (?, ?, ?, ?)", rows)
        entry.steps += len(rows)
        entry.is_exact = entry.state != "running" and self._are_exact(steps, rows)

    def _are_exact(self, steps: list[Step], rows: Iterable[tuple[Any, int, str | None, str]]) -> bool:
        with suppress(Exception):  # Comparing arrays raises.
            return steps == [build_step(name, decode(text, self._writer.folder)) for *_, name, text in rows]
        return False


def _secrets_of(attempt: Attempt) -> Iterator[tuple[str, str]]:
    yield from secrets_in(getattr(attempt._place, "params", None), "server")
    yield from secrets_in(attempt.run.bindings or None, "bindings")


def _steps_of(folder: Path, attempt: int) -> dict[str, Any]:
    return {"steps": read_steps(folder, attempt)}
