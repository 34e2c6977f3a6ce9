"""The seed's reports, kept on disk for an hour, since each rollout is usually a process of its own.

This only saves time, so no failure here is an error. Its functions block.
"""

import hashlib
import json
import os
import secrets
import time
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from hud.graders.suite.report import Case
from hud.sandbox.writable import is_agent_writable

# A key can't cover all that a suite depends on, such as the system's programs.
_KEPT_SECONDS = 3600


def key_of(*parts: object) -> str:
    """Give the name of the report that depends on these values. None of them can be read from it."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def load(key: str) -> list[Case] | None:
    """Give the cases that were saved under `key`, unless they are too old."""
    with suppress(OSError, ValueError, TypeError):
        if not _is_old(file := _folder() / key):
            return [Case(*fields) for fields in json.loads(file.read_bytes())]
    return None


def save(key: str, cases: list[Case]) -> None:
    """Keep the cases under `key`, and remove all that are too old."""
    with suppress(OSError):
        folder = _folder()
        (draft := folder / secrets.token_hex(16)).write_text(json.dumps(list(map(astuple, cases))))
        draft.replace(folder / key)
        for file in filter(_is_old, folder.iterdir()):
            file.unlink()


def _folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hud", "suites")  # noqa: PTH111
    if not is_agent_writable(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if (status := folder.stat()).st_uid == os.geteuid() and not status.st_mode & 0o077:
            return folder
    raise PermissionError(f"others can write to {folder}")


def _is_old(file: Path) -> bool:
    return not 0 <= time.time() - file.stat().st_mtime < _KEPT_SECONDS
