"""The `hud jobs` command, which lists, summarises and compares stored jobs."""

import json
import sys
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from hud._command_errors import BadInput, printable
from hud.eval.analysis.spending import Spending
from hud.eval.cli.commands.stored_job import job_argument, show_job
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.render.compare import show_comparison
from hud.eval.cli.render.compare_several import show_comparisons
from hud.eval.cli.render.listing import print_listing
from hud.eval.cli.render.page import cell, count, marked
from hud.eval.cli.render.task_rewards import print_tasks, rewards_of_tasks
from hud.eval.cli.render.terminal import plain_errors
from hud.eval.common.collector import collector_paused
from hud.eval.job import Job
from hud.eval.store import StoreError
from hud.eval.store.location import find_job, jobs_folder, list_jobs
from hud.eval.store.reader import reading
from hud.eval.store.totals import after_agent_in, spending_in, taken_over_in

_HEADER = (
    "job",
    "started",
    "name",
    "agent",
    "status",
    "reward",
    "graded",
    "errors",
    "errors as 0",
    "tokens",
    "cost",
)


@click.command("jobs", cls=Command)
@click.argument("names", nargs=-1, metavar="[JOB | compare A B [C ...]]")
@click.option(
    "--tasks",
    "by_task",
    is_flag=True,
    help="In place of JOB's summary, list each task's mean, and each of its rollouts' reward and trace id. "
    "With --json, add them to the summary as by_task.",
)
@click.option(
    "--limit",
    "-n",
    default=20,
    type=click.IntRange(min=1),
    metavar="N",
    help="With no JOB, list the newest N jobs. Default: 20.",
)
@click.option("--json", "as_json", is_flag=True, help="Write JSON to stdout, and nothing else.")
def command(names: tuple[str, ...], by_task: bool, limit: int, as_json: bool) -> None:
    """List the saved jobs, summarise one, or compare several task by task.

    With no JOB, the jobs under HUD_JOBS_DIR (.hud/jobs) are listed, newest first.

    JOB is `latest`, a job's folder, its id or at least the first 4 characters of that, or a name that no
    other job has, tried in that order. It may still be running.

    `compare` pairs tasks by slug, and gives each later job's difference from the first, A, on the tasks that
    the two share. The jobs' means are over the tasks that all of them have. The 95% intervals are not
    corrected for several comparisons.

    In a pipe, --tasks writes a line for each rollout, with tabs between: the task's slug, its mean, its
    graded rollouts (as in 3/4), its mean with errors as zero, the trace id, the reward or `ungraded`, and any
    error. A * marks a figure that a person had a hand in.

    \b
    Examples:
      hud jobs
      hud jobs latest --json
      hud jobs baseline --tasks
      hud jobs latest --tasks | grep ungraded
      hud jobs compare 3f9c2a1b latest
      hud jobs compare baseline new-prompt new-model
    """
    if by_task and (len(names) != 1 or names == ("compare",)):
        raise BadInput("--tasks lists the tasks of one job: hud jobs JOB --tasks")
    with plain_errors():
        match names:
            case ():
                _list(limit, as_json)
            case ("compare", first, second):
                show_comparison(Job.load(first), Job.load(second), sys.stdout, as_json)
            case ("compare", _, _, *_):
                folders = [find_job(name) for name in names[1:]]  # A typo is refused before any long load.
                show_comparisons([Job.load(folder) for folder in folders], sys.stdout, as_json)
            case (name,) if by_task and not as_json:
                _list_tasks(name)
            case (name,) if name != "compare":
                job = Job.load(name)
                show_job(job, job.status, sys.stdout, as_json=as_json, given_as=name, by_task=by_task)
            case _:
                raise BadInput(
                    "name one job, or two or more to compare: hud jobs JOB, or hud jobs compare A B [C ...]"
                )


def _list_tasks(given_as: str) -> None:
    with reading(find_job(given_as)) as reader, collector_paused():
        job, tasks = reader.overview(), rewards_of_tasks(reader.runs())
    print_tasks(tasks, sys.stdout)
    sys.stdout.flush()
    if missing := job.planned - job.ended:
        click.echo(
            f"Not listed: {count(missing, 'rollout')} with no result (the job is {job.status}).", err=True
        )
    if tasks and sys.stdout.isatty():
        name = job_argument(job.id, job.name, job.folder, given_as)
        click.echo(printable(f"\nTo read a rollout: hud trace TRACE --job {name}"))


def _list(limit: int, as_json: bool) -> None:
    jobs = list_jobs()
    entries = [_entry(job.id, job.folder) for job in jobs[:limit]]
    if as_json:
        click.echo(json.dumps(entries))
    elif entries:
        # The last two columns would crowd a narrow terminal for nothing.
        is_bare = sys.stdout.isatty() and not any(Spending(**it.get("usage", {})) for it in entries)
        shown = slice(-2 if is_bare else None)
        header, rows = list(_HEADER[shown]), [_row(entry)[shown] for entry in entries]
        if any(entry.get("after_agent") for entry in entries):  # Last, so that no script's column moves.
            header.append("failed after agent")
            for row, entry in zip(rows, entries, strict=True):
                row.append(str(entry.get("after_agent", "")))
        print_listing(header, rows, sys.stdout)
        if any(entry.get("taken_over") for entry in entries):
            click.echo("* A person took over some of its runs.", err=True)
    else:
        click.echo(printable(f"There are no jobs in {jobs_folder()}. `hud eval` makes one."))
    for problem in filter(None, (entry.get("problem") for entry in entries)):
        click.echo(printable(problem), err=True)
    if len(jobs) > limit:
        click.echo(f"{len(jobs) - limit} older not shown; see --limit.", err=True)


def _entry(job_id: str, folder: Path) -> dict[str, Any]:
    try:
        with reading(folder) as reader:
            job = reader.overview()
        spent, taken_over, after_agent = spending_in(folder), taken_over_in(folder), after_agent_in(folder)
    except StoreError as error:
        return {"job_id": job_id, "path": str(folder), "status": "unreadable", "problem": str(error)}
    return {**job.as_data(), "taken_over": taken_over, "after_agent": after_agent, "usage": asdict(spent)}


def _row(entry: dict[str, Any]) -> list[str]:
    if "problem" in entry:
        return [entry["job_id"][:8], "", "", "", entry["status"], *[""] * 6]
    spent = Spending(**entry["usage"])
    return [
        entry["job_id"][:8],
        f"{datetime.fromisoformat(entry['started_at']).astimezone():%m-%d %H:%M}",
        entry["name"],
        entry["agent"],
        entry["status"],
        marked(cell(entry["reward"]), entry["taken_over"]),
        f"{entry['graded']}/{entry['total'] + entry['missing']}",
        str(entry["errors"]),
        cell(entry["reward_errors_as_zero"]),
        f"{spent.tokens:,}" if spent else "-",
        spent.cost if spent else "-",
    ]
