"""An SSH server for one sandbox and one key. It forwards only ports of the sandbox to the client."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal

import asyncssh

from hud._async.tasks import cancel_and_join, uninterrupted
from hud.environment.workspace.ssh_forward import Forward
from hud.environment.workspace.ssh_session import Session
from hud.protocol.capability import Capability
from hud.sandbox.base import Sandbox

_MOST_FORWARDS = 64


@dataclass
class _Service:
    """What the connections of one server share."""

    sandbox: Sandbox
    shell: str
    user: str
    client_key: asyncssh.SSHKey
    on_login: Callable[[], Awaitable[None]] | None
    on_command: Callable[[], Awaitable[None]] | None
    connections: set[asyncssh.SSHServerConnection] = field(default_factory=set)
    sessions: set["asyncio.Task[None]"] = field(default_factory=set)
    is_closed: bool = False


@asynccontextmanager
async def serving_ssh(
    sandbox: Sandbox,
    name: str,
    user: str,
    *,
    shell: str = "bash",
    isolation: Literal["bwrap", "none"] | None = None,
    on_login: Callable[[], Awaitable[None]] | None = None,
    on_command: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[Capability]:
    """Serve the sandbox on a loopback port, and give the capability that holds the keys.

    Args:
        sandbox: Where the commands run.
        name: The capability's name.
        user: The login name.
        shell: The program that runs each command.
        isolation: What the capability says of the sandbox.
        on_login: What to wait for before a client with the right key is let in.
        on_command: What to wait for before each command. An `OSError` from it refuses the command.
    """
    host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    service = _Service(sandbox, shell, user, client_key, on_login, on_command)
    listener = await asyncssh.listen(
        "127.0.0.1",
        0,
        server_factory=lambda: _Connection(service),
        server_host_keys=[host_key],
        encoding=None,
        line_editor=False,
        agent_forwarding=False,
        compression_algs=None,
        gss_host=None,
        x509_trusted_certs=None,
    )
    try:
        yield Capability.ssh(
            name=name,
            url=f"ssh://127.0.0.1:{listener.get_port()}",
            user=user,
            host_pubkey=host_key.export_public_key().decode().strip(),
            client_key=client_key.export_private_key().decode(),
            cwd=sandbox.cwd,
            isolation=isolation,
        )
    finally:
        await uninterrupted(_close(listener, service))


async def _close(listener: asyncssh.SSHAcceptor, service: _Service) -> None:
    service.is_closed = True
    listener.close()
    for connection in (connections := list(service.connections)):
        connection.abort()
    for connection in connections:
        await connection.wait_closed()
    await cancel_and_join(*service.sessions)


class _Connection(asyncssh.SSHServer):
    """One client's connection, which must bring the server's one user and key."""

    def __init__(self, service: _Service) -> None:
        self._service = service
        self._is_prepared = False
        self._forwards: set[asyncio.Task[None]] = set()

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._service.connections.add(conn)
        if self._service.is_closed:
            asyncio.get_running_loop().call_soon(conn.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._service.connections.discard(self._connection)
        for task in self._forwards:
            task.cancel()

    def public_key_auth_supported(self) -> bool:
        return True

    async def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        service = self._service
        if username != service.user or key.public_data != service.client_key.public_data:
            return False
        if service.on_login and not self._is_prepared:  # A client may offer its key before it signs.
            await service.on_login()
            self._is_prepared = True
        return True

    async def server_requested(self, listen_host: str, listen_port: int) -> asyncssh.SSHListener | bool:
        if listen_host not in ("127.0.0.1", "localhost") or len(self._forwards) >= _MOST_FORWARDS:
            return False
        forward = Forward(self._service.sandbox, self._connection, listen_host, listen_port)
        for tasks in (self._service.sessions, self._forwards):
            tasks.add(forward.task)
            forward.task.add_done_callback(tasks.discard)
        return await forward.is_listening() and forward

    def session_requested(self) -> Session:
        service = self._service
        return Session(service.sandbox, service.shell, service.sessions, service.on_command)
