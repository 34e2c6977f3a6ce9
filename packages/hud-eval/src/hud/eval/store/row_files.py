"""What a job records of the folders and Compose projects that its rows name: where they lie, and digests."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hud.eval.common.digests import differing, file_digests
from hud.eval.kinds.base import TaskKind
from hud.eval.kinds.rows import KINDS, kind_of
from hud.eval.scheduling.scheduler import Slot
from hud.eval.store.sources import locate, locator

# The record's key in a job's settings. A folder that it lists with no kind is a gym's.
KEY = "gyms"
_DEFAULT_KIND = "gym"


def describe_row_files(slots: Sequence[Slot], folder: Path, earlier: dict[str, Any] | None) -> dict[str, Any]:
    """Make the record. The rows' paths are as they were when the job lay in its `first_folder`."""
    tasks = {id(slot.task): slot.task for slot in slots}.values()
    kinds = {Path(path): kind_of(task) for task in tasks for path in kind_of(task).paths(task)}
    configs = (task.runtime_config for task in tasks)
    documents = (config.compose.document for config in configs if config and config.compose)
    projects = sorted({document for document in documents if isinstance(document, Path)})
    return {
        "projects": [{**locator(path, folder), "files": _project_digests(path)} for path in projects],
        "first_folder": earlier["first_folder"] if earlier else str(folder),
        "contexts": [
            {**locator(path, folder), "kind": kind.name, "files": _digests(kind, path)}
            for path, kind in kinds.items()
        ],
    }


def relocated(slots: list[Slot], record: dict[str, Any] | None, folder: Path) -> list[Slot]:
    """The slots with their rows' paths as they are now, if those were moved or copied along with the job."""
    if not record or record["first_folder"] == str(folder):
        return slots

    def moved(slot: Slot) -> Slot:
        args = kind_of(slot.task).with_paths(
            slot.task, lambda it: str(locate(locator(Path(it), record["first_folder"]), folder))
        )
        return replace(slot, task=slot.task.model_copy(update={"args": args}))

    return [moved(slot) if kind_of(slot.task).paths(slot.task) else slot for slot in slots]


def row_file_changes(record: dict[str, Any] | None, folder: Path) -> Iterator[str]:
    """Say what has changed since the record was made."""
    for recorded in record["contexts"] if record else ():
        kind, path = KINDS[recorded.get("kind", _DEFAULT_KIND)], locate(recorded, folder)
        if files := differing(recorded["files"], _digests(kind, path)):
            yield f"{kind.title} has changed since the job began ({files}), at {path}"
    for recorded in record.get("projects", ()) if record else ():
        before, document = recorded["files"], Path(recorded["path"])
        if files := differing(before, file_digests((document.parent / it for it in before), document.parent)):
            yield f"the Compose project has changed since the job began ({files}), at {document}"


def _digests(kind: TaskKind, path: Path) -> dict[str, str]:
    return file_digests(kind.grading_files(path), path)


def _project_digests(document: Path) -> dict[str, str]:
    from hud.eval.docker.compose.digests import project_digests

    return project_digests(document)
