"""The logs and artifacts that go into a grade, and so are stored with its run."""

import base64
from pathlib import Path, PurePosixPath
from typing import Any

from hud.sandbox.agent_files import AgentFiles, Entry

_MAX_FILES = 500
_MAX_FILE_BYTES = 1024**2
# With escapes, a byte can take six of a reply's 16 MiB.
_MAX_BYTES = 2 * 1024**2


class KeptFiles:
    """Files by name, each with its `size`, and its `text` or `base64` if there is room."""

    def __init__(self) -> None:
        self.files: dict[str, dict[str, Any]] = {}
        self._room = _MAX_BYTES

    def add(self, top: Path, name: PurePosixPath) -> None:
        """Keep a file, or all that are in a folder. This blocks."""
        for entry in AgentFiles(None).walk(top, str(name)):
            if entry.content and len(self.files) < _MAX_FILES:
                self.files[str(entry.path)] = {"size": entry.status.st_size, **self._content(entry)}

    def _content(self, entry: Entry) -> dict[str, str]:
        size = entry.status.st_size
        wanted = min(size, _MAX_FILE_BYTES, self._room)
        with entry.source.open("rb") as file:
            file.seek(size - wanted)  # The end of a log says the most.
            data = file.read(wanted)
        is_text = b"\0" not in data and data.decode(errors="replace").count("\N{REPLACEMENT CHARACTER}") < 4
        if wanted < size and not (is_text and data):
            return {}
        self._room -= wanted
        if is_text:
            return {"text" if wanted == size else "end": data.decode(errors="replace")}
        return {"base64": base64.b64encode(data).decode()}
