"""Saving attempts: their steps while they run, and their outcomes as soon as they have one."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from hud._async.tasks import in_thread
from hud._secrets import Secrets, secrets_in
from hud.agents.outcome import RunError
from hud.agents.record import detail_of, outcome_of
from hud.agents.run import live_state
from hud.agents.trace import Step, Trace, timestamp
from hud.eval.kinds.rows import secrets_in_row
from hud.eval.providers.router import Router
from hud.eval.rollouts.attempt import Attempt
from hud.eval.scheduling.scheduler import Recorder, Scheduler, Slot
from hud.eval.store.batches import note_image
from hud.eval.store.database import Row, insert, require_latest_format, snapshot
from hud.eval.store.images import note_made_image
from hud.eval.store.prompts import Prompts
from hud.eval.store.saved_files import store_pack
from hud.eval.store.sources import SourceWatch
from hud.eval.store.steps import make_lazy, read_steps, stored_step, type_name
from hud.eval.store.values import Encoder, decode
from hud.eval.store.videos import add_to_video
from hud.eval.store.writer import Writer
from hud.sandbox.saving.pack import Pack

_SUPERSEDE = "UPDATE attempts SET state = 'retried', reward = NULL WHERE slot = ? AND state = 'final'"
_UPDATE_IF_THERE = (
    "ON CONFLICT (id) DO UPDATE SET (state, reward, ended_at, outcome, detail) = "
    "(excluded.state, excluded.reward, excluded.ended_at, excluded.outcome, excluded.detail)"
)


@dataclass(slots=True, eq=False)
class _Entry:
    slot: Slot
    attempt: Attempt
    started_at: str
    saving: "asyncio.Future[None] | None" = None
    # The rest belong to the writer's thread.
    id: int | None = None
    steps: int = 0
    is_exact: bool = False
    prompts: Prompts = field(default_factory=Prompts)


class StoreRecorder(Recorder):
    """The recorder of a stored job."""

    def __init__(
        self, writer: Writer, execution: int, secrets: Secrets, sources: SourceWatch, plan: Scheduler
    ) -> None:
        self._keeps_files, self._records_video = plan.keep_files, plan.video
        self._sources = sources
        self._writer = writer
        self._execution = execution
        self._secrets = secrets
        self._entries: dict[Attempt, _Entry] = {}
        self._unwritten: deque[tuple[_Entry, str]] = deque()

    def stop_reason(self) -> str | None:
        return self._sources.change()

    def opened(self, router: Router) -> None:
        if isinstance(image_id := router.describe().get("image_id"), str):
            self._writer.submit(lambda db: note_image(db, self._execution, image_id))

    def made_image(self, name: str) -> None:
        note_made_image(self._writer.folder, name)

    def running(self) -> list[Attempt]:
        return list(self._entries)

    def begin(self, slot: Slot, attempt: Attempt) -> None:
        self._writer.check()  # Nothing is paid for that can't be saved.
        entry = self._entries[attempt] = _Entry(slot, attempt, timestamp())
        attempt.on_graded = partial(self._save, entry, "final")
        if self._keeps_files:
            live_state(attempt.run).keep_files = partial(self._keep_files, attempt)
        if self._records_video:
            write = partial(add_to_video, self._writer.folder, str(attempt.run.trace_id))
            live_state(attempt.run).write_video = write

    async def _keep_files(self, attempt: Attempt, pack: Pack) -> None:
        secrets = Secrets(_secrets_of(attempt), self._secrets)
        await in_thread(lambda: store_pack(self._writer.folder, pack, secrets))

    async def end(self, attempt: Attempt, is_last: bool) -> None:
        entry, run = self._entries[attempt], attempt.run
        attempt.on_graded = None
        if run.error or run.teardown_error:  # These are printed too, and end up in logs.
            secrets = Secrets(_secrets_of(attempt), self._secrets)
            run.error, run.teardown_error = (_redacted(it, secrets) for it in (run.error, run.teardown_error))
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
            make_lazy(trace, partial(_steps_of, self._writer.folder, attempt.run.job_id, entry.id))

    def write_progress(self, db: sqlite3.Connection) -> None:
        """Save new steps. Polling costs a quick rollout nothing, and works while an agent blocks the loop."""
        running = (entry for entry in self._entries.copy().values() if entry.saving is None)
        changed = (it for it in running if it.id is None or len(it.attempt.run.trace.steps) > it.steps)
        self._write(db, dict.fromkeys(changed, "running"))

    def _save(self, entry: _Entry, state: str) -> None:
        self._unwritten.append((entry, state))
        entry.saving = self._writer.submit(self._write_ended)

    def _write_ended(self, db: sqlite3.Connection) -> None:
        self._write(db, dict(self._unwritten.popleft() for _ in range(len(self._unwritten))))

    def _write(self, db: sqlite3.Connection, states: dict[_Entry, str]) -> None:
        if not states:
            return
        (last_id,) = db.execute("SELECT coalesce(max(id), 0) FROM attempts").fetchone()
        attempts: list[Row] = []
        steps: list[Row] = []
        for entry, state in states.items():
            if state == "final" and entry.slot.failed_attempts:
                db.execute(_SUPERSEDE, (entry.slot.index,))
            if entry.id is None:
                entry.id = last_id = last_id + 1
            elif state != "running":  # An agent may have changed a step since it was recorded.
                db.execute("DELETE FROM steps WHERE attempt = ?", (entry.id,))
                entry.steps, entry.prompts = 0, Prompts()
            encoder = Encoder(Secrets(_secrets_of(entry.attempt), self._secrets), self._writer.folder)
            attempts.append(self._attempt_row(entry, state, encoder))
            steps += self._step_rows(entry, state, encoder)
        if any(entry.prompts.has_prefixes for entry in states):
            require_latest_format(db)
        insert(db, "attempts", attempts, _UPDATE_IF_THERE)
        insert(db, "steps", steps)

    def _attempt_row(self, entry: _Entry, state: str, encoder: Encoder) -> Row:
        run = entry.attempt.run
        outcome = outcome_of(run)
        if usage := run.usage:  # So that it is known without the steps.
            outcome["usage"] = usage.model_dump(exclude_none=True)
        return (
            *(entry.id, self._execution, entry.slot.index, entry.slot.first_of_group),
            *(state, run.reward if state == "final" else None),
            *(entry.started_at, None if state == "running" else timestamp()),
            encoder.encode(outcome),
            encoder.encode(detail_of(run)),
        )

    def _step_rows(self, entry: _Entry, state: str, encoder: Encoder) -> Iterator[Row]:
        run = entry.attempt.run
        entry.is_exact = state != "running"
        for step in run.trace.steps[entry.steps :]:
            entry.steps += 1
            name, text = type_name(type(step)), encoder.encode(entry.prompts.fields_of(step, entry.steps))
            entry.is_exact = entry.is_exact and self._reads_back(step, name, text, entry)
            yield entry.id, entry.steps, name, text

    def _reads_back(self, step: Step, name: str | None, text: str, entry: _Entry) -> bool:
        task_id = entry.attempt.run.task_id
        with suppress(Exception):  # Comparing arrays raises.
            if name is None and not step.extra and (not step.task_call or step.task_call.name == task_id):
                return "[redacted:" not in text  # The rest is typed, or has crossed the wire as JSON.
            return step == stored_step(name, decode(text, self._writer.folder), entry.steps, entry.prompts)
        return False


def _redacted(error: RunError | None, secrets: Secrets) -> RunError | None:
    if error is None:
        return None
    message, traceback, output = map(secrets.redact, (error.message, error.traceback, error.output))
    return replace(error, message=message, traceback=traceback, output=output)


def _secrets_of(attempt: Attempt) -> Iterator[tuple[str, str]]:
    yield from secrets_in_row(attempt.task)
    yield from attempt.secrets()
    yield from secrets_in(attempt.run.bindings or None, "bindings")


def _steps_of(folder: Path, job_id: str | None, attempt: int) -> dict[str, Any]:
    with snapshot(folder, job_id) as db:
        return {"steps": read_steps(db, folder, attempt)}
