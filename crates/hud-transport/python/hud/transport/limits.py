"""A server's limits."""

import math
import os
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Times are in seconds. The variable `HUD_<NAME>` sets each; see docs/internals/control-channel.md."""

    first_frame_timeout: float = 10.0
    max_json_depth: int = 128
    max_connections: int = 32_768
    max_pending_bytes: int = 128 * 1024 * 1024
    max_parked_sessions: int = 16_384
    parked_timeout: float = 3600.0
    teardown_timeout: float = 30.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise ValueError(f"{name} (HUD_{name.upper()}) must be a positive number, not {value!r}")

    @classmethod
    def from_environment(cls) -> Self:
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
    """`HUD_RELAY=copy` selects the portable relay on Linux too."""
    mode = os.environ.get("HUD_RELAY") or "splice"
    if mode not in ("splice", "copy"):
        raise ValueError(f"HUD_RELAY must be 'splice' or 'copy', not {mode!r}")
    return mode == "splice"
