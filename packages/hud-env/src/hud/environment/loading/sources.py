"""Importing an author's files afresh."""

import ast
import importlib.machinery
import importlib.util
import opcode
import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType

from hud.environment.loading.import_scope import ImportScope
from hud.environment.loading.no_loop import outside_event_loop
from hud.protocol.errors import suggest

_DECLARES = re.compile(rb"\b(Environment|Task|Taskset)\(|\.template\(|^tasks\b", re.MULTILINE)
_NEVER_SOURCES = re.compile(r"[._].*|test_.*|.*_test|conftest|setup")
_IMPORT_NAME = opcode.opmap["IMPORT_NAME"]


class SourceError(ValueError):
    """A path that holds no usable source, or not what was asked for."""


def existing_path(source: str | os.PathLike[str]) -> Path:
    """Resolve a path, or raise `FileNotFoundError` with the nearest name in its folder."""
    path = Path(source).expanduser()
    if not path.exists():
        neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
        hint = suggest(path.name, neighbours)
        raise FileNotFoundError(
            f"no such file or folder: {path}" + (f"; {hint}" if hint.endswith("?") else "")
        )
    return path.resolve()


def import_source(source: str | os.PathLike[str]) -> list[ModuleType]:
    """Run a file, or a folder's declaring files, and the sibling modules that they import.

    Each call runs them all anew, and leaves the caller's own imports of them as they were.
    """
    return import_path(existing_path(source))


def import_path(path: Path) -> list[ModuleType]:
    """Do as `import_source` does, for a path that is already resolved."""
    folders, files = layout(path)
    scope = ImportScope(folders)
    with scope.entered(), outside_event_loop():
        return [_import_file(file, parts, scope) for file, parts in files]


def compile_ahead(path: Path) -> None:
    """Compile a source's files without running them, so that importing them is quicker until they change."""
    for file, _ in layout(path)[1]:
        _compile(file, Path(file).read_bytes())


def layout(path: Path) -> tuple[list[str], list[tuple[str, tuple[str, ...]]]]:
    """Return the folders to import from, and each file to run with its module's name."""
    files = _declaring_files(path) if path.is_dir() else [path]
    if not files:
        raise SourceError(f"{path} has no .py file that declares an environment or tasks")
    if files[0].suffix.lower() != ".py":
        raise SourceError(f"{path} is not a .py file")
    root = folder = files[0].parent
    packages: tuple[str, ...] = ()
    while root.name.isidentifier() and os.access(f"{root}/__init__.py", os.F_OK):
        root, packages = root.parent, (root.name, *packages)
    folders = [str(root), str(folder)] if packages else [str(folder)]
    return folders, [(str(file), (*packages, file.stem)) for file in files]


def _declaring_files(folder: Path) -> list[Path]:
    """List the files that declare environments or tasks. Scripts are left out, since importing runs them."""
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


def _import_file(file: str, parts: tuple[str, ...], scope: ImportScope) -> ModuleType:
    if parts[-1] == "__init__":
        return importlib.import_module(".".join(parts[:-1]))
    package = importlib.import_module(".".join(parts[:-1])) if parts[:-1] else None
    name = ".".join([*parts[:-1], parts[-1].replace(".", "_")])
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) == file:
        return sys.modules[name]  # A sibling has imported it.
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"_hud_source_{name}"
    loader = importlib.machinery.SourceFileLoader(name, file)
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    scope.adopt(name, module := importlib.util.module_from_spec(spec))
    code, imported_late = _compile(file, loader.get_data(file))
    if not imported_late.isdisjoint(scope.names):
        vars(module)["__builtins__"] = scope.builtins_for_late_imports()
    exec(code, vars(module))
    if package:
        vars(package).setdefault(parts[-1], module)
    return module


@lru_cache(maxsize=64)
def _compile(file: str, text: bytes) -> tuple[CodeType, frozenset[str]]:
    """Compile a file, and list what its functions import. A .pyc would miss an edit made within a second."""
    code = compile(text, file, "exec", dont_inherit=True)
    return code, frozenset(_imports_inside(code))


def _imports_inside(code: CodeType) -> Iterator[str]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            if _IMPORT_NAME in inner.co_code[::2]:
                yield from (name.partition(".")[0] for name in inner.co_names)
            yield from _imports_inside(inner)
