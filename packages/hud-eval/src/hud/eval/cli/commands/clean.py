"""The `hud clean` command, which removes what crashed jobs left on a Docker engine, or a job's images."""

import asyncio
import json
import secrets
import sys
from collections import Counter
from collections.abc import Iterable

import click

from hud._command_errors import BadInput, Failed
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.render.page import Page, count
from hud.eval.cli.render.terminal import plain_errors
from hud.eval.containers.errors import EngineError
from hud.eval.docker.api.connection import connection_to
from hud.eval.docker.api.endpoint import find_endpoint
from hud.eval.docker.cleanup.lease import LEASE
from hud.eval.docker.cleanup.leftovers import WATCH_SECONDS, Holding, survey
from hud.eval.docker.cleanup.ownership import DockerResource
from hud.eval.docker.cleanup.sweep import remove_all
from hud.eval.job import Job
from hud.eval.store.images import made_images
from hud.eval.store.location import find_job


@click.command("clean", cls=Command)
@click.option(
    "--scope",
    envvar="HUD_DOCKER_SCOPE",
    metavar="NAME",
    help="Only what was made with HUD_DOCKER_SCOPE=NAME, which is also the default.",
)
@click.option(
    "--images", "job", metavar="JOB", help="Remove instead the images that this job built or pulled."
)
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
def command(scope: str | None, job: str | None, dry_run: bool, as_json: bool) -> None:
    """Remove what a crash left on the Docker engine.

    That is the containers, networks and volumes of jobs that have ended. Those of a running job stay,
    on whichever machine it runs, and so do images and all that hud didn't make.

    \b
    Examples:
      hud clean
      hud clean --dry-run
      hud clean --images latest
      DOCKER_HOST=ssh://me@box hud clean
    """
    if job:
        _clean_images(job, dry_run, as_json)
        return
    with plain_errors():
        try:
            holdings, refusals = asyncio.run(_clean(scope, dry_run))
        except EngineError as error:
            raise BadInput(str(error)) from None
    dead = [it for it in holdings if not it.is_in_use]
    removed = [thing for it in dead for thing in it.things if thing.name not in refusals]
    if as_json:
        kept = [thing for it in holdings if it.is_in_use for thing in it.things]
        facts = {"dry_run": dry_run, "removed": _names(removed), "in_use": _names(kept), "failed": refusals}
        click.echo(json.dumps(facts))
    else:
        page = Page(sys.stdout)
        verb = "Would remove" if dry_run else "Removed"
        page.line(f"{verb} {_tally(removed)}." if _tally(removed) else "Nothing to remove.")
        for holding in holdings:
            if holding.is_in_use and (tally := _tally(holding.things)):
                page.line(f"Kept {tally} of a job that runs on {holding.host}.")
    if refusals:
        raise Failed("\n".join(f"{name[:24]} was not removed: {why}" for name, why in refusals.items()))


def _clean_images(job: str, dry_run: bool, as_json: bool) -> None:
    with plain_errors():
        if Job.load(folder := find_job(job)).status == "running":
            raise BadInput(f"the job in {folder} is running, and needs its images")
        try:
            removed, refusals = asyncio.run(_remove_images(made_images(folder), dry_run))
        except EngineError as error:
            raise BadInput(str(error)) from None
    if as_json:
        click.echo(json.dumps({"dry_run": dry_run, "removed": {"images": removed}, "failed": refusals}))
    else:
        verb = "Would remove" if dry_run else "Removed"
        click.echo(f"{verb} {count(len(removed), 'image')}." if removed else "Nothing to remove.")
    if refusals:
        raise Failed("\n".join(f"{name} was not removed: {why}" for name, why in refusals.items()))


async def _remove_images(names: list[str], dry_run: bool) -> tuple[list[str], dict[str, str]]:
    """The engine keeps an image that a container uses, and the layers that other images share."""
    removed, refusals = [], {}
    async with connection_to(find_endpoint(), secrets.token_hex(8)) as engine:
        for name in names:
            try:
                await engine.call(engine.api.inspect_image if dry_run else engine.api.remove_image, name)
                removed.append(name)
            except EngineError as error:
                if error.status != 404:
                    refusals[name] = str(error)
    return removed, refusals


async def _clean(scope: str | None, dry_run: bool) -> tuple[list[Holding], dict[str, str]]:
    news = f"Waiting up to {WATCH_SECONDS} s to see whether a job on another machine still runs."
    async with connection_to(find_endpoint(), secrets.token_hex(8)) as engine:
        holdings = await survey(engine, scope, lambda: click.echo(news, err=True))
        dead = [thing for it in holdings if not it.is_in_use for thing in it.things]
        return holdings, {} if dry_run else await remove_all(engine, dead)


def _names(things: Iterable[DockerResource]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {"containers": [], "networks": [], "volumes": []}
    for thing in things:
        if LEASE not in thing.labels:
            names[f"{thing.kind}s"].append(thing.name)
    return names


def _tally(things: Iterable[DockerResource]) -> str:
    kinds = Counter(thing.kind for thing in things if LEASE not in thing.labels)
    return ", ".join(count(number, kind) for kind, number in kinds.items())
