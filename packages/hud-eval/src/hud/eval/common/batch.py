"""What the rollouts of one call to `run` have in common."""

import logging
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from hud._async.tasks import in_thread, uninterrupted
from hud._process import temp_dir
from hud.eval.common.once import Once, Start
from hud.transport._native import Transport

logger = logging.getLogger("hud.eval")

T = TypeVar("T")

_shared: ContextVar[Once | None] = ContextVar("hud_batch", default=None)


@asynccontextmanager
async def batch(opening: AbstractAsyncContextManager[object] | None = None) -> AsyncIterator[None]:
    """Enter `opening`, which is a provider's `open_batch`, and own what `shared_by_batch` starts."""
    shared, stack = Once(), AsyncExitStack()
    token = _shared.set(shared)
    try:
        # This also raises the limit on open files, which a wide batch needs.
        stack.callback(Transport().close)
        if opening:
            await stack.enter_async_context(opening)
        yield
    finally:
        try:
            await stack.aclose()
        except Exception:  # Raising would throw away the batch's rewards.
            logger.exception("the provider failed to clean up after the batch")
        finally:
            _shared.reset(token)
            await uninterrupted(shared.close())


async def once_a_batch(key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
    """Do `work` for the first who asks in a batch, and give its result to all."""
    return await (shared.call(key, work) if (shared := _shared.get()) else work())


@asynccontextmanager
async def shared_by_batch(key: Hashable, start: Start[T]) -> AsyncIterator[T]:
    """Start something on its first use in a batch, and keep it until the batch ends.

    This is how a provider behind a routing function, which nobody enters, still does its slow work once.
    Outside a batch, it lasts for this block.
    """
    if shared := _shared.get():
        yield await shared.enter(key, start)
    else:
        async with start() as value:
            yield value


@asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    """Give an empty folder for this block. It lies in one of the batch's, so one watchdog does for all."""
    async with shared_by_batch(scratch_folder, lambda: temp_dir("hud-batch-")) as parent:
        folder = Path(tempfile.mkdtemp(dir=parent))
        try:
            yield folder
        finally:
            await uninterrupted(in_thread(lambda: shutil.rmtree(folder, ignore_errors=True)))
