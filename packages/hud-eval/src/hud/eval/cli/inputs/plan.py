"""From SOURCE and the flags to rows and their provider, with every row checked before any runs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hud._command_errors import BadInput
from hud.environment.arguments import ArgumentError
from hud.environment.env import Environment, find_template
from hud.environment.loading.environments import choose_environment, declaring_file, environments_in
from hud.environment.loading.errors import loading
from hud.environment.loading.sources import existing_path, import_source
from hud.environment.template import template_of
from hud.eval.cli.inputs.image_names import SCHEME, image_in, runtime_for, sheet_served_by_images
from hud.eval.cli.inputs.running_server import NoAnswer, server_at, signatures_at
from hud.eval.common.signatures import find_signatures
from hud.eval.providers.default import (
    NamedPlaceOr,
    named_place,
    names_containers,
    names_its_place,
    verifies_elsewhere,
)
from hud.eval.providers.local import LocalRuntime
from hud.eval.providers.startup import startup_timeout
from hud.eval.providers.subprocess import SubprocessRuntime
from hud.eval.rollouts.checks import check_row
from hud.eval.task_files import Rows, is_sheet, read_rows
from hud.eval.task_files.rows import summarise
from hud.protocol.errors import suggest
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task, is_gym_row

logger = logging.getLogger("hud.eval")

_PROVIDERS: dict[str, Callable[[str], Provider]] = {"local": SubprocessRuntime, "inline": LocalRuntime}


def load_rows(
    source: str,
    task_ids: str | None,
    limit: int | None,
    *,
    runtime: str = "local",
    env_file: str | None = None,
    encoding: str | None = None,
) -> Rows:
    """A sheet's columns take their types from what `runtime` and `env_file` say will serve its rows."""
    rows = read_source(source, runtime=runtime, env_file=env_file, encoding=encoding)
    if not rows.tasks:
        if image_in(source):
            raise BadInput(f"{source} holds no tasks of its own; name a task file, with --runtime {source}")
        is_python = rows.environments and not rows.declared_in
        raise BadInput(f"{source} has no tasks" + "; list them as `tasks = [...]`" * bool(is_python))
    if task_ids is not None:
        rows.tasks = _select(rows.tasks, [name.strip() for name in task_ids.split(",") if name.strip()])
    rows.tasks = rows.tasks[:limit]
    return rows


def read_source(source: str, *, runtime: str, env_file: str | None, encoding: str | None) -> Rows:
    """Every row of the source, of which there may be none."""
    if image := image_in(source):
        from hud.eval.cli.inputs import images

        return images.rows_of_image(image)
    with loading(source):
        existing_path(source)
        if runtime.startswith("tcp://") and is_sheet(source):
            return read_rows(source, env=signatures_at(server_at(runtime)), encoding=encoding)
        signatures = None
        if sheet := sheet_served_by_images(source, runtime):
            from hud.eval.cli.inputs import images

            signatures = images.column_types(sheet, runtime, env_file, encoding)
        return read_rows(source, env=signatures or env_file, encoding=encoding)


def choose_provider(runtime: str, source: str, env_file: str | None, rows: Rows) -> Provider:
    """Check every row against what will serve it."""
    runtime = runtime_for(source, runtime)
    if runtime not in (*_PROVIDERS, "docker") and not runtime.startswith(("tcp://", SCHEME)):
        raise BadInput(f"--runtime is local, inline, docker://IMAGE, tcp://HOST:PORT or ray, not {runtime!r}")
    _check_each(rows, check_row)
    steps = [step for task in rows.tasks for step in _steps(task)]
    if steps and all(map(is_gym_row, steps)) and (env_file or runtime != "local"):
        raise BadInput(
            f"{'--env' if env_file else '--runtime'} has no row to serve: a gym runs its own image"
        )
    if env_file and runtime not in _PROVIDERS:
        other = (
            "a server that is already running"
            if runtime.startswith("tcp")
            else "an image, which holds its own"
        )
        raise BadInput(f"--env names a file to serve, but --runtime names {other}")
    if runtime.startswith("tcp://"):
        return _on_server(server_at(runtime), rows)
    if runtime not in _PROVIDERS:
        return _in_docker(runtime, rows, _is_served)
    if any(map(names_containers, steps)):
        _in_docker("docker", rows, names_containers)
    if steps and all(map(names_its_place, steps)):
        return named_place
    provider = _on_this_machine(runtime, source, env_file, rows)
    return NamedPlaceOr(provider) if any(map(names_containers, steps)) else provider


def _on_this_machine(runtime: str, source: str, env_file: str | None, rows: Rows) -> Provider:
    served, environments = find_environments(source, env_file, rows)
    provider = _PROVIDERS[runtime](served)

    def check(task: Task) -> None:
        startup_timeout(provider, task, 0)
        env = choose_environment(environments, task.env, served)
        find_template(env, task.id).parameters.check(task.args)

    _check_each(rows, check, lambda step: not names_its_place(step))
    return provider


def _in_docker(runtime: str, rows: Rows, is_its: Callable[[Task], bool]) -> Provider:
    from hud.eval.cli.inputs import images

    steps = [step for task in rows.tasks for step in _steps(task) if is_its(step)]
    provider = images.provider_for(runtime, steps)
    _check_each(rows, lambda step: images.check_against_image(step, provider), is_its)
    return provider


def _on_server(server: Runtime, rows: Rows) -> Provider:
    try:
        signatures = signatures_at(server)
    except NoAnswer as error:
        # It may be starting or busy, and a rollout waits far longer for it than this check does.
        logger.warning("%s\nRows will be checked only as they start.", error.message)
    else:
        _check_each(rows, lambda it: find_signatures(signatures, it.env, it.id)[0].check(it.args), _is_served)
    return server


def _is_served(step: Task) -> bool:
    """A gym's row has its own place, whatever the runtime is."""
    return not is_gym_row(step)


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


def find_environments(source: str, env_file: str | None, rows: Rows) -> tuple[str, list[Environment]]:
    """`--env`, else the source if it declares or imports any, else the env.py beside it."""
    if rows.environments and env_file in (None, rows.declared_in):
        return rows.declared_in or source, rows.environments
    if env_file is None:
        first = next((task for task in rows.tasks if not names_its_place(task)), None)
        if first and (template := template_of(first)) and (file := declaring_file(template)):
            env_file = str(file)
        elif not Path(env_file := str(Path(source).parent / "env.py")).is_file():
            raise BadInput(f"there is no env.py beside {source}; name the environment's file with --env")
    with loading(env_file):
        return env_file, environments_in(import_source(env_file))


def _steps(task: Task) -> Iterator[Task]:
    """The row and its verifier, each with the place where it will run."""
    yield task
    if verifier := task.verifier:
        stays = not verifies_elsewhere(task)
        yield verifier.model_copy(update={"runtime_config": task.runtime_config}) if stays else verifier


def _check_each(
    rows: Rows, check: Callable[[Task], object], only: Callable[[Task], bool] | None = None
) -> None:
    problems = []
    for task in rows.tasks:
        try:
            for step in filter(only, _steps(task)):
                check(step)
        except Exception as error:  # An author's annotation or validator may raise anything.
            is_ours = isinstance(error, ArgumentError | LookupError | ValueError)
            problems.append(f"{rows.places.get(task.slug, task.slug)}: {error if is_ours else repr(error)}")
    if problems:
        raise BadInput(summarise(problems))
