"""Digests of the files that an environment is made of, by which a job notices that it has changed."""

import ast
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hud.environment.loading.sources import SourceError, layout


def file_digests(files: Iterable[Path], folder: Path) -> dict[str, str]:
    """Digest those of `files` that can be read, by their paths from `folder`."""
    found = {}
    for file in files:
        with suppress(OSError), file.open("rb") as content:
            found[os.path.relpath(file, folder)] = hashlib.file_digest(content, "sha256").hexdigest()
    return found


def differing(before: dict[str, str], now: dict[str, str]) -> str:
    """List the files that were added, removed or edited. The text is empty if there are none."""
    return ", ".join(sorted(name for name in {*before, *now} if before.get(name) != now.get(name)))


def source_digests(source: Path) -> dict[str, str]:
    """Digest a Python source, and each file near it that it imports, directly or not.

    The rest of the folder is left out: it holds agents, and files that agents write.
    """
    top = source if source.is_dir() else source.parent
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
    return {os.path.relpath(file, top): digest for file, digest in sorted(found.items())}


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
