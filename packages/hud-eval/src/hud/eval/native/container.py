"""One native container, as its monitor tells of it. docs/internals/native.md describes the frames."""

import asyncio
import os
import signal
import socket
import struct
import time
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from hud._async.tasks import in_thread, uninterrupted
from hud._process import Tail
from hud.eval.containers.errors import EngineError
from hud.eval.containers.images.image import Image
from hud.eval.containers.running import FILE_CLOCK_LAG, Exit, Running
from hud.eval.native.engine import Engine
from hud.eval.native.images.cache import Pins
from hud.eval.native.images.image import NativeImage, SavedLayer
from hud.eval.native.machine import HOST_NAME, MachineLacksError, explained
from hud.sandbox.saving.repositories import repositories_among
from hud.sandbox.wire import encode, string

_READ_BYTES = 256 * 1024
_END_SECONDS = 60
# After so many, a layer is saved whole again, since an overlay can have only a few hundred.
_MOST_SAVED_LAYERS = 16
_MOST_COPIED_BYTES = 16 * 1024**2
_MOST_COPIED_ENTRIES = 2000


class NativeContainer(Running):
    """A container that `started` has made.

    Attributes:
        pid: The host's id of its first process.
        port: The port of the host's loopback on which its guest listens.
        published_port: The one that leads to the port which was published.
        cgroups: The fields of its plan for those.
    """

    def __init__(
        self,
        engine: Engine,
        line: socket.socket,
        image: NativeImage,
        pins: Pins,
        memory_mb: int | None,
        created: int,
    ) -> None:
        self.pid = self.port = self.published_port = 0
        self.cgroups = b""
        self._engine, self._line, self._image, self._memory_mb = engine, line, image, memory_mb
        self._pins = pins
        # What a snapshot has laid on its image is among its changes.
        self._created = image.saved[0].since if image.saved else created
        self._loop = asyncio.get_running_loop()
        self._tail, self._unread = Tail(), b""
        self._reply: asyncio.Future[bytes] = self._loop.create_future()
        self._exit: asyncio.Future[Exit] = self._loop.create_future()
        self._saved: tuple[SavedLayer, ...] = ()
        self._repositories = image.repositories
        self._turn = asyncio.Lock()
        self._loop.add_reader(line, self._read)

    @property
    def exit(self) -> Exit | None:
        return self._exit.result() if self._exit.done() else None

    def output(self) -> str:
        return self._tail.text()

    async def wait(self, seconds: float | None = None) -> Exit | None:
        if not self._exit.done():
            await asyncio.wait([self._exit], timeout=seconds)
        return self.exit

    async def stop(self, seconds: float) -> Exit | None:
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
        return await self.wait(seconds)

    async def is_running(self) -> bool:
        return self.exit is None

    async def own_names(self) -> list[str]:
        return [HOST_NAME]

    async def times(self) -> tuple[int, int]:
        return self._created, self._created

    async def commit(self) -> Image:
        return await uninterrupted(self._commit())

    async def _commit(self) -> Image:
        async with self._turn:
            engine, name = self._engine, self._engine.new_name()
            earlier = self._saved
            if len(earlier) >= _MOST_SAVED_LAYERS or any(it.is_copied for it in earlier):
                earlier = ()
            self._reply = self._loop.create_future()
            self.check()
            await self._loop.sock_sendall(self._line, string(encode(name, not earlier)))
            if problem := await self._reply:
                self.check()
                raise OSError(problem.decode(errors="replace"))
            engine.is_held = True
            repositories, entries, size = await in_thread(lambda: _survey(engine.folder / name))
            is_small = entries <= _MOST_COPIED_ENTRIES and size <= _MOST_COPIED_BYTES
            layer = SavedLayer(
                engine, name, self._created, size, self._pins, is_copied=is_small and not earlier
            )
            weakref.finalize(layer, engine.remove_later, name)
            self._saved = (layer, *earlier)
            self._repositories |= repositories
            saved = (*self._saved, *self._image.saved_below)
            return replace(self._image, saved=saved, repositories=self._repositories)

    def check(self) -> None:
        """Raise if it has ended."""
        if self.exit:
            raise EngineError(str(self.exit))

    async def until_built(self) -> None:
        """Wait until its guest can be asked."""
        reply = await self._reply
        if self.exit:
            raise MachineLacksError(explained(self.exit.detail, self._engine.cache))
        self.pid, self.port, self.published_port = struct.unpack(">III", reply)

    async def close(self) -> None:
        """End it, and wait until its processes have gone. Its monitor then removes its files."""
        try:
            await self.stop(_END_SECONDS)
        finally:
            self._end(Exit(None, detail="it was removed"))
            self._line.close()
            self._saved = ()
            del self._pins

    def _read(self) -> None:
        try:
            data = self._line.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._end(Exit(None, detail="its monitor has ended"))
        data = self._unread + data
        while len(data) >= (end := 4 + int.from_bytes(data[:4])):
            self._take(data[4:5], data[5:end])
            data = data[end:]
        self._unread = data

    def _take(self, kind: bytes, value: bytes) -> None:
        if kind == b"o":
            self._tail.add(value)
        elif kind == b"f":
            self._end(Exit(None, detail=value.decode(errors="replace").strip()))
        elif kind == b"x":
            code, has_had_kills = struct.unpack(">ii", value)
            is_out_of_memory = bool(has_had_kills) and code == -signal.SIGKILL
            self._end(exit_of(code, is_out_of_memory, self._memory_mb))
        elif not self._reply.done():
            self._reply.set_result(value)

    def _end(self, end: Exit) -> None:
        if not self._exit.done():
            self._loop.remove_reader(self._line)
            self._exit.set_result(end)
        if not self._reply.done():
            self._reply.set_result(str(end).encode())


def exit_of(code: int, is_out_of_memory: bool, memory_mb: int | None) -> Exit:
    """Describe an end as Docker would. `code` is negative for a signal, and `memory_mb` is the limit."""
    detail = f" (its limit is {memory_mb} MB)" if memory_mb else ""
    return Exit(128 - code if code < 0 else code, is_out_of_memory, detail)


def _survey(layer: Path) -> tuple[set[str], int, int]:
    """Give a layer's git repositories, its number of entries, and their bytes."""
    repositories, entries, size = set[str](), 0, 0
    for folder, folders, files in os.walk(layer):
        inside = folder[len(str(layer)) :]
        repositories.update(repositories_among(f"{inside}/{it}" for it in files if it in (".git", "index")))
        entries += len(folders) + len(files)
        with suppress(PermissionError):  # The folder is of another of the sandbox's users.
            size += sum(os.lstat(f"{folder}/{it}").st_blocks * 512 for it in files)
    return repositories, entries, size


@asynccontextmanager
async def started(
    engine: Engine, plan: bytes, image: NativeImage, pins: Pins, memory_mb: int | None
) -> AsyncIterator[NativeContainer]:
    """Have the engine build a container, which ends with the block. `pins` keep its layers in the cache."""
    created = time.time_ns() - FILE_CLOCK_LAG
    line = await engine.request(encode("start") + plan)
    container = NativeContainer(engine, line, image, pins, memory_mb, created)
    try:
        await container.until_built()
        yield container
    finally:
        await uninterrupted(container.close())
