"""Noticing that a call looked on the disk for code that is only in memory.

Python exits with 2 for a missing script, and a test runner passes an empty folder. Either would be a score.
"""
# ruff: noqa: PTH100, PTH118, PTH119, PTH120

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from hud.eval.kinds.gym.inside.imports import PACKAGE

_TEST = re.compile(r"test.*\.py|.*_test\.py")
_WORD = re.compile(r"""[^\s'";:=&|<>()]+""")
_LISTINGS = ("os.listdir", "os.scandir")


class AbsentCode:
    """Watches a call for looks at the files of modules that exist only in memory."""

    def __init__(self) -> None:
        self._modules: dict[str, str] = {}
        self._bare_folders: set[str] = set()
        self._root = ""
        self._missed: list[str] = []

    def watch(self, modules: Mapping[str, tuple[str, bytes]], names: Iterable[str]) -> None:
        """`names` are the package's files, which lack the `__init__.py` that `modules` gives any folder."""
        self._modules = {path: name for name, (path, text) in modules.items() if text}
        self._root = os.path.dirname(modules[PACKAGE][0])
        inits = {os.path.join(os.path.dirname(self._root), it) for it in names if it.endswith("/__init__.py")}
        self._bare_folders = set(map(os.path.dirname, self._modules)) - set(map(os.path.dirname, inits))
        self._bare_folders.discard(self._root)
        sys.addaudithook(self._notice)

    def guard(self, call: Callable[[], Any]) -> Any:
        """It raises afterwards, since a grader may turn any exception into a 0."""
        self._missed.clear()
        try:
            return call()
        finally:
            if self._missed:
                raise FileNotFoundError(
                    f"{self._missed[0]} is not on the container's disk: the .py files of a controller from "
                    "the build context can only be imported. To run, copy or discover them, "
                    "COPY them into the image"
                )

    def _notice(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in ("subprocess.Popen", "os.system", *_LISTINGS):
            return
        with suppress(TypeError, ValueError, OSError):  # A descriptor, or what the call itself will refuse.
            if event == "os.system":
                self._notice_command([args[0]], None)
            elif event == "subprocess.Popen":
                self._notice_command(args[1], args[2])
            elif not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):  # noqa: SLF001
                folder = os.path.abspath(os.fsdecode(args[0] or "."))
                self._miss(lambda path: os.path.dirname(path) == folder and self._is_material(path))

    def _notice_command(self, argv: Any, cwd: Any) -> None:
        words = _WORD.findall(" ".join(map(os.fsdecode, argv)))
        if "-m" in words[:-1]:
            module = words[words.index("-m") + 1]
            self._miss(lambda path: self._modules[path] in (module, f"{module}.__main__"))
        paths = {os.path.abspath(os.path.join(os.fsdecode(cwd or "."), word)) for word in words}
        self._miss(paths.__contains__)
        folders = tuple(f"{path}/" for path in paths if f"{path}/".startswith(f"{self._root}/"))
        self._miss(lambda path: path.startswith(folders) and self._is_material(path))

    def _is_material(self, path: str) -> bool:
        """Tests, or files to hand out. A folder of the controller's own code may be listed for its data."""
        is_test = _TEST.fullmatch(os.path.basename(path)) is not None
        is_loose = os.path.dirname(path) in self._bare_folders
        return (is_test or is_loose) and self._modules[path] not in sys.modules

    def _miss(self, is_wanted: Callable[[str], bool]) -> None:
        self._missed += filter(is_wanted, self._modules)
