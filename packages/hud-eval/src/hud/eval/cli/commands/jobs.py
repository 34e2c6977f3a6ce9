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
from hud.eval.cli.commands.stored_job import show_job
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.render.compare import show_comparison
from hud.eval.cli.render.listing import print_listing
from hud.eval.cli.render.page import cell, marked
from hud.eval.cli.render.terminal import plain_errors
from hud.eval.job import Job
from hud.eval.store import StoreError
from hud.eval.store.location import jobs_folder, list_jobs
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
@click.argument("names", nargs=-1, metavar="[JOB | compare A B]")
@click.option(
    "--limit", "-n", default=20, type=click.IntRange(min=1), metavar="N", help="List the newest N jobs (20)."
)
@click.option("--json", "as_json", is_flag=True, help="Write JSON to stdout, and nothing else.")
def command(names: tuple[str, ...], limit: int, as_json: bool) -> None:
    """List the saved jobs, summarise one, or compare two task by task.

    A job is named by its id or the start of that, its folder, or `latest`. It may still be running.
    Jobs are kept under HUD_JOBS_DIR (.hud/jobs).

    \b
    Examples:
      hud jobs
      hud jobs latest --json
      hud jobs compare 3f9c2a1b latest
    """
    with plain_errors():
        match names:
            case ():
                _list(limit, as_json)
            case ("compare", first, second):
                show_comparison(Job.load(first), Job.load(second), sys.stdout, as_json)
            case (name,) if name != "compare":
                job = Job.load(name)
                show_job(job, job.status, sys.stdout, as_json=as_json, given_as=name)
            case _:
                raise BadInput("name one job, or two to compare: hud jobs JOB, or hud jobs compare A B")


def _list(limit: int, as_json: bool) -> None:
    jobs = list_jobs()
    entries = [_entry(job_id, folder) for job_id, folder in jobs[:limit]]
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
