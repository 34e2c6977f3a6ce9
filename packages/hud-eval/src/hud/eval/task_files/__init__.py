"""Reading and writing rows."""

import os
from collections.abc import Sequence
from pathlib import Path

from hud.environment.env import Environment
from hud.environment.loading.environments import environments_in
from hud.environment.loading.sources import existing_path, import_source
from hud.eval.common.errors import TaskFileError
from hud.eval.common.signatures import Signature, signatures_of
from hud.eval.common.text import read_text
from hud.eval.task_files.gym_sheets import GYM_SIGNATURE, holds_gym_rows
from hud.eval.task_files.json_rows import read_json, write_rows
from hud.eval.task_files.python_rows import read_module
from hud.eval.task_files.rows import Rows
from hud.eval.task_files.sheet_rows import read_sheet
from hud.protocol.paths import folders_relative_to

__all__ = ["Rows", "TaskFileError", "is_sheet", "name_of", "read_module", "read_rows", "write_rows"]

_Templates = str | os.PathLike[str] | Environment | Sequence[Signature]

_JSON = (".json", ".jsonl", ".ndjson")
_SHEETS = (".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def read_rows(
    source: str | os.PathLike[str],
    *,
    env: _Templates | None = None,
    encoding: str | None = None,
) -> Rows:
    """Read the rows of a task file or a folder.

    Args:
        source: A .py, .json, .jsonl, .csv or .tsv file, or a folder.
        env: The templates that give a sheet's columns their types, by default the env.py beside it.
        encoding: The encoding of a data file that isn't Unicode.

    Raises:
        FileNotFoundError: There is no such file or folder.
        TaskFileError: The file is of another kind, or its rows are wrong.
    """
    path, name = existing_path(source), os.fspath(source)
    suffix = path.suffix.lower()
    if path.is_dir():
        return _read_folder(name, env, encoding)
    if suffix == ".py":
        return read_module(source)
    if suffix in _JSON:
        with folders_relative_to(path.parent):
            return read_json(read_text(path, name, encoding), name)
    if suffix in _SHEETS:
        with folders_relative_to(path.parent):
            return _read_sheet(read_text(path, name, encoding, may_be_western=True), name, env)
    advice = "; save the sheet as CSV UTF-8" if suffix in _WORKBOOKS else ""
    raise TaskFileError(f"{name}: a task file is .py, .json, .jsonl, .csv or .tsv{advice}")


def is_sheet(source: str) -> bool:
    return Path(source).suffix.lower() in _SHEETS


def name_of(source: str | os.PathLike[str]) -> str:
    """Name a set of tasks after its file, or after its folder if the file is just `env` or `tasks`."""
    path = Path(source).expanduser().resolve()
    if path.is_dir():
        return path.name
    return (path.stem.lower() in ("env", "tasks") and path.parent.name) or path.stem


def _read_folder(folder: str, env: _Templates | None, encoding: str | None) -> Rows:
    """The rows of its Python files, or else of its one data file named `tasks`."""
    rows = read_module(folder)
    names = {f"tasks{suffix}" for suffix in _JSON + _SHEETS}
    files = sorted(name for name in os.listdir(existing_path(folder)) if name.lower() in names)
    if rows.tasks or not files:
        return rows
    if len(files) > 1:
        raise TaskFileError(f"{folder} has {' and '.join(files)}; name the one to read")
    found = read_rows(Path(folder, files[0]), env=env or signatures_of(rows.environments), encoding=encoding)
    found.environments = found.environments or rows.environments
    return found


def _read_sheet(text: str, name: str, env: _Templates | None) -> Rows:
    if holds_gym_rows(text, name):
        return read_sheet(text, name, [GYM_SIGNATURE])
    if env is None:
        env = Path(name).expanduser().parent / "env.py"
        if not env.is_file():
            is_for_gyms = "hud-browser" in text or "image_or_build_context" in text
            hint = ". A sheet of gyms needs none, but must have the columns prompt, gym and evaluate"
            raise TaskFileError(
                f"there is no env.py beside {name} to give its columns their types; "
                f"name the environment's file with --env (env= in Python){hint if is_for_gyms else ''}"
            )
    if not isinstance(env, str | os.PathLike):
        return read_sheet(text, name, signatures_of([env]) if isinstance(env, Environment) else env)
    environments = environments_in(import_source(env))
    if not environments:
        raise TaskFileError(f"{env} declares no Environment")
    rows = read_sheet(text, name, signatures_of(environments))
    rows.environments, rows.declared_in = environments, os.fspath(env)
    return rows
