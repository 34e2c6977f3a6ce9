"""Importing an author's files afresh."""

import ast
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, ModuleType

from hud.protocol.errors import suggest

_DECLARES = re.compile(rb"\b(Environment|Task|Taskset)\(|\.template\(|^tasks\b", re.MULTILINE)
_NEVER_SOURCES = re.compile(r"[._].*|test_.*|.*_test|conftest|setup")

# What earlier loads left in `sys.modules`. It stays until the next load, for pickle and pydantic to find.
_loaded: dict[str, ModuleType] = {}
_compiled: dict[str, tuple[bytes, CodeType]] = {}


class SourceError(ValueError):
    """A path that holds no usable source, or not what was asked for."""


def existing_path(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
        hint = suggest(path.name, neighbours)
        raise FileNotFoundError(f"no such file or folder: {path}" + f"; {hint}" * hint.endswith("?"))
    return path.resolve()


def import_source(source: str | os.PathLike[str]) -> list[ModuleType]:
    """Run a file, or a folder's declaring files, and the sibling modules that they import.

    Each call runs them all anew, and leaves the caller's own imports of them as they were.
    """
    path = existing_path(source)
    files = _declaring_files(path) if path.is_dir() else [path]
    if not files:
        raise SourceError(f"{path} has no .py file that declares an environment or tasks")
    if files[0].suffix.lower() != ".py":
        raise SourceError(f"{path} is not a .py file")
    folder = files[0].parent
    root = import_root(folder)
    with _fresh_imports(dict.fromkeys([root, folder])):
        return [_import_file(file, root) for file in files]


def import_root(folder: Path) -> Path:
    """The folder above any packages that `folder` lies in."""
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder = folder.parent
    return folder


def _declaring_files(folder: Path) -> list[Path]:
    """Scripts often lie beside an environment, and importing one of those would run it."""
    files = [file for file in sorted(folder.glob("*.py")) if not _NEVER_SOURCES.fullmatch(file.stem)]
    usual = [file for file in files if file.stem in ("env", "tasks")]
    return usual + [file for file in files if file not in usual and _only_declares(file.read_bytes())]


def _only_declares(text: bytes) -> bool:
    if not _DECLARES.search(text):
        return False
    try:
        statements = ast.parse(text).body
    except SyntaxError:
        return True  # Importing it reports the line.
    return not any(
        isinstance(node, ast.Call) and ast.unparse(node.func) in ("asyncio.run", "anyio.run", "main")
        for statement in statements
        if isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign)
        for node in ast.walk(statement)
    )


@contextmanager
def _fresh_imports(folders: dict[Path, None]) -> Iterator[None]:
    for name, module in _loaded.items():
        if sys.modules.get(name) is module:
            del sys.modules[name]
    _loaded.clear()
    siblings = set()
    for folder in map(str, folders):
        if folder in sys.path:
            sys.path.remove(folder)
        # It stays on the path, since a template may import a sibling when it runs.
        sys.path.insert(0, folder)
        siblings |= {entry.removesuffix(".py") for entry in os.listdir(folder)}
    callers = _modules_from(folders, siblings)
    for name in callers:
        del sys.modules[name]
    try:
        yield
    finally:
        _loaded.update(_modules_from(folders, siblings))
        sys.modules.update(callers)


def _modules_from(folders: dict[Path, None], names: set[str]) -> dict[str, ModuleType]:
    """The imported modules and packages that lie directly in these folders."""
    found = {}
    for name in (names & sys.modules.keys()) - {"__main__", "hud"}:
        module = sys.modules[name]
        locations = [*getattr(module, "__path__", ()), getattr(module, "__file__", None)]
        if any(location and Path(location).parent.resolve() in folders for location in locations):
            found[name] = module
    if packages := tuple(f"{name}." for name, module in found.items() if hasattr(module, "__path__")):
        found |= {name: module for name, module in sys.modules.copy().items() if name.startswith(packages)}
    return found


def _import_file(file: Path, root: Path) -> ModuleType:
    parts = file.relative_to(root).with_suffix("").parts
    if parts[-1] == "__init__":
        return importlib.import_module(".".join(parts[:-1]))
    package = importlib.import_module(".".join(parts[:-1])) if parts[:-1] else None
    name = ".".join([*parts[:-1], parts[-1].replace(".", "_")])
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) == str(file):
        return sys.modules[name]  # A sibling has imported it.
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"_hud_source_{name}"
    spec = importlib.util.spec_from_file_location(name, file, loader=_SourceLoader(name, str(file)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = _loaded[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if package:
        vars(package).setdefault(parts[-1], module)
    return module


class _SourceLoader(importlib.machinery.SourceFileLoader):
    """Bytecode files go by whole seconds, and would miss a quick edit to a grader."""

    def get_code(self, fullname: str) -> CodeType:
        text = self.get_data(self.path)
        if _compiled.get(self.path, (None,))[0] != text:
            _compiled[self.path] = text, compile(text, self.path, "exec", dont_inherit=True)
        return _compiled[self.path][1]
