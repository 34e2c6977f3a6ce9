"""The one file in which saved files travel: each content once, then a manifest, and last its size."""

import json
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, Any, Self

from hud.sandbox.agent_files import Content
from hud.sandbox.saving.tree import CHUNK_BYTES, Contents


class Pack(Contents):
    """A pack in a file that has no name, and that closes when nothing refers to it. Its methods block.

    Attributes:
        manifest: What was saved, once it is finished.
        spans: The offset and size of each content, by its digest.
    """

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self.file = file or tempfile.TemporaryFile()  # noqa: SIM115
        self.manifest: dict[str, Any] = {}
        self.spans: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, self.file.close)

    def load(self) -> Self:
        """Read the manifest of a finished pack that has been written to `file`."""
        end = self.file.seek(-8, os.SEEK_END)
        self.file.seek(end - (size := int.from_bytes(self.file.read(8))))
        self.manifest, self.spans = json.loads(self.file.read(size))
        return self

    def add(self, chunks: Iterable[bytes]) -> str:
        def written() -> Iterator[bytes]:
            for chunk in chunks:
                self.file.write(chunk)
                yield chunk

        start, digest = self.file.tell(), super().add(written())
        if digest in self.spans:
            self.file.truncate(self.file.seek(start))
        else:
            self.spans[digest] = start, self.file.tell() - start
        return digest

    def finish(self, manifest: dict[str, Any]) -> Self:
        """End it with a manifest that fits JSON."""
        self.manifest, text = manifest, json.dumps([manifest, self.spans]).encode()
        self.file.write(text + len(text).to_bytes(8))
        self.file.flush()
        return self

    def chunks(self, digest: str) -> Iterator[bytes]:
        start, size = self.spans[digest]
        for offset in range(0, size, CHUNK_BYTES):
            yield os.pread(self.file.fileno(), min(size - offset, CHUNK_BYTES), start + offset)

    def reader(self) -> Content:
        """Give a way to read all of it, which is apart from any other."""
        return Content(self.file.fileno(), os.fstat(self.file.fileno()).st_size)
