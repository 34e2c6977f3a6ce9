"""Where a workspace's commands run: isolated if that is possible here, and with nothing of the host's."""

import asyncio
import shlex
import socket
import stat
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from hud._advice import warn_once
from hud._async.tasks import uninterrupted
from hud.environment import isolation
from hud.environment.workspace.command import window_size
from hud.environment.workspace.folders import Folders
from hud.environment.workspace.guest.privileges import NO_PROC
from hud.environment.workspace.keeper import Keeper
from hud.environment.workspace.settings import Settings
from hud.protocol.errors import DaemonError
from hud.sandbox import bubblewrap
from hud.sandbox.base import Process, Sandbox, _finish
from hud.sandbox.mounts import Mount, default_system_mounts, is_bind

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_START_SECONDS = 60
# The kernel keeps signals from an init that has no handlers, and reaps for one that ignores SIGCHLD.
_INIT = ["bash", "--norc", "-c", "trap '' CHLD; exec cat"]


class WorkspaceSandbox(Sandbox):
    def __init__(self, settings: Settings, folders: Folders) -> None:
        self.isolation: Literal["bwrap", "none"] = "bwrap"
        self._settings = settings
        self._folders = folders
        self._bubblewrap: list[str] | None = None
        self._keeper: Keeper | None = None
        self._failure: DaemonError | None = None
        self._mounted: list[tuple[int, int] | None] = []
        self._sources: list[Path] = []
        self._turn = asyncio.Lock()

    @property
    def cwd(self) -> str:
        return self._settings.guest_path if self.isolation == "bwrap" else str(self._folders.root)

    async def start(self) -> None:
        layout = self._layout()
        obstacle: str | None = bubblewrap.NOT_INSTALLED
        if program := bubblewrap.find():
            self._bubblewrap = bubblewrap.command(program, layout, _INIT)
            try:
                return await self._launch()
            except DaemonError as error:
                # A mistake in the options must not quietly cost the isolation.
                if NO_PROC in str(error):
                    obstacle = NO_PROC
                elif not (obstacle := await asyncio.to_thread(bubblewrap.obstacle, program, layout)):
                    raise
        self._forgo_isolation(f"bubblewrap can't run here: {obstacle}")
        return await self._launch()

    async def end_processes(self) -> None:
        """End every process. The next command builds the sandbox again."""
        self.check()
        await self._close_in_turn()

    async def stop(self) -> None:
        self._failure = self._failure or DaemonError(f"{self._settings.title} has stopped")
        # A launch in progress must finish first, or its keeper would be left running.
        await uninterrupted(self._close_in_turn())

    async def _close_in_turn(self) -> None:
        async with self._turn:
            await self._close()

    async def _close(self) -> None:
        if keeper := self._keeper:
            self._keeper = None
            await uninterrupted(keeper.close())

    def check(self) -> None:
        if self._failure:
            raise self._failure
        if self._keeper:
            self._keeper.check()

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Process:
        if user:
            raise OSError("a workspace runs every command as one user")
        return await self._spawn(self._request(argv, env, cwd, window_size(*terminal) if terminal else None))

    async def spawn_sftp(self, client_version: str) -> Process:
        return await self._spawn(self._request([client_version], is_sftp=True))

    async def dial(self, port: int) -> socket.socket:
        raise NotImplementedError

    async def settle(self, seconds: float = 5) -> None:
        raise NotImplementedError

    async def _spawn(self, request: dict[str, object]) -> Process:
        async with self._turn:
            self.check()
            if self._keeper is None or self._mounted != self._folder_identities():
                await self._relaunch()
            assert self._keeper is not None
            return await self._keeper.spawn(request)

    def _request(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        terminal: bytes | None = None,
        is_sftp: bool = False,
    ) -> dict[str, object]:
        user = self._settings.user
        variables = {"PATH": _PATH, "LANG": "C.UTF-8", "SHELL": "/bin/bash", "USER": user, "LOGNAME": user}
        if self.isolation == "bwrap":
            variables["HOME"] = f"/home/{user}"
        else:
            variables |= {"HOME": str(self._folders.home), "TMPDIR": str(self._folders.tmp)}
        return {
            "argv": list(argv),
            "env": {**variables, **self._settings.env, **(env or {})},
            "cwd": str(Path(self.cwd, cwd or "")),
            "terminal": terminal,
            "is_sftp": is_sftp,
        }

    def _layout(self) -> bubblewrap.Layout:
        settings, folders = self._settings, self._folders
        for mount in filter(is_bind, settings.mounts):
            if not mount.optional and not Path(mount.src).exists():
                raise DaemonError(f"{settings.title} mounts {mount.src}, which does not exist")
        system = default_system_mounts() if settings.system_mounts is None else settings.system_mounts
        self._sources = self._resolve_sources()
        return bubblewrap.Layout(
            system=[_resolved(mount) for mount in system],
            own=[
                Mount("rw", folders.tmp, "/tmp"),
                Mount("rw", folders.home, f"/home/{settings.user}"),
                Mount("rw", folders.root, settings.guest_path),
                *map(_resolved, settings.mounts),
            ],
            hidden=settings.declaring_files,
            has_network=settings.network,
            changes_user=settings.identity is not None,
            has_guest=True,
        )

    def _resolve_sources(self) -> list[Path]:
        return [Path(mount.src).resolve() for mount in self._settings.mounts if is_bind(mount)]

    def _forgo_isolation(self, reason: str) -> None:
        if self._settings.require_isolation:
            raise DaemonError(f"{self._settings.title} requires isolation, but {reason}")
        if isolation.is_required_here():
            raise DaemonError(
                f"{self._settings.title} must be isolated, but {reason}. {isolation.HOW_TO_FORGO}"
            )
        for mount in self._settings.mounts:
            if not mount.optional and not (is_bind(mount) and Path(mount.src) == Path(mount.dst)):
                raise DaemonError(f"{self._settings.title} needs a mount at {mount.dst}, but {reason}")
        warn_once(
            "the agent's shell is not isolated, so it can read the environment's files and use the network. "
            f"Pass require_isolation=True to make this an error. The cause: {reason}"
        )
        self.isolation, self._bubblewrap = "none", None

    def _folder_identities(self) -> list[tuple[int, int] | None]:
        """A template may delete a folder and make it again, which would leave the old one mounted."""
        root = self._folders.root
        folders = [root, *(source for source in self._sources if not source.is_relative_to(root))]
        return [_identity(folder) for folder in folders]

    async def _relaunch(self) -> None:
        await self._close()
        try:
            # An earlier command may have put a link in the way, to have something else mounted.
            if self._resolve_sources() != self._sources:
                raise DaemonError(f"a folder that {self._settings.title} mounts was replaced by a link")
            await self._launch()
        except DaemonError as error:
            self._failure = error
            raise

    async def _launch(self) -> None:
        title, folders = self._settings.title, self._folders
        try:
            folders.root.mkdir(parents=True, exist_ok=True)
            folders.hand_over()
            self._mounted = self._folder_identities()
            plan = {
                "bubblewrap": self._bubblewrap,
                "is_proc_masked": bubblewrap.is_proc_masked(),
                "may_mount": bubblewrap.may_mount(),
                "path": _PATH,
                "identity": self._settings.identity,
                "scratch": str(folders.scratch),
                "lock": folders.lock,
            }
            self._keeper = Keeper(title, plan)
            probe = f"test -w {shlex.quote(self.cwd)}"
            async with asyncio.timeout(_START_SECONDS):
                # Not in the root, or an agent that locks itself out of that would escape its grade.
                with closing(await self._keeper.spawn(self._request(shell(probe), cwd="/"))) as process:
                    trial = await _finish(process, b"", None)
            if trial.returncode == 1:
                warn_once(f"the shell of {title} can't write to its root; check its owner, or set shell_uid")
            elif trial.returncode:
                hint = "; install it with: apt-get install bash" * (trial.returncode == 127)
                raise DaemonError(f"{title} can't run its shell: {trial.stderr.decode().strip()}{hint}")
        except BaseException as error:
            await self._close()
            if isinstance(error, OSError):
                raise DaemonError(f"{title} could not be started: {error!r}") from error
            raise


def shell(command: str | None) -> list[str]:
    return ["bash"] if command is None else ["bash", "-c", command]


def _identity(folder: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        if stat.S_ISDIR((status := folder.stat()).st_mode):
            return status.st_dev, status.st_ino
    return None


def _resolved(mount: Mount) -> Mount:
    return replace(mount, src=Path(mount.src).resolve()) if is_bind(mount) else mount
