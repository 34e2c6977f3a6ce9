"""The queue of slots, which gives up on a batch whose rollouts all fail in the same way."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from hud.agents.run import Run
from hud.eval.scheduling.readiness import Standing
from hud.protocol.task import Task

_FAILURES_TO_SUSPECT = 5
_PROBES = 7
# A source that can't be looked into can't be probed, so it gets longer.
_FAILURES_TO_STOP_A_STREAM = 64


class _HasTask(Protocol):
    @property
    def task(self) -> Task: ...


S = TypeVar("S", bound=_HasTask)


class SlotQueue(Generic[S]):
    """The slots that wait to run. Those that are ready go in order, unless the first results all fail alike.

    That may be only a broken task or template at the head, or failures outrunning slow successes. So
    probes from all along the queue go next, and the rest wait. Any other result sets them going for good.
    """

    is_open = False  # whether slots may yet be added

    def __init__(self, slots: Iterable[S], *, may_stop: bool, has_worked: bool = False) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._waiting = deque(slots)
        self._may_stop = may_stop
        self._has_worked = has_worked
        self._probes: deque[S] | None = None
        self._first: Run | None = None
        self._failures = 0

    @property
    def has_more(self) -> bool:
        return bool(self._waiting or self._probes or self.is_open)

    def take(self, standing_of: Callable[[Task], Standing]) -> S | None:
        """Give the first slot that is ready, or None when none may start for now."""
        if self._probes:
            return self._probes.popleft()
        passed = None
        for position, slot in enumerate(() if self._is_held else self._waiting):
            if slot.task is passed:
                continue
            if (standing := standing_of(passed := slot.task)) is Standing.READY:
                del self._waiting[position]
                return slot
            if standing is Standing.TOO_FAR_AHEAD:
                break
        return None

    def note(self, run: Run) -> None:
        if not self._may_stop:
            return
        self._first = self._first or run
        self._failures += 1
        cause = _cause_of(run)
        # What a job that has graded runs still owes may well be just its broken tasks.
        if cause is None or cause != _cause_of(self._first) or (self._has_worked and "environment" in cause):
            self._may_stop, self._first = False, None
        else:
            self._suspect()

    def stop_reason(self) -> str | None:
        """Why slots are left, once nothing runs and none may start."""
        if not (self.has_more and self._is_held and self._first):
            return None
        return f"all {self._failures} rollouts failed in the same way: {self._first.error}"

    @property
    def _is_held(self) -> bool:
        return self._may_stop and self._probes is not None

    def _suspect(self) -> None:
        if self._failures == _FAILURES_TO_SUSPECT:
            waiting = list(self._waiting)
            chosen = _spread(waiting)
            self._probes = deque(waiting[position] for position in sorted(chosen))
            self._waiting = deque(slot for position, slot in enumerate(waiting) if position not in chosen)


class OpenSlotQueue(SlotQueue[S]):
    """A queue that is filled while it is served."""

    def __init__(self, *, may_stop: bool) -> None:
        super().__init__((), may_stop=may_stop)
        self.is_open = True
        self._emptied = asyncio.Event()

    def add(self, slots: Iterable[S]) -> None:
        self._waiting.extend(slots)
        self.on_change()

    def close(self) -> None:
        self.is_open = False
        self.on_change()

    def take(self, standing_of: Callable[[Task], Standing]) -> S | None:
        slot = super().take(standing_of)
        if not self._waiting:
            self._emptied.set()
        return slot

    async def until_empty(self) -> None:
        while self._waiting:
            self._emptied.clear()
            await self._emptied.wait()

    def _suspect(self) -> None:
        if self._failures == _FAILURES_TO_STOP_A_STREAM:
            self._probes = deque()


def _cause_of(run: Run) -> tuple[str, ...] | None:
    """Without the message, which often has an id or a port in it."""
    # An agent that raises with nothing to show, as for want of its key, is graded but has failed.
    has_failed = run.reward is None or (run.reward <= 0 and run.trace.content is None)
    return (run.error.phase, run.error.fault, run.error.type) if run.error and has_failed else None


def _spread(slots: Sequence[_HasTask]) -> set[int]:
    """Evenly spaced positions that include both ends, and the last of each template."""
    last_of_template = {(slot.task.env, slot.task.id): position for position, slot in enumerate(slots)}
    even = (step * (len(slots) - 1) // (_PROBES - 1) for step in range(_PROBES))
    return {*even, *last_of_template.values()} if slots else set()
