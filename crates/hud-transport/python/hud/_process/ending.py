"""Waiting for a child process to end, without a thread."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

_POLL_SECONDS = 0.002


async def until_ended(process: "subprocess.Popen[bytes]") -> None:
    """Wait until `process.poll()` has an exit code. Where the kernel can't tell of that, it is polled."""
    if sys.platform == "linux" and process.poll() is None:
        # An old kernel, or a Python built for one, has no such descriptors.
        with suppress(OSError, AttributeError):
            await _until_readable(os.pidfd_open(process.pid))
    while process.poll() is None:
        await asyncio.sleep(_POLL_SECONDS)


async def _until_readable(descriptor: int) -> None:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    try:
        loop.add_reader(descriptor, is_readable.set)
        await is_readable.wait()
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)
