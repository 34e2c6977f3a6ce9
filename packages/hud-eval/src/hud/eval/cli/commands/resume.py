"""The `hud resume` command, which runs the rollouts that a stored job lacks."""

import json
import logging
import sys
from pathlib import Path
from typing import Any

import click

from hud._command_errors import BadInput
from hud._secrets import PLACEHOLDER
from hud.eval.cli.commands.stored_job import budget_options, finish, remember_command, run_and_report
from hud.eval.cli.inputs.agents import load_agent, parse_config
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.inputs.runtime_flag import RuntimeFlag, secret_option
from hud.eval.cli.inputs.saved_provider import lost_options, saved_provider, saved_runtime
from hud.eval.cli.render.progress import Progress
from hud.eval.cli.render.terminal import plain_errors, reserved_stdout, show_logs
from hud.eval.common.digests import source_digests
from hud.eval.job import Job
from hud.eval.store.batches import Repeats
from hud.eval.store.location import find_job
from hud.eval.store.reader import reading
from hud.eval.store.settings import Settings, check_resumable
from hud.eval.store.sources import locate

logger = logging.getLogger("hud.eval")


@click.command("resume", cls=Command)
@click.argument("name", metavar="JOB")
@click.option("--errors", is_flag=True, help="Also run the ungraded rollouts again.")
@click.option("--agent-errors", is_flag=True, help="Also replace the grades of runs whose agent raised.")
@click.option("--force", is_flag=True, help="Go on although the environment or the model has changed.")
@click.option("--config", "-c", "pairs", multiple=True, metavar="KEY=VALUE", help="Set the agent's config.")
@click.option("--max-concurrent", type=click.IntRange(min=1), metavar="N", help="In place of the job's.")
@click.option("--retries", type=click.IntRange(min=0), metavar="N", help="In place of the job's.")
@click.option("--runtime", help="In place of the job's: any that `hud eval` takes.")
@secret_option
@click.option("--env", "env_file", metavar="FILE", help="Where the environment is now, if it has moved.")
@click.option("--agent", "agent_spec", metavar="AGENT", help="Where the agent is now, as FILE.py:NAME.")
@budget_options
@click.option("--keep-going", is_flag=True, help="Don't stop when every rollout fails in the same way.")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
@click.option("--verbose", "-v", count=True, help="Show what the environments print.")
def command(
    name: str,
    errors: bool,
    agent_errors: bool,
    force: bool,
    pairs: tuple[str, ...],
    max_concurrent: int | None,
    retries: int | None,
    runtime: str | None,
    secrets: tuple[str, ...],
    env_file: str | None,
    agent_spec: str | None,
    budget: float | None,
    token_budget: int | None,
    keep_going: bool,
    as_json: bool,
    verbose: int,
) -> None:
    """Run the rollouts that a job lacks. A graded rollout runs again only with --agent-errors.

    JOB is an id, a name, a folder or `latest`. The rows, agent and limits are those that it was started with.
    Secrets are not saved, so give any that came by -c again. Exit codes are those of `hud eval`.

    \b
    Examples:
      hud resume latest
      hud resume 3f9c2a1b --errors --max-concurrent 4
      hud resume latest -c api_key="$MY_KEY" --json
    """
    show_logs(verbose=verbose > 0)
    with plain_errors(), reserved_stdout() as stdout:
        given = parse_config(pairs)
        job = Job.load(folder := find_job(name))
        if job.status == "running":
            raise BadInput(f"the job in {folder} is already running in another process")
        kept = [run for run in job.runs if not Repeats(errors, agent_errors).includes(run)]
        if not job.missing and len(kept) == len(job.runs):
            click.echo("Nothing is left to run.", err=True)
            finish(job, job.status, stdout, as_json=as_json, given_as=name)

        with reading(folder) as reader:
            settings = reader.overview().settings
        check_resumable(settings)
        saved = settings["command"] or {}
        if not (saved or agent_spec):
            raise BadInput(
                "this job was started from Python, so name its agent with --agent FILE.py:NAME, "
                "or call Job.load(…).resume(agent, runtime)"
            )
        if (lost := lost_options(settings)) and not (runtime or force):
            raise BadInput(f"{lost}; call Job.load(…).resume(agent, runtime), or pass --force to do without")
        runtime = runtime or saved_runtime(settings)
        named_before = saved.get("secrets", ()) if RuntimeFlag.parse(runtime, ()).is_on_ray else ()
        flag = RuntimeFlag.parse(runtime, (*named_before, *secrets))
        with flag.checking():
            inner = saved_provider(flag.runtime, env_file, settings, folder)
        _check_image(settings["placement"].get("image_id"), inner.describe().get("image_id"), force)
        provider = flag.around(inner)
        agent_spec = agent_spec or _agent_spec(saved, folder)
        agent = load_agent(agent_spec, config := _config(saved.get("config", {}), given, force))
        remember_command(job, agent_spec, config, runtime, flag.secrets)

        run_and_report(
            job,
            lambda on_run: job.resume(
                agent,
                provider,
                errors=errors,
                agent_errors=agent_errors,
                force=force,
                max_concurrent=max_concurrent,
                retries=retries,
                budget=budget,
                token_budget=token_budget,
                stop_early=not keep_going,
                on_run=on_run,
            ),
            Progress(len(job.runs) + job.missing, sys.stderr if as_json else stdout, kept),
            stdout,
            as_json=as_json,
            given_as=name,
        )


def _check_image(was: str | None, is_now: str | None, force: bool) -> None:
    if was and is_now and was != is_now and not force:
        raise BadInput(
            f"the image was {was[7:19]} when the job ran, and is now {is_now[7:19]}; "
            f"start a new job, or pass --force; if Docker has it, go on with --runtime docker://{was[7:19]}"
        )


def _agent_spec(saved: Settings, folder: Path) -> str:
    if not (source := saved["agent_source"]):
        return str(saved["agent"])
    if not (file := locate(source, folder)).exists():
        raise BadInput(f"the agent is no longer at {file}; say where it is with --agent FILE.py:NAME")
    if source_digests(file) != source["files"]:
        logger.warning("the agent's code in %s has changed since the job last ran", file)
    return f"{file}:{saved['agent']}"


def _config(saved: Settings, given: dict[str, Any], force: bool) -> dict[str, Any]:
    withheld = [key for key, value in saved.items() if PLACEHOLDER.search(json.dumps(value))]
    if not force and (lacking := [key for key in withheld if key not in given]):
        # An agent that raises for want of its key would be graded, and score 0.
        flags = " ".join(f"-c {key}=…" for key in lacking)
        raise BadInput(f"secrets are not saved, so pass {flags} again, or --force to go on without")
    if differing := [key for key, value in given.items() if key not in withheld and saved.get(key) != value]:
        logger.warning("the agent's %s will differ from that of the earlier rollouts", ", ".join(differing))
    return {key: value for key, value in saved.items() if key not in withheld} | given
