"""Building an image, with the classic builder or with BuildKit."""

import asyncio
import re
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from hud.eval.common.circumstances import circumstances
from hud.eval.containers.errors import BuildFailedError, EngineError, EngineUnreachableError
from hud.eval.containers.images.context import DOCKERFILE_IN_ARCHIVE, Build, pack
from hud.eval.containers.images.dockerfile import buildkit_syntax, platform_arguments
from hud.eval.containers.images.platforms import parts_of
from hud.eval.containers.images.progress import Layers, OnProgress, brief_progress
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.images.buildkit import build_with_buildx, find_buildx
from hud.eval.docker.images.sdk_build import with_sdk
from hud.protocol.errors import Failure

_BUILD_LINES_KEPT = 60
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# The classic builder says this when some other image is removed while it searches its cache.
_LOST_CACHE = re.compile(r'unable to find image "sha256:')
_RETRIES = 3
# How an engine says that a registry lacks an image.
IS_ABSENT = re.compile(r"not found|manifest unknown|does not exist|denied|unauthorized|invalid reference")


async def build_image(engine: Engine, build: Build, on_progress: OnProgress | None) -> str:
    """Build an image and return its tag, or raise `BuildFailedError`."""

    async def build_another(other: Build) -> str:
        tag = await build_image(engine, other, on_progress)
        return str((await engine.call(engine.api.inspect_image, tag))["Id"])

    build = await with_sdk(engine, build, build_another)
    subject = str(build.context or build.tag or "an image")
    log = _BuildLog(on_progress or brief_progress(f"Building {subject}"))
    needs = None
    try:
        if needs := buildkit_syntax(build.dockerfile_text()):
            tag = await _build_with_buildkit(engine, build, log)
        else:
            tag = await _build_classically(engine, build, log)
    except EngineUnreachableError:
        raise
    except (EngineError, OSError, ValueError) as error:
        message = f"building {subject} failed{log.step and f' at {log.step}'}: {error}"
        if needs and not log.step:
            message += f"\nThe Dockerfile uses {needs}, which needs buildx and a recent enough engine."
        if log.step.partition(" : ")[2].upper().startswith("FROM ") and not IS_ABSENT.search(str(error)):
            raise EngineError(message) from None  # The registry of its base may be back later.
        raise BuildFailedError(Failure("BuildFailed", message), log.text()) from None
    circumstances().on_new_image(tag)
    return tag


async def _build_with_buildkit(engine: Engine, build: Build, log: "_BuildLog") -> str:
    if not (buildx := await asyncio.to_thread(find_buildx)):
        raise EngineError("docker buildx is not installed; see https://docs.docker.com/go/buildx/.")
    own = replace(build, tag=None) if build.labels else build
    tag = await build_with_buildx(
        buildx, engine, build, partial(_tag_of, own), lambda line: log.note({"stream": line})
    )
    if not build.labels:
        return tag
    # A label may be too long for a command line.
    labelled = Build(None, text=f"FROM {tag}", labels=build.labels, tag=build.tag, platform=build.platform)
    return await _build_classically(engine, labelled, log)


async def _build_classically(engine: Engine, build: Build, log: "_BuildLog") -> str:
    tag, arguments = "", await _platform_arguments(engine, build) | build.all_args()

    def events() -> Iterator[dict[str, Any]]:
        nonlocal tag
        with tempfile.TemporaryFile() as archive:
            tag = _tag_of(build, pack(build, archive))
            # Even if that tag exists: its base may have changed, and the engine's cache makes this quick.
            yield from engine.api.build(
                fileobj=archive,
                custom_context=True,
                dockerfile=DOCKERFILE_IN_ARCHIVE,
                tag=tag,
                buildargs=arguments,
                target=build.target,
                labels=dict(build.labels),
                platform=build.platform,
                network_mode=build.network,
                nocache=build.no_cache,
                rm=True,
                forcerm=True,
                decode=True,
            )

    for _ in range(_RETRIES):
        try:
            await engine.follow(events, log.note)
            return tag
        except EngineError as error:
            if not _LOST_CACHE.match(str(error)):
                raise
    await engine.follow(events, log.note)
    return tag


async def _platform_arguments(engine: Engine, build: Build) -> dict[str, str]:
    """Give the arguments such as TARGETARCH that BuildKit would, and the classic builder leaves empty."""
    if not (wanted := platform_arguments(build.dockerfile_text())):
        return {}
    own, values = (await engine.call(engine.api.version))["Arch"], dict[str, str]()
    for prefix, parts in ("BUILD", parts_of(own)), ("TARGET", parts_of(build.platform or own)):
        values |= {f"{prefix}{name}": it for name, it in zip(("OS", "ARCH", "VARIANT"), parts, strict=True)}
        values[f"{prefix}PLATFORM"] = "/".join(filter(None, parts))
    return {name: values[name] for name in wanted}


def _tag_of(build: Build, digest: str) -> str:
    words = re.findall(r"[a-z0-9]+", build.context.resolve().name.lower()) if build.context else []
    return build.tag or f"hud-build/{'-'.join(words)[:60].strip('-') or 'image'}:{digest[:16]}"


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
