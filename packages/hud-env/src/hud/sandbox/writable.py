"""The host's folders that hold an agent's files, so that a grader trusts nothing in them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hud.sandbox.agent_files import resolve

_folders: dict[object, Sequence[Path]] = {}


@contextmanager
def agent_may_write(folders: Sequence[Path]) -> Iterator[None]:
    """Record these folders, which have no links in their paths, for the length of the block."""
    _folders[key := object()] = folders
    try:
        yield
    finally:
        del _folders[key]


def is_agent_writable(path: str | os.PathLike[str]) -> bool:
    """Whether the path is in such a folder or leads through one. A relative path may, and so counts."""
    if not Path(path).is_absolute():
        return True
    folders = [folder for group in _folders.copy().values() for folder in group]
    try:
        steps = [resolve(step, {}) for step in (Path(path), *Path(path).parents)]
    except OSError:  # An endless chain of links, which the agent may have made.
        return bool(folders)
    return any(step.is_relative_to(folder) for folder in folders for step in steps)
