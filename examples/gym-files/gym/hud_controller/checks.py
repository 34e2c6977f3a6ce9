"""Each returns a bool, a number, or a dict with a score."""

import io
import itertools
import os
import tarfile
from pathlib import Path, PurePath

from hud_controller import FOLDER, logs

MOST_BYTES = 1_000_000


def archived(options: dict[str, str]) -> dict[str, object]:
    try:
        found = _read_archive(FOLDER / options["name"])
    except Exception as error:  # The agent chose its bytes, and a corrupt archive fails in many ways.
        return {"score": 0, "content": f"there is no archive to read: {error}"}
    return {"score": found == logs, "files": sorted(found)}


def rotated(options: dict[str, str]) -> bool:
    """Removing the logs earns nothing unless they were archived."""
    is_removed = not any(os.path.lexists(FOLDER / "logs" / name) for name in logs)
    return is_removed and bool(archived(options)["score"])


def counted(level: str, answer: str) -> bool:
    """A parameter named `answer` is given the agent's."""
    return answer.strip() == str(sum(text.count(level.encode()) for text in logs.values()))


def _read_archive(path: Path) -> dict[str, bytes]:
    # Opening a pipe would wait for ever, and a small archive can hold a huge file.
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        data = io.BytesIO(file.read(MOST_BYTES) or b"")
    with tarfile.open(fileobj=data) as archive:
        members = [it for it in itertools.islice(archive, 1000) if it.isfile() and it.size < MOST_BYTES]
        return {PurePath(it.name).name: archive.extractfile(it).read() for it in members}
