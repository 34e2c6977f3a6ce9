"""The images that a job built or pulled, a name to a line in its folder."""

from contextlib import suppress
from pathlib import Path

_FILE = "images.txt"


def note_made_image(folder: Path, name: str) -> None:
    """Add one. A full disk is reported by the job's own writes."""
    with suppress(OSError), (folder / _FILE).open("a") as file:
        file.write(f"{name}\n")


def made_images(folder: Path) -> list[str]:
    """Give them, the latest first, since an image may be built on an earlier one."""
    names = (folder / _FILE).read_text().split() if (folder / _FILE).is_file() else []
    return list(dict.fromkeys(reversed(names)))
