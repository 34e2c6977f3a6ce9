"""Temporary folders that are removed even if this process is killed."""

import shutil
import tempfile
from pathlib import Path

from hud._async.tasks import uninterrupted
from hud._process.ending import until_ended
from hud._process.tree import REMOVER
from hud._process.watchdog import Watchdog, basic_variables

# `rm` and `chmod` cope with any depth and follow no links. A program that is dying may spoil the first try.
_REMOVE = """
read -r _ || { sleep "$1"; [ -z "$2" ] || umount -l -- "$2"; }
rm -rf -- "$0" || { chmod -R u+rwX -- "$0"; rm -rf -- "$0"; } || { sleep 1; rm -rf -- "$0"; }
"""


class TempDir:
    """A folder made by `temp_dir`. `with` and `async with` give its path, and remove it at their end."""

    def __init__(self, path: Path, watchdog: Watchdog) -> None:
        self.path = path
        self._watchdog = watchdog

    def remove(self) -> None:
        """Remove the folder with all that is in it, whatever its permissions."""
        self._watchdog.trigger()
        if self._watchdog.process.wait() < 0:  # Someone has killed it.
            shutil.rmtree(self.path, ignore_errors=True)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()

    async def __aenter__(self) -> Path:
        return self.path

    async def __aexit__(self, *_: object) -> None:
        await uninterrupted(self._remove_without_blocking())

    async def _remove_without_blocking(self) -> None:
        self._watchdog.trigger()
        await until_ended(self._watchdog.process)
        self.remove()


def temp_dir(prefix: str, *, parent: str | Path | None = None, linger: int = 1) -> TempDir:
    """Make a folder that only this user can enter. Its path has no links in it.

    Args:
        prefix: The start of its name.
        parent: Where to make it, if not in the system's temporary folder.
        linger: The seconds for which it outlives this process's death, so that its users can end first.
    """
    return remove_at_end(Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve(), linger)


def remove_at_end(path: Path, linger: int = 1, *, mount_point: Path | None = None) -> TempDir:
    """Treat an empty folder that the caller has just made as `temp_dir` does its own.

    `mount_point` is a folder in it on which the caller may mount something. The caller unmounts that, unless
    it dies.
    """
    variables = basic_variables() | {REMOVER: "1"}
    try:
        return TempDir(path, Watchdog(_REMOVE, path, str(linger), mount_point or "", env=variables))
    except BaseException:
        path.rmdir()
        raise
