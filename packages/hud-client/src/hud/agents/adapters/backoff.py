"""Retries, with pauses that every rollout of one model shares."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar
from weakref import WeakValueDictionary

from hud.agents.loop.failures import TransientError
from hud.protocol.errors import InfrastructureError

logger = logging.getLogger("hud.agents")

T = TypeVar("T")

_FIRST_SECONDS = 0.5
_LONGEST_SECONDS = 60
# A provider that asks for more has run out of an hour's or a day's quota.
_LONGEST_ASKED_SECONDS = 900


class Backoff:
    """The pause that all requests to one model share.

    A rate limit pauses every request. So does an outage, which is when two different requests fail in a row.
    A failure that one conversation causes holds up no other.
    """

    def __init__(self) -> None:
        self._resumes_at = 0.0
        self._spread = 0.0
        self._last_to_fail: object = None

    @classmethod
    def of(cls, address: str, model: str) -> "Backoff":
        """Return the backoff that all agents of this process share for this model."""
        return _in_use.setdefault((address, model), cls())

    async def retry(
        self,
        request: Callable[[], Awaitable[T]],
        max_retries: int,
        off_the_clock: Callable[[], AbstractContextManager[object]],
        on_failure: Callable[[str], None],
    ) -> T:
        """Call `request` until it succeeds, or raise `InfrastructureError` after `max_retries` retries.

        `off_the_clock` surrounds waits and retries, so that an outage can't use up the agent's time.
        """
        caller, own_time, failures = object(), 0.0, 0
        while True:
            while (pause := self._pause(own_time)) > 0:
                with off_the_clock():
                    await asyncio.sleep(pause)
            try:
                # The attempt that failed has been charged, and a slow failure must not be charged again.
                with off_the_clock() if failures else nullcontext():
                    reply = await request()
            except TransientError as error:
                failures += 1
                if (error.delay or 0) > _LONGEST_ASKED_SECONDS:
                    raise InfrastructureError(
                        f"{error} (it asks for a wait of {error.delay:.0f} s)"
                    ) from error
                delay = self._note(error, caller, failures)
                if failures > max_retries:
                    tries = f" (tried {failures} times)" if failures > 1 else ""
                    raise InfrastructureError(f"{error}{tries}") from error
                logger.info("retrying in %.1f s: %s", delay, error)
                on_failure(str(error))
                own_time = time.monotonic() + delay
            else:
                self._last_to_fail = None
                return reply

    def _pause(self, own_time: float) -> float:
        now = time.monotonic()
        if self._resumes_at <= now:
            return own_time - now
        # Those who wait must not all return at one instant.
        return max(own_time, self._resumes_at + random.uniform(0, self._spread)) - now

    def _note(self, error: TransientError, caller: object, failures: int) -> float:
        growing = min(_FIRST_SECONDS * 2.0 ** min(failures - 1, 20), _LONGEST_SECONDS)
        delay = max(error.delay or 0, growing * random.uniform(0.75, 1))
        if error.is_overloaded or error.delay or self._last_to_fail not in (None, caller):
            shared = error.delay or delay
            self._resumes_at = max(self._resumes_at, time.monotonic() + shared)
            self._spread = min(shared, _LONGEST_SECONDS) / 2
        self._last_to_fail = caller
        return delay


_in_use: WeakValueDictionary[tuple[str, str], Backoff] = WeakValueDictionary()
