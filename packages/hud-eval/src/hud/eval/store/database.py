"""The tables, and opening them."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from hud._advice import warn_once
from hud.eval.store.errors import NoJobError, StoreError
from hud.eval.store.lock import was_run_here
from hud.eval.store.network import network_type

FILE = "job.db"
FORMAT = 2

Row = tuple[object, ...]

_APPLICATION_ID = int.from_bytes(b"hudj")
_BUSY_SECONDS = 30
_MOST_ROWS = 64
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
CREATE TABLE job (id TEXT NOT NULL, name TEXT NOT NULL, group_size INTEGER NOT NULL);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, first_slot INTEGER NOT NULL, slots INTEGER NOT NULL, group_size INTEGER NOT NULL
);
CREATE TABLE tasks (
    first_slot INTEGER PRIMARY KEY, batch INTEGER NOT NULL REFERENCES batches,
    group_id TEXT NOT NULL, is_redacted INTEGER NOT NULL, row TEXT NOT NULL
);
CREATE TABLE executions (
    id INTEGER PRIMARY KEY, batch INTEGER NOT NULL REFERENCES batches,
    started_at TEXT NOT NULL, ended_at TEXT, stop_reason TEXT, settings TEXT NOT NULL
);
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY, execution INTEGER NOT NULL REFERENCES executions,
    slot INTEGER NOT NULL, task INTEGER NOT NULL REFERENCES tasks,
    state TEXT NOT NULL, reward, started_at TEXT NOT NULL, ended_at TEXT,
    outcome TEXT NOT NULL, detail TEXT NOT NULL
);
CREATE UNIQUE INDEX results ON attempts (slot) WHERE state = 'final';
CREATE INDEX running ON attempts (id) WHERE state = 'running';
CREATE INDEX failed ON attempts (slot) WHERE state IN ('retried', 'abandoned');
CREATE INDEX rewards ON attempts (slot, reward, state) WHERE state = 'final';
CREATE TABLE steps (
    attempt INTEGER NOT NULL REFERENCES attempts, number INTEGER NOT NULL,
    type TEXT, step TEXT NOT NULL, PRIMARY KEY (attempt, number)
)
"""


def connect_to_write(folder: Path) -> sqlite3.Connection:
    with ExitStack() as on_failure:
        db = sqlite3.connect(folder / FILE, timeout=_BUSY_SECONDS, isolation_level=None)
        on_failure.callback(db.close)
        with suppress(NoJobError):
            check_format(db, folder)
        db.execute("PRAGMA journal_mode = WAL")
        # A commit outlasts this process at once, and a power cut after the next `sync_log`.
        db.execute("PRAGMA synchronous = NORMAL")
        on_failure.pop_all()
    return db


def create_tables(db: sqlite3.Connection) -> None:
    # `executescript` would commit, and a job must come into being whole or not at all.
    for statement in _SCHEMA.split(";"):
        db.execute(statement)


def require_latest_format(db: sqlite3.Connection) -> None:
    """Have earlier releases refuse the job. Until it holds what they would misread, they can open it."""
    if db.execute("PRAGMA user_version").fetchone() != (FORMAT,):
        db.execute(f"PRAGMA user_version = {FORMAT}")


def insert(db: sqlite3.Connection, table: str, rows: list[Row], clause: str = "") -> None:
    """Insert many rows to a statement, since each statement gives up the GIL and must wait to get it back."""
    start = 0
    while left := len(rows) - start:
        # Few sizes, so that SQLite's prepared statements are used again.
        chunk = rows[start : start + min(1 << left.bit_length() - 1, _MOST_ROWS)]
        marks = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
        db.execute(f"INSERT INTO {table} VALUES {marks} {clause}", [value for row in chunk for value in row])
        start += len(chunk)


@contextmanager
def snapshot(folder: Path, job_id: str | None = None) -> Iterator[sqlite3.Connection]:
    """Open the job as of one moment, even while it runs or when its folder can't be written to."""
    try:
        if not (folder / FILE).is_file():
            raise NoJobError(f"{folder} holds no job: it has no {FILE}")
        with ExitStack() as stack:
            db = stack.enter_context(closing(_begin_reading(folder, stack)))
            check_format(db, folder)
            if job_id:
                check_identity(db, folder, job_id)
            yield db
    except sqlite3.Error as error:
        raise StoreError(f"the job in {folder} is damaged or unreadable: {error}") from error


def check_format(db: sqlite3.Connection, folder: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise NoJobError(f"{folder} holds no job: it was stopped before anything ran")
    if db.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
        raise StoreError(f"{folder / FILE} is another program's database")
    if version > FORMAT:
        raise StoreError(
            f"the job in {folder} has format {version}, which is newer than this release reads ({FORMAT}); "
            "upgrade hud-eval"
        )


def check_identity(db: sqlite3.Connection, folder: Path, job_id: str) -> None:
    """Raise `StoreError` if the folder now holds another job, as after it was deleted and used again."""
    if db.execute("SELECT id FROM job").fetchone() != (job_id,):
        raise StoreError(f"{folder} no longer holds the job {job_id}, but another")


def _begin_reading(folder: Path, stack: ExitStack) -> sqlite3.Connection:
    if (kind := network_type(folder)) and not was_run_here(folder):
        # SQLite can't see another machine's connection, and on closing ours might remove its log.
        if (folder / f"{FILE}-wal").exists():
            warn_once(
                f"the job in {folder} is on a network file system ({kind}), and may be running on another "
                "machine; if so, what is read here may be out of date or incomplete"
            )
        return _begin_without_side_files(folder, stack)
    try:
        return _begin(folder / FILE, "mode=rw")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise
        return _begin_without_side_files(folder, stack)


def _begin(file: Path, options: str) -> sqlite3.Connection:
    # Only a connection that may write removes SQLite's side files when it is the last to close.
    db = sqlite3.connect(f"{file.as_uri()}?{options}", uri=True, timeout=_BUSY_SECONDS, isolation_level=None)
    try:
        db.execute("PRAGMA query_only = ON")
        db.execute("BEGIN")
        db.execute("PRAGMA schema_version")
    except BaseException:
        db.close()
        raise
    return db


def _begin_without_side_files(folder: Path, stack: ExitStack) -> sqlite3.Connection:
    """Open a job without the index for its log, which SQLite can't create on a read-only or full disk."""
    log = folder / f"{FILE}-wal"
    try:
        if not (log.exists() and log.stat().st_size):
            return _begin(folder / FILE, "immutable=1")
        # `immutable` would overlook the commits that a killed job left in its log.
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hud-job-")))
        for file in (folder / FILE, log):
            shutil.copyfile(file, copy / file.name)
    except OSError as error:
        raise StoreError(f"the job in {folder} can't be read: {error}") from error
    return _begin(copy / FILE, "mode=rw")


def sync_log(folder: Path) -> None:
    # Closing a file drops this process's POSIX locks on it, but SQLite holds none on its log.
    with suppress(FileNotFoundError), (folder / f"{FILE}-wal").open("rb") as log:
        os.fsync(log.fileno())


def sync_folder(folder: Path) -> None:
    """Make the names in a folder outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some file systems can't.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
