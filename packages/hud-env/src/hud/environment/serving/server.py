"""Serving an environment on one TCP port."""

import asyncio
import ipaddress
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

from hud._async.signals import handling
from hud._async.tasks import cancel_and_join, join
from hud.environment.env import Environment
from hud.environment.internals import internals_of
from hud.environment.serving.connection import Connection
from hud.environment.serving.session import Sessions
from hud.environment.serving.token import process_token
from hud.protocol.relayed import route_to
from hud.transport._native import Identity, Listener, Permit
from hud.transport.limits import Limits, may_splice
from hud.transport.stream import FrameStream

logger = logging.getLogger("hud.environment")

_File: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class _BoundSocket:
    """A stand-in for the listening socket, with only its address. Rust owns the real one."""

    address: tuple[str, int]

    def getsockname(self) -> tuple[str, int]:
        return self.address


class Server:
    """A server for one environment, which `bind` returns. It has the shape of `asyncio.Server`.

    It accepts connections from its creation until `close()`, or the end of its `async with` block.
    `sockets[0].getsockname()` gives its address.
    """

    def __init__(
        self,
        env: Environment,
        host: str,
        port: int,
        token: str | None,
        limits: Limits,
        identity: Identity | None = None,
    ) -> None:
        self._env = env
        self._limits = limits
        self._sessions = Sessions(env, limits)
        self._connections: dict[asyncio.Task[None], tuple[FrameStream, Permit | None]] = {}
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        self._clean_up: asyncio.Task[None] | None = None
        self._listener = Listener((host or "0.0.0.0", port), token, identity, limits, may_splice())
        self.sockets = (_BoundSocket(self._listener.address),)
        self._publish_capabilities()
        internals_of(env).capability_watchers.append(self._publish_capabilities)
        self._loop.add_reader(self._listener.bell, self._take_connections)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
        await self.wait_closed()

    async def serve_forever(self) -> None:
        """Wait for `close()`. Cancelling this closes the server."""
        async with self:
            await self._closing.wait()

    def close(self) -> None:
        """Close the port and the tunnels now, and begin to close the suspended templates."""
        if self._clean_up is None:
            internals_of(self._env).capability_watchers.remove(self._publish_capabilities)
            self._loop.remove_reader(self._listener.bell)
            self._listener.close()
            self._clean_up = self._loop.create_task(self._end_sessions())
            self._closing.set()

    async def wait_closed(self) -> None:
        """Wait until `close()` has been called, and every connection and template has ended."""
        if self._clean_up is None:
            await self._closing.wait()
        assert self._clean_up is not None
        await join([self._clean_up])

    async def _end_sessions(self) -> None:
        await cancel_and_join(*self._connections)
        await self._sessions.close()

    def _publish_capabilities(self) -> None:
        self._listener.set_capabilities({cap.name: route_to(cap) for cap in self._env.capabilities})

    def _take_connections(self) -> None:
        for descriptor, unread, permit in self._listener.take_connections():
            self._serve(socket.socket(fileno=descriptor), unread, permit)

    def _connect_in_process(self) -> socket.socket | None:
        if self._clean_up or asyncio.get_running_loop() is not self._loop:
            return None
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)
        self._serve(ours, b"", None)
        return theirs

    def _serve(self, connection: socket.socket, unread: bytes, permit: Permit | None) -> None:
        connection.setblocking(False)
        stream = FrameStream(connection, unread)
        task = self._loop.create_task(Connection(stream, self._env, self._sessions, self._limits).serve())
        self._connections[task] = stream, permit
        task.add_done_callback(self._release)

    def _release(self, task: "asyncio.Task[None]") -> None:
        """Free a connection's socket and permit.

        Its task can't, since it may be cancelled before it begins.
        """
        stream, permit = self._connections.pop(task)
        stream.abort()
        if permit:
            permit.release()


async def bind(
    env: Environment,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    token: str | None = None,
    limits: Limits | None = None,
    tls_cert: _File | None = None,
    tls_key: _File | None = None,
) -> Server:
    """Start serving an environment, without running its hooks or starting its daemons.

    Args:
        env: The environment to serve.
        host: The address to listen on. One that is not loopback logs a warning unless there is a token.
        port: The port to listen on. 0 picks a free one.
        token: The token that every connection must carry, by default `HUD_TOKEN`.
        limits: The server's limits, by default those of `Limits.from_environment()`.
        tls_cert: A PEM file of the server's certificate and any that sign it. The port then takes only TLS.
        tls_key: A PEM file of its key.

    Returns:
        The server, which the caller must close.

    Raises:
        OSError: It can't listen on that address.
        ValueError: The certificate or the key can't be used.
    """
    token = token or process_token()
    server = Server(
        env, host, port, token, limits or Limits.from_environment(), identity_in(tls_cert, tls_key)
    )
    bound_host, bound_port = server.sockets[0].getsockname()
    if token is None and not ipaddress.ip_address(bound_host).is_loopback:
        logger.warning(
            "%s:%d is open to anyone who can reach it; set HUD_TOKEN to require a token",
            bound_host,
            bound_port,
        )
    return server


@asynccontextmanager
async def serving(
    env: Environment,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    token: str | None = None,
    limits: Limits | None = None,
    tls_cert: _File | None = None,
    tls_key: _File | None = None,
) -> AsyncIterator[Server]:
    """Start the environment, yield its server as `bind` makes it, and then stop both."""
    # Read first, so that no daemon that a hook starts inherits it.
    token = token or process_token()
    await env.start()
    try:
        async with await bind(
            env, host, port, token=token, limits=limits, tls_cert=tls_cert, tls_key=tls_key
        ) as server:
            yield server
    finally:
        await env.stop()


async def serve(
    env: Environment,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    token: str | None = None,
    limits: Limits | None = None,
    tls_cert: _File | None = None,
    tls_key: _File | None = None,
) -> None:
    """Start an environment, print `HUD_SERVE_PORT=<n>`, and serve until SIGTERM or a cancellation.

    The shutdown hooks run before it returns. The arguments and errors are those of `bind`, and what a hook
    raises is raised.
    """
    with until_terminated():
        async with serving(
            env, host, port, token=token, limits=limits, tls_cert=tls_cert, tls_key=tls_key
        ) as server:
            print(f"HUD_SERVE_PORT={server.sockets[0].getsockname()[1]}", flush=True)
            await server.serve_forever()


def identity_in(certificate: _File | None, key: _File | None) -> Identity | None:
    """Read a server's certificate and key, if it has them. Raise `ValueError` if they can't be used."""
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise ValueError("TLS needs both a certificate and its key")
    try:
        return Identity(Path(certificate).read_bytes(), Path(key).read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"TLS can't use {certificate} and {key}: {error}") from None


@contextmanager
def until_terminated() -> Iterator[None]:
    """Cancel the block at the first SIGTERM, and swallow that cancellation."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    is_terminated = False

    def terminate() -> None:
        nonlocal is_terminated
        if not is_terminated:
            is_terminated = task.cancel()

    try:
        with handling(signal.SIGTERM, lambda: loop.call_soon_threadsafe(terminate), loop):
            yield
    except asyncio.CancelledError:
        if not is_terminated or task.uncancel():
            raise
