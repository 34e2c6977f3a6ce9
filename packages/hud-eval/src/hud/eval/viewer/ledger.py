"""Every attempt of one job in memory, for the questions that no index answers."""

import json
import sqlite3
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from hud.eval.store.figures import figures_of
from hud.eval.store.results import Result, read_results

# A teardown may add its error to an attempt that is already saved.
_UNSETTLED = 256


@dataclass(frozen=True)
class Ledger:
    """A job's attempts by id, with the results and figures that follow from them."""

    attempts: dict[int, Result] = field(default_factory=dict)
    # The last few orders of the grid that were asked for.
    selections: dict[object, Any] = field(default_factory=dict)

    def caught_up(self, db: sqlite3.Connection) -> Self:
        """Return a ledger that is up to date, reading only what may have changed.

        It is this one if none has.
        """
        running = [it.id for it in self.attempts.values() if it.state == "running"]
        newer = read_results(db, "id > ?", max(self.attempts, default=0) - _UNSETTLED)
        known = read_results(db, "id IN (SELECT value FROM json_each(?))", json.dumps(running))
        news = {it.id: it for rows in (newer, known) for it in rows if it != self.attempts.get(it.id)}
        if not news:
            return self
        # A resumed job replaces results.
        slots = {it.slot for it in news.values() if it.state == "final"}
        replaced = {
            it.id: replace(it, state="retried", reward=None)
            for it in self.attempts.values()
            if it.state == "final" and it.slot in slots
        }
        return type(self)(self.attempts | replaced | news)

    @cached_property
    def results(self) -> list[Result]:
        return sorted((it for it in self.attempts.values() if it.state == "final"), key=lambda it: it.slot)

    @cached_property
    def figures(self) -> dict[str, Any]:
        return figures_of(self.results, [it for it in self.attempts.values() if it.state != "final"])
