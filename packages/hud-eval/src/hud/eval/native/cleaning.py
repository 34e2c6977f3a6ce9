"""What `hud clean` removes of native sandboxes."""

from contextlib import closing

from hud._async.tasks import in_thread
from hud.eval.native.engine import Engine
from hud.eval.native.images.cache import Cache, cache_folder


def has_cache() -> bool:
    """Whether native sandboxes have ever run for this user."""
    return (cache_folder() / "running").is_dir()


async def remove_leftovers(*, dry_run: bool) -> list[str]:
    """Remove what killed engines have left, and give their folders."""
    if not (has_cache() and any((cache_folder() / "running").iterdir())):
        return []
    cache = Cache()
    with closing(await in_thread(lambda: Engine(cache.folder, cache.layers))) as engine:
        return [str(it) for it in await engine.sweep(dry_run=dry_run)]


async def empty_cache(*, dry_run: bool) -> tuple[int, int]:
    """Remove the layers that are not in use. Give the bytes that were removed, and those left."""
    if not has_cache():
        return 0, 0
    cache = Cache()
    with closing(await in_thread(lambda: Engine(cache.folder, cache.layers))) as engine:
        await engine.sweep(dry_run=dry_run)
        return await cache.shrink(engine, -1, dry_run=dry_run)
