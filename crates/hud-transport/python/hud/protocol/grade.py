"""A task's grade, and what counts as a score."""

import math
import numbers
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self

from hud.protocol.errors import KnownFaultError


class InvalidScoreError(KnownFaultError, ValueError):
    """A grader gave something that is not a finite number."""

    fault = "environment"


def to_score(value: object) -> float:
    """Return a bool or finite number as a float. Anything else, even "1", raises `InvalidScoreError`."""
    # The scalars of numpy and torch.
    number = value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value
    if isinstance(number, numbers.Real | Decimal):
        try:
            if math.isfinite(score := float(number)):
                return score
        except (OverflowError, ValueError):
            pass
    raise InvalidScoreError(f"a score must be a finite number or a bool, not {reprlib.repr(value)}")


def score_in(frame: Mapping[str, Any]) -> float:
    """Return a grade's `score`, or raise `InvalidScoreError`."""
    if "score" not in frame:
        raise InvalidScoreError(f"a grade needs the key 'score', which {reprlib.repr(dict(frame))} lacks")
    return to_score(frame["score"])


def next_turn_in(frame: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the turn that a result of `tasks.grade` has in place of a score, if it has one."""
    turn = frame.get("next_turn")
    return turn if "score" not in frame and isinstance(turn, dict) else None


@dataclass
class Grade:
    """The result of grading one run.

    Attributes:
        reward: The score. It is None until there is a grade, and when grading failed.
        done: Whether the grader considers the task over.
        content: The grader's explanation.
        info: Any other data from the grader.
        is_error: Whether grading failed.
        raw: The whole result of `tasks.grade`, with any subscores.
    """

    reward: float | None = None
    done: bool = True
    content: str | None = None
    info: dict[str, Any] = field(default_factory=dict)
    is_error: bool = False
    raw: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read the result of `tasks.grade`. With `isError` set, the reward is None whatever the score.

        Raises:
            ValueError: The score is missing or is not a finite number, and `isError` is not set.
        """
        is_error = bool(data.get("isError"))
        content, info = data.get("content"), data.get("info")
        return cls(
            reward=None if is_error else score_in(data),
            done=bool(data.get("done", True)),
            content=content if content is None else str(content),
            info=info if isinstance(info, dict) else {},
            is_error=is_error,
            raw=dict(data),
        )

    @classmethod
    def ungraded(cls) -> Self:
        """Return the grade of a run that could not be graded."""
        return cls(content="not graded", is_error=True)
