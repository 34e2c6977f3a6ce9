"""Getting images into the cache: from an archive, a local Docker engine, a registry, or a Dockerfile."""

import asyncio
import io
import tarfile
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, nullcontext
from pathlib import Path
from typing import TypeVar

from hud._advice import warn_once
from hud._async.tasks import join, uninterrupted
from hud.eval.common.once import Once
from hud.eval.containers.errors import EngineError, ImageNotFoundError, may_pass
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.turns import in_turn
from hud.eval.native.engine import Engine
from hud.eval.native.images.archives import archive_in, read_archive
from hud.eval.native.images.buildah import Builder
from hud.eval.native.images.cache import Cache, Pins, layer_name
from hud.eval.native.images.image import BadImageError, Description, NativeImage, Source
from hud.eval.native.images.layers import own_layer, unpack
from hud.eval.native.images.local_docker import find_in_docker, save_from_docker
from hud.eval.native.images.registry import Registry

T = TypeVar("T")


class Images:
    """The images of one batch."""

    def __init__(self, engine: Engine, cache: Cache) -> None:
        self._engine, self._cache, self._once = engine, cache, Once(may_pass)
        self._own_digest, self._own_archive = own_layer()

    async def close(self) -> None:
        """Stop getting any."""
        await self._once.close()

    async def get(self, source: str | Build, seconds: float | None = None) -> NativeImage:
        """Get an image, once a batch. `seconds` count from when its turn comes."""
        return await self._once.call(repr(source), lambda: self._get(source, seconds))

    async def pinned(self, image: NativeImage) -> Pins:
        """Hold an image's layers in the cache. Any that it has let go meanwhile are got again."""
        pins = self._cache.pin(image.layers)
        if not all(map(self._cache.has, image.layers)):
            await self._once.call(key := object(), lambda: self._get(image.source, None))
            await self._once.forget(key)
            if not all(map(self._cache.has, image.layers)):
                raise EngineError(
                    f"{image.name} has changed since the cache let it go; raise HUD_CACHE_GB, or run it again"
                )
        return pins

    async def _get(self, source: str | Build, seconds: float | None) -> NativeImage:
        name = source if isinstance(source, str) else str(source.context or "an image")
        async with AsyncExitStack() as stack:
            getting = _Getting(self._engine, self._cache, stack)
            try:
                async with in_turn(self._once, name, seconds):
                    found = await (
                        getting.named(source) if isinstance(source, str) else getting.built(source)
                    )
                    own = Description("", {}, [self._own_digest])
                    await getting.add(Source(own, lambda _: nullcontext(io.BytesIO(self._own_archive))))
            except (AttributeError, LookupError, TypeError, ValueError, tarfile.TarError) as error:
                raise BadImageError(f"{name} is not an image that can be read: {error!r}") from None
            except EngineError as error:
                if type(error) not in (EngineError, ImageNotFoundError, BadImageError):
                    raise
                raise type(error)(f"getting the image {name} failed: {error}") from None
            except OSError as error:
                raise EngineError(f"getting the image {name} failed: {error}") from None
            if (
                getting.has_added
                and (await self._cache.shrink(self._engine, self._cache.limit))[1] > self._cache.limit
            ):
                warn_once("the images in use take more than HUD_CACHE_GB, so the cache is over that limit")
        layers = tuple(map(layer_name, [*found.layers, self._own_digest]))
        return NativeImage(name, found.id, found.config, source=source, layers=layers)


class _Getting:
    """The work on one image. `stack` ends it, and until then the image's layers stay in the cache."""

    def __init__(self, engine: Engine, cache: Cache, stack: AsyncExitStack) -> None:
        self._engine, self._cache, self._stack = engine, cache, stack
        self._stop, self._pins = threading.Event(), list[Pins]()
        stack.callback(self._pins.clear)
        self.has_added = False

    async def named(self, name: str) -> Description:
        if path := archive_in(name):
            if not path.is_file():
                raise ImageNotFoundError(f"there is no file {path}")
            return await self._from_archive(path)
        if local := await find_in_docker(name):
            if not self._has(local):
                await save_from_docker(local.id, path := self._scratch())
                await self._from_archive(path)
            return local
        if (known := self._cache.recall(name)) and self._has(known):
            return known
        registry = self._stack.enter_context(closing(Registry(name, self._engine.folder, self._stop)))
        await self.add(source := await self._blocking(registry.source))
        self._cache.remember(name, source.description)
        return source.description

    async def built(self, build: Build) -> Description:
        builder = await Builder.of(build, self._cache, self._scratch())
        async with self._cache.making(builder.key):
            if (known := self._cache.recall(builder.key)) and self._has(known):
                return known
            self.has_added = True
            description = await self._from_archive(await builder.build())
            self._cache.remember(builder.key, description)
        return description

    async def add(self, source: Source) -> None:
        """Unpack the layers that the cache lacks."""
        if self._has(source.description):
            return
        for position, digest in enumerate(source.description.layers):
            async with self._cache.making(name := layer_name(digest)):
                if not self._cache.has(name):
                    folder = self._scratch()

                    def work(position: int = position, digest: str = digest, folder: Path = folder) -> int:
                        with source.open_layer(position) as stored:
                            return unpack(stored, digest, folder, self._stop)

                    self._cache.add(name, folder, await self._blocking(work))
                    self.has_added = True

    async def _from_archive(self, path: Path) -> Description:
        await self.add(source := await self._blocking(lambda: read_archive(path)))
        return source.description

    def _has(self, description: Description) -> bool:
        names = list(map(layer_name, description.layers))
        self._pins.append(self._cache.pin(names))
        return all(map(self._cache.has, names))

    def _scratch(self) -> Path:
        path = self._engine.folder / self._engine.new_name()
        self._stack.push_async_callback(lambda: uninterrupted(self._engine.remove(path)))
        return path

    async def _blocking(self, work: Callable[[], T]) -> T:
        task = asyncio.create_task(asyncio.to_thread(work))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._stop.set()
            await join([task])
            task.exception()
            raise
