"""The rows that Python files define."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType

from hud.environment.loading.environments import environments_in
from hud.environment.loading.no_loop import outside_event_loop
from hud.environment.loading.sources import existing_path, import_source
from hud.eval.common.errors import TaskFileError
from hud.eval.task_files.rows import Rows
from hud.eval.task_files.serving import file_to_serve
from hud.protocol.paths import folders_relative_to
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")


def read_module(source: str | os.PathLike[str]) -> Rows:
    """Read the rows of Python files. Where `tasks` exists, a list such as `heldout` is left out."""
    path = existing_path(source)
    # A generator makes its rows only as it is read.
    with folders_relative_to(path if path.is_dir() else path.parent), outside_event_loop():
        return _rows_in(import_source(source), source)


def _rows_in(modules: Sequence[ModuleType], source: str | os.PathLike[str]) -> Rows:
    rows = Rows(environments=environments_in(modules))
    listed = [(module, vars(module)["tasks"]) for module in modules if "tasks" in vars(module)]
    listed = [(module, value) for module, value in listed if not isinstance(value, ModuleType)]
    found = [entry for module, value in listed for entry in _listed(f"{_file_of(module)}: tasks", value)]
    if not listed:
        holders = {
            f"{_file_of(module)}: {name}": tasks
            for module in modules
            for name, value in vars(module).items()
            if not name.startswith("_") and (tasks := _held_by(value))
        }
        # The variable of a `for` loop still holds its last row, which a list holds too.
        found = list({id(task): (task, place) for place, tasks in holders.items() for task in tasks}.values())
        if found:
            logger.warning("%s has no `tasks`, so its rows were taken from %s", source, ", ".join(holders))
    seen: dict[int, str] = {}
    for task, place in found:
        # One file may import another's list.
        if seen.setdefault(id(task), place).partition(":")[0] == place.partition(":")[0]:
            rows.add(task, place)
    if rows.tasks and (file := file_to_serve(modules, rows.environments)):
        rows.declared_in = str(file)
    return rows


def _listed(place: str, value: object) -> list[tuple[Task, str]]:
    members = [value] if isinstance(value, Task) else value.values() if isinstance(value, Mapping) else value
    if not isinstance(members, Iterable):
        raise TaskFileError(f"{place} must be a list of rows, not {value!r:.80}")
    entries = [(member, f"{place}[{index}]") for index, member in enumerate(members)]
    for member, where in entries:
        if not isinstance(member, Task):
            raise TaskFileError(
                f"{where} is {member!r:.80}; call a template with its arguments to make a row"
            )
    return entries


def _held_by(value: object) -> list[Task]:
    if isinstance(value, Task):
        return [value]
    if type(value).__name__ == "Taskset":
        value = getattr(value, "tasks", None)
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [member for member in members if isinstance(member, Task)]


def _file_of(module: ModuleType) -> str:
    return Path(module.__file__ or module.__name__).name
