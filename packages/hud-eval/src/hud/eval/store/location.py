"""Where jobs are kept, and finding one."""

import os
from datetime import UTC, datetime
from pathlib import Path

from hud.eval.store.database import FILE, snapshot
from hud.eval.store.errors import NoJobError, StoreError
from hud.protocol.errors import suggest

_SHORTEST_PREFIX = 4
_MOST_NAMED = 8


def jobs_folder() -> Path:
    return Path(os.environ.get("HUD_JOBS_DIR") or ".hud/jobs").expanduser().resolve()


def list_jobs() -> list[tuple[str, Path]]:
    """List the jobs' ids and folders, newest first. An unreadable job goes by its folder's name."""
    jobs = []
    for file in jobs_folder().glob(f"*/{FILE}"):
        try:
            with snapshot(file.parent) as db:
                job_id, started_at = db.execute(
                    "SELECT job.id, min(started_at) FROM job, executions"
                ).fetchone()
        except NoJobError:
            continue
        except StoreError:
            job_id, started_at = None, datetime.fromtimestamp(file.stat().st_mtime, UTC).isoformat()
        jobs.append((started_at or "", job_id or file.parent.name, file.parent))
    return [(job_id, folder) for _, job_id, folder in sorted(jobs, reverse=True)]


def find_job(job: str | os.PathLike[str]) -> Path:
    """Return the folder of a job, given that, its id or the start of one, or `latest`."""
    name, path = os.fspath(job), Path(job).expanduser()
    if job != "latest":
        for folder in (path, jobs_folder() / path):
            if name and os.access(folder / FILE, os.F_OK):
                return folder.resolve()
        if path.name == FILE and path.is_file():
            return path.parent.resolve()
    jobs = list_jobs()
    if job == "latest" and jobs:
        return jobs[0][1]
    matches = [(job_id, folder) for job_id, folder in jobs if name and job_id.startswith(name)]
    if len(name) >= _SHORTEST_PREFIX and len(matches) == 1:
        return matches[0][1]
    if len(name) >= _SHORTEST_PREFIX and matches:
        raise StoreError(f"{name!r} matches several jobs: {', '.join(folder.name for _, folder in matches)}")
    if name and os.access(path, os.F_OK):
        raise NoJobError(f"{path} holds no job: a job's folder has a {FILE}")
    if matches:
        ids = ", ".join(job_id[:8] for job_id, _ in matches[:_MOST_NAMED])
        if len(matches) > _MOST_NAMED:
            ids += ", …"
        raise NoJobError(f"give at least {_SHORTEST_PREFIX} characters of a job's id; {name!r} begins {ids}")
    raise NoJobError(f"no job {name!r} in {jobs_folder()}; {suggest(name, dict(jobs))}")
