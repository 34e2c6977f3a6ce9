"""`hud export --format atif`, which writes a file for each rollout into a folder."""

import json
import os
import re
from pathlib import Path

from hud._command_errors import BadInput
from hud.eval.cli.render.page import count
from hud.eval.store.reader import Reader, StoredRun
from hud.eval.store.values import as_json_text
from hud.eval.training.trajectory import VERSION, Trajectory

_LONGEST_SLUG = 80


def write_trajectories(reader: Reader, output: str) -> str:
    """Write each rollout's trajectory and images, and return an account of that.

    Raises:
        BadInput: The folder can't be written, or a file that is no earlier export is in the way.
    """
    folder, settings = Path(output).expanduser(), reader.overview().settings
    model = settings["agent"]["config"].get("model")
    agent = {
        "name": settings["agent"]["name"],
        "version": settings["versions"]["hud"],
        "model_name": model if isinstance(model, str) and model != "unknown" else None,
    }
    try:
        # All are checked first, so that a refusal leaves the folder as it was.
        replaced = [_holds_earlier_export(folder / _file_name(run), run) for run in reader.runs()]
        folder.mkdir(parents=True, exist_ok=True)
        for run in reader.runs():
            trajectory = Trajectory(run, agent)
            for name, image in trajectory.images.items():
                _write_image(folder / name, image)
            # Many parsers refuse half of a surrogate pair, even as an escape.
            text = json.dumps(json.loads(as_json_text(trajectory.data)), ensure_ascii=False)
            (folder / _file_name(run)).write_text(f"{text}\n", encoding="utf-8", errors="replace")
    except OSError as error:
        raise BadInput(f"can't write {error.filename or output}: {error.strerror}") from None
    account = f"Wrote {count(len(replaced), 'trajectory file')} to {output}."
    return f"{account} Replaced {sum(replaced)} of an earlier export." if any(replaced) else account


def _file_name(run: StoredRun) -> str:
    """The rollout's place in its job keeps names apart, and stays the same if the rollout is run again."""
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", run.slug).strip("-")[:_LONGEST_SLUG] or "task"
    job = re.sub(r"[^A-Za-z0-9]", "", run.job_id or "")[:8]
    return f"{slug}-{job}-{run.slot}.json"


def _holds_earlier_export(path: Path, run: StoredRun) -> bool:
    """Whether this job's trajectory is at `path`. Anything else there raises `BadInput`."""
    if not os.path.lexists(path):
        return False
    try:
        earlier = json.loads(path.read_bytes()) if path.is_file() and not path.is_symlink() else {}
        if (earlier["schema_version"], earlier["extra"]["job_id"]) == (VERSION, run.job_id):
            return True
    except (ValueError, KeyError, TypeError):
        pass
    raise _in_the_way(path)


def _write_image(path: Path, image: bytes) -> None:
    if not os.path.lexists(path):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(image)
    elif not (path.is_file() and path.read_bytes() == image):
        raise _in_the_way(path)


def _in_the_way(path: Path) -> BadInput:
    return BadInput(
        f"{path} exists, and is not an earlier export of this job; remove it, or name another folder"
    )
