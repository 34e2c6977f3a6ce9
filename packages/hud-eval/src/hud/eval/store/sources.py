"""Digests of the Python files that an environment is made of."""

import ast
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hud.environment.loading.sources import SourceError, layout

_WATCH_SECONDS = 0.1


class SourceWatch:
    """Each rollout imports the environment anew, so an edit would mix two graders' rewards in one job."""

    def __init__(self, sources: list[Path], recorded: list[dict[str, str]]) -> None:
        self._digests = {
            (source if source.is_dir() else source.parent) / name: digest
            for source, files in zip(sources, recorded, strict=True)
            for name, digest in files.items()
        }
        self._stamps: dict[Path, object] = {}
        self._next_look = 0.0
        self._change: str | None = None

    def change(self) -> str | None:
        if not self._change and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _WATCH_SECONDS
            if edited := next(filter(self._is_edited, self._digests), None):
                self._change = f"{edited} changed while the job ran"
        return self._change

    def _is_edited(self, file: Path) -> bool:
        try:
            stamp = (status := file.stat()).st_ctime_ns, status.st_size
            if self._stamps.get(file) == stamp:
                return False
            self._stamps[file] = stamp
            return hashlib.sha256(file.read_bytes()).hexdigest() != self._digests[file]
        except OSError:  # An editor is replacing it, or else the rollouts will fail and say so.
            return False


def describe_source(source: Path, folder: Path) -> dict[str, Any]:
    return {**locator(source, folder), "files": digests(source)}


def locator(path: Path, folder: Path) -> dict[str, str]:
    return {"path": str(path), "from_job": os.path.relpath(path, folder)}


def locate(recorded: dict[str, Any], folder: Path) -> Path:
    """Where it would be had it been moved or copied along with the job, or else where it was."""
    was, moved = Path(recorded["path"]), (folder / str(recorded["from_job"])).resolve()
    return moved if moved.exists() else was


def digests(source: Path) -> dict[str, str]:
    """The source, and each file near it that it imports, directly or not.

    The rest of the folder is left out: it holds agents, and files that agents write.
    """
    home = source if source.is_dir() else source.parent
    try:
        folders, files = layout(source)
    except SourceError:  # Its rollouts will say so.
        return {}
    roots, waiting = [Path(folder) for folder in folders], [Path(file) for file, _ in files]
    found: dict[Path, str] = {}
    while waiting:
        file = Path(os.path.normpath(waiting.pop()))
        try:
            if file not in found:
                found[file] = hashlib.sha256(text := file.read_bytes()).hexdigest()
                waiting += _imports(text, file, roots)
        except OSError:  # Most imports are of files elsewhere.
            continue
    return {os.path.relpath(file, home): digest for file, digest in sorted(found.items())}


def _imports(text: bytes, file: Path, roots: list[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (it for alias in node.names for it in _module_files(alias.name, roots))
        elif isinstance(node, ast.ImportFrom):
            bases = list(file.parents[node.level - 1 : node.level]) if node.level else roots
            yield from (
                it for alias in node.names for it in _module_files(f"{node.module or ''}.{alias.name}", bases)
            )
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            names = (str(it.value) for it in node.args[:1] if isinstance(it, ast.Constant))
            yield from (it for name in names for it in _module_files(name, roots))


def _module_files(name: str, roots: list[Path]) -> Iterator[Path]:
    for path in roots:
        yield path / "__init__.py"
        for part in filter(None, name.split(".")):
            yield path / f"{part}.py"
            yield (path := path / part) / "__init__.py"
