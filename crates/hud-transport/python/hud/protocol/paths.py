"""Paths in rows. One that a task file gives is relative to that file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_base: ContextVar[Path | None] = ContextVar("hud_paths_base", default=None)


def anchored(path: str) -> str:
    """Make a path absolute, so that its row means the same after a `chdir`, in another file, and in a job."""
    # Unlike `Path.expanduser`, this leaves a folder that is really called `~name` alone.
    return os.path.normpath((_base.get() or Path.cwd()) / os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def folders_relative_to(base: Path) -> Iterator[None]:
    """Have `anchored` resolve relative paths against `base`, the folder of the task file being read."""
    token = _base.set(base)
    try:
        yield
    finally:
        _base.reset(token)
