"""An agent, a provider or a row, pickled for a worker, with a list of the folders that it needs."""

import io
import os
import pickle
import site
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from hud._secrets import PLACEHOLDER, Secrets
from hud.environment.loading.sources import layout
from hud.eval.kinds.rows import kind_of
from hud.eval.providers.base import BaseProvider
from hud.eval.ray.archives import FileCopies
from hud.eval.ray.errors import UnsendableError
from hud.eval.ray.projects import read_by
from hud.protocol.runtime_config import ComposeProject
from hud.protocol.task import Task


@dataclass(frozen=True)
class Pickled:
    """A pickle for a worker. `modules` has the file of each of the user's modules that it refers to."""

    data: bytes
    modules: dict[str, str] = field(default_factory=dict)
    import_path: tuple[str, ...] = ()

    def open(self, copies: FileCopies) -> tuple[Any, list[type]]:
        """On a worker that has the folders: the value, and the classes that `Packed.classes` lists."""
        if self.modules and _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)
        _finder.files |= {name: copies[file] for name, file in self.modules.items()}
        if first := [str(copies[folder]) for folder in self.import_path]:
            sys.path[:] = dict.fromkeys([*first, *sys.path])
        unpickler = _Unpickler(self.data, copies)
        return unpickler.load(), unpickler.load()


@dataclass(frozen=True)
class Packed:
    """What stays on the driver. A worker names one of `classes` by position, so it comes back as itself."""

    pickled: Pickled
    folders: set[Path]
    # It can't do without these, but they go only if the user says so.
    private_files: set[Path]
    classes: list[type]


def pack(value: object, what: str, unnamed: Secrets | None = None) -> Packed:
    """Pickle a value, or raise `UnsendableError` if that fails or it holds one of the `unnamed` secrets."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, unnamed)
    try:
        pickler.dump(value)
        pickler.dump(classes := list(pickler.classes))
    except _SecretFound as found:
        raise UnsendableError(
            f"{what} holds the value of {found}, and a secret goes to the workers only when it is named: "
            f"pass secrets=['{found}'], or --secret {found}"
        ) from None
    except Exception as error:
        raise UnsendableError(
            f"{what} can't be sent to the workers: {error}. Make clients, locks and the like on first use, "
            "or at the top of a module other than the script, which each worker imports for itself"
        ) from error
    pickled = Pickled(buffer.getvalue(), pickler.modules, tuple(pickler.import_path))
    return Packed(pickled, pickler.folders, pickler.private_files, classes)


def own_import_path() -> list[Path]:
    folders = (Path(entry).resolve() for entry in sys.path)
    return [it for it in folders if not any(map(it.is_relative_to, _library_folders()))]


class _SecretFound(Exception):
    pass


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Code travels as files, but for the script's own, which cloudpickle sends by value."""

    def __init__(self, file: io.BytesIO, unnamed: Secrets | None) -> None:
        super().__init__(file)
        self.folders: set[Path] = set()
        self.private_files: set[Path] = set()
        self.modules: dict[str, str] = {}
        self.import_path: dict[str, None] = {}
        self.classes: dict[type, None] = {}
        self._unnamed = unnamed
        self._script = getattr(sys.modules.get("__main__"), "__file__", None)
        self._seen: set[str] = set()

    def persistent_id(self, value: object) -> tuple[bool, bytes] | None:
        if isinstance(value, str):
            if self._unnamed and self._unnamed.occur_in(value):
                name = PLACEHOLDER.findall(self._unnamed.redact(value))[0]
                raise _SecretFound(name.split(",")[0].split(".")[0])
            return (False, os.fsencode(os.path.realpath(value))) if value == self._script else None
        return (True, os.fsencode(value)) if isinstance(value, Path) and value.is_absolute() else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self._note_module(value.__name__)
        elif isinstance(value, type | FunctionType):
            self._note_module(value.__module__ or "")
            if isinstance(value, type) and not (value.__module__ or "").startswith(("hud.", "builtins")):
                self.classes[value] = None
        elif isinstance(value, ComposeProject):
            return ComposeProject.model_validate, (self._note_project(value),)
        elif isinstance(value, Task) and (kind := kind_of(value)).paths(value):
            return _row_with_paths, ({**vars(value), "args": kind.with_paths(value, self._note_context)},)
        elif isinstance(value, BaseProvider):
            for file in value.source_files():
                self._note_source(Path(file).resolve())
        elif callable(value) and isinstance(source := getattr(value, "__dict__", {}).get("source"), Path):
            self._note_source(source.resolve())
        return super().reducer_override(value)

    def _note_project(self, project: ComposeProject) -> dict[str, Any]:
        paths = {name: value.resolve() for name, value in project if isinstance(value, Path)}
        if paths:
            self.folders.add(paths.get("root") or paths["document"].parent)
        sources, private_files = read_by(project.model_copy(update=paths))
        self.folders |= sources
        self.private_files |= private_files
        return vars(project) | paths

    def _note_context(self, folder: str) -> Any:
        if (path := Path(folder).resolve()).exists():  # Otherwise the gym says so, in its own words.
            self.folders.add(path)
        return path

    def _note_source(self, source: Path) -> None:
        """Note the folder of a source, or that of the package that holds it."""
        folder = source if source.is_dir() else source.parent
        while (folder / "__init__.py").exists() and (folder.parent / "__init__.py").exists():
            folder = folder.parent
        self.folders.add(folder)

    def _note_module(self, name: str) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        file = getattr(sys.modules.get(name), "__file__", None)
        if not file or name.partition(".")[0] == "hud" or not _is_users(file):
            return
        path = Path(file).resolve()
        self._note_source(path)
        if name == "__main__":
            roots = layout(path)[0] if path.suffix == ".py" else [str(path.parent)]
        else:
            roots = [str(path.parents[name.count(".") + (path.stem == "__init__")])]
            if "." not in name:
                self.modules[name] = str(path)
        self.import_path |= dict.fromkeys(roots)


def _row_with_paths(fields: dict[str, Any]) -> Task:
    """Make a row again on a worker, where each of its paths has arrived as the `Path` of a copy."""
    task = Task.model_construct(**fields)
    return task.model_copy(update={"args": kind_of(task).with_paths(task, str)})


def _is_users(file: str) -> bool:
    path = Path(file).resolve()
    return path.is_file() and not any(map(path.is_relative_to, _library_folders()))


@cache
def _library_folders() -> list[Path]:
    standard = [str(Path(file).parent) for file in (os.__file__, sys.executable)]
    installed = (it for it in sys.path if it.endswith(("site-packages", "dist-packages")))
    return [Path(it).resolve() for it in (*standard, *installed, *site.getsitepackages())]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, copies: FileCopies) -> None:
        super().__init__(io.BytesIO(data))
        self._copies = copies

    def persistent_load(self, reference: tuple[bool, bytes]) -> Path | str:
        """A path that was sent leads to its copy. Any other may be on a disk that the machines share."""
        is_path, original = reference
        path = self._copies.copy_of(os.fsdecode(original))
        return path if is_path else str(path)


class _Finder:
    """Finds the files that the driver imported under names that no search would lead to."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self.files = dict(files)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self.files[name]) if name in self.files else None


_finder = _Finder({})
