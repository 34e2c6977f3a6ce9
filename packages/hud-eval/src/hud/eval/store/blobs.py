"""Large values, each in a file named by its SHA-256."""

import hashlib
import os
import re
from pathlib import Path

from hud.eval.store.database import sync_folder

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
    path = blob_path(folder, digest := hashlib.sha256(data).hexdigest())
    if path.exists() and is_intact(path, digest):
        return digest
    for parent in (path.parent.parent, path.parent):
        if not parent.exists():
            parent.mkdir()
            sync_folder(parent.parent)
    partial = folder / "blobs" / "partial"
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)
    return digest
