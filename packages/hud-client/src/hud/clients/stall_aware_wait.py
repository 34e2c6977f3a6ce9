"""Waiting for a peer without blaming it for this process's own stalls."""

import asyncio
import math
from typing import Any

_TICK_SECONDS = 0.25


async def done_within(future: "asyncio.Future[Any]", seconds: float) -> bool:
    """Wait for `future`, without cancelling it.

    Time is counted in turns of the event loop. An agent that blocks the loop for a minute costs one tick,
    where a timer would expire before the peer's prompt reply had been read.
    """
    for _ in range(math.ceil(seconds / _TICK_SECONDS)):
        if future.done():
            break
        await asyncio.wait([future], timeout=_TICK_SECONDS)
    return future.done()
