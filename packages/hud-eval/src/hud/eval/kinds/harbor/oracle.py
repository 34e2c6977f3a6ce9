"""The agent that runs a task's own solution, and the capability by which it asks for that.

The environment does the work, since only it can write /solution. A model is given no tool for this.
"""

import asyncio
import hmac
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from hud._async.tasks import cancel_and_join
from hud.agents.base import Agent
from hud.agents.run import Run
from hud.agents.trace import Step
from hud.protocol.address import endpoint_of
from hud.protocol.capability import Capability
from hud.protocol.errors import InfrastructureError
from hud.protocol.harbor import SOLUTION_FAMILY

_NAME, _PROTOCOL = "solution", f"{SOLUTION_FAMILY}/1"


class OracleAgent(Agent):
    """An agent that runs a Harbor task's own solution. A task that doesn't reward it is broken."""

    async def __call__(self, run: Run) -> None:
        capability = next((it for it in run.client.manifest.bindings if it.protocol == _PROTOCOL), None)
        if capability is None:
            raise InfrastructureError(f"the oracle runs only Harbor's tasks, and {run.slug} is not one")
        reader, writer = await asyncio.open_connection(*endpoint_of(run.client.binding(capability.name).url))
        with closing(writer):
            writer.write(capability.params["token"].encode() + b"\n")
            reply = json.loads(await reader.read() or b'{"error": "the environment gave no reply"}')
        if "error" in reply:
            raise InfrastructureError(f"the oracle can't run {run.slug}: {reply['error']}")
        run.record(Step(source="system", extra={"solution": reply}))
        run.trace.content = reply["output"]


@asynccontextmanager
async def serving_solution(solve: Callable[[], Awaitable[dict[str, Any]]]) -> AsyncIterator[Capability]:
    """Call `solve` for whoever brings the token, and reply with its result. It outlasts that caller."""
    token, tasks = secrets.token_hex(16), set[asyncio.Task[Any]]()

    async def outcome() -> dict[str, Any]:
        try:
            return await solve()
        except Exception as error:
            return {"error": str(error)}

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError):
            if not hmac.compare_digest((await reader.readline()).strip(), token.encode()):
                return
            writer.write(json.dumps(await outcome()).encode())
            await writer.drain()

    server = await asyncio.start_server(
        lambda *ends: tasks.add(asyncio.create_task(attend(*ends))), "127.0.0.1"
    )
    try:
        url = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield Capability(_NAME, _PROTOCOL, url, {"token": token})
    finally:
        server.close()
        await cancel_and_join(*tasks)
