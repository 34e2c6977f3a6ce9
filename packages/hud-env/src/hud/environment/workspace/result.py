"""Running a command to its end, for the environment's own code."""

import asyncio
import signal
from dataclasses import dataclass

from hud._async.tasks import cancel_and_join
from hud.environment.workspace.command import Command

_MAX_OUTPUT_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class ProcessResult:
    """`returncode` is None after a timeout. `truncated` says that an output went past 16 MiB."""

    returncode: int | None
    stdout: bytes
    stderr: bytes
    timed_out: bool = False
    truncated: bool = False


async def finish(command: Command, input: bytes = b"", timeout: float | None = None) -> ProcessResult:
    outputs, is_truncated = (bytearray(), bytearray()), False

    async def keep(chunk: bytes, is_error: bool) -> None:
        nonlocal is_truncated
        room = _MAX_OUTPUT_BYTES - len(outputs[is_error])
        outputs[is_error].extend(chunk[:room])
        is_truncated |= len(chunk) > room

    async def feed() -> None:
        await command.write(input)
        await command.end_input()

    feeding, relaying = asyncio.create_task(feed()), asyncio.create_task(command.relay(keep))
    try:
        if timed_out := not (await asyncio.wait([relaying], timeout=timeout))[0]:
            command.send_signal(signal.SIGKILL)
        code = await relaying
    finally:
        try:
            await cancel_and_join(feeding, relaying)
        finally:
            command.close()
    return ProcessResult(
        None if timed_out else code, bytes(outputs[0]), bytes(outputs[1]), timed_out, is_truncated
    )
