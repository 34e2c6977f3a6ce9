"""Where jobs are kept, and finding one."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from hud.eval.store.database import FILE, snapshot
from hud.eval.store.errors import NoJobError, StoreError
from hud.protocol.errors import suggest

_SHORTEST_PREFIX = 4
_MOST_NAMED = 8


class ListedJob(NamedTuple):
    """A job in the jobs' folder. An unreadable one has its folder's name for an id, and no name."""

    id: str
    name: str | None
    folder: Path


def jobs_folder() -> Path:
    return Path(os.environ.get("HUD_JOBS_DIR") or ".hud/jobs").expanduser().resolve()


def list_jobs() -> list[ListedJob]:
    """List the jobs, newest first."""
    jobs = []
    for file in jobs_folder().glob(f"*/{FILE}"):
        try:
            with snapshot(file.parent) as db:
                job_id, name, started_at = db.execute(
                    "SELECT job.id, job.name, min(started_at) FROM job, executions"
                ).fetchone()
        except NoJobError:
            continue
        except StoreError:
            job_id, name, started_at = (
                None,
                None,
                datetime.fromtimestamp(file.stat().st_mtime, UTC).isoformat(),
            )
        jobs.append((started_at or "", ListedJob(job_id or file.parent.name, _name_in(name), file.parent)))
    jobs.sort(key=lambda it: (it[0], it[1].id, it[1].folder), reverse=True)
    return [job for _, job in jobs]


def find_job(job: str | os.PathLike[str], *, by_name: bool = True) -> Path:
    """Return the folder of a job, given `latest`, that folder, its id or the start of one, or its name.

    They are tried in that order, so a name never changes what the others mean. A path object is never a name.

    Raises:
        NoJobError: No job matches.
        StoreError: Several do.
    """
    given, path = os.fspath(job), as_path(job)
    if job != "latest":
        for folder in (path, jobs_folder() / path):
            if given and os.access(folder / FILE, os.F_OK):
                return folder.resolve()
        if path.name == FILE and path.is_file():
            return path.parent.resolve()
    jobs = list_jobs()
    if job == "latest" and jobs:
        return jobs[0].folder
    matches = [it for it in jobs if given and it.id.startswith(given)]
    if len(given) >= _SHORTEST_PREFIX and len(matches) == 1:
        return matches[0].folder
    if len(given) >= _SHORTEST_PREFIX and matches:
        raise StoreError(f"{given!r} matches several jobs: {', '.join(it.folder.name for it in matches)}")
    named = [it for it in jobs if by_name and given and it.name == job]
    if len(named) == 1:
        return named[0].folder
    if named:
        ids = ", ".join(it.id for it in named)
        raise StoreError(f"{len(named)} jobs are named {given!r}; give one of their ids, newest first: {ids}")
    if given and os.access(path, os.F_OK):
        raise NoJobError(f"{path} holds no job: a job's folder has a {FILE}")
    if matches:
        ids = ", ".join(it.id[:8] for it in matches[:_MOST_NAMED])
        if len(matches) > _MOST_NAMED:
            ids += ", …"
        raise NoJobError(f"give at least {_SHORTEST_PREFIX} characters of a job's id; {given!r} begins {ids}")
    known = {word for it in jobs for word in (it.id, it.name) if word}
    raise NoJobError(f"no job {given!r} in {jobs_folder()}; {suggest(given, known)}")


def as_path(job: str | os.PathLike[str]) -> Path:
    """Read a JOB as a path. It may be a name such as `~draft`, for which `Path.expanduser` would raise."""
    return Path(os.path.expanduser(job))  # noqa: PTH111


def _name_in(text: str | None) -> str | None:
    try:
        name = json.loads(text or "null")
    except (TypeError, ValueError):  # One damaged job must not hide the others.
        return None
    return name if isinstance(name, str) else None
