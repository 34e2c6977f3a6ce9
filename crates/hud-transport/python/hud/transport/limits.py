"""A server's limits."""

import math
import os
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A server's limits. The variable `HUD_<NAME>` sets each, and times are in seconds.

    Attributes:
        first_frame_timeout: How long a new connection has to send its first frame.
        max_json_depth: How deeply a request's JSON may nest.
        max_connections: How many connections may be open at once.
        max_pending_bytes: How much all unfinished first frames may hold together.
        max_parked_sessions: How many sessions may wait for their clients to come back.
        parked_timeout: How long such a session waits.
        teardown_timeout: How long a template's clean-up may take.
        max_turns: How many turns one task may give its agent, with the first.

    Raises:
        ValueError: A limit is not a positive, finite number.
    """

    first_frame_timeout: float = 10.0
    max_json_depth: int = 128
    max_connections: int = 32_768
    max_pending_bytes: int = 128 * 1024 * 1024
    max_parked_sessions: int = 16_384
    parked_timeout: float = 3600.0
    teardown_timeout: float = 30.0
    max_turns: int = 1000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise ValueError(f"{name} (HUD_{name.upper()}) must be a positive number, not {value!r}")

    @classmethod
    def from_environment(cls) -> Self:
        """Read the limits from the `HUD_<NAME>` variables. Raise `ValueError` for a bad one."""
        values: dict[str, Any] = {}
        for limit in fields(cls):
            if text := os.environ.get(variable := f"HUD_{limit.name.upper()}"):
                try:
                    values[limit.name] = int(text) if limit.type is int else float(text)
                except ValueError:
                    kind = "a whole number" if limit.type is int else "a number"
                    raise ValueError(f"{variable} must be {kind}, not {text!r}") from None
        return cls(**values)


def may_splice() -> bool:
    """Whether the relay may use Linux's `splice`. `HUD_RELAY=copy` selects the portable relay instead."""
    mode = os.environ.get("HUD_RELAY") or "splice"
    if mode not in ("splice", "copy"):
        raise ValueError(f"HUD_RELAY must be 'splice' or 'copy', not {mode!r}")
    return mode == "splice"
