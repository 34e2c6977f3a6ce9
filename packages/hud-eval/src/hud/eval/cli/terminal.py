"""What a command writes, and what interrupts it."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hud.cli.errors import BadInput, printable
from hud.eval.store import JobChangedError, StoreError


@contextmanager
def plain_errors() -> Iterator[None]:
    """A job that can't be used is one message, and an interrupt while nothing runs is still code 130."""
    try:
        yield
    except JobChangedError as error:
        raise BadInput(f"{error.changes}; start a new job, or pass --force to mix the results") from None
    except StoreError as error:
        raise BadInput(str(error)) from None
    except KeyboardInterrupt:
        sys.exit(130)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], file: TextIO) -> None:
    """Off a terminal, each row is one line of cells between tabs."""
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in rows]
    if not file.isatty():
        for row in (header, *cells):
            print(*row, sep="\t", file=file)
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(header):
        table.add_column(title, no_wrap=position == 0, overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console(file=file).print(table)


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
