"""Where a job's sources lie, and whether they have been edited."""

import hashlib
import os
import time
from pathlib import Path
from typing import Any

from hud.eval.common.digests import source_digests

_WATCH_SECONDS = 0.1


class SourceWatch:
    """Notices an edit of a running job's sources, which would mix two graders' rewards in one job."""

    def __init__(self, sources: list[Path], recorded: list[dict[str, str]]) -> None:
        self._digests = {
            (source if source.is_dir() else source.parent) / name: digest
            for source, files in zip(sources, recorded, strict=True)
            for name, digest in files.items()
        }
        self._stamps: dict[Path, object] = {}
        self._next_look = 0.0
        self._change: str | None = None

    def change(self) -> str | None:
        if not self._change and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _WATCH_SECONDS
            if edited := next(filter(self._is_edited, self._digests), None):
                self._change = f"{edited} changed while the job ran"
        return self._change

    def _is_edited(self, file: Path) -> bool:
        try:
            stamp = (status := file.stat()).st_ctime_ns, status.st_size
            if self._stamps.get(file) == stamp:
                return False
            self._stamps[file] = stamp
            return hashlib.sha256(file.read_bytes()).hexdigest() != self._digests[file]
        except OSError:  # An editor is replacing it, or else the rollouts will fail and say so.
            return False


def describe_source(source: Path, folder: Path) -> dict[str, Any]:
    return {**locator(source, folder), "files": source_digests(source)}


def locator(path: Path, folder: Path) -> dict[str, str]:
    return {"path": str(path), "from_job": os.path.relpath(path, folder)}


def locate(recorded: dict[str, Any], folder: Path) -> Path:
    """Find a recorded path: where it would be had it moved along with the job, or else where it was."""
    was, moved = Path(recorded["path"]), (folder / str(recorded["from_job"])).resolve()
    return moved if moved.exists() else was
