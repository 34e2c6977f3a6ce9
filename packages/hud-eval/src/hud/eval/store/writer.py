"""The thread that writes a job, so that the event loop never waits for the disk."""

import asyncio
import errno
import os
import queue
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeAlias, TypeVar

from hud._advice import warn_once
from hud._async.tasks import join
from hud.eval.store import database, digest, lock
from hud.eval.store.errors import StoreError
from hud.eval.store.network import network_type

T = TypeVar("T")
Work: TypeAlias = Callable[[sqlite3.Connection], object]
_Order: TypeAlias = tuple[Work, "asyncio.Future[None]"]

_POLL_SECONDS = 0.25
_NEARLY_FULL = 1024 * 1024


class Writer:
    """The thread that holds a job's lock and writes it.

    Whatever is waiting is committed together, and the first failure is final. A few times a second, each of
    `polls` is called and the commits so far are forced to the disk.
    """

    def __init__(self, folder: Path, after: "Writer | None" = None) -> None:
        self.folder = folder
        self.polls: list[Work] = []
        self.loop = asyncio.get_running_loop()
        self._orders: queue.SimpleQueue[_Order | None] = queue.SimpleQueue()
        self._taken: list[_Order] = []
        self._is_closing = False
        self._failure: BaseException | None = None
        self._ended: asyncio.Future[None] = self.loop.create_future()
        self._thread = threading.Thread(target=self._serve, args=[after], name="hud-job-writer", daemon=True)
        self._thread.start()

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def submit(self, work: Work) -> "asyncio.Future[None]":
        """Queue work. The future ends once it is committed or given up, and `check` says which."""
        done: asyncio.Future[None] = self.loop.create_future()
        self._orders.put((work, done))
        return done

    async def call(self, work: Callable[[sqlite3.Connection], T]) -> T:
        results: list[T] = []
        await self.submit(lambda db: results.append(work(db)))
        self.check()
        return results[0]

    def check(self) -> None:
        if isinstance(self._failure, StoreError):
            raise self._failure
        if self._failure:
            raise StoreError(f"the job can't be saved in {self.folder}: {self._cause()}") from self._failure

    async def close(self) -> None:
        """Commit what is waiting and release the lock, even if the caller is cancelled."""
        self._orders.put(None)
        try:
            await join([self._ended])
        finally:
            self._thread.join()

    def join(self) -> None:
        """Block until the thread has ended, and so has released the lock."""
        self._thread.join()

    def _serve(self, after: "Writer | None") -> None:
        try:
            if after:
                after.join()
            self.folder.mkdir(parents=True, exist_ok=True)
            database.sync_folder(self.folder.parent)
            if kind := network_type(self.folder):
                warn_once(
                    f"the job in {self.folder} is on a network file system ({kind}), where resuming it from "
                    "another machine while it runs could damage it; a local HUD_JOBS_DIR is safer"
                )
            with (
                lock.locked(self.folder),
                closing(database.connect_to_write(self.folder)) as db,
                digest.saved_afterwards(db, self.folder),
            ):
                self._write(db)
        except BaseException as error:
            self._failure = error
            self._answer()
            while not self._is_closing:
                self._take(None)
                self._answer()
        finally:
            self._tell([self._ended])

    def _write(self, db: sqlite3.Connection) -> None:
        next_poll, synced = time.monotonic() + _POLL_SECONDS, 0
        database.sync_folder(self.folder)
        while not self._is_closing:
            self._take(max(0, next_poll - time.monotonic()))
            is_due = self._is_closing or time.monotonic() >= next_poll
            db.execute("BEGIN")
            for work in (*(work for work, _ in self._taken), *(self.polls if is_due else ())):
                work(db)
            db.execute("COMMIT")
            self._answer()
            if is_due:
                # SQLite would go on writing to a deleted file without a word.
                if not (self.folder / database.FILE).exists():
                    raise StoreError(f"the job can't be saved in {self.folder}: it was moved or deleted")
                if db.total_changes != synced:
                    database.sync_log(self.folder)
                next_poll, synced = time.monotonic() + _POLL_SECONDS, db.total_changes

    def _take(self, seconds: float | None) -> None:
        with suppress(queue.Empty):
            order = self._orders.get(timeout=seconds)
            while order:
                self._taken.append(order)
                order = self._orders.get_nowait()
            self._is_closing = True

    def _answer(self) -> None:
        if taken := self._taken:
            self._taken = []
            self._tell([done for _, done in taken])

    def _tell(self, futures: list["asyncio.Future[None]"]) -> None:
        def settle() -> None:
            for future in futures:
                if not future.done():
                    future.set_result(None)

        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self.loop.call_soon_threadsafe(settle)

    def _cause(self) -> str:
        if getattr(self._failure, "errno", None) in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            return f"its file system has no locks ({self._failure}); keep jobs on a local disk"
        with suppress(OSError):
            if os.access(self.folder, os.W_OK) and shutil.disk_usage(self.folder).free < _NEARLY_FULL:
                return f"the disk is full ({self._failure})"
        if getattr(self._failure, "sqlite_errorname", "").startswith("SQLITE_IOERR"):
            return f"{self._failure}; the disk may be full or read-only, or a quota reached"
        return (
            str(self._failure) if isinstance(self._failure, OSError | sqlite3.Error) else repr(self._failure)
        )
