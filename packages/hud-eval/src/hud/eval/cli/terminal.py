"""What a command writes, and what interrupts it."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from hud.cli.errors import printable


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Give the real stdout, and send whatever else is printed, by any code in this process, to stderr."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace") as stdout:
        os.dup2(2, 1)
        try:
            yield stdout
        finally:
            sys.stdout.flush()


def show_logs(*, verbose: bool) -> None:
    class Printable(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return printable(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Printable())
    logger = logging.getLogger("hud")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if verbose else logging.WARNING)
    logger.propagate = False


def run_until_interrupted(work: Coroutine[Any, Any, object]) -> bool:
    """Say whether a signal cut the work short. The first cancels it, and a second exits at once."""
    is_interrupted = False

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

        def interrupt(*_: object) -> None:
            nonlocal is_interrupted
            if is_interrupted:
                os._exit(130)  # Every environment holds a lifeline to this process, and ends with it.
            is_interrupted = True
            loop.call_soon_threadsafe(task.cancel)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        await asyncio.wait([task])
        if not (is_interrupted and task.cancelled()):
            task.result()

    asyncio.run(main())
    return is_interrupted
