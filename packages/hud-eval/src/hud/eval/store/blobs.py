"""Large values, each in a file named by its SHA-256."""

import hashlib
import os
import re
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from hud.eval.store.database import sync_folder

# From here, waiting for the disk once is quicker than waiting for each file.
_MANY = 200
_DIGEST = re.compile(r"[0-9a-f]{64}")


def blob_path(folder: Path, digest: str) -> Path:
    if not _DIGEST.fullmatch(digest):
        raise FileNotFoundError(f"{digest!r} is not a blob's name")
    return folder / "blobs" / digest[:2] / digest


def is_intact(path: Path, digest: str) -> bool:
    """Whether a file holds the blob with this digest. A copy that was cut short does not."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == digest


def write_blob(folder: Path, data: bytes) -> str:
    """Save data and return its digest. The file is whole and on the disk before any row can name it."""
    write_blobs(folder, {(digest := hashlib.sha256(data).hexdigest()): [data]})
    return digest


def write_blobs(folder: Path, contents: Mapping[str, Iterable[bytes]]) -> None:
    """Do as `write_blob` does for some contents, by their digests. Any thread may."""
    changed, partial = set[Path](), folder / "blobs" / f"partial-{threading.get_ident()}"
    for digest, chunks in contents.items():
        path = blob_path(folder, digest)
        if path.exists() and is_intact(path, digest):
            continue
        if not path.parent.exists():
            partial.parent.mkdir(exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            changed |= {folder, partial.parent}
        try:
            with partial.open("wb") as file:
                file.writelines(chunks)
                if len(contents) < _MANY:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        changed.add(path.parent)
    if changed and len(contents) >= _MANY:
        os.sync()
    for parent in changed:
        sync_folder(parent)
