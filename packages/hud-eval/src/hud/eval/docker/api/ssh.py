"""An engine on another machine, through the system's `ssh`, with the user's own keys and settings."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hud._async.tasks import uninterrupted
from hud._process import Program, find_program, supervised
from hud.eval.containers.errors import EngineError, EngineUnreachableError
from hud.protocol.errors import DaemonError

_DEFAULT_SOCKET = "/var/run/docker.sock"
_WHERE_IS_THE_SOCKET = "docker context inspect --format '{{.Endpoints.docker.Host}}'"
_CONNECT_SECONDS = 60
_PORT_ATTEMPTS = 5
_SETTINGS = [
    # Whatever the user's file says, this process is the connection, and forwards only what is asked here.
    "ControlMaster=yes",
    "ControlPersist=no",
    "ClearAllForwardings=yes",
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
]


class SshLink:
    """One ssh connection, which carries the engine's socket and every forwarded port."""

    def __init__(self, host: str, folder: Path) -> None:
        url = urlsplit(host)
        if not url.hostname or url.password:
            raise ValueError("write it as ssh://[USER@]HOST[:PORT][/SOCKET], with no password")
        self.socket = folder / "engine"
        self._remote_socket = unquote(url.path).rstrip("/")
        self._control = folder / "control"
        self._ssh = [
            find_program("ssh", install="apt-get install openssh-client"),
            *("-S", str(self._control)),
            *(("-l", unquote(url.username)) if url.username else ()),
            *(("-p", str(url.port)) if url.port else ()),
        ]
        self._destination = ["--", url.hostname]
        self._master: Program | None = None

    def last_words(self) -> str:
        return self._master.output.text().strip()[-1000:] if self._master else ""

    @asynccontextmanager
    async def forward(self, remote_port: int) -> AsyncIterator[int]:
        """Yield a port of this machine's loopback that leads to `remote_port` on the other's."""
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            # ssh can't pick a local port itself, and another program may take this one first.
            port = _free_port()
            route = f"127.0.0.1:{port}:127.0.0.1:{remote_port}"
            try:
                await uninterrupted(self._order("forward", route))
                break
            except EngineError:
                if not attempts_left:
                    raise
        try:
            yield port
        finally:
            with suppress(EngineError):  # Then the connection has ended, and the port with it.
                await uninterrupted(self._order("cancel", route))

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        command = [*self._ssh, "-N", *(f"-o{setting}" for setting in _SETTINGS), *self._destination]
        # An agent or a jump host's master that it starts is the user's, and may serve their other sessions.
        async with supervised("ssh", command, env=os.environ, kill_daemons=False) as self._master:
            await self._master.until(self._has_logged_in, _CONNECT_SECONDS)
            await self._order("forward", f"{self.socket}:{self._remote_socket or await self._find_socket()}")
            yield

    async def _has_logged_in(self) -> bool | None:
        return self._control.exists() or None

    async def _find_socket(self) -> str:
        """Ask the other machine for its engine's socket, since a rootless engine's is at another path."""
        with suppress(EngineError):
            for line in (await self._run(*self._destination, _WHERE_IS_THE_SOCKET)).splitlines():
                if line.startswith("unix://"):
                    return line.removeprefix("unix://")
        return _DEFAULT_SOCKET

    async def _order(self, order: str, route: str) -> None:
        await self._run("-O", order, "-L", route, *self._destination)

    async def _run(self, *arguments: str) -> str:
        # With no settings, or the user's own forwardings would be asked for again. With no way to dial,
        # so that it fails if the connection has ended.
        command = [*self._ssh, "-F", os.devnull, "-oProxyCommand=false", *arguments]
        try:
            done = await asyncio.to_thread(
                subprocess.run,
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=_CONNECT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise EngineError(f"ssh did not answer within {_CONNECT_SECONDS} s") from None
        if done.returncode:
            raise EngineError(f"ssh: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout.decode(errors="replace")


@asynccontextmanager
async def ssh_link(host: str, folder: Path) -> AsyncIterator[SshLink]:
    """Open a link to an engine. Its sockets are in `folder`, which is private and is removed afterwards."""
    folder.mkdir(mode=0o700)
    try:
        try:
            link = SshLink(host, folder)
            connection = link.connected()
            await connection.__aenter__()
        except (DaemonError, EngineError, ValueError) as error:
            shown = host if "@" not in host else f"ssh://{host.rpartition('@')[2]}"
            raise EngineUnreachableError(f"can't reach the Docker engine at {shown}: {error}") from None
        try:
            yield link
        finally:
            await connection.__aexit__(None, None, None)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def socket_folder(name: str) -> Path:
    """Choose a folder for ssh's sockets, whose paths have at most 104 bytes and no `:` or `%`."""
    parent = tempfile.gettempdir()
    return Path(parent if len(parent) < 50 and not {*":%"} & {*parent} else "/tmp", f"hud-{name}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
