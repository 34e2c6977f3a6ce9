"""From SOURCE and the flags to rows and their provider, with every row checked before any runs."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from hud.cli.errors import BadInput, loading
from hud.environment.arguments import ArgumentError
from hud.environment.env import Environment
from hud.environment.loading import choose_environment, declaring_file, environments_in
from hud.environment.sources import SourceError, import_source
from hud.environment.template import template_of
from hud.eval.checks import check_row
from hud.eval.runtime.local import LocalRuntime
from hud.eval.runtime.startup import startup_timeout
from hud.eval.runtime.subprocess import SubprocessRuntime
from hud.eval.task_files import Rows, read_rows
from hud.protocol.address import endpoint_of
from hud.protocol.errors import suggest
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task

_MOST_PROBLEMS = 10
_PROVIDERS: dict[str, Callable[[str], Provider]] = {"local": SubprocessRuntime, "inline": LocalRuntime}


def load_rows(source: str, task_ids: str | None, limit: int | None) -> Rows:
    with loading(source):
        rows = read_rows(source)
    if not rows.tasks:
        raise BadInput(f"{source} has no tasks" + "; list them as `tasks = [...]`" * bool(rows.environments))
    if task_ids is not None:
        rows.tasks = _select(rows.tasks, [name.strip() for name in task_ids.split(",") if name.strip()])
    rows.tasks = rows.tasks[:limit]
    return rows


def choose_provider(runtime: str, source: str, env_file: str | None, rows: Rows) -> Provider:
    if runtime.startswith("tcp://"):
        if env_file:
            raise BadInput(
                "--env names a file to serve, but --runtime names a server that is already running"
            )
        try:
            endpoint_of(runtime)
            for task in rows.tasks:
                check_row(task)
        except ValueError as error:
            raise BadInput(str(error)) from None
        return Runtime(runtime, {"token": token} if (token := os.environ.get("HUD_TOKEN")) else {})
    if runtime not in _PROVIDERS:
        raise BadInput(f"--runtime is local, inline or tcp://HOST:PORT, not {runtime!r}")
    served, environments = _find_environments(source, env_file, rows)
    provider = _PROVIDERS[runtime](served)
    problems = [
        f"{rows.places[task.slug]}: {problem}"
        for task in rows.tasks
        if (problem := _problem_with(task, environments, served, provider))
    ]
    if problems:
        more = [f"and {len(problems) - _MOST_PROBLEMS} more"] if len(problems) > _MOST_PROBLEMS else []
        raise BadInput("\n".join(problems[:_MOST_PROBLEMS] + more))
    return provider


def _select(tasks: Sequence[Task], names: Sequence[str]) -> list[Task]:
    """Each name is a slug, a template's id, or a position counted from 0."""
    if not names:
        raise BadInput("--task-ids names no task")
    slugs, chosen = {task.slug for task in tasks}, set()
    for name in names:
        matches = {name} & slugs or {task.slug for task in tasks if task.id == name}
        if not matches and name.isdecimal() and int(name) < len(tasks):
            matches = {tasks[int(name)].slug}
        if not matches:
            raise BadInput(f"no task {name!r}; {suggest(name, slugs)}")
        chosen |= matches
    return [task for task in tasks if task.slug in chosen]


def _find_environments(source: str, env_file: str | None, rows: Rows) -> tuple[str, list[Environment]]:
    """`--env`, else the source if it declares or imports any, else the env.py beside it."""
    if env_file is None:
        if rows.environments:
            return source, rows.environments
        if (template := template_of(rows.tasks[0])) and (file := declaring_file(template)):
            env_file = str(file)
        elif not Path(env_file := str(Path(source).parent / "env.py")).is_file():
            raise BadInput(f"there is no env.py beside {source}; name the environment's file with --env")
    with loading(env_file):
        return env_file, environments_in(import_source(env_file))


def _problem_with(task: Task, environments: list[Environment], served: str, provider: Provider) -> str | None:
    try:
        check_row(task)
        startup_timeout(provider, task, 0)
        choose_environment(environments, task.env, served)._template(task.id).parameters.check(task.args)
    except (ArgumentError, LookupError, SourceError, ValueError) as error:
        return str(error)
    except Exception as error:  # from an author's annotation or validator
        return repr(error)
    return None
