"""The sandbox of a workspace: isolated if that is possible here, and built again whenever it must be."""

import asyncio
import os
import shlex
import socket
import stat
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from hud._advice import warn_once
from hud._async.tasks import in_thread, uninterrupted
from hud._process import Program
from hud.environment import isolation
from hud.environment.workspace.access import share_with_root
from hud.environment.workspace.folders import Folders
from hud.environment.workspace.network import WorkspaceNetwork
from hud.environment.workspace.settings import Settings
from hud.environment.workspace.standalone import standalone_argv
from hud.protocol.errors import DaemonError
from hud.protocol.network import PUBLIC, NetworkPhase, Refusal, Rule
from hud.sandbox import bubblewrap
from hud.sandbox.base import Listener, NotRunError, Process, Sandbox
from hud.sandbox.cgroups import Cgroup
from hud.sandbox.host import HostSandbox, host_sandbox
from hud.sandbox.local import INIT, PATH, LocalSandbox, Plan, UnsupportedHostError, local_sandbox
from hud.sandbox.mounts import Mount, default_system_mounts, is_bind
from hud.sandbox.network.refusals import Refusals
from hud.sandbox.usage import bytes_in, private_tmpfs

_START_SECONDS = 60


class WorkspaceSandbox(Sandbox):
    """A sandbox that outlives its backends.

    The first command after `end_processes`, or after a mounted folder is replaced, starts a new one.

    Attributes:
        cgroup: The cgroup that its commands join. It becomes None at the start if they can't.
        network: What its commands may reach.
    """

    def __init__(
        self, settings: Settings, folders: Folders, refusals: Refusals, cgroup: Cgroup | None
    ) -> None:
        self.network = WorkspaceNetwork(settings.network, refusals)
        self.cgroup = cgroup
        self._settings = settings
        self._folders = folders
        self._bubblewrap: list[str] = []
        self._backend: HostSandbox | None = None
        self._guest_ids: set[int] | None = None
        self._tmpfs: dict[int, Path] | None = None
        self._bash = ""
        self._running = AsyncExitStack()
        self._failure: DaemonError | None = None
        self._mounted: list[tuple[int, int] | None] = []
        self._sources: list[Path] = []
        self._turn = asyncio.Lock()

    @property
    def isolation(self) -> Literal["bwrap", "none"]:
        """What isolates the commands, once it has started."""
        return "bwrap" if self._bubblewrap else "none"

    @property
    def cwd(self) -> str:
        return self._settings.guest_path if self._bubblewrap else str(self._folders.root)

    @property
    def home(self) -> str:
        """Its home folder, as commands see it."""
        return f"/home/{self._settings.user}" if self._bubblewrap else str(self._folders.home)

    @property
    def tmp(self) -> tuple[Path, Path]:
        """Its temporary folder, as the host sees it and as commands do."""
        return self._folders.tmp, Path("/tmp") if self._bubblewrap else self._folders.tmp

    async def start(self) -> None:
        """Start the first backend, with isolation unless this machine has none and the options allow that."""
        layout = self._layout()
        obstacle: str | None = bubblewrap.NOT_INSTALLED
        if program := bubblewrap.find():
            self._bubblewrap = bubblewrap.command(program, layout, INIT)
            try:
                return await self._launch()
            except UnsupportedHostError as error:
                obstacle = str(error)
            except DaemonError:
                # A mistake in the options must not quietly cost the isolation.
                if not (obstacle := await asyncio.to_thread(bubblewrap.obstacle, program, layout)):
                    raise
        self._forgo_isolation(f"bubblewrap can't run here: {obstacle}")
        return await self._launch()

    async def stop(self) -> None:
        """End every process, and refuse any more."""
        self._failure = self._failure or DaemonError(f"{self._settings.title} has stopped")
        # A launch in progress must finish first, or its backend would be left running.
        await uninterrupted(self._close_in_turn())

    async def share_files(self, *, is_thorough: bool = False) -> None:
        """Let a shell that is root without capabilities use other users' files in the root."""
        if not self._bubblewrap or self._settings.identity or os.geteuid() != 0:
            return
        root, overlay = self._folders.root, self._folders.overlay
        # A frozen seed's files are all root's.
        changes = overlay.upper / root.name if overlay else None
        shared = await in_thread(lambda: share_with_root(root, changes, is_thorough=is_thorough))
        if shared.owner is not None:
            limit = f"can't write to them ({shared.refusal})" if shared.refusal else "is not their owner"
            warn_once(
                f"{self._settings.title} has files of user {shared.owner}, and its shell {limit}, so chmod "
                f"and git may refuse it. To run it as that user, pass shell_uid={shared.owner}"
            )

    async def plan_network(
        self, agent: Rule | None, grading: Rule | None, is_kept_outside: bool
    ) -> str | None:
        """Get ready for a task's rules, or say why it can't keep them. None stands for its author's."""
        own, title, network = self._settings.network, self._settings.title, self.network
        # One that shares its container's network may need that container's servers.
        if is_kept_outside and (own == PUBLIC or not self._bubblewrap):
            agent = grading = None
        if not self._bubblewrap:
            return f"{title} is not isolated" if {agent, grading} - {None, PUBLIC} else None
        async with self._turn:
            rules = agent or own, grading or own
            is_rebuilt = network.is_the_hosts != (rules == (PUBLIC, PUBLIC))
            if is_rebuilt and await self.process_ids():
                return f"{title} would have to be built again, which would end the programs that run in it"
            network.rules = rules
            if is_rebuilt:
                await self._close()
                self._bubblewrap = bubblewrap.command(self._bubblewrap[0], self._layout(), INIT)
            await self._start_proxy()
        return None

    async def enter_network_phase(self, phase: NetworkPhase) -> list[Refusal]:
        """Go over to a phase's rule, and give what was refused since the last call."""
        await self.network.enter(phase)
        return self.network.refusals.take()

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Process:
        env = {**await self.network.for_a_command(), **(env or {})}
        return await (await self._current()).spawn(argv, env=env, cwd=cwd, user=user, terminal=terminal)

    @asynccontextmanager
    async def supervised(
        self,
        name: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        grace: float = 1,
    ) -> AsyncIterator[Program]:
        env = {**await self.network.for_a_command(), **(env or {})}
        async with (await self._current()).supervised(name, argv, env=env, cwd=cwd, grace=grace) as program:
            yield program

    async def which(self, names: Sequence[str], path: str | None = None) -> dict[str, str]:
        return await (await self._current()).which(names, path)

    def shell(self, command: str) -> list[str]:
        """Give the arguments that run a line of bash, in a bash that the agent did not write."""
        # The last is the name that its errors begin with.
        return [self._bash, "-c", command, "bash"]

    def standalone_shell(
        self, command: str | None, cwd: str, env: Mapping[str, str], has_terminal: bool
    ) -> list[str]:
        """Give the host's command line for a shell that sees the same files, in a sandbox of its own."""
        self._check_sources()
        return standalone_argv(
            [self._bash] if command is None else self.shell(command),
            cwd=cwd,
            env={**self._plan().env, **env},
            identity=self._settings.identity,
            isolation=(self._bubblewrap[0], self._layout()) if self._bubblewrap else None,
            has_terminal=has_terminal,
        )

    async def spawn_sftp(self, client_version: str) -> Process:
        return await (await self._current()).spawn_sftp(client_version)

    async def dial(self, address: int | str) -> socket.socket:
        return await (await self._current()).dial(address)

    @asynccontextmanager
    async def listen(self, port: int = 0) -> AsyncIterator[Listener]:
        async with (await self._current()).listen(port) as listener:
            yield listener

    async def settle(self, seconds: float = 5) -> bool:
        return await (await self._current()).settle(seconds)

    async def end_processes(self) -> None:
        self.check()
        await self._close_in_turn()

    async def clear(self) -> None:
        """End every process, however fast they fork, and empty /dev/shm. This works even if it has died."""
        async with self._turn:
            if self._backend and not self._bubblewrap:
                # With no process namespace to end, they must be held still first.
                with suppress(OSError, DaemonError):
                    await self._backend.end_processes()
            await self._close()

    async def process_ids(self) -> set[int]:
        """Give the host's ids of the commands, and of all that they have started."""
        backend, guest_ids = self._backend, self._guest_ids
        if backend is None or guest_ids is None:
            return set()
        return await asyncio.to_thread(backend.process_ids) - guest_ids

    def tmpfs_bytes(self) -> int:
        """Give the size of the files that an isolated sandbox has in memory, as in /dev/shm."""
        if self._tmpfs is None and self._guest_ids is not None:
            self._tmpfs = private_tmpfs(self._guest_ids)
        return bytes_in(self._tmpfs or {})

    def check(self) -> None:
        if self._failure:
            raise self._failure
        if self._backend:
            self._backend.check()

    async def _current(self) -> Sandbox:
        async with self._turn:
            self.check()
            if self._backend is None or self._mounted != self._folder_identities():
                await self._relaunch()
            assert self._backend is not None
            return self._backend

    async def _close_in_turn(self) -> None:
        async with self._turn:
            await self._close()

    async def _close(self) -> None:
        self._backend, self._guest_ids, self._tmpfs = None, None, None
        await self._running.aclose()

    def _plan(self) -> Plan:
        settings, folders, user = self._settings, self._folders, self._settings.user
        variables = {"PATH": PATH, "LANG": "C.UTF-8", "SHELL": "/bin/bash", "USER": user, "LOGNAME": user}
        variables |= {"HOME": self.home} | ({} if self._bubblewrap else {"TMPDIR": str(folders.tmp)})
        variables |= settings.env
        cgroups = self.cgroup.entrances if self.cgroup else []
        return Plan(settings.title, self.cwd, variables, settings.identity, folders.lock, cgroups)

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
            has_network=self.network.is_the_hosts,
            changes_user=settings.identity is not None,
            has_guest=True,
        )

    def _resolve_sources(self) -> list[Path]:
        return [Path(mount.src).resolve() for mount in self._settings.mounts if is_bind(mount)]

    def _check_sources(self) -> None:
        """An earlier command may have put a link in the way, to have something else mounted."""
        if self._resolve_sources() != self._sources:
            raise DaemonError(f"a folder that {self._settings.title} mounts was replaced by a link")

    def _forgo_isolation(self, reason: str) -> None:
        if self._settings.network.mode == "allow":
            raise DaemonError(
                f"{self._settings.title} has allowed_hosts, which needs isolation, but {reason}"
            )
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
        self._bubblewrap = []

    def _folder_identities(self) -> list[tuple[int, int] | None]:
        """A template may delete a folder and make it again, which would leave the old one mounted."""
        root = self._folders.root
        folders = [root, *(source for source in self._sources if not source.is_relative_to(root))]
        return [_identity(folder) for folder in folders]

    async def _relaunch(self) -> None:
        await self._close()
        try:
            self._check_sources()
            await self._launch()
        except DaemonError as error:
            self._failure = error
            raise

    async def _launch(self) -> None:
        try:
            self._folders.root.mkdir(parents=True, exist_ok=True)
            self._folders.hand_over()
            await self.share_files()
            self._mounted = self._folder_identities()
            plan = self._plan()
            starting = local_sandbox(plan, self._bubblewrap) if self._bubblewrap else host_sandbox(plan)
            self._backend = await self._running.enter_async_context(starting)
            async with asyncio.timeout(_START_SECONDS):
                self._bash = self._bash or await self._find_bash(self._backend, plan.env["PATH"])
                await self._try_the_shell(self._backend)
                await self._start_proxy()
            # No command is running yet.
            self._guest_ids = (
                self._backend.process_ids() if isinstance(self._backend, LocalSandbox) else set()
            )
        except BaseException as error:
            await self._close()
            if isinstance(error, OSError):
                raise DaemonError(f"{self._settings.title} could not be started: {error!r}") from error
            raise

    async def _start_proxy(self) -> None:
        if self.network.lacks_proxy and isinstance(self._backend, LocalSandbox):
            await self._running.enter_async_context(self.network.proxying(self._backend))

    async def _find_bash(self, backend: Sandbox, path: str) -> str:
        """Find the system's bash before the agent has acted, since it may write to a folder on `path`."""
        system, agents = await backend.which(["bash"], PATH), await backend.which(["bash"])
        if not agents:
            advice = "add the folder that has it" if system else "install it with: apt-get install bash"
            raise DaemonError(
                f"{self._settings.title} can't run its shell: bash is not on its PATH, {path}; {advice}"
            )
        return (system or agents)["bash"]

    async def _try_the_shell(self, backend: Sandbox) -> None:
        title, script = self._settings.title, f"test -w {shlex.quote(self.cwd)}"
        if self.cgroup:
            script = f'mapfile < /proc/self/cgroup; echo "${{MAPFILE[@]}}"; {script}'
        try:
            # Not in the root, or an agent that locks itself out of that would escape its grade.
            trial = await backend.run(self.shell(script), cwd="/")
        except NotRunError as error:
            raise DaemonError(f"{title} can't run its shell: {error}") from None
        if self.cgroup and self.cgroup.name.encode() not in trial.stdout:
            self.cgroup = None
        if trial.returncode == 1:
            warn_once(f"the shell of {title} can't write to its root; check its owner, or set shell_uid")
        elif trial.returncode:
            raise DaemonError(f"{title} can't run its shell: {trial.stderr.decode().strip()}")


def _identity(folder: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        if stat.S_ISDIR((status := folder.stat()).st_mode):
            return status.st_dev, status.st_ino
    return None


def _resolved(mount: Mount) -> Mount:
    if is_bind(mount) and (source := os.path.realpath(mount.src)) != mount.src:
        return replace(mount, src=source)
    return mount
