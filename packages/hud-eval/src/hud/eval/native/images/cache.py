"""The cache of unpacked layers, which images and jobs share.

Each layer is a folder, beside a file that holds its size. Whoever uses a layer has a shared lock on that
file, whose time says when it was last used.
"""

import asyncio
import fcntl
import hashlib
import json
import os
import weakref
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from hud.eval.native.engine import Engine
from hud.eval.native.images.image import Description
from hud.eval.native.machine import MachineLacksError, identity

_USUAL_GB = 50
_POLL_SECONDS = 0.05


class Pins:
    """A hold on some layers, which keeps them in the cache for as long as anything refers to it."""

    def __init__(self, folders: Iterable[Path]) -> None:
        locks: list[int] = []
        weakref.finalize(self, _close_all, locks)
        for folder in set(folders):
            lock = _lock(folder.with_suffix(".size"), fcntl.LOCK_SH)
            locks.append(lock)
            os.utime(lock)


class Cache:
    """The cache of this user, in `HUD_CACHE_DIR` unless another `folder` is given.

    Attributes:
        limit: The bytes beyond which layers that are not in use are removed, the oldest first.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or cache_folder()
        # Files are owned by the ids that the map gives, so another map needs other copies.
        owners = hashlib.sha256(repr((identity().users, identity().groups)).encode()).hexdigest()[:8]
        self.layers, self.builds = self.folder / f"layers-{owners}", self.folder / f"builds-{owners}"
        given = os.environ.get("HUD_CACHE_GB") or str(_USUAL_GB)
        try:
            self.limit = int(float(given) * 1024**3)
        except (ValueError, OverflowError):
            raise MachineLacksError(f"HUD_CACHE_GB is a number of gigabytes, not {given!r}") from None
        try:
            # Layers hold programs that run as root, so no other user may enter.
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if self.folder.stat().st_uid != os.geteuid():
                raise PermissionError("it is another user's")
            self.folder.chmod(0o700)
            for part in (self.layers, self.folder / "images"):
                part.mkdir(exist_ok=True)
        except OSError as error:
            raise MachineLacksError(
                f"the cache of native sandboxes can't be in {self.folder} ({error}); set HUD_CACHE_DIR"
            ) from None

    def pin(self, names: Iterable[str]) -> Pins:
        """Hold these layers, whether or not they are here yet."""
        return Pins(self.layers / it for it in names)

    def has(self, name: str) -> bool:
        return (self.layers / name).is_dir()

    def add(self, name: str, folder: Path, size: int) -> None:
        """Move a whole layer in. The caller has pinned it."""
        (self.layers / f"{name}.size").write_text(str(size))
        folder.rename(self.layers / name)

    @asynccontextmanager
    async def making(self, name: str) -> AsyncIterator[None]:
        """Wait until no other job or rollout is making this."""
        path = self.layers / f"{name}.making"
        while True:
            with suppress(BlockingIOError):
                lock = _lock(path, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            os.close(lock)

    def recall(self, key: str) -> Description | None:
        """Give the image that was pulled or built under this key, if all its layers are still here."""
        with suppress(OSError, ValueError, TypeError):
            known = Description(**json.loads(self._record(key).read_text()))
            return known if all(self.has(layer_name(it)) for it in known.layers) else None
        return None

    def remember(self, key: str, description: Description) -> None:
        partial = self._record(key).with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(asdict(description)))
        partial.replace(self._record(key))

    def sizes(self) -> dict[Path, int]:
        """Give the bytes of each layer and of the builder's own store, the least recently used first."""
        found = []
        for file in (*self.layers.glob("*.size"), self.builds.with_suffix(".size")):
            with suppress(OSError, ValueError):
                found.append((file.stat().st_mtime, file.with_suffix(""), int(file.read_text() or 0)))
        return {folder: size for _, folder, size in sorted(found)}

    async def shrink(self, engine: Engine, limit: int, *, dry_run: bool = False) -> tuple[int, int]:
        """Remove what is not in use until the rest fits. Give the bytes that were removed, and those left."""
        sizes = await asyncio.to_thread(self.sizes)
        total, removed = sum(sizes.values()), 0
        for folder, size in sizes.items():
            if total - removed <= limit:
                break
            if self._take_out(folder, None if dry_run else (doomed := engine.folder / engine.new_name())):
                removed += size
                if not dry_run:
                    await engine.remove(doomed)
        return removed, total - removed

    def _take_out(self, folder: Path, to: Path | None) -> bool:
        try:
            lock = _lock(file := folder.with_suffix(".size"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        try:
            if to:
                with suppress(FileNotFoundError):
                    folder.rename(to)
                file.unlink()
        finally:
            os.close(lock)
        return True

    def _record(self, key: str) -> Path:
        return self.folder / "images" / hashlib.sha256(key.encode(errors="replace")).hexdigest()


def cache_folder() -> Path:
    """Give the folder of the cache, which may not exist."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hud")
    return Path(os.environ.get("HUD_CACHE_DIR") or usual).expanduser().resolve() / "native"


def layer_name(digest: str) -> str:
    """Give a layer's name in the cache. It is short, since all of an image's must fit a mount's options."""
    return digest.removeprefix("sha256:")[:24]


def _lock(path: Path, how: int) -> int:
    while True:
        lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, how)
            # Its last holder may have removed the file since it was opened.
            if os.fstat(lock).st_nlink:
                return lock
        except BaseException:
            os.close(lock)
            raise
        os.close(lock)


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
