"""The workspace that an author declares."""

import inspect
import os
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from hud._advice import warn_once
from hud._async.tasks import ManagedContext
from hud.environment.daemon import ChangeTracker
from hud.environment.grading_time import within_the_grade
from hud.environment.networked import reached_at
from hud.environment.saving import Savable
from hud.environment.workspace.changes import FileTracker
from hud.environment.workspace.directory import as_seen_inside, report_if_closed
from hud.environment.workspace.folders import Folders
from hud.environment.workspace.limits import Limits, limited
from hud.environment.workspace.sandbox import WorkspaceSandbox
from hud.environment.workspace.saving import SavableWorkspace
from hud.environment.workspace.settings import (
    Limit,
    Settings,
    check_other_option,
    declaring_files,
    network_rule,
)
from hud.environment.workspace.ssh_server import serving_ssh
from hud.protocol.capability import Capability
from hud.protocol.errors import DaemonError, KnownFaultError
from hud.protocol.network import PUBLIC
from hud.sandbox import bubblewrap
from hud.sandbox.base import CANNOT_RUN, NOT_FOUND, NotRunError, ProcessResult
from hud.sandbox.cgroups import new_cgroup
from hud.sandbox.mounts import Mount
from hud.sandbox.network.refusals import Refusals

_MEMBERS_NOT_PROVIDED = {
    **dict.fromkeys(["bwrap_argv", "session_argv", "launch"], "use run() or shell_argv()"),
    "ssh_client_key_path": 'the key is in no file; capability().params["client_key"] has its text',
}


