"""The host's files that a harness needs, which each sandbox has for as long as that runs."""

import asyncio
import os
import shlex
import tarfile
import tempfile
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import IO, TypeAlias

from hud._async.tasks import in_thread, uninterrupted
from hud.clients.errors import ConnectionLostError
from hud.clients.ssh import SSHClient, SSHError

# Each file or folder of the host's, with its name in the sandbox's folder.
Contents: TypeAlias = Iterable[tuple[Path, str]]

_CHUNK_BYTES = 1024**2
_REMOVAL_SECONDS = 4


class Bundle:
    """An archive that is made on first use. `contents` may block."""

    def __init__(self, contents: Callable[[], Contents]) -> None:
        self._contents, self._lock = contents, threading.Lock()
        self._file: IO[bytes] | None = None
        self._is_empty = False

    def __reduce__(self) -> tuple[type, tuple[object]]:
        """A copy on another machine packs that one's files."""
        return Bundle, (self._contents,)

    @asynccontextmanager
    async def unpacked(self, shell: SSHClient) -> AsyncIterator[str]:
        """Give a new folder in the sandbox that has the files, or raise `OSError`."""
        file = self._file or await in_thread(self._pack)
        made = await shell.run('mktemp -d "${TMPDIR:-/tmp}/hud-harness.XXXXXXXX"')
        if made.returncode != 0:
            raise OSError(f"no folder can be made for it: {made.stderr!s}")
        folder = str(made.stdout).strip()
        try:
            if not self._is_empty:
                await _send(file, shell, folder)
            yield folder
        finally:
            await uninterrupted(_remove(shell, folder))

    def _pack(self) -> IO[bytes]:
        with self._lock:
            if self._file is None:
                file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, file.close)
                with tarfile.open(
                    fileobj=file, mode="w", dereference=True, format=tarfile.GNU_FORMAT
                ) as archive:
                    for path, name in (contents := list(self._contents())):
                        archive.add(path, name)
                file.flush()
                self._file, self._is_empty = file, not contents
            return self._file


async def _send(file: IO[bytes], shell: SSHClient, folder: str) -> None:
    with closing(await shell.create_process(f"tar -xof - -C {shlex.quote(folder)}")) as process:
        with suppress(SSHError, OSError):  # Its exit says why it stopped reading.
            for offset in range(0, os.fstat(file.fileno()).st_size, _CHUNK_BYTES):
                process.stdin.write(os.pread(file.fileno(), _CHUNK_BYTES, offset))
                await process.stdin.drain()
                await asyncio.sleep(0)
            process.stdin.write_eof()
        ended = await process.wait()
    if ended.returncode != 0:
        said = ended.stderr if isinstance(ended.stderr, bytes) else b""
        raise OSError(f"its files could not be unpacked: {said[:1000].decode(errors='replace')}")


async def _remove(shell: SSHClient, folder: str) -> None:
    """Graders, snapshots and kept files should see only the agent's work."""
    with suppress(SSHError, ConnectionLostError, OSError, RuntimeError):
        async with asyncio.timeout(_REMOVAL_SECONDS):
            await shell.run(f"rm -rf -- {shlex.quote(folder)}")
