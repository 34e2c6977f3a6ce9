"""The daemon behind `@env.tool`."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from hud.environment.tools.content import error_result
from hud.environment.tools.function import FunctionTool
from hud.environment.tools.http import MAX_REQUEST_BYTES, serving_http
from hud.protocol.capability import Capability
from hud.protocol.errors import DaemonError, Failure, suggest

logger = logging.getLogger("hud.environment")

_SETTLE_SECONDS = 10
_STOP_SECONDS = 2


class ToolServer:
    """The MCP server of an environment's tools.

    It runs on the templates' event loop, and shares their state.
    """

    def __init__(self, env_name: str) -> None:
        self._env_name = env_name
        self._tools: dict[str, FunctionTool] = {}
        self._calls: set[asyncio.Task[types.CallToolResult]] = set()
        self._death: str | None = None

    def add(
        self, function: Callable[..., Any], *, name: str | None = None, description: str | None = None
    ) -> None:
        tool = FunctionTool(function, name, description)
        if tool.name in self._tools:
            raise ValueError(f"environment {self._env_name!r} already has a tool {tool.name!r}")
        self._tools[tool.name] = tool

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Capability]:
        self._death = None
        self._listings()  # A signature that has no schema stops the start, before an agent can be blamed.
        token = secrets.token_urlsafe(32)
        # The token, which no web page has, does the work of a check on Host. That names the tunnel's port.
        manager = StreamableHTTPSessionManager(
            Server(self._env_name, on_list_tools=self._on_list, on_call_tool=self._on_call),
            json_response=True,
            stateless=True,
            max_request_body_size=MAX_REQUEST_BYTES,
        )
        try:
            async with manager.run(), serving_http(manager.handle_request, token, self._die) as port:
                yield Capability.mcp(url=f"http://127.0.0.1:{port}/mcp", auth_token=token)
        finally:
            self._death = self._death or "has stopped"
            for call in self._calls:
                call.cancel()
            await self._wait_for_calls(_STOP_SECONDS, "after it was cancelled")

    def check(self) -> None:
        if self._death:
            raise DaemonError(f"the tool server of {self._env_name!r} {self._death}")

    async def settle(self) -> None:
        """Let the calls in progress end, so that a grader doesn't see half of one.

        A call that goes on is no error, or an agent could escape a bad grade by making one.
        """
        await self._wait_for_calls(_SETTLE_SECONDS, "after the agent ended; grading goes ahead")

    async def _wait_for_calls(self, seconds: float, since: str) -> None:
        if self._calls:
            _, running = await asyncio.wait(self._calls, timeout=seconds)
            for call in running:
                logger.warning("the tool %s is still running %g s %s", call.get_name(), seconds, since)

    def _listings(self) -> list[types.Tool]:
        listings = []
        for tool in self._tools.values():
            try:
                listings.append(tool.listing)
            except Exception as error:
                raise DaemonError(f"the tool {tool.name} has no schema: {Failure.of(error)}") from error
        return listings

    async def _on_list(self, context: object, params: object) -> types.ListToolsResult:
        try:
            return types.ListToolsResult(tools=self._listings())
        except DaemonError as error:  # The tool was added after the start.
            self._die(error)
            raise

    async def _on_call(self, context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if (tool := self._tools.get(params.name)) is None:
            return error_result(f"unknown tool {params.name!r:.200}; {suggest(params.name, self._tools)}")
        # In a task of its own, so that an agent that goes away doesn't leave the state half changed.
        call = asyncio.create_task(self._call(tool, params.arguments or {}), name=tool.name)
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        await asyncio.wait([call])
        return error_result(f"the call to {tool.name} was cancelled") if call.cancelled() else call.result()

    async def _call(self, tool: FunctionTool, arguments: Mapping[str, Any]) -> types.CallToolResult:
        try:
            return await tool.call(arguments)
        except (asyncio.CancelledError, KeyboardInterrupt):
            raise
        except BaseException as error:  # With `SystemExit`, which argparse raises for an agent's bad input.
            if BaseExceptionGroup("", [error]).subgroup(DaemonError):
                self._die(error)
            # The traceback shows the environment's source, so it is for the author alone.
            logger.info("the tool %s raised", tool.name, exc_info=True)
            return error_result(_message_for_agent(error))

    def _die(self, error: BaseException) -> None:
        failure = Failure.of(error)
        self._death = self._death or f"failed: {failure}\n{failure.traceback}"


def _message_for_agent(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # For an error with no message, such as a bare `assert guess == 42`, `Failure` quotes its line.
    return str(Failure.of(error.with_traceback(None)))