class Workspace:
    """A folder, with a shell in it that is served over SSH. Declaring one makes and starts nothing.

    Args:
        root: A fixed folder, which is kept, and serves one environment at a time. Without it, each start
            has a fresh folder, which is removed at the end.
        name: The capability's name.
        seed: A folder that each fresh root is a copy of.
        mounts: What else an isolated shell sees.
        system_mounts: What replaces the read-only system folders.
        network: Whether the shell shares the host's network, loopback included.
        allowed_hosts: The only hosts that it may reach, whatever `network` says.
        env: The shell's variables. It gets none of the host's.
        guest_path: Where an isolated shell sees the root.
        user: The SSH login name.
        shell_uid: The user that commands run as. The server must be root.
        shell_gid: Their group, which is `shell_uid` by default.
        hand_over_root: Whether to give the root folder to `shell_uid`.
        track_files: Whether a run's evaluation gets a diff of the agent's changes.
        require_isolation: Whether to fail where bubblewrap can't run, and not only warn.
        memory_mb: The most memory that its commands may hold together. Like the next two, it follows the
            machine's size by default, and None lifts it.
        disk_mb: The most that they may add to the root, the home folder, `/tmp` and `/dev/shm`.
        processes: The most processes and threads that they may have at once.

    Raises:
        TypeError: An option is unknown, or of the wrong type.
        ValueError: An option's value is not allowed.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        *,
        name: str = "shell",
        seed: str | os.PathLike[str] | None = None,
        mounts: Sequence[Mount] = (),
        system_mounts: Sequence[Mount] | None = None,
        network: bool = False,
        allowed_hosts: Collection[str] | None = None,
        env: Mapping[str, str] | None = None,
        guest_path: str = "/workspace",
        user: str = "agent",
        shell_uid: int | None = None,
        shell_gid: int | None = None,
        hand_over_root: bool = True,
        track_files: bool | None = False,
        require_isolation: bool = False,
        memory_mb: Limit = "auto",
        disk_mb: Limit = "auto",
        processes: Limit = "auto",
        **unknown: object,
    ) -> None:
        for option, value in unknown.items():
            check_other_option(option, value, list(inspect.signature(Workspace).parameters)[:-1])
        if root is not None and seed is not None:
            raise ValueError("give root or seed, not both: a root is used in place, and a seed is copied")
        settings = Settings(
            name=name,
            seed=None if seed is None else Path(seed).expanduser().resolve(),
            mounts=tuple(mounts),
            system_mounts=None if system_mounts is None else tuple(system_mounts),
            network=network_rule(network, allowed_hosts),
            env=dict(env or {}),
            guest_path=os.fspath(guest_path),
            user=user,
            shell_uid=shell_uid,
            shell_gid=shell_gid,
            hand_over_root=hand_over_root,
            require_isolation=require_isolation,
            declaring_files=declaring_files(),
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            processes=processes,
        )
        self._declare(settings, root, bool(track_files))

    def _declare(self, settings: Settings, root: str | os.PathLike[str] | None, track_files: bool) -> None:
        self._settings = settings
        self._folders = Folders(root, settings)
        self.tracker: ChangeTracker | None = FileTracker(self.root) if track_files else None
        self._held: ManagedContext[Capability] | None = None
        self._live: tuple[WorkspaceSandbox, Capability, Limits] | None = None
        self._incidents: list[KnownFaultError] = []
        self._refusals = Refusals()
        self._savable: dict[str, Savable] = {}

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r}, name={self._settings.name!r})"

    @property
    def root(self) -> Path:
        """The folder on the host. The path never changes, but a fresh one exists only while it is served."""
        return self._folders.root

    @property
    def guest_path(self) -> str:
        """Where an isolated shell sees the root."""
        return self._settings.guest_path

    @property
    def bwrap_available(self) -> bool:
        """Whether its shell is isolated, or before it starts, whether bubblewrap can run here."""
        if self._live:
            return self._live[0].isolation == "bwrap"
        program, layout = bubblewrap.find(), bubblewrap.Layout([], has_guest=True)
        return program is not None and bubblewrap.obstacle(program, layout) is None

    @property
    def ssh_url(self) -> str:
        """The address of the running workspace's SSH server."""
        return self.capability().url

    @property
    def ssh_host_pubkey(self) -> str:
        """The public host key of the running workspace's SSH server."""
        return str(self.capability().params["host_pubkey"])

    @property
    def tracks_files(self) -> bool:
        """Whether it was declared with `track_files`."""
        return self.tracker is not None

    async def start(self) -> None:
        """Make the folders, and start the sandbox and its SSH server. `env.workspace()` does this for you.

        Starting twice is the same as once.

        Raises:
            DaemonError: It could not be started as its options ask.
        """
        held = self._held = self._held or ManagedContext(self._serving())
        try:
            await held.value()
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        """End its processes, and remove its folders but for a fixed root."""
        if held := self._held:
            self._held = None
            await held.close()

    def capability(self, name: str | None = None) -> Capability:
        """Give the SSH capability of the running workspace, under `name` if that is given.

        Raises:
            RuntimeError: It is not running.
        """
        return replace(self._started()[1], name=name or self._settings.name)

    def file_tracking_capability(self, name: str = "filetracking") -> Capability:
        """Give a capability that says that the root's files are tracked. There is nothing to open.

        The diff is in a run's evaluation, if `env.workspace()` declared the workspace.

        Raises:
            RuntimeError: It is not running, or doesn't track files.
        """
        if not self.tracks_files:
            raise RuntimeError(f"{self._settings.title} doesn't track files; pass track_files=True")
        # Not the original's protocol, which its client would dial.
        return Capability(name, "file-changes", self.ssh_url, {"root": str(self.root)})

    def shell_argv(
        self,
        command: str | None = None,
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        tty: bool = False,
    ) -> list[str]:
        """Give a command line that runs bash with the running workspace's files, user and isolation.

        The caller starts it and ends it. It doesn't share the agent's processes or loopback, as `run` does.

        Args:
            command: A line of bash. Without one, bash reads its input.
            cwd: The folder to start in, as `run` takes it.
            env: Variables to set over the shell's. All of them show in the command line.
            tty: Whether it may use the caller's terminal.
        """
        sandbox = self._started()[0]
        folder = as_seen_inside(cwd or "", self.root, sandbox, self._settings)
        return sandbox.standalone_shell(command, str(folder), env or {}, tty)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        input: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        max_wait: float | None = None,
    ) -> ProcessResult:
        """Run a command with no more access than the agent has. This is how a grader runs the agent's code.

        Args:
            command: A line of bash, or a program and its arguments.
            input: All that it is given to read.
            env: Variables to set over the shell's.
            cwd: The folder to start in, absolute or relative to the root.
            max_wait: The seconds after which it is killed, with its children. In a grader, it is killed
                in any case just before the grade's time runs out.

        Returns:
            Its exit code and output. As in a shell, the code is 127 for a program that is not found, and
            126 for one that can't be run or a `cwd` that the agent may have removed.

        Raises:
            NotADirectoryError: `cwd` can't be entered, and the agent can't be the cause.
            DaemonError: The sandbox has died.
        """
        sandbox, _, limits = self._started()
        argv = sandbox.shell(command) if isinstance(command, str) else list(map(os.fspath, command))
        if not argv:
            raise ValueError("the command is empty")
        data = input.encode(errors="replace") if isinstance(input, str) else input
        folder = as_seen_inside(cwd or "", self.root, sandbox, self._settings)
        await sandbox.share_files()
        await limits.before_command()
        seconds = within_the_grade(max_wait)
        try:
            result = await sandbox.run(argv, input=data, env=env, cwd=str(folder), timeout=seconds)
        except NotRunError as error:
            # The agent may be the cause, and must still get its grade.
            sandbox.check()
            result = _as_a_shell_reports(argv[0], error)
        if result.returncode == CANNOT_RUN:
            await report_if_closed(folder, sandbox, self._settings)
        return result

    async def terminate_sessions(self) -> None:
        """End every process in the workspace, those in the background too. Files and connections stay."""
        await self._started()[0].end_processes()

    async def discard_sandbox(self) -> None:
        """Do as `terminate_sessions` does, if it is running. The next command gets a new sandbox."""
        if self._live:
            await self.terminate_sessions()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Capability]:
        """Keep it started for the length of the block."""
        await self.start()
        try:
            yield self.capability()
        finally:
            await self.stop()

    def check(self) -> None:
        """Raise `DaemonError` if its sandbox has died."""
        if self._live:
            self._live[0].check()

    async def incidents(self) -> Sequence[KnownFaultError]:
        """Give an error for each time since its start that it passed a limit, or that the machine ran out."""
        if self._live:
            await self._live[2].update()
        return tuple(self._incidents)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name in _MEMBERS_NOT_PROVIDED:
                raise AttributeError(f"Workspace.{name} is not provided: {_MEMBERS_NOT_PROVIDED[name]}")
            raise AttributeError(f"'Workspace' object has no attribute {name!r}", name=name, obj=self)

    def _check_override(self, sandbox: WorkspaceSandbox) -> None:
        """Warn or raise if a subclass overrides `shell_argv`, which is usually meant to confine the agent."""
        if type(self).shell_argv is Workspace.shell_argv:
            return
        problem = (
            f"{type(self).__name__} overrides shell_argv, but the agent's shell is not started with that"
        )
        if sandbox.isolation == "none" and not self._settings.identity:
            raise DaemonError(f"{problem}, and is not isolated; pass shell_uid to run it as another user")
        warn_once(f"{problem}; shell_uid, env and mounts configure it")

    def _started(self) -> tuple[WorkspaceSandbox, Capability, Limits]:
        if self._live is None:
            raise RuntimeError(
                f"{self._settings.title} is not running; use it in a template, or after its start()"
            )
        return self._live

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[Capability]:
        settings, folders = self._settings, self._folders
        self._incidents, began = [], time.time_ns()
        async with folders.prepared(), new_cgroup() as cgroup, AsyncExitStack() as stack:
            sandbox = WorkspaceSandbox(settings, folders, self._refusals, cgroup)
            stack.push_async_callback(sandbox.stop)
            await sandbox.start()
            self._check_override(sandbox)
            limits = await stack.enter_async_context(limited(sandbox, settings, folders, self._incidents))
            serving = serving_ssh(
                sandbox,
                settings.name,
                settings.user,
                isolation=sandbox.isolation,
                # By then the template has made its files.
                on_login=partial(sandbox.share_files, is_thorough=True),
                on_command=limits.before_agents_command,
            )
            capability = await stack.enter_async_context(serving)
            capability.params["is_disposable"] = folders.is_disposable
            capability.params["has_public_network"] = settings.network == PUBLIC
            stack.enter_context(reached_at(capability.url, sandbox))
            self._live = sandbox, capability, limits
            self._savable[settings.name] = SavableWorkspace(settings, folders, sandbox, began)
            try:
                yield capability
            finally:
                self._live = None
                del self._savable[settings.name]


