"""Two jobs, task by task."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from hud.eval.analysis.comparison import Comparison, Difference
from hud.eval.analysis.summary import mean_as_data
from hud.eval.store.figures import as_runs
from hud.eval.store.results import Result, parse
from hud.eval.viewer import grid
from hud.eval.viewer.ledger import Ledger

_MOST_CELLS = 16


@dataclass(frozen=True)
class Pairing:
    """Two jobs paired by task. `slugs` lists the tasks by what became of them, such as `better`."""

    a: Ledger
    b: Ledger
    figures: dict[str, Any]
    slugs: dict[str, list[str]]
    changes: dict[str, float]
    results: tuple[dict[str, list[Result]], ...]

    def row(self, slug: str) -> dict[str, Any]:
        a, b = (_side(results.get(slug)) for results in self.results)
        return {"slug": slug, "change": self.changes.get(slug), "a": a, "b": b}


def pair(a: Ledger, b: Ledger, unlike: set[str]) -> Pairing:
    """Pair two jobs' tasks by slug. `unlike` are the slugs whose arguments differ."""
    comparison, results = Comparison.of(as_runs(a.results), as_runs(b.results)), (_by_slug(a), _by_slug(b))
    changes = {move.slug: move.change for move in comparison.moved}
    shared = [slug for slug in results[0] if slug in results[1]]
    unpaired = {*changes, *comparison.ungraded}
    same = [slug for slug in shared if slug not in unpaired]
    slugs = {
        "better": [slug for slug, change in changes.items() if change > 0],
        "worse": [slug for slug, change in changes.items() if change < 0],
        "same": same,
        "ungraded": comparison.ungraded,
        "only_in_a": comparison.only_in_a,
        "only_in_b": comparison.only_in_b,
        "all": [*changes, *comparison.ungraded, *same, *comparison.only_in_a, *comparison.only_in_b],
    }
    figures = {
        "means": [mean_as_data(comparison.a), mean_as_data(comparison.b)],
        "difference": _difference(comparison.difference),
        "difference_errors_as_zero": _difference(comparison.difference_errors_as_zero),
        "counts": {kind: len(members) for kind, members in slugs.items()},
        "other_arguments": len(unlike.intersection(shared)),
    }
    return Pairing(a, b, figures, slugs, changes | dict.fromkeys(same, 0.0), results)


def with_other_arguments(a: sqlite3.Connection, b: sqlite3.Connection) -> set[str]:
    in_a, in_b = (
        {
            row["slug"]: row.get("args") or {}
            for (text,) in db.execute("SELECT row FROM tasks")
            for row in [parse(text)]
        }
        for db in (a, b)
    )
    return {slug for slug, args in in_b.items() if in_a.get(slug, args) != args}


def _by_slug(ledger: Ledger) -> dict[str, list[Result]]:
    results = defaultdict(list)
    for result in ledger.results:
        results[result.slug].append(result)
    return dict(results)


def _side(results: list[Result] | None) -> dict[str, Any] | None:
    if results is None:
        return None
    return {
        **grid.short_mean([it.reward for it in results]),
        "taken_over": sum(it.taken_over and it.reward is not None for it in results),
        "after_agent": grid.count_after_agent(results),
        "cells": [grid.cell(it, False) for it in results[:_MOST_CELLS]],
    }


def _difference(difference: Difference | None) -> dict[str, Any] | None:
    return {**vars(difference), "is_clear": difference.is_clear} if difference else None
