"""Rows for the Harbor tasks in a folder."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python

from hud.environment.loading.sources import SourceError
from hud.eval.common.errors import TaskFileError
from hud.eval.kinds.harbor.folder import CONFIG, TaskFolder, task_folders
from hud.eval.task_files.rows import Rows, summarise
from hud.protocol.harbor import HARBOR_ENV, HARBOR_TEMPLATE
from hud.protocol.task import Task


def harbor_folders(path: Path) -> list[Path]:
    """Give the tasks of a folder. A project of ours, with an env.py or a file of tasks, has none."""
    is_project = any(name == "env.py" or name.startswith("tasks.") for name in os.listdir(path))
    return [] if is_project and not (path / CONFIG).is_file() else task_folders(path)


def harbor_rows(top: Path, folders: Sequence[Path], name: str, chosen: Collection[str]) -> Rows:
    """Read each task's task.toml, or raise `TaskFileError` with all that are wrong.

    Args:
        top: The folder that the user named.
        folders: Its tasks. A row's slug is its folder's name, or its path from `top` if two share that.
        name: What the user called `top`.
        chosen: If there are any, the slugs that will be run. Another task may be wrong, and is left out.
    """
    rows, problems, counts = Rows(), [], Counter(it.name for it in folders)
    for path in folders:
        within = path.relative_to(top)
        slug = path.name if counts[path.name] == 1 else within.as_posix()
        try:
            folder = TaskFolder(path)
        except (SourceError, OSError) as error:
            # Leaving one out would move the others, so a choice by position needs them all.
            if not chosen or slug in chosen or any(it.isdecimal() or it == HARBOR_TEMPLATE for it in chosen):
                problems.append(str(error))
            continue
        seconds = folder.steps[0].agent.timeout_sec
        task = Task(
            env=HARBOR_ENV,
            id=HARBOR_TEMPLATE,
            args={"path": str(path)},
            slug=slug,
            columns=to_jsonable_python(folder.config.metadata, inf_nan_mode="null") or None,
            agent_config={"timeout_seconds": seconds} if seconds else None,
        )
        rows.add(task, str(Path(name, within)))
    if problems:
        raise TaskFileError(summarise(problems))
    return rows


def grant(rows: Rows, task_env: Sequence[str], task_allow: Sequence[str]) -> None:
    """Let each Harbor row read these variables of the host's, and have these powers."""
    if isinstance(task_env, str) or isinstance(task_allow, str):
        raise TypeError("task_env and task_allow are lists of names")
    if not (task_env or task_allow):
        return
    if not (tasks := [task for task in rows.tasks if task.env == HARBOR_ENV]):
        raise TaskFileError("--task-env and --task-allow are for Harbor's tasks, and there are none")
    for task in tasks:
        given = {"task_env": task_env, "task_allow": task_allow}
        task.args = task.args | {key: sorted({*task.args.get(key, ()), *it}) for key, it in given.items()}
