"""Getting an image: by its name, or from a build context."""

import re
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from hud.eval.docker.api.errors import (
    BuildFailedError,
    EngineError,
    EngineUnreachableError,
    ImageNotFoundError,
)
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.images.context import DOCKERFILE_IN_ARCHIVE, Build, pack
from hud.eval.docker.images.progress import Layers, OnProgress, brief_progress
from hud.eval.docker.images.sdk_build import with_sdk
from hud.protocol.errors import Failure

_BUILD_LINES_KEPT = 60
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_IS_ABSENT = re.compile(r"not found|manifest unknown|does not exist|denied|unauthorized|invalid reference")


@dataclass(frozen=True)
class Image:
    """An image that the engine has, with Docker's `config` for it.

    Run it by `id`, which stays the same through a batch even if `name` is moved.
    """

    name: str
    id: str
    config: Mapping[str, Any] = field(repr=False, compare=False)

    @property
    def labels(self) -> Mapping[str, str]:
        return self.config.get("Labels") or {}


async def get_image(
    engine: Engine, source: str | Build, on_progress: OnProgress | None = None, *, platform: str | None = None
) -> Image:
    """Build an image, or pull it if the engine lacks it, once a batch. `on_progress` runs in a thread."""
    if isinstance(source, Build):
        return await engine.once((Build, repr(source)), lambda: _build(engine, source, on_progress))
    return await engine.once((Image, source, platform), lambda: _get(engine, source, platform, on_progress))


async def find_image(engine: Engine, name: str) -> Image | None:
    try:
        facts = await engine.call(engine.api.inspect_image, name)
    except EngineError as error:
        if error.status == 404:
            return None
        if error.status == 400 or "invalid reference" in str(error):
            raise ImageNotFoundError(f"{name!r} is not the name of an image: {error}") from None
        raise
    return Image(name, facts["Id"], facts.get("Config") or {})


async def _get(engine: Engine, name: str, platform: str | None, on_progress: OnProgress | None) -> Image:
    if image := await find_image(engine, name):
        return image
    layers = Layers(on_progress or brief_progress(f"Pulling {name}"))

    def note(event: dict[str, Any]) -> None:
        if "error" in event:
            raise EngineError(event["error"])
        layers.note(event)

    try:
        await engine.follow(lambda: engine.api.pull(name, stream=True, decode=True, platform=platform), note)
    except EngineUnreachableError:
        raise
    except EngineError as error:
        kind = ImageNotFoundError if error.status == 404 or _IS_ABSENT.search(str(error)) else EngineError
        raise kind(f"the engine has no image {name}, and pulling it failed: {error}") from None
    return await _made(engine, name)


async def _build(engine: Engine, build: Build, on_progress: OnProgress | None) -> Image:
    async def build_another(other: Build) -> str:
        return (await _build(engine, other, on_progress)).id

    build = await with_sdk(engine, build, build_another)
    subject = str(build.context or build.tag or "an image")
    log = _BuildLog(on_progress or brief_progress(f"Building {subject}"))
    tag = build.tag or ""

    def events() -> Iterator[dict[str, Any]]:
        nonlocal tag
        with tempfile.TemporaryFile() as archive:
            digest = pack(build, archive)
            tag = tag or f"hud-build/{_repository(build)}:{digest[:16]}"
            # Even if that tag exists: its base may have changed, and the engine's cache makes this quick.
            yield from engine.api.build(
                fileobj=archive,
                custom_context=True,
                dockerfile=DOCKERFILE_IN_ARCHIVE,
                tag=tag,
                buildargs=build.all_args(),
                target=build.target,
                labels=dict(build.labels),
                platform=build.platform,
                network_mode=build.network,
                nocache=build.no_cache,
                rm=True,
                forcerm=True,
                decode=True,
            )

    try:
        await engine.follow(events, log.note)
    except EngineUnreachableError:
        raise
    except (EngineError, OSError, ValueError) as error:
        message = f"building {subject} failed{log.step and f' at {log.step}'}: {error}"
        if "BuildKit" in message:
            message += "\nBuild it with `docker build`, and give the image's name in place of the folder."
        if log.step.partition(" : ")[2].upper().startswith("FROM ") and not _IS_ABSENT.search(str(error)):
            raise EngineError(message) from None  # The registry of its base may be back later.
        raise BuildFailedError(Failure("BuildFailed", message), log.text()) from None
    return await _made(engine, tag)


async def _made(engine: Engine, name: str) -> Image:
    if image := await find_image(engine, name):
        return image
    raise EngineError(f"the engine stopped before it had the image {name}")


def _repository(build: Build) -> str:
    words = re.findall(r"[a-z0-9]+", build.context.resolve().name.lower()) if build.context else []
    return "-".join(words)[:60].strip("-") or "image"


class _BuildLog:
    """A build's current step and its last lines of output."""

    def __init__(self, on_progress: OnProgress) -> None:
        self.step = ""
        self._on_progress = on_progress
        self._layers = Layers(on_progress)
        self._lines: deque[str] = deque(maxlen=_BUILD_LINES_KEPT)

    def note(self, event: dict[str, Any]) -> None:
        if "error" in event:
            raise EngineError(event["error"])
        self._layers.note(event)
        for line in filter(str.strip, _COLOURS.sub("", event.get("stream", "")).splitlines()):
            if re.match(r"Step \d+/\d+ : ", line):
                self.step = line[:200]
            self._lines.append(line[:1000])
            self._on_progress(line)

    def text(self) -> str:
        return "\n".join(self._lines)
