"""One job's folder, and what the viewer remembers of it between requests."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hud.eval.store.database import snapshot
from hud.eval.store.digest import mark_of, read_digest
from hud.eval.store.errors import StoreError
from hud.eval.store.lock import is_locked
from hud.eval.store.reader import Overview, Reader
from hud.eval.viewer.ledger import Ledger

# Up to this many rollouts, reading them all is as quick as a page loads.
_FEW = 1000


@dataclass(frozen=True)
class Moment:
    """A job as of one transaction."""

    db: sqlite3.Connection
    overview: Overview
    mark: str

    @property
    def is_running(self) -> bool:
        return self.overview.status == "running"


class ViewedJob:
    """A job in the viewer, with its attempts and figures cached between requests."""

    def __init__(self, folder: Path, key: str) -> None:
        self.folder = folder
        self.key = key
        self._lock = threading.Lock()
        self._ledger: tuple[object, Ledger] = (None, Ledger())
        self._figures: tuple[str, dict[str, Any]] | None = None

    @contextmanager
    def now(self) -> Iterator[Moment]:
        # Asked first, so that a job that ends meanwhile is not taken for an interrupted one.
        is_running = is_locked(self.folder)
        with snapshot(self.folder) as db:
            try:
                overview = Reader(db, self.folder, is_running).overview()
                yield Moment(db, overview, mark_of(db, overview))
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise StoreError(f"the job in {self.folder} is damaged: {error!r}") from error

    def head(self, now: Moment) -> dict[str, Any]:
        return {"key": self.key, **now.overview.as_data()}

    def quick_figures(self, now: Moment) -> dict[str, Any] | None:
        """Return the job's figures, or None if computing them would hold up a page."""
        return self.saved_figures(now) or (self.figures(now) if now.overview.ended <= _FEW else None)

    def figures(self, now: Moment) -> dict[str, Any]:
        if figures := self.saved_figures(now):
            return figures
        is_kept = now.is_running or now.overview.ended > _FEW
        figures = (self.ledger(now) if is_kept else Ledger().caught_up(now.db)).figures
        if not now.is_running:
            self._figures = now.mark, figures
        return figures

    def ledger(self, now: Moment) -> Ledger:
        """Return the job's attempts.

        While it runs they are added to, and once it stops they are read anew.
        """
        edition = (now.overview.id, "running") if now.is_running else now.mark
        with self._lock:
            known, ledger = self._ledger
            if known != edition or now.is_running:
                self._ledger = (
                    edition,
                    (ledger := (ledger if known == edition else Ledger()).caught_up(now.db)),
                )
            return ledger

    def forget_rollouts(self) -> None:
        self._ledger = (None, Ledger())

    def saved_figures(self, now: Moment) -> dict[str, Any] | None:
        if now.is_running:
            return None
        known = self._figures
        return known[1] if known and known[0] == now.mark else read_digest(now.db, now.mark)
