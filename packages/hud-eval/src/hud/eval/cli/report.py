"""A job, as text for people and as JSON for programs."""

import textwrap
from dataclasses import asdict
from typing import Any, TextIO

from pydantic_core import to_jsonable_python

from hud.agents.outcome import RunError
from hud.agents.run import Run
from hud.cli.errors import printable
from hud.eval.job import Job

_MOST_CAUSES = 5
_TAIL_LINES = 15


def progress_line(run: Run, done: int, total: int) -> str:
    reward = "error" if run.reward is None else f"{run.reward:.3f}"
    note = f"{run.error.type}: {run.error.message}" if run.error else ""
    note = note or "the agent's time ran out" * (run.trace.stop_reason == "timeout")
    line = f"[{done:>{len(str(total))}}/{total}] {reward:>5}  {run.slug}  {note}"
    return printable(" ".join(line[:200].splitlines())).rstrip()


def print_job(job: Job, file: TextIO) -> None:
    print(_as_text(job), file=file)


def _as_text(job: Job) -> str:
    causes: dict[tuple[str, ...], list[tuple[Run, RunError]]] = {}
    for run in job.runs:
        for error in filter(None, (run.error, run.teardown_error)):
            causes.setdefault((error.phase, error.fault, error.type), []).append((run, error))
    parts = [_cause(cases) for cases in sorted(causes.values(), key=len, reverse=True)[:_MOST_CAUSES]]
    if len(causes) > _MOST_CAUSES:
        parts.append(f"and {len(causes) - _MOST_CAUSES} more kinds of error, which --json lists")
    summary = job.summary
    interval = "\n95% interval {:.3f} to {:.3f}".format(*summary.ci95) if summary.ci95 else ""
    return printable("\n\n".join([*parts, f"{summary}{interval}"]))


def as_json(job: Job, status: str) -> dict[str, Any]:
    return {
        "job_id": job.id,
        "status": status,
        **asdict(job.summary),
        "runs": [_run(run) for run in job.runs],
    }


def _run(run: Run) -> dict[str, Any]:
    return {
        "slug": run.slug,
        "trace_id": run.trace_id,
        "group_id": run.group_id,
        "reward": run.reward,
        "answer": to_jsonable_python(
            run.trace.content, fallback=repr, bytes_mode="base64", inf_nan_mode="null"
        ),
        "stop_reason": run.trace.stop_reason,
        "error": run.error and asdict(run.error),
        "teardown_error": run.teardown_error and asdict(run.teardown_error),
    }


def _cause(cases: list[tuple[Run, RunError]]) -> str:
    run, error = cases[0]
    lines = [f"{len(cases)} run{'s' * (len(cases) > 1)}, such as {run.slug}: {error}"]
    # A traceback through the host's own code says nothing about a lost process.
    if error.traceback and error.fault != "infrastructure":
        lines.append(_tail(error.traceback))
    if error.output.strip():
        lines += ["  The environment's last output:", _tail(error.output)]
    return "\n".join(lines)


def _tail(text: str) -> str:
    return textwrap.indent("\n".join(line[:300] for line in text.rstrip().split("\n")[-_TAIL_LINES:]), "    ")
