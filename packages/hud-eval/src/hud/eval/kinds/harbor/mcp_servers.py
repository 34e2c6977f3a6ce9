"""A task's MCP servers, whose commands run and whose addresses are dialled inside its container."""

import asyncio
import hmac
import logging
import secrets
import shlex
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from hud._async.tasks import cancel_and_join
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.errors import failure
from hud.eval.kinds.harbor.config import McpServer
from hud.eval.kinds.harbor.containers import Containers
from hud.eval.kinds.harbor.trust import Trust
from hud.protocol.address import endpoint_of
from hud.protocol.capability import Capability
from hud.protocol.relayed import RelayedCapability
from hud.sandbox.base import Process
from hud.sandbox.network.requests import relay_request
from hud.sandbox.network.variables import PORT
from hud.sandbox.wire import RefusedError, send_request

_PROTOCOL = "mcp/2025-11-25"
_TAKEN = ("shell", "solution")
_MOST_MESSAGE_BYTES = 64 * 1024 * 1024
_START_SECONDS = 60
_POLL_SECONDS = 0.1
_QUIET = logging.Logger("websockets", logging.CRITICAL)


@asynccontextmanager
async def serving_mcp(
    servers: Sequence[McpServer], containers: Containers, trust: Trust
) -> AsyncIterator[list[Capability]]:
    """Give a capability for each server, once those that have an address listen."""
    async with AsyncExitStack() as stack:
        capabilities = []
        for server in servers:
            if server.transport == "stdio":
                if (await containers.run(f"command -v {shlex.quote(server.command)}", None, None)).returncode:
                    problem = f"the MCP server {server.name!r} could not be run: there is no {server.command}"
                    raise failure("FileNotFoundError", problem)
                capabilities.append(await stack.enter_async_context(_of_command(server, containers.main)))
            else:
                capabilities.append(await _of_address(server, containers, trust))
        yield capabilities


def _name_of(server: McpServer) -> str:
    return f"mcp-{server.name}" if server.name in _TAKEN else server.name


async def _of_address(server: McpServer, containers: Containers, trust: Trust) -> Capability:
    main, (host, port) = containers.main, endpoint_of(server.url)
    request = ("dial", PORT) if containers.network.has_proxy else ("dial-host", host, port, True)
    onward = [relay_request(host, port)] if containers.network.has_proxy else []
    give_up_at = time.monotonic() + _START_SECONDS
    while True:
        try:
            with await main.connect(*request) as line:
                for step in onward:
                    await send_request(line, step)
            break
        except RefusedError as error:
            if time.monotonic() > give_up_at:
                message = (
                    f"the MCP server {server.name!r} did not listen at {host}:{port} in {_START_SECONDS} s"
                )
                raise failure("PortNotOpened", f"{message}: {error}", main.output()) from None
        await asyncio.sleep(_POLL_SECONDS)
    params: dict[str, Any] = {"transport": "sse" if server.transport == "sse" else "streamable-http"}
    params["headers"] = trust.variables(server.headers)
    guests_host, guests_port, requests = main.guest.route(*request)
    route = guests_host, guests_port, [*requests, *onward]
    return RelayedCapability(_name_of(server), _PROTOCOL, server.url, params, route=route)


@asynccontextmanager
async def _of_command(server: McpServer, main: AttachedContainer) -> AsyncIterator[Capability]:
    """Serve a WebSocket, each of whose connections has a process of its own, as the agent's user."""
    token = secrets.token_hex(16)

    def admit(connection: ServerConnection, request: Request) -> Response | None:
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        is_known = hmac.compare_digest(given, f"Bearer {token}".encode())
        return None if is_known else connection.respond(HTTPStatus.UNAUTHORIZED, "the token is wrong\n")

    async def attend(connection: ServerConnection) -> None:
        try:
            with closing(await main.spawn([server.command, *server.args])) as process:
                ending = f"exited with code {await _relay(connection, process, main)}"
        except OSError as error:
            ending = f"could not be run: {error}"
        main.note_output(f"the MCP server {server.name!r} {ending}\n".encode())

    options: dict[str, Any] = {"max_size": _MOST_MESSAGE_BYTES, "ping_interval": None, "close_timeout": 1}
    options |= {"subprotocols": [Subprotocol("mcp")], "compression": None, "logger": _QUIET}
    async with serve(attend, "127.0.0.1", 0, process_request=admit, **options) as listener:
        url = f"ws://127.0.0.1:{next(iter(listener.sockets)).getsockname()[1]}"
        yield Capability(_name_of(server), _PROTOCOL, url, {"auth_token": token})


async def _relay(connection: ServerConnection, process: Process, main: AttachedContainer) -> int | None:
    """Pass lines as frames and frames as lines, until either side ends. Give the exit code, if it has one."""
    unsent = bytearray()

    async def send(chunk: bytes, is_error: bool) -> None:
        if is_error:
            main.note_output(chunk)
            return
        unsent.extend(chunk)
        if len(unsent) > _MOST_MESSAGE_BYTES:
            raise OSError(f"it sent a message of over {_MOST_MESSAGE_BYTES >> 20} MiB")
        if b"\n" in chunk:
            *lines, unsent[:] = unsent.split(b"\n")
            for line in lines:
                if line.lstrip().startswith(b"{") and b'"jsonrpc"' in line:
                    with suppress(ConnectionClosed):
                        await connection.send(line.decode(errors="replace"))
                else:  # Many servers print a banner there.
                    main.note_output(bytes(line) + b"\n")

    async def feed() -> None:
        with suppress(ConnectionClosed):
            while True:
                await process.write(await connection.recv(decode=False) + b"\n")

    relaying, feeding = asyncio.create_task(process.relay(send)), asyncio.create_task(feed())
    try:
        await asyncio.wait([relaying, feeding], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_and_join(relaying, feeding)
    return None if relaying.cancelled() else relaying.result()
