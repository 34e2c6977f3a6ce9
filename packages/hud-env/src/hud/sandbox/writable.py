"""The host's folders that an agent can write to, so that a grader takes no program from them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_folders: dict[object, Sequence[Path]] = {}


@contextmanager
def agent_may_write(folders: Sequence[Path]) -> Iterator[None]:
    """Record these folders, which have no links in their paths, for the length of the block."""
    _folders[key := object()] = folders
    try:
        yield
    finally:
        del _folders[key]


def is_agent_writable(path: str) -> bool:
    """Whether the path is in such a folder or leads through one. A relative path may, and so counts."""
    if not Path(path).is_absolute():
        return True
    steps = [Path(os.path.realpath(step)) for step in (Path(path), *Path(path).parents)]
    return any(
        step.is_relative_to(it) for group in _folders.copy().values() for it in group for step in steps
    )
