"""Building and pulling only a few images at once."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hud.eval.common.once import Once
from hud.eval.containers.errors import BuildFailedError
from hud.protocol.errors import Failure

_VARIABLE = "HUD_MAX_BUILDS"
_USUAL = 4


@asynccontextmanager
async def in_turn(once: Once, subject: object, seconds: float | None) -> AsyncIterator[None]:
    """Wait until few enough others are being made. From then, the block may take `seconds`."""
    async with await once.call(in_turn, _new_turns):
        try:
            async with asyncio.timeout(seconds) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            message = f"getting the image of {subject} took over {seconds:g} s (build_timeout_sec)"
            raise BuildFailedError(Failure("TimeoutError", message)) from None


async def _new_turns() -> asyncio.Semaphore:
    given = os.environ.get(_VARIABLE) or str(_USUAL)
    if not (given.isdecimal() and int(given)):
        raise BuildFailedError(Failure("ValueError", f"{_VARIABLE} is a whole number above 0, not {given!r}"))
    return asyncio.Semaphore(int(given))
