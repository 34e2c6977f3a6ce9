"""Which imports a fork server may do once for all its children, with no child able to tell."""

import builtins
import importlib
import os
import random
import site
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

# What preloaded modules did, which each child must keep or redo.
variables_set: set[str] = set()
_unseeded: list[random.Random] = []


class ImportRecorder:
    """Watches a source being imported, and notes the libraries that the author's modules ask for."""

    def __init__(self, source: Path) -> None:
        self._folder = source if source.is_dir() else source.parent
        self._wanted: dict[str, None] = {}
        self._users_of_hud: set[str] = set()
        self._is_configured = False

    def __enter__(self) -> Self:
        self._import = builtins.__import__
        self._settings = self._current_settings()
        self._loaded = set(sys.modules)
        builtins.__import__ = self._watch
        return self

    def __exit__(self, *exception: object) -> None:
        if builtins.__import__ == self._watch:
            builtins.__import__ = self._import
        if not self._is_configured and self._current_settings() == self._settings:
            # Our lazy names use `import_module`, which `_watch` never sees.
            ours = (name for name in sys.modules if name.startswith("hud.") and name not in self._loaded)
            self._wanted |= dict.fromkeys(ours)
        self._is_configured = True

    def worth_preloading(self) -> list[str]:
        """An installed package that is the author's own, or that uses this SDK, is left out."""
        own = self._users_of_hud | _installed_by_path()
        return [name for name in self._wanted if name.partition(".")[0] not in own]

    def _watch(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        importer = globals or {}
        package = str(importer.get("__name__")).partition(".")[0]
        if name.partition(".")[0] == "hud" and not level and package != "hud":
            self._users_of_hud.add(package)
        if (
            self._is_configured
            or level
            or package == "hud"
            or _is_library(importer.get("__file__"))
            or not importer
        ):
            return self._import(name, globals, locals, fromlist or (), level)
        # A library may read its settings on import, so one that follows a change must be imported after it.
        self._is_configured = self._current_settings() != self._settings
        module = self._import(name, globals, locals, fromlist or (), level)
        for candidate in (name, *(f"{name}.{member}" for member in fromlist or ())):
            is_ours = candidate.startswith("hud.")
            file = getattr(sys.modules.get(candidate), "__file__", None)
            if not self._is_configured and file and (is_ours or _is_library(file)):
                self._wanted[candidate] = None
                self._settings = self._current_settings()
        return module

    def _current_settings(self) -> object:
        path = {entry for entry in sys.path if not self._folder.is_relative_to(entry)}
        return dict(os.environ), path, Path.cwd()


def import_if_fork_safe(name: str) -> bool:
    """Import, and say whether children could now share nothing but memory that is copied on write."""
    descriptors, variables, seed = os.listdir("/proc/self/fd"), set(os.environ), random.Random.seed

    def note_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None:
            _unseeded.append(generator)
        elif generator in _unseeded:
            _unseeded.remove(generator)
        seed(generator, a, version)

    random.Random.seed = note_seed  # type: ignore[method-assign, assignment]
    try:
        importlib.import_module(name)
    except BaseException:
        return False
    finally:
        random.Random.seed = seed  # type: ignore[method-assign]
    variables_set.update(set(os.environ) - variables)
    # Some libraries, numpy's among them, stop their threads for a fork and start them again when needed.
    if (trial := os.fork()) == 0:
        os._exit(0)
    os.waitpid(trial, 0)
    # A descriptor is a file, a socket or a GPU that every child would share.
    return len(os.listdir("/proc/self/task")) == 1 and os.listdir("/proc/self/fd") == descriptors


def reseed() -> None:
    """Give a child the fresh randomness that importing these libraries would have. `random` does its own."""
    for generator in _unseeded:
        generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


@cache
def _site_folders() -> tuple[str, ...]:
    return (*site.getsitepackages(), site.getusersitepackages())


def _is_library(file: object) -> bool:
    folders = (*_site_folders(), _standard_library())
    return isinstance(file, str) and file.startswith(tuple(folder + os.sep for folder in folders))


@cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


def _installed_by_path() -> set[str]:
    """The top-level names of what was installed from a folder, a file or a repository, not an index."""
    names = set()
    for folder in _site_folders():
        for marker in Path(folder).glob("*.dist-info/direct_url.json"):
            if (record := marker.with_name("RECORD")).is_file():
                files = (line.partition(",")[0] for line in record.read_text().splitlines())
                names |= {file.partition("/")[0].partition(".")[0] for file in files}
    return names - {"hud"}
