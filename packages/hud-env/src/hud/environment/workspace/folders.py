"""The folders of one served workspace: making them, waiting for a fixed one, and removing them."""

import asyncio
import fcntl
import hashlib
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from hud._advice import warn_once
from hud._async.deadline import deadlines_paused
from hud._async.tasks import in_thread
from hud._process.folder import remove_at_end
from hud.environment.seed_store import find_seed_store
from hud.environment.workspace.seeds.copy import SeedCopy, copy_seed
from hud.environment.workspace.seeds.frozen import ROOT_NAME
from hud.environment.workspace.seeds.overlay import Overlay, mount_seed
from hud.environment.workspace.settings import Settings
from hud.protocol.errors import DaemonError
from hud.sandbox.mounts import Mount
from hud.sandbox.writable import agent_may_write

_POLL_SECONDS = 0.02
# Not TMPDIR, on which two processes may disagree.
_LOCKS = Path("/tmp")


class Folders:
    """A workspace's root, home and temporary folders.

    Their names are chosen at once, so that an author can use `root` before anything exists.

    Attributes:
        find_seed_store: What gives the folder for frozen seeds. It is the provider's of the last start.
    """

    def __init__(self, root: str | os.PathLike[str] | None, settings: Settings) -> None:
        # `tempfile` would write a trial file.
        temporary = Path(os.environ.get("TMPDIR") or "/tmp").resolve()
        self.scratch = temporary / f"hud-workspace-{secrets.token_hex(8)}"
        self.home, self.tmp = self.scratch / "home", self.scratch / "tmp"
        self._mount_point = self.scratch / "seeded" if settings.seed else None
        fresh = (self._mount_point or self.scratch) / ROOT_NAME
        self.root = fresh if root is None else Path(root).expanduser().resolve()
        self.lock: int | None = None
        self.is_fixed = root is not None
        self.find_seed_store: Callable[[], Path | None] | None = None
        self._settings = settings
        self._seeded: Overlay | SeedCopy | None = None

    @property
    def overlay(self) -> Overlay | None:
        """The overlay that shows the seed in the root, if the seed was not copied there."""
        return self._seeded if isinstance(self._seeded, Overlay) else None

    @property
    def is_disposable(self) -> bool:
        """Whether all that an isolated shell can write to is removed at the end."""
        return not self.is_fixed and not self._writable_mounts()

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        """Wait for a fixed root, and make and fill the folders. All but a fixed root are removed on exit."""
        if self._settings.identity and os.geteuid() != 0:
            raise DaemonError(f"{self._settings.title} has a shell_uid, which only root can switch to")
        async with self._turn():
            try:
                self.scratch.mkdir(0o700)
            except FileExistsError:
                raise DaemonError(
                    f"the folder of {self._settings.title} was made before the workspace started. Give it "
                    "files with seed=, in a template, or in an @env.initialize hook declared after it"
                ) from None
            async with remove_at_end(self.scratch, mount_point=self._mount_point), self._filled():
                mounted = [Path(it.src).resolve() for it in self._writable_mounts()]
                with agent_may_write([self.root, self.scratch, *mounted]):
                    yield

    def is_as_seeded(self, path: str, status: os.stat_result) -> bool:
        """Whether something in the root is still just what the seed put at that path.

        For a folder, that means all that is under it too. False may also mean that it can't be told cheaply,
        as for every folder of a seed that was copied.

        Args:
            path: Its path from the root, which is empty for the root itself.
            status: What `lstat` gives for it now.
        """
        return self._seeded is not None and self._seeded.is_as_seeded(path, status)

    def seeded_folder(self, path: str) -> tuple[int, list[str]] | None:
        """Give the mode and the sorted names of the seed's folder at a path from the root. This blocks."""
        return self._seeded.folder(path) if self._seeded else None

    def hand_over(self) -> None:
        """Give the shell's user the root, but not what the author has put in it."""
        if (identity := self._settings.identity) and self._settings.hand_over_root:
            status = self.root.stat()
            if (status.st_uid, status.st_gid) != identity:  # Or an overlay would take it for a change.
                os.chown(self.root, *identity)

    def neighbours(self) -> list[Path]:
        """Give the `scratch` of each other workspace that is running with the same TMPDIR. This blocks."""
        return [
            it for it in self.scratch.parent.glob("hud-workspace-*") if it != self.scratch and not it.suffix
        ]

    def _writable_mounts(self) -> list[Mount]:
        return [
            it for it in (*self._settings.mounts, *(self._settings.system_mounts or ())) if it.kind == "rw"
        ]

    @asynccontextmanager
    async def _filled(self) -> AsyncIterator[None]:
        self.home.mkdir()
        self.tmp.mkdir()
        if identity := self._settings.identity:
            self.scratch.chmod(0o711)
            for path in (self.home, self.tmp):
                os.chown(path, *identity)
        if not (seed := self._settings.seed):
            self.root.mkdir(parents=True, exist_ok=True)
            yield
            return
        self.find_seed_store = find_seed_store.get(self.find_seed_store)
        stack, store = ExitStack(), self.find_seed_store() if self.find_seed_store else None
        try:
            self._seeded = await in_thread(lambda: self._fill_root(seed, store, stack))
            yield
        finally:
            self._seeded = None
            await in_thread(stack.close)

    def _fill_root(self, seed: Path, store: Path | None, stack: ExitStack) -> Overlay | SeedCopy:
        if not seed.is_dir():
            raise DaemonError(f"the seed of {self._settings.title} is not a folder: {seed}")
        self.root.parent.mkdir()
        self.root.parent.chmod(0o711)
        if store and (overlay := mount_seed(store, seed, self.root, self._settings, stack)):
            return overlay
        copy_seed(seed, self.root, self._settings)
        return SeedCopy(self.root)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """The lock goes by the root's path, since authors often delete a root and make it again."""
        if not self.is_fixed:
            yield
            return
        path = _LOCKS / f"hud-workspace-{hashlib.sha256(bytes(self.root)).hexdigest()[:32]}.lock"
        if (lock := _try_lock(path)) is None:
            warn_once(
                f"rollouts take turns with the workspace at {self.root}, and each finds what the last one "
                "left. To give each a fresh copy and run them in parallel, pass it as seed= in place of root"
            )
            with deadlines_paused():
                while (lock := _try_lock(path)) is None:
                    await asyncio.sleep(_POLL_SECONDS)
        self.lock = lock
        try:
            yield
        finally:
            self.lock = None
            with suppress(OSError):
                path.unlink()
            os.close(lock)


def _try_lock(path: Path) -> int | None:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        # Linux refuses O_CREAT on another user's file in /tmp, so that is tried last.
        lock = os.open(path, flags)
    except FileNotFoundError:
        lock = os.open(path, flags | os.O_CREAT, 0o444)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its last holder may have removed the file since it was opened.
        if os.path.samestat(os.fstat(lock), path.stat()):
            return lock
    except (BlockingIOError, FileNotFoundError):
        pass
    os.close(lock)
    return None
