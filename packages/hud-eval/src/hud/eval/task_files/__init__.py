"""Reading and writing rows."""

import os
from collections.abc import Collection
from pathlib import Path

from hud.environment.loading.sources import existing_path
from hud.eval.common.errors import TaskFileError
from hud.eval.common.signatures import signatures_of
from hud.eval.task_files.data_files import DataFile, ServedTemplates, Templates, format_of
from hud.eval.task_files.headings import Renames
from hud.eval.task_files.json_rows import write_rows
from hud.eval.task_files.python_rows import read_module
from hud.eval.task_files.rows import Rows

__all__ = ["Rows", "TaskFileError", "name_of", "read_module", "read_rows", "stem_of", "write_rows"]

_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def read_rows(
    source: str | os.PathLike[str],
    *,
    env: Templates | None = None,
    encoding: str | None = None,
    rename: Renames | None = None,
    served: ServedTemplates | None = None,
    chosen: Collection[str] = (),
) -> Rows:
    """Read the rows of a task file or a folder.

    Args:
        source: A .py, .json, .jsonl, .csv, .tsv or .parquet file, or a folder. Text data may be gzipped.
        env: The templates that give a table's columns their types, by default the env.py beside it.
        encoding: The encoding of a data file that isn't Unicode.
        rename: The headings to read in place of some columns' own.
        served: Gives the templates of a server or of images, which take the place of `env`.
        chosen: The slugs that will be run, if not all. Of Harbor's tasks, only these must be right.

    Raises:
        FileNotFoundError: There is no such file or folder.
        TaskFileError: The file is of another kind, or its rows are wrong.
    """
    path, name = existing_path(source), os.fspath(source)
    if path.is_dir():
        from hud.eval.task_files.harbor_rows import harbor_folders, harbor_rows  # Other sources can skip it.

        # First, so that no Python of a downloaded folder is run.
        if folders := harbor_folders(path):
            return harbor_rows(path, folders, name, chosen)
    if path.is_dir() or path.suffix.lower() == ".py":
        rows = read_module(source)
        if rows.tasks or not path.is_dir() or not (file := _data_file_in(name)):
            if rename:
                raise TaskFileError(f"{name}: rows that Python makes have no columns to rename")
            return rows
        env = env or signatures_of(rows.environments)
        found = read_rows(file, env=env, encoding=encoding, rename=rename, served=served)
        found.environments = found.environments or rows.environments
        return found
    # A cache of data sets may hold links with the files' names, to files that have none.
    if kind := format_of(name) or format_of(path.name):
        return DataFile(path, name, kind, env, encoding, rename or {}, served).rows()
    advice = "; save the sheet as CSV UTF-8" if path.suffix.lower() in _WORKBOOKS else ""
    raise TaskFileError(f"{name}: a task file is .py, .json, .jsonl, .csv, .tsv or .parquet{advice}")


def stem_of(source: str | os.PathLike[str]) -> str:
    """Return a file's name without its format's suffix, and without `.gz`."""
    path = Path(source)
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def name_of(source: str | os.PathLike[str]) -> str:
    """Name a set of tasks after its file, or after its folder if the file is just `env` or `tasks`."""
    path = Path(source).expanduser().resolve()
    if path.is_dir():
        return path.name
    return (stem_of(path).lower() in ("env", "tasks") and path.parent.name) or stem_of(path)


def _data_file_in(folder: str) -> Path | None:
    """Find a folder's one data file named `tasks`. Plain text comes before a packed copy of it."""
    names = sorted(os.listdir(existing_path(folder)))
    files = [name for name in names if stem_of(name).lower() == "tasks" and format_of(name)]
    files = [name for name in files if not name.lower().endswith((".gz", ".parquet"))] or files
    if len(files) > 1:
        raise TaskFileError(f"{folder} has {' and '.join(files)}; name the one to read")
    return Path(folder, files[0]) if files else None
