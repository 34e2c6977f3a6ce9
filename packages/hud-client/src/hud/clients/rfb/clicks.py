"""The gaps that must follow a click, so that a program gets it as it was made."""

import time

# X stamps events in milliseconds, and Chromium takes two clicks with one stamp for the same click.
_STAMP_SECONDS = 0.002
_QUEUED_GAP_SECONDS = 0.03
# A window manager holds a click back while it moves the focus, and nothing says when it has let go.
# Until then keys overtake the click, and a move of the pointer takes the release along.
_HELD_SECONDS = 0.1


class Clicks:
    """Counts the presses of a button that were sent to a server, and those known to have arrived."""

    def __init__(self) -> None:
        self.sent = 0
        self._arrived = 0
        self._arrived_at = -float("inf")
        self._waited_out = 0

    @property
    def have_arrived(self) -> bool:
        return self._arrived == self.sent

    def note_arrival(self, count: int) -> None:
        """Record that the server has handled the first `count`."""
        if count > self._arrived:
            self._arrived, self._arrived_at = count, time.monotonic()

    def begin(self) -> float:
        """Count another, and give the seconds to leave before it."""
        seconds = self._rest_of(_STAMP_SECONDS) if self.have_arrived else _QUEUED_GAP_SECONDS
        self.sent += 1
        return seconds

    def wait_out(self) -> float:
        """Give the seconds to leave before other input. Only the first input after a click needs any."""
        if self._waited_out == self.sent:
            return 0
        self._waited_out = self.sent
        return self._rest_of(_HELD_SECONDS) if self.have_arrived else _HELD_SECONDS

    def _rest_of(self, seconds: float) -> float:
        return max(0, self._arrived_at + seconds - time.monotonic())
