"""From SOURCE and the flags to rows."""

from collections.abc import Sequence

from hud._command_errors import BadInput
from hud.environment.loading.errors import loading
from hud.environment.loading.sources import existing_path
from hud.eval.cli.inputs.image_names import image_in, sheet_served_by_images
from hud.eval.cli.inputs.running_server import server_at, signatures_at
from hud.eval.task_files import Rows, is_sheet, read_rows
from hud.protocol.errors import suggest
from hud.protocol.task import Task


def load_rows(
    source: str,
    task_ids: str | None,
    limit: int | None,
    *,
    runtime: str = "local",
    env_file: str | None = None,
    encoding: str | None = None,
) -> Rows:
    """Read the chosen rows. A sheet's columns take their types from what will serve it."""
    rows = read_source(source, runtime=runtime, env_file=env_file, encoding=encoding)
    if not rows.tasks:
        if image_in(source):
            raise BadInput(f"{source} holds no tasks of its own; name a task file, with --runtime {source}")
        is_python = rows.environments and not rows.declared_in
        advice = "; list them as `tasks = [...]`" if is_python else ""
        raise BadInput(f"{source} has no tasks{advice}")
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
