"""A job's large values. A job may come from someone else, so a link in its folder is not followed out."""

from pathlib import Path

from hud.eval.store.blobs import blob_path, is_intact

# A browser is never told that a blob is something that it could run.
_IMAGES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}


class DamagedBlobError(OSError):
    """A blob's file no longer holds what its name says."""


def find_blob(folder: Path, digest: str) -> Path:
    """Return a blob's path, or raise `OSError` if the job has no such file or it is damaged."""
    path = blob_path(folder, digest).resolve()
    if not (path.is_relative_to(folder.resolve()) and path.is_file()):
        raise FileNotFoundError(digest)
    if not is_intact(path, digest):
        raise DamagedBlobError(digest)
    return path


def start_of(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def media_type(start: bytes) -> str:
    return next((kind for magic, kind in _IMAGES.items() if start.startswith(magic)), "text/plain")
