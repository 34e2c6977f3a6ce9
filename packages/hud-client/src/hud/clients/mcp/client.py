"""A session with an MCP server."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, ClassVar, Self, TypeVar

import anyio
from mcp import ClientSession, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from hud._async.tasks import ManagedContext, cancel_and_join
from hud.clients.connecting import Connecting
from hud.clients.errors import ConnectionLostError, TunnelError
from hud.clients.mcp.results import MCPTool, MCPToolResult, ToolPage
from hud.clients.mcp.transports import open_transport
from hud.clients.tunnels import Direct, Tunnels
from hud.protocol.capability import Capability
from hud.protocol.errors import Failure

Result = TypeVar("Result", bound=BaseModel)

_HANDSHAKE_SECONDS = 60
_PROBE_SECONDS = 5
# The `mcp` package gives these failures the shape of a server's refusal.
_BREAKAGES = (
    "Connection closed",
    "Failed to parse JSON response",
    "Failed to parse SSE message",
    "SSE stream failed",
    "Unexpected content type",
)


class MCPClient:
    """A client for an environment's MCP tools. Any task may call it, and several at once.

    What the agent gets wrong comes back as an error result. A failure of the server or of the way to it is a
    `ConnectionError`, which leaves the run ungraded.
    """

    protocol: ClassVar[str] = "mcp/2025-11-25"

    def __init__(self, capability: Capability, tunnels: Tunnels | Direct) -> None:
        self._capability = capability
        self._tunnels = tunnels
        self._session: ClientSession | None = None
        self._use = anyio.CancelScope()
        self._failure: Exception | None = None
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._holder: ManagedContext[Self] | None = None

    @classmethod
    def connect(cls, cap: Capability) -> Connecting[Self]:
        """Connect to an MCP server at its own URL, without a tunnel.

        Args:
            cap: The server's capability.

        Returns:
            The client, once this is entered with `async with`. Or await it, and call `close` later.

        Raises:
            ConnectionError: The server can't be reached, or fails the handshake.
        """

        async def connect() -> Self:
            holder = ManagedContext(cls._session_with(cap, Direct()))
            try:
                client = await holder.value()
            except BaseException:
                await holder.abort()
                raise
            client._holder = holder  # noqa: SLF001 (an instance of this class)
            return client

        return Connecting(connect)

    @classmethod
    @asynccontextmanager
    async def _session_with(cls, capability: Capability, tunnels: Tunnels | Direct) -> AsyncIterator[Self]:
        """Yield a connected client. The block is cancelled if the session breaks, so give it its own task."""
        self = cls(capability, tunnels)
        blocks_error = None
        try:
            # The deadline must surround the transport's own scopes, so it is lifted rather than left.
            with anyio.move_on_after(_HANDSHAKE_SECONDS) as handshake:
                transport = open_transport(capability, tunnels, self._break)
                async with transport as streams, ClientSession(*streams) as session:
                    with self._use:
                        await _greet(session)
                        handshake.deadline = math.inf
                        self._session = session
                        try:
                            yield self
                        except Exception as error:  # It is not the session's, and must not end up in a group.
                            blocks_error = error
            if handshake.cancelled_caught:
                self._break(TimeoutError(f"it did not answer within {_HANDSHAKE_SECONDS} s"))
        except Exception as error:
            self._break(error)
        finally:
            self._use.cancel()
            self._ended.set_result(None)
        if blocks_error:
            raise blocks_error
        if self._session is None:
            assert self._failure is not None
            raise await self._diagnosis(self._failure) from self._failure

    async def list_tools(self) -> list[MCPTool]:
        """List all the server's tools. Raise `ConnectionError` if it fails or refuses."""
        tools: list[MCPTool] = []
        params = None
        while True:
            try:
                page = await self._request(types.ListToolsRequest(params=params), ToolPage)
            except MCPError as error:
                raise await self._diagnosis(error) from error
            tools += page.tools
            if not page.next_cursor:
                return tools
            params = types.PaginatedRequestParams(cursor=page.next_cursor)

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> MCPToolResult:
        """Call a tool. A call is never repeated, since it may have taken effect.

        Args:
            name: The tool's name.
            arguments: Its arguments, as a JSON object.

        Returns:
            The result. An unknown tool, bad arguments or a tool's own error give one with `isError` set.

        Raises:
            ConnectionError: The server, or the connection to it, failed.
            RuntimeError: This client is closed.
        """
        try:
            # Tried first, because what the transport can't encode would end the session.
            sendable = from_json(to_json({} if arguments is None else arguments, inf_nan_mode="strings"))
            params = types.CallToolRequestParams(name=name, arguments=sendable)
            params.model_dump_json()
        except ValueError as error:
            return _error_result(f"the arguments of {name!r:.200} must be a JSON object: {error}")
        try:
            return await self._request(types.CallToolRequest(params=params), MCPToolResult)
        except MCPError as error:
            return _error_result(error.message)

    async def close(self) -> None:
        """End the session before its `HudClient` does. Opening the capability again gives a new one."""
        self._use.cancel()
        await asyncio.wait([self._ended])
        if self._holder:
            await self._holder.close()

    async def _request(self, request: types.ClientRequest, kind: type[Result]) -> Result:
        """Send a request and return its result. `MCPError` is raised only for the server's own refusal."""
        assert self._session is not None
        if not self._use.cancel_called:
            sending = asyncio.create_task(self._session.send_request(request, kind))
            try:
                either: list[asyncio.Future[Any]] = [sending, self._ended]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                await cancel_and_join(sending)
            try:
                if not sending.cancelled():
                    return sending.result()
            except (MCPError, ValidationError) as error:
                if _is_a_refusal(error) and not self._use.cancel_called:
                    raise
                self._break(error)
        await asyncio.wait([self._ended])
        if self._failure is None:
            raise RuntimeError(f"the client of {self._capability.name!r} is closed")
        raise await self._diagnosis(self._failure) from self._failure

    def _break(self, cause: Exception) -> None:
        """End the session, and keep the first cause. One that follows a `close` is no failure."""
        if not self._use.cancel_called:
            self._failure = cause
            self._use.cancel()

    async def _diagnosis(self, cause: BaseException) -> ConnectionError:
        """Dial again to tell a dead server from a lost connection, and return the error to raise."""
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                (await self._tunnels.dial(self._capability)).close()
        except TunnelError as error:
            return error
        except OSError:  # A timeout, or a direct dial's refusal, says no more than the cause does.
            pass
        return ConnectionLostError(f"the MCP server {self._capability.name!r} failed: {Failure.of(cause)}")


async def _greet(session: ClientSession) -> None:
    """Begin a session. A server of only the 2026-07-28 revision has no handshake, and refuses one."""
    try:
        await session.initialize()
    except MCPError as refusal:
        if not _is_a_refusal(refusal):
            raise
        try:
            await session.discover()
        except MCPError:
            raise refusal from None
        # From its own listing, the session learns which arguments must go in headers too.
        page = await session.list_tools()
        while page.next_cursor:
            page = await session.list_tools(params=types.PaginatedRequestParams(cursor=page.next_cursor))


def _is_a_refusal(error: Exception) -> bool:
    return (
        isinstance(error, MCPError)
        and not isinstance(error, ConnectionClosedError)
        and not error.message.startswith(_BREAKAGES)
    )


def _error_result(message: str) -> MCPToolResult:
    return MCPToolResult(content=[types.TextContent(text=message)], is_error=True)
