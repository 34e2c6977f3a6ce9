"""The jobs that a viewer shows, and the names that its links give them."""

import hashlib
import os
import re
import threading
from pathlib import Path

from hud.eval.store.database import FILE
from hud.eval.store.errors import NoJobError
from hud.eval.viewer.job import ViewedJob

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_MOST_IN_MEMORY = 3


class Library:
    """The jobs in `root`, and `extra`, which may be elsewhere. A request never supplies a path."""

    def __init__(self, root: Path, extra: Path | None = None) -> None:
        self.root = root
        self._extra = extra
        self._jobs: dict[Path, ViewedJob] = {}
        self._recent: list[ViewedJob] = []
        self._lock = threading.Lock()

    def key_of(self, folder: Path) -> str:
        if folder.parent == self.root and _PLAIN_NAME.fullmatch(folder.name):
            return folder.name
        return "-" + hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]

    def jobs(self) -> list[ViewedJob]:
        folders = (it for it in self._folders() if os.access(it / FILE, os.F_OK))
        return [self._job(folder) for folder in folders]

    def find(self, key: str) -> ViewedJob:
        for folder in self._folders():
            if self.key_of(folder) == key:
                return self._job(folder)
        raise NoJobError(f"there is no job {key!r} in {self.root}")

    def use(self, job: ViewedJob) -> ViewedJob:
        """Note that a job is in use. Only the last few that were keep their rollouts in memory."""
        with self._lock:
            self._recent = [job, *(it for it in self._recent if it is not job)]
            older, self._recent = self._recent[_MOST_IN_MEMORY:], self._recent[:_MOST_IN_MEMORY]
        for other in older:
            other.forget_rollouts()
        return job

    def _folders(self) -> list[Path]:
        try:
            folders = [self.root / name for name in os.listdir(self.root)]
        except (FileNotFoundError, NotADirectoryError):
            folders = []
        return [*folders, self._extra] if self._extra and self._extra not in folders else folders

    def _job(self, folder: Path) -> ViewedJob:
        with self._lock:
            if folder not in self._jobs:
                self._jobs[folder] = ViewedJob(folder, self.key_of(folder))
            return self._jobs[folder]
