"""The tree of branches that a rollout is in. Each snapshot's branches may be in another job."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hud.eval.store.errors import StoreError
from hud.eval.store.results import parse, read_results
from hud.eval.viewer import grid
from hud.eval.viewer.job import Moment, ViewedJob
from hud.eval.viewer.library import Library

_MOST_CELLS = 2000


@dataclass
class _Fork:
    """One snapshot's branches, as cells by their trace ids, and their `parent` as each has stored it."""

    parent: dict[str, Any]
    cells: dict[str, dict[str, Any]]


def family_of(library: Library, trace_id: str) -> dict[str, Any]:
    """Give the first rollout of the tree, if it is stored, and a line for each snapshot, depth first."""
    forks, jobs = dict[str, _Fork](), dict[str, ViewedJob]()
    for job in library.jobs():
        with suppress(StoreError, OSError), job.now() as now:
            jobs[now.overview.id] = job
            for parent, trace, cell in _branches(job, now):
                fork = forks.setdefault(parent["snapshot_id"], _Fork(parent, {}))
                # One that was refused has inherited no steps.
                fork.parent, fork.cells[trace] = max(fork.parent, parent, key=lambda it: it["steps"]), cell
    below, above = defaultdict[str, list[_Fork]](list), dict[str, _Fork]()
    for fork in sorted(forks.values(), key=lambda it: it.parent["steps"]):
        below[fork.parent["trace_id"]].append(fork)
        above |= dict.fromkeys(fork.cells, fork)
    while fork_above := above.pop(trace_id, None):
        trace_id = fork_above.parent["trace_id"]
    if not below[trace_id]:
        return {"root": None, "lines": [], "is_cut": False}
    root = _cell_of(jobs.get(below[trace_id][0].parent["job_id"]), trace_id)
    lines, room, waiting = [], _MOST_CELLS, [(0, root, it) for it in reversed(below.pop(trace_id))]
    while waiting and room > 0:
        depth, source, fork = waiting.pop()
        cells = list(fork.cells.values())[:room]
        room -= len(fork.cells)
        lines.append({"depth": depth, "of": source, "steps": fork.parent["steps"], "cells": cells})
        waiting += reversed(
            [(depth + 1, it, one) for id, it in fork.cells.items() for one in below.pop(id, ())]
        )
    return {"root": root, "lines": lines, "is_cut": bool(waiting) or room < 0}


def _branches(job: ViewedJob, now: Moment) -> Iterator[tuple[dict[str, Any], str, dict[str, Any]]]:
    executions = "SELECT id FROM executions WHERE json_extract(settings, '$.replays.snapshot') IS NOT NULL"
    if not now.db.execute(executions).fetchone():
        return
    where = f"state IN ('final', 'running') AND execution IN ({executions})"
    outcomes = dict(now.db.execute(f"SELECT id, outcome FROM attempts WHERE {where}"))
    for result in sorted(read_results(now.db, where), key=lambda it: it.slot):
        if parent := (outcome := parse(outcomes[result.id])).get("parent"):
            yield parent, outcome["trace_id"], {"job": job.key, **grid.cell(result, now.is_running)}


def _cell_of(job: ViewedJob | None, trace_id: str) -> dict[str, Any] | None:
    if job:
        with suppress(StoreError, OSError), job.now() as now:
            for result in read_results(now.db, "json_extract(outcome, '$.trace_id') = ?", trace_id):
                return {"job": job.key, **grid.cell(result, now.is_running)}
    return None
