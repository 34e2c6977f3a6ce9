"""The `hud build` command, which builds an environment's image and records what it serves."""

import json
import logging
import os
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import click

from hud._async.tasks import uninterrupted
from hud._command_errors import BadInput, Failed, printable
from hud.eval.cli.inputs.image_names import SCHEME
from hud.eval.cli.inputs.image_survey import ask_server, with_own_rows
from hud.eval.cli.inputs.images import run_on_engine
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.render.page import Page, count, one_line
from hud.eval.cli.render.terminal import reserved_stdout, show_logs
from hud.eval.containers.errors import EngineError
from hud.eval.containers.images import sdk
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.image import Image
from hud.eval.containers.images.progress import OnProgress
from hud.eval.docker.engine.engine import Engine, shared_engine
from hud.eval.docker.images.image import get_image
from hud.eval.docker.images.pushing import is_image_name, push_image
from hud.eval.docker.images.record import DEFAULT_PORT, LABEL, MOST_BYTES, Record, fingerprint
from hud.eval.docker.images.sdk_build import sdk_for

logger = logging.getLogger("hud.eval")


def _pairs(ctx: click.Context, option: click.Parameter, entries: Sequence[str]) -> dict[str, str]:
    pairs = {}
    for name, has_value, value in (entry.partition("=") for entry in entries):
        if not name or not (has_value or name in os.environ):
            raise BadInput(f"{option.opts[0]} takes KEY=VALUE, or the name of a variable that is set here")
        pairs[name] = value if has_value else os.environ[name]
    return pairs


@click.command("build", cls=Command)
@click.argument("folder", default=".", type=click.Path(path_type=Path))
@click.option("--tag", "-t", metavar="NAME", help="The image's name. By default it is the folder's.")
@click.option("--file", "-f", "dockerfile", metavar="FILE", help="In place of FOLDER's Dockerfile.")
@click.option("--build-arg", "args", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="For an ARG.")
@click.option(
    "--env",
    "-e",
    "variables",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_pairs,
    help="A variable that it needs in order to serve. It is not kept in the image.",
)
@click.option("--port", default=DEFAULT_PORT, type=click.IntRange(1, 65535), help="Where it serves (8765).")
@click.option("--platform", metavar="OS/ARCH", help="Such as linux/amd64. By default it is the engine's.")
@click.option("--no-cache", is_flag=True, help="Run every step again.")
@click.option("--push", is_flag=True, help="Then push it to the registry that --tag names.")
@click.option("--sdk-only", is_flag=True, help="Only write FOLDER/.hud-sdk, which `docker build` needs.")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
@click.option("--verbose", "-v", is_flag=True, help="Show all of the build's output.")
def command(
    folder: Path,
    tag: str | None,
    dockerfile: str | None,
    args: dict[str, str],
    variables: dict[str, str],
    port: int,
    platform: str | None,
    no_cache: bool,
    push: bool,
    sdk_only: bool,
    as_json: bool,
    verbose: bool,
) -> None:
    """Build an environment's image, check that it serves, and record what it serves on it.

    FOLDER, by default this one, holds a Dockerfile. The name goes to the new image only if that serves.
    Exit codes: 0 if it was built, 1 if it was not, 2 for bad input, 130 if interrupted.

    \b
    Examples:
      hud build
      hud build my-env --tag registry.example.com/my-env:1 --push
      hud build --sdk-only && docker build .
    """
    show_logs(verbose=False)
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder")
    if push and (sdk_only or not tag):
        raise BadInput("--push needs an image to be built, and a --tag that says where it goes")
    if platform is not None and not re.fullmatch(r"linux/\w+(/[\w.]+)?", platform):
        raise BadInput(f"--platform takes linux/ARCH, such as linux/amd64 or linux/arm64, not {platform!r}")
    on_progress = (lambda line: click.echo(printable(line), err=True)) if verbose else None
    with reserved_stdout() as stdout:
        if sdk_only:
            run_on_engine(_write_sdk(folder, platform, on_progress), Failed)
            path = str(folder.resolve() / sdk.FOLDER)
            print(json.dumps({"path": path}) if as_json else printable(f"Wrote {path}"), file=stdout)
            return
        name = _name(tag, folder)
        file = Path(dockerfile).resolve() if dockerfile else None
        build = Build(folder.resolve(), file, args=args, platform=platform, no_cache=no_cache)
        try:
            build.dockerfile_path()
        except FileNotFoundError as error:
            problem = f"there is no {dockerfile}" if file else f"{error}; `hud init --docker-only` writes one"
            raise BadInput(problem) from None
        image, record = run_on_engine(_build(build, name, port, variables, on_progress), Failed)
        digest = run_on_engine(_push(name, on_progress), Failed) if push else None
        if as_json:
            facts = record.model_dump(mode="json", exclude={"fingerprint"})
            print(json.dumps({"image": name, "id": image.id, "digest": digest, **facts}), file=stdout)
        else:
            _print_result(name, record, digest, stdout)


