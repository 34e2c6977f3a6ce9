"""The logs and artifacts of a trial, as they are kept with its run."""

import base64
from pathlib import Path, PurePosixPath
from typing import Any

from hud._secrets import Secrets
from hud.sandbox.agent_files import AgentFiles, Entry

_MAX_FILES = 1000
_MAX_FILE_BYTES = 16 * 1024**2
_MAX_BYTES = 32 * 1024**2


class KeptFiles:
    """Files by name, each with its `size`, and its `text` or `base64` if there is room."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._files: dict[str, dict[str, Any]] = {}
        self._room, self._count = _MAX_BYTES, 0

    def take(self) -> dict[str, dict[str, Any]]:
        """Give those that were added since the last call."""
        files, self._files = self._files, {}
        return files

    def add(self, top: Path, name: PurePosixPath) -> None:
        """Keep a file, or all that are in a folder. This blocks."""
        for entry in AgentFiles(None).walk(top, str(name)):
            if entry.content and self._count < _MAX_FILES:
                self._count += 1
                self._files[str(entry.path)] = {"size": entry.status.st_size, **self._content(entry)}

    def _content(self, entry: Entry) -> dict[str, str]:
        size = entry.status.st_size
        wanted = min(size, _MAX_FILE_BYTES, self._room)
        with entry.source.open("rb") as file:
            file.seek(size - wanted)  # The end of a log says the most.
            data = file.read(wanted)
        text = data.decode(errors="replace")
        is_whole, flaws = wanted == size, text.count("\N{REPLACEMENT CHARACTER}")
        # What is cut may begin inside a character.
        is_text = b"\0" not in data and flaws <= (0 if is_whole else 3)
        if not (is_whole or (is_text and data)):
            return {}
        self._room -= wanted
        if is_text:
            return {"text" if is_whole else "end": text}
        # The store can't see a secret in base64.
        data = self._secrets.redact(data.decode("latin-1")).encode("latin-1", "replace")
        return {"base64": base64.b64encode(data).decode()}
