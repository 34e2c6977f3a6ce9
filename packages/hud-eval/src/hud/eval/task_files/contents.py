"""A data file's bytes, unpacked and within limits."""

import gzip
import zlib
from pathlib import Path

from hud.eval.common.errors import TaskFileError

_CHUNK = 2**20
_LONGEST_LINE = 256 * 2**20
_LARGEST_FILE = 2 * 2**30


def read_bytes(path: Path, name: str) -> bytes:
    """Read a text file, which may be gzipped. One that is too large is refused before the rest is read."""
    chunks: list[bytes] = []
    size = unbroken = 0
    try:
        with gzip.open(path) if name.lower().endswith(".gz") else path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                check_size(size := size + len(chunk), name)
                unbroken = 0 if b"\n" in chunk or b"\r" in chunk else unbroken + len(chunk)
                if unbroken > _LONGEST_LINE:
                    line = sum(it.count(b"\n") for it in chunks) + 1
                    raise TaskFileError(
                        f"{name}:{line}: this line is longer than {_LONGEST_LINE // 2**20} MiB; "
                        "write one row to a line, and keep large data in files that the rows name"
                    )
                chunks.append(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TaskFileError(f"{name}: this is not a whole gzip file: {error}") from None
    return b"".join(chunks)


def check_size(size: int, name: str) -> None:
    """Refuse a file that unpacks to more than the limit, since all of its rows are held in memory."""
    if size > _LARGEST_FILE:
        raise TaskFileError(f"{name}: this holds more than {_LARGEST_FILE // 2**30} GiB; split it")
