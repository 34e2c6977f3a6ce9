"""Checks of the arguments that several public functions take."""

import inspect
import math

from hud.protocol.runtime import Runtime


def check_provider(provider: object) -> None:
    if not callable(provider) or inspect.isclass(provider):
        raise TypeError(f"runtime= takes a provider, such as SubprocessRuntime('env.py'), not {provider!r}")


def check_place(place: object) -> None:
    if not isinstance(place, Runtime):
        raise TypeError(f"a provider must yield a Runtime, not {place!r}")


def check_count(name: str, count: object, least: int = 1) -> None:
    if isinstance(count, bool) or not isinstance(count, int) or count < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {count!r}")


def check_seconds(name: str, seconds: object) -> None:
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if seconds is not None and not (is_number and 0 < seconds < math.inf):  # type: ignore[operator]
        raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
