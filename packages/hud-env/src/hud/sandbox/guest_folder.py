"""The `Folder` that a sandbox's guest reads and changes. docs/internals/guest.md describes the records."""

import os
import stat
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from hud.sandbox.agent_files import finish_copy
from hud.sandbox.folder import TOP, Action, Change, Folder, Item, Listing, Walk
from hud.sandbox.guest import GuestSandbox
from hud.sandbox.guest_process import CHUNK_BYTES
from hud.sandbox.guest_tool import ToolFailedError, run_tool
from hud.sandbox.wire import encode, string

_HEAD = struct.Struct(">IQQI")
_MOST_RECORD_BYTES = 64 * 1024


class GuestFolder(Folder):
    """A folder in a sandbox, which is read with the access that a command has. The top may be a link.

    Args:
        sandbox: Where it is.
        top: Its absolute path there.
        owner: In a container, the user whom new files go to. Root then makes the changes.
        reader: In a container, whom to read it as, if not the sandbox's own user.
    """

    def __init__(
        self,
        sandbox: GuestSandbox,
        top: str | PurePosixPath,
        owner: str | None = None,
        reader: str | None = None,
    ) -> None:
        self.top = PurePosixPath(top)
        self._sandbox, self._owner, self._reader = sandbox, owner, reader

    async def walk(self, walk: Walk, action: Action) -> Listing:
        name = "read" if isinstance(action, Path) else action
        only = [str(path) for path in walk.only]
        request = encode(name, str(self.top), walk.skipped, only, walk.max_entries)
        with closing(_Receiver(walk, action)) as receiver:
            await self._run(self._reader, iter([string(request + walk.max_bytes.to_bytes(8))]), receiver.take)
        return receiver.listing

    async def change(self, changes: Sequence[Change]) -> None:
        request = string(encode("change", str(self.top), self._owner or ""))
        pieces = chain([request], chain.from_iterable(map(_encoded, changes)), [string(b"")])
        await self._run(self._owner and "0:0", pieces, lambda _: None)

    async def _run(self, user: str | None, pieces: Iterator[bytes], take: Callable[[bytes], None]) -> None:
        try:
            await run_tool(self._sandbox, "folder", user, pieces, take)
        except ToolFailedError as error:
            raise OSError(f"copying files at {self.top} failed: {error}") from None


def _encoded(change: Change) -> Iterator[bytes]:
    head = encode(change.kind, str(change.path))
    if change.kind != "file":
        yield string(head + encode(str(change.source) if change.kind == "link" else change.mode))
        return
    with Path(change.source).open("rb") as file:
        status = os.fstat(file.fileno())
        left = status.st_size
        yield string(
            head
            + struct.pack(">IQQ", change.mode or status.st_mode & 0o777, left, max(int(status.st_mtime), 0))
        )
        while left:
            if not (chunk := file.read(min(left, CHUNK_BYTES))):
                raise OSError(f"{change.source} changed while it was being copied")
            left -= len(chunk)
            yield chunk


class _Receiver:
    """Turns the guest's records into a listing and files. It blocks, and takes nothing on trust."""

    def __init__(self, walk: Walk, action: Action) -> None:
        self.listing = Listing()
        self._into = action if isinstance(action, Path) else None
        # Each entry can be sent once, and left out once.
        self._records, self._bytes = 2 * walk.max_entries + 2, walk.max_bytes
        self._unread = b""
        self._file: BinaryIO | None = None
        self._left = self._mode = self._time = 0

    def take(self, chunk: bytes) -> None:
        data = memoryview(self._unread + chunk)
        while data:
            if self._left:
                piece, data = data[: self._left], data[self._left :]
                self._write(piece)
            elif len(data) >= 4 and len(data) >= (end := 4 + int.from_bytes(data[:4])):
                self._read_record(data[4:end])
                data = data[end:]
            else:
                _expect(len(data) < _MOST_RECORD_BYTES)
                break
        self._unread = bytes(data)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _read_record(self, record: memoryview) -> None:
        mode, size, time, length = _HEAD.unpack_from(record)
        name, detail = bytes(record[_HEAD.size :][:length]), bytes(record[_HEAD.size + length :])
        path = PurePosixPath(name.decode(errors="surrogateescape"))
        size = size if stat.S_ISREG(mode) else 0
        self._records -= 1
        _expect(self._records >= 0 and not path.is_absolute() and ".." not in path.parts)
        if not mode:
            self.listing.left_out[path] = detail.decode(errors="replace")
        elif stat.S_ISLNK(mode):
            self.listing[path] = Item(mode, target=detail.decode(errors="surrogateescape"))
        elif self._into is None:
            self.listing[path] = Item(mode, size, digest=detail)
        else:
            self._save(self._into / path, path, mode, size, time)

    def _save(self, target: Path, path: PurePosixPath, mode: int, size: int, time: int) -> None:
        # This file system may refuse a name that the sandbox's took.
        with self.listing.left_out.on_failure(path):
            if stat.S_ISDIR(mode):
                target.mkdir(exist_ok=path == TOP)
            else:
                self._file = target.open("xb")
            self.listing[path] = Item(mode, size)
        if not stat.S_ISDIR(mode):
            self._bytes -= size
            _expect(self._bytes >= 0)
            self._left, self._mode, self._time = size, mode, time
            self._write(memoryview(b""))

    def _write(self, piece: memoryview) -> None:
        self._left -= len(piece)
        if file := self._file:
            file.write(piece)
            if not self._left:
                file.close()
                self._file = None
                finish_copy(Path(file.name), self._mode, self._time)


def _expect(condition: bool) -> None:
    if not condition:
        raise OSError("the sandbox sent a listing that is malformed")
