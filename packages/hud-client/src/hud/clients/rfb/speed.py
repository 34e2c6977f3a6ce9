"""Whether a link is fast enough for raw pixels. Its address can't say, since a loopback may lead far away."""

import time
from collections import deque
from collections.abc import Awaitable, Callable

# Each is tried only if the one before was quick, so a slow link is given little.
_TRIAL_BYTES = (32 * 1024, 128 * 1024, 512 * 1024)
_NEAR_SECONDS = 0.01
_FAST_BYTES_A_SECOND = 40e6
_SLOW_BYTES_A_SECOND = 12e6
_LONGEST_PAUSE_SECONDS = 64
_TRANSFERS_KEPT = 3


class Speed:
    """A link is slow until a trial shows otherwise. A busy machine fails trials, so they are repeated."""

    def __init__(self) -> None:
        self.is_fast = False
        self._next_trial, self._pause = 0.0, 1.0
        self._rates: deque[float] = deque(maxlen=_TRANSFERS_KEPT)

    async def measure(self, round_trip: float, fetch_raw: Callable[[int], Awaitable[None]]) -> None:
        """Hold a trial, if one is due. `fetch_raw` has about that many bytes sent."""
        if self.is_fast or round_trip >= _NEAR_SECONDS or time.monotonic() < self._next_trial:
            return
        self._put_off_trials()
        for size in _TRIAL_BYTES:
            began = time.monotonic()
            await fetch_raw(size)
            if time.monotonic() - began > _NEAR_SECONDS + size / _FAST_BYTES_A_SECOND:
                return
        self.is_fast = True
        self._rates.clear()

    def note(self, size: int, seconds: float) -> None:
        """Take account of an update. Only the best of a few counts, as a busy machine slows the others."""
        if self.is_fast and size >= _TRIAL_BYTES[-1]:
            self._rates.append(size / seconds)
            if len(self._rates) == _TRANSFERS_KEPT and max(self._rates) < _SLOW_BYTES_A_SECOND:
                self.is_fast = False
                self._put_off_trials()

    def _put_off_trials(self) -> None:
        self._next_trial = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
