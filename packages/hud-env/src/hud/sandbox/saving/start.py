"""What a sandbox held when a turn began, and saved files as they would be after another such start.

A grader may remember when its setup wrote a file. A setup that is run again does that at another time.
"""

import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hud.sandbox.saving.tree import Entry

_STEP_NANOSECONDS = 1000
_SECOND = 10**9
# Each of these must be waited out.
_MOST_NEW_SECONDS = 3


@dataclass(frozen=True)
class Start:
    """The entries of one tree by their paths, and the time in nanoseconds just after they were read."""

    entries: Mapping[str, Entry]
    time: int

    def describe(self, later: Sequence[Entry], now: int) -> dict[str, Any]:
        """Give what `adapted` needs to know of it, beside the entries that are saved now."""
        return {
            "began": self.time,
            "saved": now,
            "times": {path: it["time"] for path, it in self.entries.items()},
            "untouched": [it["path"] for it in later if it == self.entries.get(it["path"])],
        }

    def adapted(self, entries: Sequence[Entry], earlier: Mapping[str, Any]) -> tuple[list[Entry], int]:
        """Leave out the files that only the setup wrote, and put the agent's times after this start.

        With the entries comes the latest of those times, which may be yet to come.
        """
        own = {path: self.entries[path]["time"] for path in earlier["times"].keys() & self.entries.keys()}
        in_turn = sorted({it["time"] for it in entries if earlier["began"] <= it["time"] <= earlier["saved"]})
        by_setup = (it for it in earlier["times"].values() if it <= earlier["began"])
        times = self._moved(in_turn, max(by_setup, default=earlier["began"]))
        latest = max(times.values(), default=self.time)
        of_setup = {earlier["times"][path]: time for path, time in sorted(own.items())}
        # A copy that has been through tar has its original's time in whole seconds.
        times |= {old - old % _SECOND: new - new % _SECOND for old, new in of_setup.items()} | of_setup
        linked = {
            path
            for it in entries
            if stat.S_ISREG(it["mode"]) and "target" in it
            for path in (it["path"], it["target"])
        }
        skipped = (set(earlier["untouched"]) & own.keys()) - linked
        adapted = []
        for entry in entries:
            path, time = entry["path"], entry["time"]
            if path not in skipped or "names" in entry:
                is_setups = path in own and time == earlier["times"][path]
                adapted.append(entry | {"time": own[path] if is_setups else times.get(time, time)})
        return adapted, latest

    def _moved(self, times: Sequence[int], previous: int) -> dict[int, int]:
        """Keep their order, in whole seconds too, since those are all that Python's bytecode goes by."""
        moved, now = {}, self.time
        last_second = now // _SECOND + _MOST_NEW_SECONDS
        for time in times:
            is_next = time // _SECOND > previous // _SECOND and now // _SECOND < last_second
            now = moved[time] = (now // _SECOND + 1) * _SECOND if is_next else now + _STEP_NANOSECONDS
            previous = time
        return moved
