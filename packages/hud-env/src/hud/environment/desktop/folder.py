"""The folder that holds a desktop's credentials and its programs' home."""

import asyncio
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from hud._async.tasks import uninterrupted

# Its input closes when this process ends, however that happens. Dying programs may spoil the first try.
_JANITOR = 'read -r _; rm -rf -- "$0" || { sleep 1; chmod -R u+rwX -- "$0"; rm -rf -- "$0"; }'


@asynccontextmanager
async def private_folder() -> AsyncIterator[Path]:
    """A new folder, which is removed even if this process is killed."""
    folder = tempfile.mkdtemp(prefix="hud-desktop-")
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        start_new_session=True,
    )
    try:
        yield Path(folder)
    finally:
        await uninterrupted(_dismiss(janitor))


async def _dismiss(janitor: "subprocess.Popen[bytes]") -> None:
    assert janitor.stdin is not None
    with janitor.stdin:
        # A process that the author forked may hold the pipe open, so closing it is not enough.
        if janitor.poll() is None:
            janitor.stdin.write(b"\n")
    while janitor.poll() is None:
        await asyncio.sleep(0.002)
