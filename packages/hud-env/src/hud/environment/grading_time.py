"""The time that a grader has left, so that a command of the agent's that hangs can't outlast the grade."""

import time
from contextvars import ContextVar

_LEAST_RESERVE_SECONDS, _MOST_RESERVE_SECONDS = 1, 15

_span: ContextVar[tuple[float, float] | None] = ContextVar("hud_grading_span", default=None)


def start_grading(seconds: float | None) -> None:
    """Note, for this task and those that it starts, how long the client will wait for the grade."""
    if seconds is None:
        _span.set(None)
        return
    # The grader needs some time to score a command that was ended, and to reply.
    reserve = min(max(seconds / 20, _LEAST_RESERVE_SECONDS), _MOST_RESERVE_SECONDS, seconds / 2)
    _span.set((now := time.monotonic(), now + seconds - reserve))


def within_the_grade(seconds: float | None) -> float | None:
    """Shorten a command's time limit to what the grade has left. Outside a grader it is unchanged."""
    if (span := _span.get()) is None:
        return seconds
    left = max(span[1] - time.monotonic(), 0)
    return left if seconds is None else min(seconds, left)


def has_most_of_the_grade_left() -> bool:
    """Whether over half of the grade's time is still to come. Outside a grader, it is."""
    return (span := _span.get()) is None or time.monotonic() < sum(span) / 2
