"""Running an author's top-level code as if no event loop were running."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def outside_event_loop() -> Iterator[None]:
    """Hide this thread's running loop, so that a file may call `asyncio.run`, as it may under `hud serve`.

    Another thread would do that too, but what a file makes, such as an SQLite connection, may be tied to
    its thread. The functions used here are those that asyncio exports for other loops and tasks.
    """
    if (loop := asyncio._get_running_loop()) is None:  # noqa: SLF001
        yield
        return
    if task := asyncio.current_task():
        asyncio._leave_task(loop, task)  # noqa: SLF001
    asyncio._set_running_loop(None)  # noqa: SLF001
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)  # noqa: SLF001
        if task:
            asyncio._enter_task(loop, task)  # noqa: SLF001
