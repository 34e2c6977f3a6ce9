"""Reading and writing rows."""

import os

from hud.environment.sources import existing_path
from hud.eval.task_files.json_rows import read_json, write_rows
from hud.eval.task_files.python_rows import read_module
from hud.eval.task_files.rows import Rows, TaskFileError

__all__ = ["Rows", "TaskFileError", "read_module", "read_rows", "write_rows"]


def read_rows(source: str | os.PathLike[str]) -> Rows:
    path = existing_path(source)
    if path.is_dir() or path.suffix.lower() == ".py":
        return read_module(source)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return read_json(path, os.fspath(source))
    raise TaskFileError(f"{source}: a task file is .py, .json or .jsonl")
