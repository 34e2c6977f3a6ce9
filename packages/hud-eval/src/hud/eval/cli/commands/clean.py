"""The `hud clean` command, which removes what crashed jobs left behind, a job's images, or the cache."""

import asyncio
import json
import os
import secrets
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack

import click

from hud._command_errors import BadInput, Failed
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.render.page import Page, count
from hud.eval.cli.render.terminal import plain_errors
from hud.eval.containers.errors import EngineError, EngineUnreachableError
from hud.eval.docker.api.connection import connection_to
from hud.eval.docker.api.endpoint import find_endpoint
from hud.eval.docker.cleanup.lease import LEASE
from hud.eval.docker.cleanup.leftovers import WATCH_SECONDS, Holding, survey
from hud.eval.docker.cleanup.ownership import DockerResource
from hud.eval.docker.cleanup.sweep import remove_all
from hud.eval.job import Job
from hud.eval.native.cleaning import empty_cache, has_cache, remove_leftovers
from hud.eval.native.images.cache import cache_folder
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
@click.option("--cache", is_flag=True, help="Remove instead the images that native sandboxes have unpacked.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
def command(scope: str | None, job: str | None, cache: bool, dry_run: bool, as_json: bool) -> None:
    """Remove what a crash left on the Docker engine, or of native sandboxes.

    That is the containers, networks and volumes of jobs that have ended. Those of a running job stay,
    on whichever machine it runs, and so do images and all that hud didn't make.

    \b
    Examples:
      hud clean
      hud clean --dry-run
      hud clean --images latest
      hud clean --cache
      DOCKER_HOST=ssh://me@box hud clean
    """
    if job and cache:
        raise BadInput("give --images or --cache, not both")
    if job or cache:
        _clean_images(job, dry_run, as_json) if job else _clean_cache(dry_run, as_json)
        return
    with plain_errors():
        try:
            folders = asyncio.run(remove_leftovers(dry_run=dry_run))
            holdings, refusals = asyncio.run(_clean(scope, dry_run))
        except EngineError as error:
            raise BadInput(str(error)) from None
    dead = [it for it in holdings if not it.is_in_use]
    removed = [thing for it in dead for thing in it.things if thing.name not in refusals]
    if as_json:
        kept = [thing for it in holdings if it.is_in_use for thing in it.things]
        facts = {"dry_run": dry_run, "removed": _names(removed), "in_use": _names(kept), "failed": refusals}
        click.echo(json.dumps(facts | ({"native_folders": folders} if folders else {})))
    else:
        page = Page(sys.stdout)
        verb = "Would remove" if dry_run else "Removed"
        native = folders and f"the native sandboxes of {count(len(folders), 'job')}"
        things = " and ".join(filter(None, [_tally(removed), native or None]))
        page.line(f"{verb} {things}." if things else "Nothing to remove.")
        for holding in holdings:
            if holding.is_in_use and (tally := _tally(holding.things)):
                page.line(f"Kept {tally} of a job that runs on {holding.host}.")
    if refusals:
        raise Failed("\n".join(f"{name[:24]} was not removed: {why}" for name, why in refusals.items()))


def _clean_cache(dry_run: bool, as_json: bool) -> None:
    with plain_errors():
        try:
            removed, kept = asyncio.run(empty_cache(dry_run=dry_run))
        except EngineError as error:
            raise BadInput(str(error)) from None
    if as_json:
        sizes = {"removed": {"cache_bytes": removed}, "in_use": {"cache_bytes": kept}}
        click.echo(json.dumps({"dry_run": dry_run, **sizes}))
        return
    verb = "Would remove" if dry_run else "Removed"
    click.echo(f"{verb} {removed / 1e6:,.1f} MB from {cache_folder()}." if removed else "Nothing to remove.")
    if kept:
        click.echo(f"Kept {kept / 1e6:,.1f} MB that running jobs use.")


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
    async with AsyncExitStack() as stack:
        try:
            engine = await stack.enter_async_context(connection_to(find_endpoint(), secrets.token_hex(8)))
        except EngineUnreachableError:
            if has_cache() and not os.environ.get("DOCKER_HOST"):  # This machine does without Docker.
                return [], {}
            raise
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
