"""The files of a sandbox, as changes to those that it began with."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NotRequired, Protocol, TypedDict

CHUNK_BYTES = 256 * 1024


class Entry(TypedDict):
    """A folder, file, link, pipe or socket that is new or changed. It fits JSON.

    Attributes:
        path: Where it is in its tree. A folder comes before what is in it.
        mode: Its kind and permissions, as `stat` gives them.
        owner: Its user and group.
        time: When it was modified, in nanoseconds.
        digest: The SHA-256 of a file, which has a `size` too.
        is_sparse: Whether a file has holes.
        target: Where a link leads, or the earlier path of a file that has several.
        names: All that a folder holds, changed or not. So whatever else it began with was deleted.
        attributes: Its extended attributes, with their values in hexadecimal.
    """

    path: str
    mode: int
    owner: list[int]
    time: int
    digest: NotRequired[str]
    size: NotRequired[int]
    is_sparse: NotRequired[bool]
    target: NotRequired[str]
    names: NotRequired[list[str]]
    attributes: NotRequired[dict[str, str]]


class Readable(Protocol):
    """An open file."""

    def read(self, size: int, /) -> bytes: ...


@dataclass(frozen=True)
class Allowance:
    """The most that may be read of one tree."""

    entries: int
    bytes: int


class Contents:
    """Where the bytes of files go. This kind only works out their digests. Its methods block."""

    def add(self, chunks: Iterable[bytes]) -> str:
        """Take a file, and give its digest."""
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest()

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Give a file back."""
        raise KeyError(digest)


class Tree(ABC):
    """Some files that an agent may change. Its methods raise `OSError` unless they do all that they say."""

    @abstractmethod
    async def read(self, contents: Contents, allowance: Allowance) -> list[Entry]:
        """Give what has changed since its sandbox was made, and add those files to `contents`."""

    @abstractmethod
    async def write(self, entries: Sequence[Entry], contents: Contents) -> None:
        """Make the changes that `read` found in a like tree."""


def chunks_of(file: Readable, size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes of a file."""
    while size:
        if not (chunk := file.read(min(size, CHUNK_BYTES))):
            raise OSError("a file ended early")
        size -= len(chunk)
        yield chunk
