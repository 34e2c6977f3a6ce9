"""What a command writes, and what interrupts it."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from hud._async.signals import handling
from hud._command_errors import BadInput, printable
from hud.eval.common.errors import HostError
from hud.eval.store import JobChangedError, StoreError


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a job's or a host's error into one plain message, and an interrupt into exit code 130."""
    try:
        yield
    except JobChangedError as error:
        raise BadInput(f"{error.changes}; restore that, start a new job, or pass --force") from None
    except StoreError as error:
        raise BadInput(str(error)) from None
    except HostError as error:
        raise BadInput("\n".join([str(error), *getattr(error, "__notes__", ())])) from None
    except KeyboardInterrupt:
        sys.exit(130)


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
    """Send this SDK's logs to stderr, with control characters made printable."""

    class Printable(logging.Formatter):
        """A formatter that makes control characters harmless."""

        def format(self, record: logging.LogRecord) -> str:
            return printable(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Printable())
    logger = logging.getLogger("hud")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if verbose else logging.WARNING)
    logger.propagate = False


def run_until_interrupted(work: Coroutine[Any, Any, object]) -> bool:
    """Run `work`, and say whether a signal cut it short. The first cancels it, and a second exits."""
    is_interrupted = False

    def interrupt() -> None:
        nonlocal is_interrupted
        if is_interrupted:
            os._exit(130)  # Every environment holds a lifeline to this process, and ends with it.
        is_interrupted = True
        os.write(2, b"\nStopping. Interrupt again to quit at once.\n")
        loop.call_soon_threadsafe(task.cancel)

    async def main() -> None:
        await asyncio.wait([task])

    runner = asyncio.Runner()
    loop = runner.get_loop()
    task = loop.create_task(work)
    with handling(signal.SIGINT, interrupt, loop), handling(signal.SIGTERM, interrupt, loop):
        runner.run(main())
    # Closing waits for threads, in which a cancelled agent's call may go on for minutes.
    if not is_interrupted:
        runner.close()
    if not (is_interrupted and task.cancelled()):
        task.result()
    return is_interrupted
