"""Keeping the code that grades as it was before the agent started.

The package's own files are read at once, and imported from memory ever after. The libraries that it names
are imported when the setup ends. What those import later must be older than the agent's turn.
"""
# pathlib is slow to import.
# ruff: noqa: PTH100, PTH101, PTH103, PTH116, PTH118, PTH120, PTH123

from __future__ import annotations

import ast
import importlib
import importlib.util
import opcode
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import FrameType

PACKAGE = "hud_controller"

_SUFFIXES = (".py", ".pyc", ".so")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Sources:
    """The package's modules: for each name, its path and text."""

    def __init__(self) -> None:
        self.modules: dict[str, tuple[str, bytes]] = {}

    def read_installed(self) -> bool:
        spec = importlib.util.find_spec(PACKAGE)
        if spec is None:
            return False
        for root in spec.submodule_search_locations or ():
            for folder, _, names in os.walk(root, followlinks=True):
                for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
                    self._read(os.path.join(PACKAGE, os.path.relpath(path, root)), path)
        if spec.origin and spec.origin.endswith(f"{PACKAGE}.py"):
            self._read(f"{PACKAGE}.py", spec.origin)
        # An empty folder of that name would pass for a package.
        return bool(self.modules or spec.origin)

    def take(self, files: dict[str, bytes], programs: set[str]) -> list[str]:
        """Code stays in memory, where the agent can't read it.

        Other files must be where `__file__` says, and their paths are the result.
        """
        others = {name: data for name, data in files.items() if not name.endswith(".py")}
        root = importlib.import_module("tempfile").mkdtemp(prefix=".hud-") if others else "/build-context"
        for name, data in files.items():
            path = os.path.join(root, name)
            if others:
                os.makedirs(os.path.dirname(path), exist_ok=True)
            if name in others:
                with open(path, "wb") as file:
                    file.write(data)
                if name in programs:
                    os.chmod(path, 0o755)
            else:
                self._add(name, path, data)
        return [os.path.join(root, name) for name in others]

    def trees(self) -> Iterator[tuple[str, ast.Module]]:
        for name, (_, text) in self.modules.items():
            with suppress(SyntaxError, ValueError):  # Importing it will say so, if anything does.
                yield name, ast.parse(text)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        return importlib.util.spec_from_file_location(
            name, self.modules[name][0], loader=_FromMemory(name, *self.modules[name])
        )

    def _read(self, name: str, path: str) -> None:
        with suppress(OSError), open(path, "rb") as file:
            self._add(name, path, file.read())

    def _add(self, name: str, path: str, text: bytes) -> None:
        parts = name[: -len(".py")].split("/")
        self.modules[".".join(parts[:-1] if parts[-1] == "__init__" else parts)] = path, text
        for depth in range(len(parts) - 1, 0, -1):  # A folder need not have an __init__.py.
            path = os.path.dirname(path)
            self.modules.setdefault(".".join(parts[:depth]), (os.path.join(path, "__init__.py"), b""))


class _FromMemory(SourceFileLoader):
    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text

    def get_data(self, path: str) -> bytes:
        if path.endswith(".pyc"):
            raise FileNotFoundError(path)
        return self._text if path == self.path else super().get_data(path)


class Seal:
    """While it is closed, a library is imported as it was at the closing, or not at all.

    Other code, such as a module that the agent was asked to write, is imported as it is.
    """

    def __init__(self) -> None:
        self._closed_at: float | None = None
        self._libraries: set[str] = set()

    def open(self) -> None:
        self._closed_at = None

    def close(self) -> None:
        self._libraries = set()
        for folder in filter(_is_library, sys.path):
            with suppress(OSError):
                # Not a .pth or an .egg-link, which leads to a project that the agent may be meant to edit.
                modules = (it for it in os.listdir(folder) if "." not in it or it.endswith(_SUFFIXES))
                self._libraries.update(name.partition(".")[0] for name in modules)
        self._closed_at = time.time()

    def is_new(self, path: str) -> bool:
        """Unlike the time of the last write, that of the last change can't be set."""
        try:
            changed_at = max(os.stat(path).st_ctime, os.lstat(path).st_ctime)
        except NotADirectoryError:  # It is in a zip file.
            return self.is_new(os.path.dirname(path))
        return self._closed_at is not None and changed_at > self._closed_at

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if self._closed_at is None:
            return None
        specs = (PathFinder.find_spec(name, [folder]) for folder in (sys.path if path is None else path))
        newest = None
        for spec in specs:
            if spec and spec.has_location and spec.origin:
                if type(spec.loader) is SourceFileLoader:
                    spec.loader = _WithoutNewBytecode(name, spec.origin, self)
                if not self.is_new(spec.origin):
                    return spec
                newest = newest or spec
        if newest and (name.partition(".")[0] in {*self._libraries, PACKAGE} or self._is_asked_by_library()):
            message = f"{newest.origin} was written after the agent started, so a grader can't import it"
            raise ModuleNotFoundError(message, name=name)
        return newest

    def _is_asked_by_library(self) -> bool:
        """Libraries try many modules that are usually absent, and anyone could supply one."""
        frame: FrameType | None = sys._getframe(2)  # noqa: SLF001
        while frame and frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        # A test runner imports by a name that it was given, and not by a statement.
        if not frame or frame.f_code.co_code[frame.f_lasti] != opcode.opmap["IMPORT_NAME"]:
            return False
        return str(frame.f_globals.get("__name__")).partition(".")[0] in self._libraries - {PACKAGE}


class _WithoutNewBytecode(SourceFileLoader):
    def __init__(self, name: str, path: str, seal: Seal) -> None:
        super().__init__(name, path)
        self._seal = seal

    def get_data(self, path: str) -> bytes:
        if path.endswith(".pyc") and self._seal.is_new(path):
            raise FileNotFoundError(path)
        return super().get_data(path)


def import_libraries_named_in(sources: Sources) -> None:
    for _, tree in sources.trees():
        for name in _imported_in(tree):
            top = name.partition(".")[0]
            # If it fails, it will again when the controller asks, which may be never.
            with suppress(Exception, SystemExit):
                spec = None if top == PACKAGE or name in sys.modules else importlib.util.find_spec(top)
                if spec and _is_library(spec.origin or next(iter(spec.submodule_search_locations or ()), "")):
                    importlib.import_module(name)


def _imported_in(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def _is_library(path: str) -> bool:
    path = os.path.abspath(path) + "/"
    return path.startswith(_STANDARD_LIBRARY + "/") or "/site-packages/" in path or "/dist-packages/" in path
