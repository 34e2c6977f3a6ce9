"""Timing the phases of a rollout, and limiting them."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from hud._async.deadline import Deadline, DeadlinePassedError
from hud.agents.outcome import Phase
from hud.agents.run import Run, live_state
from hud.protocol.errors import EnvironmentFailedError, Failure


@contextmanager
def in_phase(run: Run, phase: Phase) -> Iterator[None]:
    """Add to a phase's time. The run stays in it afterwards, so that its errors are put down to it."""
    live_state(run).phase, began = phase, time.perf_counter()
    try:
        yield
    finally:
        run.timings[phase] = run.timings.get(phase, 0) + time.perf_counter() - began


def time_limit(seconds: float | None, what: str, setting: str) -> AbstractContextManager[object]:
    """Limit a block, with an error that names the setting."""
    return Deadline(seconds, f"{what} took over {seconds:g} s ({setting})") if seconds else nullcontext()


@contextmanager
def authors_time_limit(seconds: float | None, what: str, setting: str) -> Iterator[None]:
    """Limit a block of the author's code, so that passing the limit is the environment's fault."""
    try:
        with time_limit(seconds, what, setting):
            yield
    except DeadlinePassedError as error:
        raise EnvironmentFailedError(Failure("TimeoutError", str(error))) from None
