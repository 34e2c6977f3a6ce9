"""The other files of a controller from the build context, which lie on a disk that the agent shares."""
# ruff: noqa: PTH113, PTH116, PTH123

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any


class DataFiles:
    """The data files on disk. A changed one is refused and not put back, as its own app may change it."""

    def __init__(self, paths: Sequence[str] = ()) -> None:
        self._paths = paths
        self._hash: Any = importlib.import_module("hashlib").sha256 if paths else None
        self._digests: dict[str, object] = {}

    def remember(self) -> None:
        self._digests = self._look(self._digest)

    def guard(self, evaluation: Callable[[], Any]) -> Any:
        """The agent's programs may run during the evaluation too."""
        stamps = self._look(_stamp)
        _refuse_changes(self._digests, self._look(self._digest))
        result = evaluation()
        _refuse_changes(stamps, self._look(_stamp))
        return result

    def _look(self, describe: Callable[[str], object]) -> dict[str, object]:
        return {path: describe(path) if os.path.isfile(path) else None for path in self._paths}

    def _digest(self, path: str) -> object:
        digest = self._hash()
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
        return digest.digest()


def _stamp(path: str) -> object:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns  # A grader may chmod its script.


def _refuse_changes(before: dict[str, object], now: dict[str, object]) -> None:
    for path in before:
        if before[path] != now[path]:
            raise RuntimeError(
                f"{path} was changed after the setup, so no grade can rest on it; "
                "a file that is meant to change belongs outside hud_controller"
            )
