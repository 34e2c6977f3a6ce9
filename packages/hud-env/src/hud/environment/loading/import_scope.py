"""Keeping the modules that lie beside one source apart from those of other sources."""

import builtins
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, ClassVar


class ImportScope:
    """A private set of the modules in some folders. While it is entered, the caller's copies are hidden.

    Afterwards they stay in `sys.modules`, for pickle and pydantic to find, until another scope is entered.
    """

    _latest: ClassVar["ImportScope | None"] = None

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        entries = (entry for folder in folders for entry in os.listdir(folder))
        self.names = {entry.removesuffix(".py") for entry in entries} - {"__main__", "hud"}
        self._own: dict[str, ModuleType] = {}
        self._callers: dict[str, ModuleType] = {}
        self._is_entered = False

    @contextmanager
    def entered(self) -> Iterator[None]:
        if self._is_entered:
            yield
            return
        if ImportScope._latest:
            ImportScope._latest.withdraw()
        ImportScope._latest, self._is_entered = self, True
        for folder in self._folders:
            if folder in sys.path:
                sys.path.remove(folder)
            sys.path.insert(0, folder)
        self._callers = self._imported()
        for name in self._callers:
            del sys.modules[name]
        sys.modules.update(self._own)
        try:
            yield
        finally:
            self._own |= self._imported()
            sys.modules.update(self._callers)
            self._is_entered = False

    def adopt(self, name: str, module: ModuleType) -> None:
        """Register a module as this scope's own."""
        sys.modules[name] = self._own[name] = module

    def builtins_for_late_imports(self) -> dict[str, Any]:
        """Return builtins whose `import` re-enters this scope, for a function that imports a sibling."""

        def import_in_scope(name: str, *context: Any, **options: Any) -> ModuleType:
            if name and name.partition(".")[0] not in self.names:
                return builtins.__import__(name, *context, **options)
            with self.entered():
                return builtins.__import__(name, *context, **options)

        return vars(builtins) | {"__import__": import_in_scope}

    def withdraw(self) -> None:
        """Take this scope's modules out of `sys.modules`."""
        if self._is_entered:  # One source is loading another.
            self._own |= self._imported()
        for name, module in self._own.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]

    def _imported(self) -> dict[str, ModuleType]:
        """The imported modules and packages that lie directly in the folders."""
        found = {
            name: module for name in self.names if self._holds(module := sys.modules.get(name)) and module
        }
        if packages := tuple(f"{name}." for name, module in found.items() if hasattr(module, "__path__")):
            found |= {
                name: module for name, module in sys.modules.copy().items() if name.startswith(packages)
            }
        return found

    def _holds(self, module: ModuleType | None) -> bool:
        attributes: Mapping[str, Any] = getattr(module, "__dict__", {})
        for location in filter(None, [*attributes.get("__path__", ()), attributes.get("__file__")]):
            folder = location.rpartition(os.sep)[0]
            if folder in self._folders or os.path.realpath(folder) in self._folders:
                return True
        return False
