"""A large job's figures, saved when it ends, so that it opens as fast as a small one."""

import json
import logging
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hud.eval.store.database import snapshot
from hud.eval.store.figures import figures_of
from hud.eval.store.reader import Overview, Reader
from hud.eval.store.results import read_results

logger = logging.getLogger("hud.eval")

# Raise it when `figures_of` would give something else, and older digests are ignored.
_EDITION = 3
# The viewer reads a smaller job in a moment.
_FEWEST_ATTEMPTS = 5000
_MOST_SECONDS = 600
# Many times what it takes to digest an attempt.
_SECONDS_EACH = 0.001


def mark_of(db: sqlite3.Connection, job: Overview) -> str:
    """Return a key for a job's digest, which changes whenever a job that has stopped is run again."""
    (execution,) = db.execute("SELECT max(id) FROM executions").fetchone()
    return json.dumps([_EDITION, job.id, execution, _attempts(db), job.ended, job.graded, job.earned])


def read_digest(db: sqlite3.Connection, mark: str) -> dict[str, Any] | None:
    with suppress(sqlite3.OperationalError, ValueError):  # Most jobs have no such table.
        for (text,) in db.execute("SELECT figures FROM digest WHERE mark = ?", (mark,)):
            return dict(json.loads(text))
    return None


@contextmanager
def saved_afterwards(db: sqlite3.Connection, folder: Path) -> Iterator[None]:
    """Save a large job's digest after the block, if that is cheap beside the work done in it.

    A training loop adds to one job thousands of times.
    """
    began, before = time.monotonic(), _attempts(db)
    yield
    attempts = _attempts(db)
    is_cheap = before <= attempts / 2 or attempts * _SECONDS_EACH < time.monotonic() - began
    if attempts >= _FEWEST_ATTEMPTS and attempts > before and is_cheap:
        try:
            _save(db, folder)
        except Exception as error:  # The job is whole without it.
            logger.debug("the digest of %s was not saved: %r", folder, error)


def _save(db: sqlite3.Connection, folder: Path) -> None:
    job = Reader(db, folder).overview()
    if job.status == "interrupted":  # Somebody is waiting for it to stop.
        return
    # Here it would hold the interpreter for seconds, and leave a long-lived host larger for good.
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    figures = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_MOST_SECONDS, check=True
    ).stdout
    db.execute("BEGIN")
    db.execute("CREATE TABLE IF NOT EXISTS digest (mark TEXT NOT NULL, figures TEXT NOT NULL)")
    db.execute("DELETE FROM digest")
    db.execute("INSERT INTO digest VALUES (?, ?)", (mark_of(db, job), figures))
    db.execute("COMMIT")


def _attempts(db: sqlite3.Connection) -> int:
    with suppress(sqlite3.OperationalError):  # A new job has no tables yet.
        return int(db.execute("SELECT coalesce(max(id), 0) FROM attempts").fetchone()[0])
    return 0


def _print_figures(folder: Path) -> None:
    with snapshot(folder) as db:
        results = list(read_results(db, "state = 'final' ORDER BY slot"))
        figures = figures_of(results, list(read_results(db, "state != 'final'")))
    print(json.dumps(figures, allow_nan=False))


if __name__ == "__main__":
    _print_figures(Path(sys.argv[1]))
