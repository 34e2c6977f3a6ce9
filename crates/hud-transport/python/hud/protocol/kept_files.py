"""The logs and artifacts that are kept with a run, in the `extra` of its steps."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

# Each file is under its name. It has a `size`, and its `text`, the `end` of that, its `base64`, or none.
KEPT_FILES = "kept_files"
# The key of what a regrade needs. docs/internals/job-format.md describes its value.
SAVED_FILES = "saved_files"


def files_in(extras: Iterable[Mapping[str, Any]]) -> dict[str, bytes]:
    """Give what was kept of each file, by its name."""
    files = {}
    for name, file in (it for extra in extras for it in extra.get(KEPT_FILES, {}).items()):
        if "base64" in file:
            files[name] = base64.b64decode(file["base64"])
        elif (text := file.get("text", file.get("end"))) is not None:
            files[name] = text.encode(errors="replace")
    return files
