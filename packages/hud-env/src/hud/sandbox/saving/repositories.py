"""Git's index, which notes the inode of each file, and so takes every copy of one for a change."""

import re
from collections.abc import Iterable
from contextlib import suppress

from hud.sandbox.base import Sandbox

_SECONDS = 600
# The folder that has a linked worktree's index says where its files are. Git finds a submodule's itself.
_REFRESH = """top=$0
[ -f "$top/commondir" ] && read -r top < "$top/gitdir" && top=${top%.git}
exec git -C "$top" update-index -q --refresh"""


def repositories_among(files: Iterable[str]) -> list[str]:
    """Give the folders to refresh, once the files at these paths have been copied."""
    found = (
        re.fullmatch(r"(|.*/)\.git(?:/index)?|((?:.*/)?\.git/(?:modules|worktrees)/.+/)index", it)
        for it in files
    )
    return sorted({it[1] or it[2] or "." for it in found if it})


async def refresh_indexes(sandbox: Sandbox, folders: Iterable[str]) -> None:
    """Have git look at these repositories again. It runs as the agent, whose settings it reads."""
    for folder in folders:
        with suppress(OSError):  # There is no shell.
            await sandbox.run(["/bin/sh", "-c", _REFRESH, folder], timeout=_SECONDS)
