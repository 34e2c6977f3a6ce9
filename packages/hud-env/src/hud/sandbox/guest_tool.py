"""Running one of the guest's own commands, which reads or writes files on its private socket."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing

from hud._async.tasks import cancel_and_join, in_thread
from hud._process import Tail
from hud.sandbox.guest import GuestSandbox
from hud.sandbox.guest_process import CHUNK_BYTES

# Up to here, the work on the host takes less time than handing it to a thread would.
_SMALL_BYTES = 4096


class ToolFailedError(OSError):
    """The command has said why it failed."""


async def run_tool(
    sandbox: GuestSandbox,
    name: str,
    user: str | None,
    pieces: Iterator[bytes],
    take: Callable[[bytes], object],
) -> None:
    """Send it `pieces`, and give `take` what it sends. Both of those may block."""
    complaint, taken = Tail(), 0

    async def receive(chunk: bytes, is_error: bool) -> None:
        nonlocal taken
        if is_error:
            complaint.add(chunk)
        elif (taken := taken + len(chunk)) <= _SMALL_BYTES:
            take(chunk)
        else:
            await in_thread(lambda: take(chunk))

    # The sandbox's own folder may be one that the agent has removed or locked.
    with closing(await sandbox.spawn_private(["/proc/self/exe", name], cwd="/", user=user)) as process:
        if len(first := _gather(pieces, _SMALL_BYTES)) < _SMALL_BYTES:
            await process.write(first)
            code = await process.relay(receive)
        else:
            relaying = asyncio.create_task(process.relay(receive))
            try:
                await _send(first, pieces, process.write)
                code = await relaying
            finally:
                await cancel_and_join(relaying)
    sandbox.check()
    if code:
        raise ToolFailedError(
            complaint.text().strip().removeprefix("hud-guest: ") or f"it ended with code {code}"
        )


async def _send(data: bytes, pieces: Iterator[bytes], write: Callable[[bytes], Awaitable[None]]) -> None:
    while data:
        await write(data)
        data = await in_thread(lambda: _gather(pieces, CHUNK_BYTES))


def _gather(pieces: Iterator[bytes], size: int) -> bytes:
    data = bytearray()
    while len(data) < size and (piece := next(pieces, None)) is not None:
        data += piece
    return bytes(data)
