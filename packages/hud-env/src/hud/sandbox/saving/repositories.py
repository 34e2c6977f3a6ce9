"""Git's index, which notes the inode of each file, and so takes every copy of one for a change."""

from collections.abc import Iterable
from contextlib import suppress

from hud.sandbox.base import Sandbox

INDEX = ".git/index"

_SECONDS = 600


async def refresh_indexes(sandbox: Sandbox, folders: Iterable[str]) -> None:
    """Have git look at these repositories again. It runs as the agent, whose settings it reads."""
    for folder in folders:
        with suppress(OSError):  # There is no git.
            await sandbox.run(["git", "-C", folder, "update-index", "-q", "--refresh"], timeout=_SECONDS)
