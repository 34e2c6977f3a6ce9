"""A job's videos: `videos/TRACE_ID/NUMBER.mp4`, each beside a JSON file of its `name` and `started_at`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def add_to_video(folder: Path, trace_id: str, name: str, data: bytes) -> None:
    """Append to one of a rollout's files. This blocks."""
    (path := folder / "videos" / trace_id / name).parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)


def find_video(folder: Path, trace_id: str, name: str) -> Path:
    """Give a file's path, or raise `OSError`. A job may be a stranger's, so no link is followed out of it."""
    path = (folder / "videos" / trace_id / name).resolve()
    if not (path.is_relative_to(folder.resolve() / "videos") and path.is_file()):
        raise FileNotFoundError(name)
    return path


def videos_of(folder: Path, trace_id: str) -> list[dict[str, Any]]:
    """List a rollout's videos, each with its `number`, `name` and `started_at`."""
    found = []
    with suppress(OSError, ValueError):
        for path in sorted((folder / "videos" / trace_id).glob("*.mp4")):
            with suppress(OSError, ValueError, LookupError, TypeError):
                about = json.loads(find_video(folder, trace_id, f"{path.stem}.json").read_bytes())
                found.append(
                    {
                        "number": int(path.stem),
                        "name": str(about["name"]),
                        "started_at": str(about["started_at"]),
                    }
                )
    return found
