"""What a sandbox held when a turn began, and saved files as they would be after another such start.

A grader may remember when its setup wrote a file. A setup that is run again does that at another time.
"""

import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hud.sandbox.saving.tree import Entry

_STEP_NANOSECONDS = 1000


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

    def adapted(self, entries: Sequence[Entry], earlier: Mapping[str, Any]) -> list[Entry]:
        """Leave out the files that only the setup wrote, and put the agent's times after this start."""
        own = {path: self.entries[path]["time"] for path in earlier["times"].keys() & self.entries.keys()}
        in_turn = sorted({it["time"] for it in entries if earlier["began"] <= it["time"] <= earlier["saved"]})
        times = {it: self.time + rank * _STEP_NANOSECONDS for rank, it in enumerate(in_turn, 1)}
        times |= {earlier["times"][path]: time for path, time in sorted(own.items())}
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
        return adapted
