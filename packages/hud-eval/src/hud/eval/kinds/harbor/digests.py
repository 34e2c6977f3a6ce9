"""Digests of the parts of a task that shape an agent's work, by which a regrade notices their change.

The functions block.
"""

import hashlib
import json
import stat
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from hud._secrets import is_secret_name
from hud.eval.common.digests import file_digests
from hud.eval.kinds.harbor.config import Step
from hud.eval.kinds.harbor.folder import TaskFolder
from hud.eval.kinds.harbor.trust import Trust
from hud.sandbox.folder import copy_of


def settings_digests(folder: TaskFolder, step: Step, trust: Trust) -> dict[str, str]:
    """Digest all that a step's agent works under but the image, by its name in the task."""
    environment = folder.environment
    tables = {"environment": environment.settings, "agent": step.agent}
    found = {
        f"[{name}] {key}": value
        for name, table in tables.items()
        for key, value in table.model_dump(mode="json", exclude_defaults=True).items()
        if key not in ("docker_image", "build_timeout_sec")
    }
    # A key may be replaced, and its digest is kept out of the job.
    found["the values of its variables"] = {
        name: value
        for name, value in trust.variables(environment.settings.env).items()
        if not is_secret_name(name, is_variable=True)
    }
    if environment.is_bare:
        found["environment/"] = _files(folder, [environment.folder])
    return {name: _digest(value) for name, value in found.items()}


def scripts_digest(folder: TaskFolder, step: Step) -> str:
    """Digest what runs in the agent's container between its last turn and a step's."""
    folders, tables = [folder.own(step, "workdir")], [step.model_dump_json(include={"healthcheck"})]
    for last in folder.steps[: folder.steps.index(step)][-1:]:
        folders += [] if last.verifier.is_separate else folder.layers(last, "tests")
        tables.append(last.verifier.model_dump_json())
    return _digest([tables, _files(folder, folders)])


def _files(task: TaskFolder, folders: Iterable[Path]) -> list[object]:
    changes = [it for folder in folders for it in copy_of(folder, PurePosixPath(), follows_links=True)]
    files = [Path(it.source) for it in changes if it.kind == "file"]
    paths = [str(it.path) for it in changes if it.path.parts]
    return [paths, file_digests(files, task.path), [it.stat().st_mode & stat.S_IXUSR for it in files]]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
