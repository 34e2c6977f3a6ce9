"""The tasks that `hud task start` has left on a server.

The protocol can't say which task a parked session holds. Without these notes, `hud task grade` could give
one task's reward as another's.
"""

import hashlib
import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from hud.protocol.address import endpoint_of
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")


class StartedTasks:
    """The notes on one server's tasks. Each session has a file, so concurrent commands lose none."""

    def __init__(self, url: str) -> None:
        state = os.environ.get("XDG_STATE_HOME") or Path(os.environ.get("HOME", "."), ".local", "state")
        host, port = endpoint_of(url)
        address = f"{'127.0.0.1' if host == 'localhost' else host}:{port}"
        self._folder = Path(state, "hud", "started", _digest(address))

    def by_session(self) -> dict[str, Task]:
        found = {}
        for file in sorted(self._folder.glob("*.json")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                note = json.loads(file.read_bytes())
                found[note["session_id"]] = Task.model_validate(note["task"])
        return found

    def add(self, session_id: str, task: Task) -> None:
        note = {"session_id": session_id, "task": task.model_dump(include={"env", "id", "args", "slug"})}
        try:
            # A session's id is enough to grade its task, so it is for this user alone.
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file(session_id).write_text(json.dumps(note))
        except OSError as error:
            logger.warning("could not note the session (%s); grade with --session %s", error, session_id)

    def remove(self, session_id: str) -> None:
        with suppress(OSError):
            self._file(session_id).unlink()

    def _file(self, session_id: str) -> Path:
        return self._folder / f"{_digest(session_id)}.json"


def is_same(one: Task, other: Task) -> bool:
    return (one.slug, one.id, one.args) == (other.slug, other.id, other.args)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
