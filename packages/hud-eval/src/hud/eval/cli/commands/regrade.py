"""The `hud regrade` command, which scores a finished job again with today's graders."""

import sys
import uuid

import click

from hud._command_errors import BadInput
from hud.eval.cli.commands.stored_job import run_and_report
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.inputs.runtime_flag import RuntimeFlag
from hud.eval.cli.inputs.saved_provider import lost_options, saved_provider, saved_runtime
from hud.eval.cli.render.progress import Progress
from hud.eval.cli.render.terminal import plain_errors, reserved_stdout, show_logs
from hud.eval.job import Job, JobWork
from hud.eval.regrade import regrade
from hud.eval.store.location import find_job
from hud.eval.store.reader import reading


@click.command("regrade", cls=Command)
@click.argument("name", metavar="JOB")
@click.option("--max-concurrent", type=click.IntRange(min=1), metavar="N", help="In place of the job's.")
@click.option("--runtime", help="In place of the job's: any that `hud eval` takes, but for Ray.")
@click.option("--env", "env_file", metavar="FILE", help="Where the environment is now, if it has moved.")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
@click.option("--verbose", "-v", count=True, help="Show what the environments print.")
def command(
    name: str,
    max_concurrent: int | None,
    runtime: str | None,
    env_file: str | None,
    as_json: bool,
    verbose: int,
) -> None:
    """Grade a job's rollouts again with today's graders, into a new job. No agent runs.

    JOB is an id, a name, a folder or `latest`, and must have been run with --keep-files. Each rollout's setup
    is run again, and its files and answer are put back. One that can't be repeated faithfully is ungraded,
    with the reason. The rows are those that JOB stored, so a change of their arguments has no effect. The new
    job's name is JOB's, with -regraded added. Exit codes are those of `hud eval`.

    \b
    Examples:
      hud eval tasks.py claude --keep-files --name first
      hud regrade first
      hud jobs compare first first-regraded
    """
    show_logs(verbose=verbose > 0)
    with plain_errors(), reserved_stdout() as stdout:
        with reading(folder := find_job(name)) as reader:
            old = reader.overview()
        settings = old.settings
        if old.status == "running":
            raise BadInput(f"the job in {folder} is still running")
        if first := (settings.get("replays") or {}).get("regrade"):
            raise BadInput(f"this job is a regrade, and has no files of its own; run: hud regrade {first}")
        if not settings.get("keep_files"):
            raise BadInput("this job did not keep its rollouts' files; run it again with --keep-files")
        if lost := lost_options(settings):
            raise BadInput(f"{lost}, so it can't be graded as it was")
        flag = RuntimeFlag.parse(runtime or saved_runtime(settings), ())
        if runtime and flag.is_on_ray:
            raise BadInput("a job is graded again on this machine, so --runtime can't name Ray")
        provider = saved_provider(flag.runtime, env_file, settings, folder)

        click.echo(
            "The rows are those that the job stored, so a change of their arguments has no effect.", err=True
        )
        job = Job(uuid.uuid4().hex, f"{old.name}-regraded", group=old.group)
        JobWork(job).store_in(True)
        run_and_report(
            job,
            lambda on_run: regrade(folder, job, provider, max_concurrent, on_run),
            Progress(old.ended, sys.stderr if as_json else stdout),
            stdout,
            as_json=as_json,
        )
