"""Another message for the agent, which a template yields in place of its score."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Turn:
    """Another message for the agent. In `reply = yield Turn(…)`, `reply` is the agent's next answer.

    Attributes:
        prompt: The message, in any form that a first prompt may have.
        fresh: Whether a model starts a new conversation, with none of its history or shell state.
        timeout_seconds: A time limit for this turn alone, in place of the agent's. Such a turn runs even if
            the agent has used up its own time, or has raised.

    Raises:
        ValueError: `timeout_seconds` is not a positive, finite number.
    """

    prompt: Any
    _: KW_ONLY
    fresh: bool = False
    timeout_seconds: float | None = None

    def __post_init__(self) -> None:
        seconds = self.timeout_seconds
        is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
        if seconds is not None and not (is_number and 0 < seconds < math.inf):
            raise ValueError(f"a Turn's timeout_seconds must be a positive number or None, not {seconds!r}")
