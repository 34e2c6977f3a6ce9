"""What `hud eval` and `hud resume` share: running a stored job to its report and exit code."""

import json
import math
import shlex
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TextIO

import click

from hud._command_errors import printable
from hud._secrets import without_secrets
from hud.agents.run import Run
from hud.eval.cli.render import report
from hud.eval.cli.render.page import one_line
from hud.eval.cli.render.progress import Progress
from hud.eval.cli.render.task_rewards import tasks_as_json
from hud.eval.cli.render.terminal import run_until_interrupted
from hud.eval.job import Job, JobWork
from hud.eval.store import StoreError
from hud.eval.store.location import jobs_folder
from hud.eval.store.reader import reading
from hud.eval.store.sources import describe_source


def budget_options(command: Callable[..., None]) -> Callable[..., None]:
    in_dollars = click.option(
        "--budget",
        type=click.FloatRange(min=0, max=10**9, min_open=True),
        callback=_refuse_nan,
        metavar="USD",
        help="Start no rollout once the whole job has cost this many US dollars.",
    )
    in_tokens = click.option(
        "--token-budget",
        type=click.IntRange(min=1),
        metavar="N",
        help="Start no rollout once the whole job has used this many tokens.",
    )
    return in_dollars(in_tokens(command))


def _refuse_nan(ctx: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value and math.isnan(value):
        raise click.BadParameter("nan is not an amount")
    return value


def remember_command(
    job: Job, agent_spec: str, config: Mapping[str, Any], runtime: str, secrets: Sequence[str] = ()
) -> None:
    """Have the job record what `hud resume` needs to make its agent and provider again."""
    store = JobWork(job).state.store
    assert store is not None
    file, _, name = agent_spec.rpartition(":")
    store.command = {
        "agent": name,
        "agent_source": describe_source(Path(file).expanduser().resolve(), store.folder) if file else None,
        "config": without_secrets(config),
        "runtime": runtime,
        "secrets": list(secrets),
    }


def run_and_report(
    job: Job,
    work: Callable[[Callable[[Run], None]], Coroutine[Any, Any, object]],
    progress: Progress,
    stdout: TextIO,
    *,
    as_json: bool,
    given_as: str | None = None,
) -> NoReturn:
    """Run a job with its progress shown, print its report, and exit with its code."""
    has_run = False

    def on_run(run: Run) -> None:
        nonlocal has_run
        has_run = True
        progress.add(run)

    try:
        with progress:
            is_interrupted = run_until_interrupted(work(on_run))
    except StoreError as error:
        if not has_run:
            raise
        click.echo(printable(f"Error: {error}"), err=True)
        with suppress(StoreError):  # What is reported must be what a resume will find.
            job = Job.load(job.path or "")
        finish(job, "stopped", stdout, as_json=as_json, given_as=given_as)
    finish(job, "interrupted" if is_interrupted else job.status, stdout, as_json=as_json, given_as=given_as)


def finish(job: Job, status: str, stdout: TextIO, *, as_json: bool, given_as: str | None) -> NoReturn:
    show_job(job, status, stdout, as_json=as_json, given_as=given_as)
    sys.exit(130 if status == "interrupted" else 1 if job.errors or status != "completed" else 0)


def show_job(
    job: Job, status: str, stdout: TextIO, *, as_json: bool, given_as: str | None, by_task: bool = False
) -> None:
    """Print a job's report, then where it is saved and how to go on. `by_task` adds that key to the JSON."""
    is_mixed, replays = False, None
    with suppress(StoreError), reading(job.path or Path()) as reader:
        is_mixed, replays = reader.is_mixed(), reader.overview().settings.get("replays")
    if as_json:
        facts = {
            "name": job.name,
            "missing": job.missing,
            "stop_reason": job.stop_reason,
            "path": str(job.path),
            "mixed": is_mixed,
            **({"by_task": tasks_as_json(job.runs)} if by_task else {}),
        }
        click.echo(json.dumps(report.as_json(job, status) | facts, allow_nan=False), file=stdout)
    else:
        report.print_job(job, stdout)
        if is_mixed:
            print("These rewards come from more than one version of the environment or agent.", file=stdout)
    stdout.flush()
    click.echo(printable(_next_steps(job, status, given_as, replays)), file=sys.stderr if as_json else stdout)


def job_argument(job_id: str, name: str, folder: Path | None, given_as: str | None) -> str:
    """Return the JOB to put in a suggested command. `latest` and a name may soon mean another job."""
    is_listed = folder is not None and folder.parent == jobs_folder()
    if given_as is None or given_as == "latest" or (given_as == name and is_listed):
        return job_id
    return shlex.quote(given_as)


def _next_steps(job: Job, status: str, given_as: str | None, replays: Mapping[str, Any] | None) -> str:
    name = job_argument(job.id, job.name, job.path, given_as)
    left = f"{job.missing} of {job.missing + len(job.runs)} rollouts"
    lines = [
        "",
        f"Job {job.id} is saved in {job.path}",
        f"Its name: {one_line(job.name)}",
        f"To list each task's rewards and traces: hud jobs {name} --tasks",
        f"To open it in a browser: hud view {name}",
    ]
    if status == "running":
        lines.append(f"It is still running, with {left} to go.")
    elif replays:  # It can't be resumed.
        if first := replays.get("regrade"):
            lines.append(f"To compare it with the job that it grades again: hud jobs compare {first} {name}")
    elif job.stop_reason:
        lines.append(f"It stopped early with {left} not run, since {job.stop_reason}")
        has_crashes = any(run.error and run.reward is not None for run in job.runs)
        if job.stop_reason.startswith("its budget"):
            flag = "--token-budget N" if "tokens" in job.stop_reason else "--budget USD"
            lines.append(f"To go on, give it a new total: hud resume {name} {flag}")
        else:
            flags = "--errors --agent-errors" if has_crashes else "--errors"
            lines.append(f"Once that is fixed: hud resume {name} {flags}")
    elif status != "completed":
        lines.append(f"{status.capitalize()}, with {left} not run. To go on: hud resume {name}")
    elif any(run.error and run.error.fault == "infrastructure" for run in job.errors):
        lines.append(f"To run the ungraded rollouts again: hud resume {name} --errors")
    return "\n".join(lines)
