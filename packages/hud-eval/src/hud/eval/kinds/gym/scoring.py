"""From what a gym's evaluations return to one grade."""

import math
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from hud.protocol.grade import InvalidScoreError, to_score

_READ = ("score", "reward", "content", "info", "subscores", "done", "isError", "is_error")


def grade_of(results: Sequence[tuple[str, object]]) -> dict[str, Any]:
    """Make a grade from each function's name and result. Several give their mean, and are subscores."""
    grades = [_grade(name, result) for name, result in results]
    if len(grades) == 1:
        return grades[0]
    counts, seen, parts = Counter(name for name, _ in results), Counter[str](), []
    for (name, _), grade in zip(results, grades, strict=True):
        seen[name] += 1
        parts.append(_subscore(f"{name}-{seen[name]}" if counts[name] > 1 else name, grade, 1 / len(grades)))
    return {"score": math.fsum(grade["score"] for grade in grades) / len(grades), "subscores": parts}


def _grade(name: str, result: object) -> dict[str, Any]:
    fields = result if isinstance(result, Mapping) else {"score": result}
    if fields.get("isError") or fields.get("is_error"):
        raise InvalidScoreError(f"{name} reported an error: {fields.get('content') or 'it gave no reason'}")
    try:
        scores = {to_score(fields[key]) for key in ("score", "reward") if key in fields}
    except InvalidScoreError:
        scores = set()
    if len(scores) != 1:
        raise InvalidScoreError(
            f"{name} returned {reprlib.repr(result)}; an evaluation returns a finite number, a bool, "
            "or a dict with one of those as its 'score' (or 'reward')"
        )
    grade = {key: fields[key] for key in ("content", "subscores", "done") if fields.get(key) is not None}
    info = {key: value for key, value in fields.items() if key not in _READ}
    if (given := fields.get("info")) is not None:
        info |= given if isinstance(given, Mapping) else {"info": given}
    return {"score": scores.pop(), **grade} | ({"info": info} if info else {})


def _subscore(name: str, grade: Mapping[str, Any], weight: float) -> dict[str, Any]:
    value = min(max(grade["score"], 0.0), 1.0)
    info = dict(grade.get("info", {}))
    if value != grade["score"]:  # A subscore lies between 0 and 1, but the mean is of the real ones.
        info["score"] = grade["score"]
    if "content" in grade:
        info["content"] = grade["content"]
    return {
        "name": name,
        "value": value,
        "weight": weight,
        "children": grade.get("subscores"),
        "info": info or None,
    }
