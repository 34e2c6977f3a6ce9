"""From SOURCE and the flags to rows."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from hud._command_errors import BadInput
from hud.environment.loading.errors import loading
from hud.eval.cli.inputs.image_names import image_in
from hud.eval.cli.inputs.running_server import is_server, server_at, signatures_at
from hud.eval.common.signatures import Signature
from hud.eval.task_files import Rows, read_rows
from hud.eval.task_files.headings import Renames
from hud.protocol.errors import suggest
from hud.protocol.harbor import Permission
from hud.protocol.task import Task

F = TypeVar("F", bound=Callable[..., Any])


def _parse_renames(ctx: click.Context, option: click.Parameter, pairs: Sequence[str]) -> Renames:
    renames: dict[str, str] = {}
    for pair in pairs:
        column, _, name = pair.rpartition("=")
        if not column:
            raise BadInput(f"--rename takes COLUMN=NAME, or COLUMN= to leave it out, not {pair!r}")
        if renames.setdefault(column, name) != name:
            raise BadInput(f"--rename gives the column {column!r} two names, but it can fill only one")
    return renames


rename_option = click.option(
    "--rename",
    multiple=True,
    metavar="COLUMN=NAME",
    callback=_parse_renames,
    help="Read a data file's column as this argument or field; with no NAME, leave it out. Can be repeated.",
)


def shuffle_options(function: F) -> F:
    """Add `--shuffle` and `--seed` to a command."""
    shuffle = click.option("--shuffle", is_flag=True, help="Mix the tasks' order, before --limit.")
    return shuffle(
        click.option("--seed", type=int, metavar="N", help="The seed of --shuffle. Default: 0.")(function)
    )


def trust_options(function: F) -> F:
    """Add `--task-env` and `--task-allow` to a command."""
    variables = click.option(
        "--task-env",
        multiple=True,
        metavar="NAME",
        help="An environment variable that Harbor's tasks may read. Can be repeated. Default: none.",
    )
    powers = click.option(
        "--task-allow",
        multiple=True,
        type=click.Choice(get_args(Permission)),
        help="What else Harbor's tasks are trusted with. Can be repeated. Default: nothing.",
    )
    return variables(powers(function))


def shuffle_seed(shuffle: bool, seed: int | None) -> int | None:
    """Return the seed to shuffle by, or None to keep the file's order."""
    if seed is not None and not shuffle:
        raise BadInput("--seed is the seed of --shuffle, which is not given")
    return (seed or 0) if shuffle else None


def load_rows(
    source: str,
    task_ids: str | None,
    limit: int | None,
    *,
    runtime: str,
    env_file: str | None,
    encoding: str | None,
    rename: Renames,
    seed: int | None = None,
    task_env: Sequence[str] = (),
    task_allow: Sequence[str] = (),
) -> Rows:
    """Read the chosen rows, shuffled if there is a seed. Columns take their types from what serves them."""
    names = [name.strip() for name in (task_ids or "").split(",") if name.strip()]
    rows = read_source(
        source, runtime=runtime, env_file=env_file, encoding=encoding, rename=rename, chosen=names
    )
    if not rows.tasks:
        if image_in(source):
            raise BadInput(f"{source} holds no tasks of its own; name a task file, with --runtime {source}")
        is_python = rows.environments and not rows.declared_in
        advice = "; list them as `tasks = [...]`" if is_python else ""
        raise BadInput(f"{source} has no tasks{advice}")
    if task_env or task_allow:
        from hud.eval.task_files.harbor_rows import grant

        with loading(source):
            grant(rows, task_env, task_allow)
    if task_ids is not None:
        rows.tasks = _select(rows.tasks, names)
    if seed is not None:
        # Unlike `random.shuffle`, this gives one order whatever the file's order and Python's version.
        rows.tasks.sort(key=lambda task: hashlib.sha256(f"{seed}:{task.slug!a}".encode()).digest())
    rows.tasks = rows.tasks[:limit]
    return rows


def read_source(
    source: str,
    *,
    runtime: str,
    env_file: str | None,
    encoding: str | None,
    rename: Renames,
    chosen: Sequence[str] = (),
) -> Rows:
    """Every row of the source, of which there may be none."""
    if image := image_in(source):
        from hud.eval.cli.inputs import images

        if rename:
            raise BadInput(f"the tasks of {source} have no columns to rename")
        return images.rows_of_image(image)

    def served(table: Path, named: set[str | None]) -> list[Signature] | None:
        if is_server(runtime) and not Path(source).expanduser().is_dir():
            return signatures_at(server_at(runtime))
        if image_in(runtime) or any(named):
            from hud.eval.cli.inputs import images

            return images.column_types(table, named, runtime, env_file) or None
        return None

    with loading(source):
        return read_rows(source, env=env_file, encoding=encoding, rename=rename, served=served, chosen=chosen)


def _select(tasks: Sequence[Task], names: Sequence[str]) -> list[Task]:
    """Choose rows by slug, by template, or by position counted from 0."""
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
