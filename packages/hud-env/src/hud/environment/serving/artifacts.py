"""The archives that a session sends and is sent: a verifier's artifacts, and a sandbox's saved files."""

import asyncio
import base64
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from hud._async.tasks import in_thread
from hud._process import temp_dir
from hud.environment.env import Environment
from hud.environment.internals import internals_of
from hud.environment.serving import archive
from hud.environment.serving.episode import Episode
from hud.environment.serving.yields import Result
from hud.sandbox.writable import agent_may_write

if TYPE_CHECKING:
    from hud.environment.saving import TaskFiles
    from hud.sandbox.saving.pack import Pack

T = TypeVar("T")

_CHUNK_BYTES = 1024 * 1024


class Artifacts:
    """One session's outgoing and incoming archives. Any request may be repeated after a cut connection."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._turn = asyncio.Lock()
        self._is_closed = False
        self._outgoing: IO[bytes] | None = None
        self._incoming: IO[bytes] | None = None
        self._unpacked: Result | None = None
        self._saved: Pack | None = None

    async def pack(self, env: Environment, episode: Episode | None) -> Result:
        """Archive the paths that the template named. A client can't choose any."""
        named = _checked(named_by(episode) if episode else [])
        paths = [Path(os.path.normpath(Path(it).absolute())) for it in _paths_in(named)]
        daemons = internals_of(env).daemons.values()
        workspaces = {
            root.resolve(): Path(getattr(it, "guest_path", root))
            for it in daemons
            if isinstance(root := getattr(it, "root", None), Path)
        }
        file = self._new_file()
        if fetch := internals_of(env).fetch_artifacts:
            async with temp_dir("hud-artifacts-") as folder:
                paths, left_out = await fetch(folder)
                left_out |= await self._in_thread(lambda: archive.pack(paths, {}, file))
        else:
            left_out = await self._in_thread(lambda: archive.pack(paths, workspaces, file))
        self._outgoing = file
        members = [f"{position}/{path.name}" for position, path in enumerate(paths)]
        layout = dict(zip(named, members, strict=True)) if isinstance(named, dict) else members
        return {"size": file.tell(), "layout": layout, "left_out": left_out.summary()}

    async def save_files(self, files: "TaskFiles") -> Result:
        """Pack what the task's sandboxes hold now, for the client to read."""
        self._saved = await files.save()
        self._outgoing = self._saved.file
        return {"size": self._outgoing.tell(), "capabilities": self._saved.manifest["capabilities"]}

    async def restore_files(self, files: "TaskFiles") -> Result:
        """Put the files that the client has written into the task's sandboxes."""
        from hud.sandbox.saving.pack import Pack

        if (file := self._incoming) is None:
            raise ConnectionError("no archive reached this session")
        self._saved = await self._in_thread(Pack(file).load)
        await files.restore(self._saved)
        return {}

    def read(self, offset: int) -> Result:
        if self._outgoing is None:
            raise ConnectionError("nothing is packed in this session")
        self._outgoing.seek(offset)
        return {"data": base64.b64encode(self._outgoing.read(_CHUNK_BYTES)).decode()}

    def write(self, offset: int, data: str) -> Result:
        if offset == 0:
            self._incoming, self._unpacked = self._new_file(), None
        if self._incoming is None or offset > self._incoming.seek(0, os.SEEK_END):
            raise ConnectionError("the start of the archive did not reach this session")
        archive.check_size(offset)
        self._incoming.seek(offset)
        self._incoming.write(base64.b64decode(data, validate=True))
        return {}

    async def unpack(self) -> Result:
        if (file := self._incoming) is None:
            raise ConnectionError("no archive reached this session")

        def unpack_once() -> Result:
            if self._unpacked is None:
                folder = Path(tempfile.mkdtemp(prefix="hud-artifacts-"))
                self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
                self._resources.enter_context(agent_may_write([folder.resolve()]))
                file.seek(0)
                self._unpacked = {"folder": str(folder), "left_out": archive.unpack(file, folder).summary()}
            return self._unpacked

        return await self._in_thread(unpack_once)

    def close(self) -> None:
        self._is_closed, self._saved = True, None
        if not self._turn.locked():
            self._resources.close()

    def _new_file(self) -> IO[bytes]:
        return self._resources.enter_context(tempfile.TemporaryFile())

    async def _in_thread(self, work: Callable[[], T]) -> T:
        async with self._turn:
            try:
                return await in_thread(work)
            finally:
                if self._is_closed:
                    self._resources.close()


def named_by(episode: Episode) -> Any:
    """Return the artifacts named with the score, or else with a prompt, in case grading failed."""
    grade = episode.grade.result() if episode.grade.done() else None
    return (isinstance(grade, dict) and grade.get("artifacts")) or episode.prompted_artifacts or []


def _checked(named: Any) -> list[str] | dict[str, str]:
    if not isinstance(named, list | dict) or not all(isinstance(it, str) and it for it in _paths_in(named)):
        raise TypeError(f"'artifacts' is a list of paths, or a dict of them by name, not {named!r:.200}")
    return named


def _paths_in(named: list[str] | dict[str, str]) -> list[str]:
    return list(named.values()) if isinstance(named, dict) else named
