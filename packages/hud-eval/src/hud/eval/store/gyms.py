"""What a job records of its gyms: where their folders lie, and digests of the code that grades."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hud.eval.docker.images.context import Build
from hud.eval.docker.options.values import ComposeError
from hud.eval.kinds.gym.package import package_files
from hud.eval.scheduling.scheduler import Slot
from hud.eval.store.sources import digests, locate, locator
from hud.protocol.gym import with_folders
from hud.protocol.runtime_config import ComposeProject
from hud.protocol.task import Task, is_gym_row


def describe_gyms(slots: Sequence[Slot], folder: Path, earlier: dict[str, Any] | None) -> dict[str, Any]:
    """The rows' paths are as they were when the job lay in `first_folder`."""
    paths: dict[str, None] = {}
    for task in {id(slot.task): slot.task for slot in slots if is_gym_row(slot.task)}.values():
        with_folders(task.args, lambda path: paths.setdefault(path) or path)
    configs = (slot.task.runtime_config for slot in slots)
    documents = (config.compose.document for config in configs if config and config.compose)
    projects = sorted({document for document in documents if isinstance(document, Path)})
    return {
        "projects": [{**locator(path, folder), "files": _project_digests(path)} for path in projects],
        "first_folder": earlier["first_folder"] if earlier else str(folder),
        "contexts": [{**locator(path, folder), "files": _digests(path)} for path in map(Path, paths)],
    }


def relocated(slots: list[Slot], gyms: dict[str, Any] | None, folder: Path) -> list[Slot]:
    """With each gym's folder where it is now, if it was moved or copied along with the job."""
    if not gyms or gyms["first_folder"] == str(folder):
        return slots

    def move(task: Task) -> Task:
        args = with_folders(
            task.args, lambda it: str(locate(locator(Path(it), gyms["first_folder"]), folder))
        )
        return task.model_copy(update={"args": args})

    return [replace(slot, task=move(slot.task)) if is_gym_row(slot.task) else slot for slot in slots]


def gym_changes(gyms: dict[str, Any] | None, folder: Path) -> Iterator[str]:
    for recorded in gyms["contexts"] if gyms else ():
        before, now = recorded["files"], _digests(context := locate(recorded, folder))
        if files := sorted(name for name in {*before, *now} if before.get(name) != now.get(name)):
            yield f"the gym has changed since the job began ({', '.join(files)}), at {context}"
    for recorded in gyms.get("projects", ()) if gyms else ():
        before, document = recorded["files"], Path(recorded["path"])
        now = _of_files([document.parent / name for name in before], document.parent)
        if files := sorted(name for name in before if before[name] != now.get(name)):
            yield f"the Compose project has changed since the job began ({', '.join(files)}), at {document}"


def _project_digests(document: Path) -> dict[str, str]:
    """Files that are copied in are left out, like `.env`, since a digest would give a weak password away."""
    home, builds = document.parent, _builds_in(document)
    dockerfiles = [build.dockerfile_path() for build in builds if build.text is None]
    found = _digests(home) | _of_files([document, *dockerfiles], home)
    for folder in {home, *(build.context for build in builds if build.context)}:
        if (env := folder / "env.py").is_file():
            found |= {os.path.relpath(folder / name, home): digest for name, digest in digests(env).items()}
    return found


def _builds_in(document: Path) -> list[Build]:
    from hud.eval.docker.compose.document import read_document

    try:
        services = read_document(ComposeProject(document=document)).services.values()
    except ComposeError:  # Its rollouts will say so.
        return []
    return [service.build for service in services if service.build]


def _digests(context: Path) -> dict[str, str]:
    """The rest of the folder is left out: it often holds the tasks, and agents."""
    return _of_files([*sorted(context.glob("Dockerfile*")), *package_files(context).values()], context)


def _of_files(files: list[Path], home: Path) -> dict[str, str]:
    found = {}
    for file in files:
        with suppress(OSError):
            found[os.path.relpath(file, home)] = hashlib.sha256(file.read_bytes()).hexdigest()
    return found
