"""The folder in which a provider's workspaces keep frozen seeds. docs/internals/seeds.md describes it."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from hud._process.folder import TempDir, temp_dir
from hud.sandbox.bubblewrap import may_mount

# An environment whose host has died gets 3 s to stop, and may read its files meanwhile.
_LINGER_SECONDS = 4

# What a workspace calls to find the folder. A provider sets it for the environments that it starts.
find_seed_store: ContextVar[Callable[[], Path | None]] = ContextVar("hud_seed_store")


class SeedStore:
    """The folder's owner. It may be entered many times, and the last exit removes the folder."""

    def __init__(self) -> None:
        self._folder: TempDir | None = None
        self._entries = 0

    async def __aenter__(self) -> Self:
        self._entries += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._entries -= 1
        if not self._entries and (folder := self._folder):
            self._folder = None
            await folder.__aexit__()

    def folder(self) -> Path | None:
        """Give the folder, which the first call makes, or None if seeds must be copied."""
        if self._entries and not self._folder and may_mount():
            with suppress(OSError):
                self._folder = temp_dir("hud-seeds-", linger=_LINGER_SECONDS)
        return self._folder.path if self._folder else None