def _name(tag: str | None, folder: Path) -> str:
    words = re.findall(r"[a-z0-9]+", folder.resolve().name.lower())
    name = tag.removeprefix(SCHEME) if tag is not None else "-".join(words) or "environment"
    if not is_image_name(name):
        raise BadInput(f"--tag takes [REGISTRY/]NAME[:TAG], with NAME in lower case, not {tag!r}")
    return name


async def _write_sdk(folder: Path, platform: str | None, on_progress: OnProgress | None) -> None:
    async with shared_engine() as engine:

        async def builder(build: Build) -> str:
            return (await get_image(engine, build, on_progress)).id

        sdk.write_sdk(folder, await sdk_for(engine, platform, builder))


async def _build(
    build: Build, name: str, port: int, variables: Mapping[str, str], on_progress: OnProgress | None
) -> tuple[Image, Record]:
    trial = f"hud-build/unchecked:{secrets.token_hex(8)}"
    async with shared_engine() as engine:
        try:
            image = await get_image(engine, replace(build, tag=trial), on_progress)
            record = await _survey(engine, image, port, variables)
            labels = {LABEL: record.as_label()}
            labelled = Build(None, text=f"FROM {image.id}", labels=labels, tag=name, platform=build.platform)
            return await get_image(engine, labelled, lambda line: None), record
        finally:
            with suppress(EngineError):  # Its layers stay, for the next attempt.
                await uninterrupted(engine.call(engine.api.remove_image, trial, noprune=True))


async def _survey(engine: Engine, image: Image, port: int, variables: Mapping[str, str]) -> Record:
    try:
        record = await ask_server(image.name, port, variables)
    except Exception as error:
        error.add_note("The image was built, but it does not serve, so it was not given its name.")
        raise
    record = record.model_copy(update={"fingerprint": await fingerprint(engine, image)})
    if not record.templates:
        raise ValueError(f"the image serves the environment {record.name!r}, which has no template")
    if len(record.as_label()) > MOST_BYTES:
        raise ValueError(f"the schemas of the templates take more than a label's {MOST_BYTES:,} bytes")
    whole = await with_own_rows(engine, image, record, variables)
    if len(whole.as_label()) <= MOST_BYTES:
        return whole
    logger.warning("Its tasks take more than a label's %d bytes; share them as a file.", MOST_BYTES)
    return record


async def _push(name: str, on_progress: OnProgress | None) -> str:
    async with shared_engine() as engine:
        return await push_image(engine, name, on_progress)


def _print_result(name: str, record: Record, digest: str | None, file: TextIO) -> None:
    page, url = Page(file), shlex.quote(f"{SCHEME}{name}")
    page.line((f"Built {name}", "bold"), f", which serves {one_line(record.name)} {one_line(record.version)}")
    templates = [template.id for template in record.templates]
    page.line(f"{count(len(templates), 'template')}: {one_line(', '.join(templates), 400)}", indent=2)
    if record.capabilities:
        page.line(f"capabilities: {', '.join(map(str, record.capabilities))}", indent=2)
    if record.tasks:
        page.line(count(len(record.tasks), "task"), indent=2)
    if digest:
        page.line((f"Pushed {name}", "bold"), f", as {digest}")
    page.section()
    page.line("Next:")
    check = f"hud check {url}" if record.tasks else f"hud check TASKS --runtime {url}"
    page.quote([f"hud task list {url}", check], indent=2)
