"""All that the viewer says of a job as a whole, as plain data."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import islice, pairwise
from statistics import median
from typing import Any, cast, get_args

from hud.agents.outcome import Phase
from hud.agents.run import Run
from hud.eval.analysis.causes import keeps_reward
from hud.eval.analysis.spending import Spending
from hud.eval.analysis.summary import Mean, Summary, mean_as_data
from hud.eval.store.results import Result

_BINS = 10
_MOST_CAUSES = 50
_MOST_PARTS = 24
_MOST_COLUMNS = 12
# Past this, a column is an id or free text.
_MOST_VALUES = 100


def figures_of(results: Sequence[Result], others: Sequence[Result]) -> dict[str, Any]:
    """`results` are the final attempts, in the job's order. The `others` were paid for too."""
    summary = Summary.of(as_runs(results))
    stops = Counter(str(it.stop_reason) for it in results if it.stop_reason not in (None, "done"))
    return {
        "mean": mean_as_data(summary),
        "usage": asdict(Spending.of(it.usage for it in (*results, *others))),
        "pass_rates": [{"k": k, **vars(rate)} for k, rate in summary.pass_rates.items()],
        "groups": summary.groups,
        "flat_groups": len(summary.flat_groups),
        "limits": dict(stops.most_common(_MOST_PARTS)),
        "failed_attempts": sum(it.state == "retried" for it in others),
        "histogram": _histogram([it.reward for it in results if it.reward is not None]),
        "breakdowns": list(_breakdowns(summary)),
        **_causes(results),
        "phases": _phases(results),
    }


def as_runs(results: Sequence[Result]) -> Sequence[Run]:
    return cast(Sequence[Run], results)


def _histogram(rewards: Sequence[float]) -> list[dict[str, float]]:
    """A bin takes in its low edge, and only the last its high one."""
    low, high = min(0, min(rewards, default=0)), max(1, max(rewards, default=1))
    inner = [round(low / _BINS * (_BINS - at) + high / _BINS * at, 12) for at in range(1, _BINS)]
    counts = Counter(bisect_right(inner, reward) for reward in rewards)
    edges = enumerate(pairwise([low, *inner, high]))
    return [{"low": start, "high": end, "count": counts[at]} for at, (start, end) in edges]


def _breakdowns(summary: Summary) -> Iterator[dict[str, Any]]:
    if len(summary.by_template) > 1:
        yield _breakdown("template", "template", summary.by_template)
    for name in islice(summary.by_column, _MOST_COLUMNS):
        if 1 < len(parts := summary.by_column[name]) <= _MOST_VALUES:
            yield _breakdown("column", name, parts)
    if summary.by_subscore:
        yield _breakdown("subscore", "subscore", summary.by_subscore)


def _breakdown(kind: str, name: str, parts: Mapping[str, Mean]) -> dict[str, Any]:
    largest = [{"label": label, **mean_as_data(parts[label])} for label in islice(parts, _MOST_PARTS)]
    return {"kind": kind, "name": name, "parts": largest, "more": len(parts) - len(largest)}


def _causes(results: Sequence[Result]) -> dict[str, Any]:
    members = defaultdict(list)
    for result in results:
        for name in result.errors:
            members[name].append(result)
    names = sorted(members, key=lambda it: (keeps_reward(members[it][0].errors[it]), -len(members[it])))
    causes = [_cause(name, members[name]) for name in names[:_MOST_CAUSES]]
    return {"causes": causes, "more_causes": len(names) - len(causes)}


def _cause(name: str, results: Sequence[Result]) -> dict[str, Any]:
    return {
        **{
            key: getattr(results[0].errors[name], key)
            for key in ("phase", "fault", "type", "message", "after_agent")
        },
        "cause": name,
        "runs": len(results),
        "tasks": len({it.slug for it in results}),
        "is_graded": all(it.reward is not None for it in results),
        "example": results[0].id,
    }


def _phases(results: Sequence[Result]) -> list[dict[str, Any]]:
    phases = []
    for phase in get_args(Phase):
        if seconds := [it.timings[phase] for it in results if phase in it.timings]:
            total, longest = math.fsum(seconds), max(seconds)
            phases.append({"phase": phase, "total": total, "median": median(seconds), "longest": longest})
    return phases