def check_workspace(workspace: object) -> None:
    """Raise `TypeError` unless this is a workspace."""
    if not isinstance(workspace, Workspace):
        raise TypeError(f"workspace must be what env.workspace() returned, not {workspace!r:.200}")


def settings_of(workspace: Workspace) -> Settings:
    """Give a workspace's checked options, which a public attribute would offer to authors too."""
    return workspace._settings  # noqa: SLF001


def list_as_savable(workspace: Workspace, running: dict[str, Savable]) -> None:
    """Have a workspace keep itself in `running` while it runs."""
    workspace._savable = running  # noqa: SLF001


def has_fixed_root(workspace: Workspace) -> bool:
    """Whether a workspace's root is the author's own folder, and not a fresh one."""
    return workspace._folders.is_fixed  # noqa: SLF001


def sandbox_of(workspace: Workspace) -> WorkspaceSandbox:
    """Give a running workspace's sandbox, for a desktop to start programs in."""
    return workspace._started()[0]  # noqa: SLF001


def folder_in(workspace: Workspace, cwd: str | os.PathLike[str]) -> str:
    """Give the path by which a running workspace's commands know the `cwd` of `Workspace.run`."""
    return str(as_seen_inside(cwd, workspace.root, sandbox_of(workspace), settings_of(workspace)))


def twin_of(original: Workspace, settings: Settings) -> Workspace:
    """Declare a workspace with these options and a fresh root. Its refusals count as the original's."""
    workspace = Workspace.__new__(Workspace)
    workspace._declare(settings, None, False)  # noqa: SLF001
    workspace._refusals = original._refusals  # noqa: SLF001
    workspace._folders.find_seed_store = original._folders.find_seed_store  # noqa: SLF001
    return workspace


def _as_a_shell_reports(program: str, error: NotRunError) -> ProcessResult:
    if error.exit_code == NOT_FOUND:
        complaint = f"{program}: command not found\n"
    else:
        complaint = f"the command could not be run: {error}\n"
    return ProcessResult(error.exit_code, b"", complaint.encode(errors="replace"))
