"""Providers that other distributions register, for `--runtime` to name."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from inspect import iscoroutinefunction
from pathlib import Path

from hud.protocol.runtime import Provider

GROUP = "hud.runtimes"


@dataclass(frozen=True)
class ProviderRequest:
    """What the command line gives the function that an entry point in the group `hud.runtimes` names.

    Attributes:
        argument: The text after `://` in `--runtime NAME://ARGUMENT`, or None for a bare `--runtime NAME`.
        source: The file or folder that declares the environment, if the command has one.
    """

    argument: str | None = None
    source: Path | None = None


def registered_names() -> list[str]:
    """The names that installed distributions have registered."""
    return sorted(entry_points(group=GROUP).names)


def load_factory(name: str) -> Callable[[ProviderRequest], Provider]:
    """Import the function that is registered under this name.

    Raises:
        ValueError: Distributions have registered different functions under it, or it is asynchronous.
    """
    found = {entry.value: entry for entry in entry_points(group=GROUP, name=name)}
    if len(found) > 1:
        raise ValueError(f"it is registered as both {' and '.join(sorted(found))}; uninstall one")
    factory: Callable[[ProviderRequest], Provider] = found.popitem()[1].load()
    if iscoroutinefunction(factory):
        raise ValueError("its function is never awaited, so define it without `async`")
    return factory
