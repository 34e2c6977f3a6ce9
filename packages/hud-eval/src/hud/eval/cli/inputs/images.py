"""An image, as a command meets it: `docker://IMAGE`, or the one that a row names."""

import functools
import sys
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import Any, TypeVar

from hud._command_errors import BadInput, Failed
from hud.environment.loading.environments import environments_in
from hud.environment.loading.sources import import_source
from hud.eval.cli.inputs.image_names import SCHEME, image_in
from hud.eval.cli.inputs.image_survey import ask_server, with_own_rows
from hud.eval.cli.render.terminal import run_until_interrupted
from hud.eval.common.batch import batch
from hud.eval.common.circumstances import circumstances
from hud.eval.common.signatures import Signature, find_signatures, signatures_of
from hud.eval.containers.errors import EngineError, EngineUnreachableError
from hud.eval.containers.images.image import Image
from hud.eval.docker.engine.engine import Engine, shared_engine
from hud.eval.docker.images.record import DEFAULT_PORT, Record, read_record
from hud.eval.providers.docker import DockerRuntime
from hud.eval.task_files import Rows
from hud.eval.task_files.json_rows import to_task
from hud.protocol.errors import Failure
from hud.protocol.runtime_config import RuntimeConfig
from hud.protocol.task import Task

T = TypeVar("T")

_records: dict[str, Record | None] = {}


def provider_for(runtime: str, tasks: list[Task]) -> DockerRuntime:
    """Make the provider for `docker://IMAGE` or `docker`. Get every image first, and read its record."""
    default = image_in(runtime)
    try:
        provider = DockerRuntime(default)
    except (OSError, ValueError) as error:
        raise BadInput(str(error)) from None
    if circumstances().reserved and not run_on_engine(_has_engine(), BadInput):
        return provider  # Ray's workers have engines of their own, and check the rows as they start.
    run_on_engine(_enter(provider), BadInput)
    _read_records([default, *(task.runtime_config.image for task in tasks if task.runtime_config)])
    if default and (record := _records[default]):
        provider.port = record.port
    return provider


def check_against_image(task: Task, provider: DockerRuntime) -> None:
    """Check a row against its image's record. With none, the image's server checks it as it starts."""
    config = provider._config_for(task)  # noqa: SLF001
    image = None if config.compose else config.image or provider.image
    if image and (record := _records.get(image)):
        if record.port != provider.port:
            raise ValueError(f"{image} serves on port {record.port}, so it needs --runtime {SCHEME}{image}")
        find_signatures(record.signatures, task.env, task.id)[0].check(task.args)


@functools.cache
def described(image: str, with_rows: bool = False) -> Record:
    """Return an image's record, from its label or else by asking a container of it."""

    async def ask() -> Record:
        async with shared_engine() as engine:
            found = await _get(engine, image)
            record = await ask_server(found.name, DEFAULT_PORT, {})
            return await with_own_rows(engine, found, record, {}) if with_rows else record

    _read_records([image])
    return _records[image] or run_on_engine(ask(), BadInput)


def rows_of_image(image: str) -> Rows:
    rows = Rows()
    for index, row in enumerate(described(image, True).tasks):
        place = f"{SCHEME}{image}: tasks[{index}]"
        rows.add(to_task(row, place), place)
    return rows


def column_types(sheet: Path, named: set[str | None], runtime: str, env_file: str | None) -> list[Signature]:
    """The templates of all that will serve a table's rows, which name the images `named`."""
    images = {image or image_in(runtime) for image in named}
    _read_records(list(images))
    by_source = {image: described(image).signatures for image in sorted(filter(None, images))}
    if by_source and None in images and Path(file := env_file or str(sheet.parent / "env.py")).exists():
        by_source[file] = signatures_of(environments_in(import_source(file)))
    return _merged(by_source, sheet)


def _merged(by_source: Mapping[str, list[Signature]], sheet: Path) -> list[Signature]:
    """Merge several sources' signatures. Versions of one template must agree on its arguments."""
    firsts: dict[tuple[str, str], tuple[str, Signature]] = {}
    for source, signatures in by_source.items():
        for signature in signatures:
            first_source, first = firsts.setdefault((signature.env, signature.id), (source, signature))
            if first.arguments != signature.arguments:
                raise BadInput(
                    f"{sheet}: {signature.id} takes other arguments in {source} than in {first_source}; "
                    "give each a sheet of its own, or use JSON"
                )
    return [signature for _, signature in firsts.values()]


def run_on_engine(work: Coroutine[Any, Any, T], failure: type[Failed]) -> T:
    """Run `work` as one batch, so that all of it shares a connection. An interrupt ends the command."""
    results: list[T] = []

    async def keep() -> None:
        async with batch():
            results.append(await work)

    try:
        run_until_interrupted(keep())
    except (OSError, RuntimeError, ValueError) as error:
        raise failure(explained(error)) from None
    if not results:
        sys.exit(130)
    return results[0]


def explained(error: Exception) -> str:
    """Describe an error, with the output of the container or the build where there is any."""
    failure = Failure.of(error)
    is_plain = isinstance(error, EngineError) or failure.type in ("BuildFailed", "ContainerExited")
    notes = (note.strip("\n") for note in getattr(error, "__notes__", ()))
    return "\n".join([failure.message if is_plain else str(failure), *notes])


def _read_records(images: list[str | None]) -> None:
    async def read() -> None:
        async with shared_engine() as engine:
            for image in sorted(unread):
                _records[image] = await read_record(engine, await _get(engine, image))

    if unread := set(filter(None, images)) - _records.keys():
        run_on_engine(read(), BadInput)


async def _enter(provider: DockerRuntime) -> None:
    """Reach the engine and get the image, so that what would fail each rollout is refused once."""
    async with provider:
        pass


async def _has_engine() -> bool:
    try:
        async with shared_engine():
            return True
    except EngineUnreachableError:
        return False


async def _get(engine: Engine, image: str) -> Image:
    return await DockerRuntime(image)._image(engine, RuntimeConfig())  # noqa: SLF001
