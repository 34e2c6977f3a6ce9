"""A stored job's batches, one for each call to `run`, and the executions that have worked on them."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hud._secrets import PLACEHOLDER, Secrets
from hud.agents.run import Run
from hud.agents.trace import timestamp
from hud.eval.scheduling.scheduler import Slot, slots_of
from hud.eval.store import database, lock
from hud.eval.store.errors import NoJobError, StoreError
from hud.eval.store.reader import Reader
from hud.eval.store.settings import Settings
from hud.eval.store.values import Encoder, decode
from hud.protocol.task import Task


@dataclass(frozen=True)
class Batch:
    """The rollouts still to run from one call to `run`, with the settings that it last ran with."""

    id: int
    settings: Settings
    slots: list[Slot]
    group: int


@dataclass(frozen=True)
class Repeats:
    """Which results a resumed job replaces: ungraded ones, and those of an agent that raised."""

    errors: bool
    agent_errors: bool

    def includes(self, run: Run) -> bool:
        return self.errors if run.reward is None else self.agent_errors and run.error is not None


def check_unused(folder: Path) -> None:
    """Raise `StoreError` if a folder holds a job, or files of anything else."""
    try:
        with database.snapshot(folder):
            raise _taken(folder)
    except NoJobError:
        if folder.is_dir() and any(
            not it.startswith((database.FILE, lock.FILE, ".")) for it in os.listdir(folder)
        ):
            raise StoreError(f"{folder} is not empty; store= is the job's own folder") from None


def open_job(db: sqlite3.Connection, folder: Path, job_id: str, name: str, group: int) -> None:
    """Create the tables, unless this job has done so before."""
    try:
        database.check_format(db, folder)
    except NoJobError:
        database.create_tables(db)
        db.execute("INSERT INTO job VALUES (?, ?, ?)", (job_id, json.dumps(name), group))
    if db.execute("SELECT id FROM job").fetchone() != (job_id,):
        raise _taken(folder)


def add_batch(
    db: sqlite3.Connection, tasks: Sequence[Task], group: int, secrets: Secrets, group_id: str | None = None
) -> tuple[int, list[Slot]]:
    (first,) = db.execute("SELECT coalesce(sum(slots), 0) FROM batches").fetchone()
    batch = db.execute("INSERT INTO batches VALUES (NULL, ?, 0, ?)", (first, group)).lastrowid
    assert batch is not None
    return batch, add_rows(db, batch, tasks, group, secrets, group_id)


def add_rows(
    db: sqlite3.Connection,
    batch: int,
    tasks: Sequence[Task],
    group: int,
    secrets: Secrets,
    group_id: str | None = None,
) -> list[Slot]:
    """Add rows to a batch and return their slots. Only the last may grow, as slots are numbered job-wide."""
    (first,) = db.execute("SELECT first_slot + slots FROM batches WHERE id = ?", (batch,)).fetchone()
    db.execute("UPDATE batches SET slots = slots + ? WHERE id = ?", (len(tasks) * group, batch))
    slots = slots_of(tasks, group, first, group_id)
    redacting, plain = Encoder(secrets), Encoder(Secrets())

    def rows() -> Iterator[database.Row]:
        for slot in slots[::group]:
            row = slot.task.model_dump(exclude_none=True, warnings=False)
            text = redacting.encode(row)
            is_redacted = "[redacted:" in text and text != plain.encode(row)
            yield slot.index, batch, slot.group_id, _check_value(slot.task) if is_redacted else 0, text

    database.insert(db, "tasks", list(rows()))
    return slots


def owed(
    db: sqlite3.Connection, folder: Path, ended: dict[int, Run], repeats: Repeats, secrets: Secrets
) -> list[Batch]:
    """Return, by batch, the slots that have no result and those whose result is to be replaced."""
    failed = Reader(db, folder).failed_attempts()
    batches = []
    for batch, group, settings in db.execute(
        "SELECT id, group_size, (SELECT settings FROM executions WHERE batch = batches.id ORDER BY id DESC) "
        "FROM batches ORDER BY id"
    ).fetchall():
        slots = []
        for first, group_id, redaction, text in db.execute(
            "SELECT first_slot, group_id, is_redacted, row FROM tasks WHERE batch = ? ORDER BY 1", (batch,)
        ):
            task = None
            for index in range(first, first + group):
                run = ended.get(index)
                if run is None or repeats.includes(run):
                    task = task or _task(text, folder, secrets, redaction)
                    slots.append(
                        Slot(index, task, group_id, first, (*failed.get(index, ()), *filter(None, [run])))
                    )
        if slots:
            batches.append(Batch(batch, decode(settings, folder), slots, group))
    return batches


def begin_execution(db: sqlite3.Connection, batch: int, settings: Settings, secrets: Secrets) -> int:
    execution = db.execute(
        "INSERT INTO executions (batch, started_at, settings) VALUES (?, ?, ?)",
        (batch, timestamp(), Encoder(secrets).encode(settings)),
    ).lastrowid
    assert execution is not None
    return execution


def note_image(db: sqlite3.Connection, execution: int, image_id: str) -> None:
    db.execute(
        "UPDATE executions SET settings = json_set(settings, '$.placement.image_id', ?) WHERE id = ?",
        (image_id, execution),
    )


def end_execution(db: sqlite3.Connection, execution: int, stop_reason: str | None, secrets: Secrets) -> None:
    db.execute(
        "UPDATE executions SET ended_at = ?, stop_reason = ? WHERE id = ?",
        (timestamp(), stop_reason and Encoder(secrets).encode(stop_reason), execution),
    )


def abandon_running(db: sqlite3.Connection) -> None:
    """Mark as abandoned the attempts that a killed process left running."""
    db.execute("UPDATE attempts SET state = 'abandoned' WHERE state = 'running'")


def _check_value(task: Task) -> int:
    """Return a checksum that shows a row was restored wrongly, but is too short to help guess a secret."""
    return (
        1 + zlib.crc32(json.dumps([task.env, task.id, task.slug, task.args], sort_keys=True).encode()) % 4096
    )


def _task(text: str, folder: Path, secrets: Secrets, check_value: int) -> Task:
    try:
        task = Task.model_validate(decode(secrets.restore(text) if check_value else text, folder))
    except KeyError as error:  # Run with a placeholder for an argument, it would earn a wrong reward.
        raise StoreError(
            f"the row {decode(text, folder)['slug']} held the secret {error.args[0]}, which was not saved "
            "and is not set now"
        ) from None
    if check_value and check_value != _check_value(task):
        names = ", ".join(dict.fromkeys(PLACEHOLDER.findall(text)))
        raise StoreError(
            f"the row {decode(text, folder)['slug']} held the value of {names}, which has changed"
        )
    return task


def _taken(folder: Path) -> StoreError:
    return StoreError(
        f"{folder} already holds a job; choose another folder, or finish that one with "
        "Job.load(folder).resume(agent, runtime), or add to it with job=Job.load(folder)"
    )
