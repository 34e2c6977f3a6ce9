"""Getting an image: by its name, or from a build context."""

from typing import Any

from hud._async.tasks import in_thread
from hud.eval.common.circumstances import circumstances
from hud.eval.containers.errors import EngineError, EngineUnreachableError, ImageNotFoundError
from hud.eval.containers.images.context import Build, digest_of
from hud.eval.containers.images.image import Image
from hud.eval.containers.images.platforms import parts_of
from hud.eval.containers.images.progress import Layers, OnProgress, brief_progress
from hud.eval.containers.images.turns import in_turn
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.images.building import IS_ABSENT, build_image


async def get_image(
    engine: Engine,
    source: str | Build,
    on_progress: OnProgress | None = None,
    *,
    platform: str | None = None,
    seconds: float | None = None,
) -> Image:
    """Build an image, or pull it if the engine lacks it, once a batch.

    `on_progress` runs in a thread. `seconds` count from when its turn comes.
    """
    if isinstance(source, Build):
        return await engine.once((Build, repr(source)), lambda: _build(engine, source, on_progress, seconds))
    key = Image, source, platform
    return await engine.once(key, lambda: _get(engine, source, platform, on_progress, seconds))


async def find_image(engine: Engine, name: str) -> Image | None:
    try:
        facts = await engine.call(engine.api.inspect_image, name)
    except EngineError as error:
        if error.status == 404:
            return None
        if error.status == 400 or "invalid reference" in str(error):
            raise ImageNotFoundError(f"{name!r} is not the name of an image: {error}") from None
        raise
    return Image(name, facts["Id"], facts.get("Config") or {}, facts.get("Architecture") or "")


async def _get(
    engine: Engine, name: str, platform: str | None, on_progress: OnProgress | None, seconds: float | None
) -> Image:
    local = await find_image(engine, name)
    if local and _is_for(local, platform):
        return local
    layers = Layers(on_progress or brief_progress(f"Pulling {name}"))

    def note(event: dict[str, Any]) -> None:
        if "error" in event:
            raise EngineError(event["error"])
        layers.note(event)

    try:
        async with in_turn(engine.done_once, name, seconds):
            await engine.follow(
                lambda: engine.api.pull(name, stream=True, decode=True, platform=platform), note
            )
    except EngineUnreachableError:
        raise
    except EngineError as error:
        kind = ImageNotFoundError if error.status == 404 or IS_ABSENT.search(str(error)) else EngineError
        wanted = f"{name} for {platform}" if local else name
        raise kind(f"the engine has no image {wanted}, and pulling it failed: {error}") from None
    if not local:
        circumstances().on_new_image(name)
    if not _is_for(image := await _made(engine, name), platform):
        raise ImageNotFoundError(
            f"{name} is for {image.architecture}, and its registry has none for {platform}"
        )
    return image


def _is_for(image: Image, platform: str | None) -> bool:
    return not platform or image.architecture in ("", parts_of(platform)[1])


async def _build(
    engine: Engine, build: Build, on_progress: OnProgress | None, seconds: float | None
) -> Image:
    async def work() -> Image:
        async with in_turn(engine.done_once, build.context or build.tag, seconds):
            return await _made(engine, await build_image(engine, build, on_progress))

    # Many tasks of a set have folders that are alike.
    if seconds and (digest := await in_thread(lambda: digest_of(build))):
        return await engine.once((Build, digest, build.tag, build.network, seconds), work)
    return await work()


async def _made(engine: Engine, name: str) -> Image:
    if image := await find_image(engine, name):
        return image
    raise EngineError(f"the engine stopped before it had the image {name}")
