"""MCP's three transports, each through the tunnel.

Requests name the server as the environment does, so that its Host checks, redirects and certificate hold.
"""

import secrets
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed
from websockets.typing import Subprotocol

from hud.clients.tunnels import Direct, Tunnels
from hud.protocol.capability import Capability

# A screenshot is over the libraries' own limits of 1 MiB.
_MAX_MESSAGE_BYTES = 256 * 1024 * 1024
# Shorter than servers keep an idle connection, so that their close never crosses a request.
_IDLE_SECONDS = 1


def open_transport(
    capability: Capability, tunnels: Tunnels | Direct, on_failure: Callable[[Exception], None]
) -> AbstractAsyncContextManager[Any]:
    """Open the two streams that a `ClientSession` takes. `on_failure` is told of a lost message."""
    usual = "websocket" if capability.url.startswith(("ws://", "wss://")) else "streamable-http"
    transport = capability.params.get("transport") or usual
    token = capability.params.get("auth_token")
    headers = dict(capability.params.get("headers") or {}) | (
        {"Authorization": f"Bearer {token}"} if token else {}
    )
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable() and value == value.strip()):
            # The HTTP libraries would quote it in their errors.
            what = "auth_token" if token and name == "Authorization" else f"header {name!r}"
            raise ValueError(f"its {what} has characters that a header can't hold, such as a newline")

    def http_client(*ignored: Any, **also_ignored: Any) -> httpx2.AsyncClient:
        route = _Tunnelled(httpx2.URL(tunnels.forward(capability).url), on_failure, transport == "sse")
        # A tool may take as long as the agent has.
        return httpx2.AsyncClient(transport=route, headers=headers, timeout=None, trust_env=False)

    match transport:
        case "streamable-http":
            return _streamable_http(capability.url, http_client())
        case "sse":
            return sse_client(
                capability.url, httpx_client_factory=http_client, max_sse_event_size=_MAX_MESSAGE_BYTES
            )
        case "websocket":
            return _websocket(capability, tunnels, headers)
    raise ValueError(f"its transport is {transport!r}, not streamable-http, sse or websocket")


@asynccontextmanager
async def _streamable_http(url: str, http: httpx2.AsyncClient) -> AsyncIterator[Any]:
    transport = streamable_http_client(url, http_client=http, max_sse_event_size=_MAX_MESSAGE_BYTES)
    async with http, transport as streams:
        yield streams


@asynccontextmanager
async def _websocket(
    capability: Capability, tunnels: Tunnels | Direct, headers: dict[str, str]
) -> AsyncIterator[Any]:
    """Carry MCP over a WebSocket, one message to a frame. The `mcp` package has no such transport."""

    async def read() -> None:
        with to_session, suppress(ConnectionClosed, anyio.BrokenResourceError):
            async for frame in websocket:
                message = types.jsonrpc_message_adapter.validate_json(frame, by_name=False)
                await to_session.send(SessionMessage(message))

    async def write() -> None:
        with from_session, suppress(ConnectionClosed):
            async for sent in from_session:
                await websocket.send(sent.message.model_dump_json(by_alias=True, exclude_unset=True))

    tunnel = await tunnels.dial(capability)
    try:
        websocket = await connect(
            capability.url,
            sock=tunnel,
            proxy=None,
            subprotocols=[Subprotocol("mcp")],
            additional_headers=headers,
            max_size=_MAX_MESSAGE_BYTES,
            open_timeout=None,
            ping_interval=None,  # A server that is busy with a tool answers none.
            close_timeout=1,
        )
    except BaseException:
        tunnel.close()
        raise
    to_session, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_session = anyio.create_memory_object_stream[SessionMessage]()
    try:
        with to_session, incoming, outgoing, from_session:
            async with websocket, anyio.create_task_group() as pumps:
                pumps.start_soon(read)
                pumps.start_soon(write)
                yield incoming, outgoing
                pumps.cancel_scope.cancel()
    finally:
        websocket.transport.abort()


class _Tunnelled(httpx2.AsyncHTTPTransport):
    """An HTTP transport that sends each request through a tunnel, and reports those that fail."""

    def __init__(self, forwarder: httpx2.URL, on_failure: Callable[[Exception], None], is_sse: bool) -> None:
        super().__init__(
            # Loading the system's certificates is slow, and plain HTTP has no use for them.
            verify=forwarder.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
        )
        self._forwarder = forwarder
        self._on_failure = on_failure
        self._is_sse = is_sse

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        forwarded = httpx2.Request(
            request.method,
            request.url.copy_with(host=self._forwarder.host, port=self._forwarder.port),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": request.url.host},
        )
        if request.method != "POST":
            return await super().handle_async_request(forwarded)
        # Left to itself, the `mcp` package reports these as an agent's mistake, or waits for ever.
        try:
            response = await super().handle_async_request(forwarded)
        except httpx2.TransportError as error:
            self._on_failure(error)
            raise
        if response.is_error and not await self._is_the_requests_fault(forwarded, response.status_code):
            self._on_failure(
                ConnectionError(f"it answered HTTP {response.status_code} {response.reason_phrase}")
            )
        return response

    async def _is_the_requests_fault(self, request: httpx2.Request, status: int) -> bool:
        """Some servers answer 400 for a session that they have lost too, and then a ping fails as well."""
        if status not in (400, 413, 422) or self._is_sse:
            return False
        if status != 400 or "mcp-session-id" not in request.headers:
            return True
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        ping = {"jsonrpc": "2.0", "id": f"ping-{secrets.token_hex(4)}", "method": "ping"}
        probe = httpx2.Request("POST", request.url, headers=headers, json=ping, extensions=request.extensions)
        try:
            response = await super().handle_async_request(probe)
        except httpx2.TransportError:
            return False
        await response.aclose()
        return not response.is_error
