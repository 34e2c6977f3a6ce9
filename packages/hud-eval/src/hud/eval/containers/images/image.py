"""An image that a backend can run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Image:
    """An image that a backend has, with Docker's `config` for it.

    Run it by `id`, which stays the same through a batch even if `name` is moved. For a snapshot's,
    `repositories` are the folders in which git's index has changed.
    """

    name: str
    id: str
    config: Mapping[str, Any] = field(repr=False, compare=False)
    architecture: str = field(default="", repr=False, compare=False)
    repositories: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    @property
    def labels(self) -> Mapping[str, str]:
        return self.config.get("Labels") or {}

    @property
    def argv(self) -> list[str]:
        """Its entrypoint and command."""
        return [*(self.config.get("Entrypoint") or ()), *(self.config.get("Cmd") or ())]

    @property
    def variables(self) -> dict[str, str]:
        return dict(it.partition("=")[::2] for it in self.config.get("Env") or ())
