"""The `Tree` of a container, which its guest reads and writes. docs/internals/guest.md has the records."""

import io
import stat
import struct
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO

from hud._async.tasks import in_thread
from hud.sandbox.guest import GuestSandbox
from hud.sandbox.guest_tool import run_tool
from hud.sandbox.saving.tree import Allowance, Contents, Entry, Tree, chunks_of
from hud.sandbox.wire import encode, string

_HEAD = struct.Struct(">IIIqQ")
_IN_MEMORY_BYTES = 1024**2


class GuestTree(Tree):
    """All of a container's files. `times` are when it was made and started, in its machine's nanoseconds."""

    def __init__(self, sandbox: GuestSandbox, times: tuple[int, int]) -> None:
        self._sandbox, self._times = sandbox, times

    async def read(self, contents: Contents, allowance: Allowance) -> list[Entry]:
        request = string(
            encode("read") + struct.pack(">4Q", *self._times, allowance.entries, allowance.bytes)
        )
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as records:
            await run_tool(self._sandbox, "changes", "0:0", iter([request]), records.write)
            records.seek(0)
            return await in_thread(lambda: _with_links_joined(list(_entries_in(records, contents))))

    async def write(self, entries: Sequence[Entry], contents: Contents) -> None:
        records = chain.from_iterable(_encoded(entry, contents) for entry in entries)
        pieces = chain([string(encode("write"))], records, [string(b"")])
        await run_tool(self._sandbox, "changes", "0:0", pieces, lambda _: None)


def _entries_in(records: IO[bytes], contents: Contents) -> Iterator[tuple[Entry, int, int]]:
    """Yield each with its count of names, and the time of its last change."""
    while record := _string(records):
        fields = io.BytesIO(record)
        mode, user, group, time, size = _HEAD.unpack(fields.read(_HEAD.size))
        entry = Entry(path=_text(_string(fields)), mode=mode, owner=[user, group], time=time)
        target, names, attributes = _text(_string(fields)), _list(fields), _list(fields)
        if target:
            entry["target"] = target
        elif stat.S_ISREG(mode):
            entry["digest"], entry["size"] = contents.add(chunks_of(records, size)), size
        elif stat.S_ISDIR(mode):
            entry["names"] = list(map(_text, names))
        if attributes:
            pairs = zip(attributes[::2], attributes[1::2], strict=True)
            entry["attributes"] = {_text(name): value.hex() for name, value in pairs}
        is_sparse, links, changed = struct.unpack(">IQQ", fields.read())
        if is_sparse:
            entry["is_sparse"] = True
        yield entry, links, changed


def _with_links_joined(found: list[tuple[Entry, int, int]]) -> list[Entry]:
    """An overlay may show the image's inode under a file's old name, and another under its new ones."""
    names, alike = defaultdict[str, list[Entry]](list), defaultdict[tuple[object, ...], list[str]](list)
    for entry, links, changed in found:
        if links > 1 and stat.S_ISREG(entry["mode"]):
            names[entry.get("target", entry["path"])].append(entry)
            if "digest" in entry:
                alike[links, changed, entry["time"], entry["digest"]].append(entry["path"])
    for (count, *_), paths in alike.items():
        first, *others = [it for it in paths if len(names[it]) != count] or [""]
        if others and sum(len(names[it]) for it in (first, *others)) == count:
            for entry in chain.from_iterable(names[it] for it in others):
                entry.pop("digest", None)
                entry.pop("size", None)
                entry["target"] = first
    return [entry for entry, _, _ in found]


def _encoded(entry: Entry, contents: Contents) -> Iterator[bytes]:
    head = _HEAD.pack(entry["mode"], *entry["owner"], entry["time"], entry.get("size", 0))
    attributes = entry.get("attributes", {})
    pairs = b"".join(encode(name) + string(bytes.fromhex(value)) for name, value in attributes.items())
    names = encode(entry["path"], entry.get("target", ""), entry.get("names", []), 2 * len(attributes))
    yield string(head + names + pairs + encode(entry.get("is_sparse", False)))
    if "digest" in entry:
        yield from contents.chunks(entry["digest"])


def _string(source: IO[bytes]) -> bytes:
    return source.read(int.from_bytes(source.read(4)))


def _list(source: IO[bytes]) -> list[bytes]:
    return [_string(source) for _ in range(int.from_bytes(source.read(4)))]


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
