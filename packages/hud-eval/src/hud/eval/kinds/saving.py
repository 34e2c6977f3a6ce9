"""An attached container, as a sandbox whose files can be saved."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence

from hud.environment.saving import EMPTIED, ENDED, HOSTS, IN_MEMORY, Savable
from hud.eval.containers.attached import AttachedContainer, Status
from hud.sandbox.saving.guest_tree import GuestTree
from hud.sandbox.saving.repositories import refresh_indexes
from hud.sandbox.saving.tree import Tree

# Those with which an image keeps its container up.
_IDLERS = {"bash", "dumb-init", "sh", "sleep", "tail", "tini"}
# A shell that has been told to exit needs a moment.
_EXIT_SECONDS = 1
_POLL_SECONDS = 0.01


class SavableContainer(Savable):
    """All of a container's files.

    Args:
        sandbox: The container.
        capabilities: As for `Savable`.
        is_still: Whether nothing can be running in it when its agent begins.
        has_controller: Whether a gym's controller runs in it.
        has_sidecars: Whether it is one of a project.
        recipe: Gives a digest of what its image was built from, if other builds of that will do.
        settings: As for `Savable`.
        scripts: As for `Savable`.

    Attributes:
        was_alone: Whether no process ran in it when its agent began.
    """

    def __init__(
        self,
        sandbox: AttachedContainer,
        capabilities: Sequence[str],
        *,
        is_still: bool = False,
        has_controller: bool = False,
        has_sidecars: bool = False,
        recipe: Callable[[], Awaitable[str | None]] | None = None,
        settings: Callable[[], Awaitable[Mapping[str, str]]] | None = None,
        scripts: Callable[[], Awaitable[str | None]] | None = None,
    ) -> None:
        self.title, self.capabilities = "the container", capabilities
        self._sandbox, self._is_still, self._has_controller = sandbox, is_still, has_controller
        self._has_sidecars, self._recipe = has_sidecars, recipe
        self._settings, self._scripts = settings, scripts
        self._idlers, self._setups = Counter[str](), Counter[str]()
        self._had_files_in_memory = False
        self.was_alone = is_still

    async def trees(self) -> Mapping[str, Tree]:
        return {"/": GuestTree(self._sandbox, await self._sandbox.container.times())}

    async def refresh(self, part: str, repositories: Sequence[str]) -> None:
        await refresh_indexes(self._sandbox, repositories)

    async def own_names(self) -> list[str]:
        return await self._sandbox.container.own_names()

    async def replace_names(self, old: Sequence[str]) -> None:
        new = dict(zip(old, await self.own_names(), strict=False))
        if any(one != other for one, other in new.items()):
            text = (await self._sandbox.run(["cat", HOSTS], user="0:0")).stdout.decode("latin-1")
            text = re.sub(r"\S+", lambda word: new.get(word[0], word[0]), text)
            await self._sandbox.run(["tee", HOSTS], input=text.encode("latin-1"), user="0:0")

    def obstacle(self) -> str | None:
        return "has sidecars, whose state can't be saved" if self._has_sidecars else None

    async def origins(self) -> list[str]:
        return list(filter(None, [self._sandbox.image.id, self._recipe and await self._recipe()]))

    async def settings(self) -> Mapping[str, str]:
        return await self._settings() if self._settings else {}

    async def scripts(self) -> str | None:
        return await self._scripts() if self._scripts else None

    async def note_start(self) -> bool:
        if self._is_still:
            return False
        status = await self._sandbox.status()
        self._had_files_in_memory = not await self._sandbox.peek("/dev/shm")
        running = self._setups = Counter(status.processes)
        self.was_alone, self._idlers = status.is_alone, Counter()
        if self._has_controller:
            self._idlers["hud-controller"] = 1
        if status.is_asleep or "tail" in running:
            self._idlers.update({name: count for name, count in running.items() if name in _IDLERS})
        return self._has_controller or self._busy(status) is not None

    async def unseen_change(self) -> str | None:
        if self._had_files_in_memory and await self._sandbox.peek("/dev/shm"):
            return EMPTIED
        ended = self._setups and self._setups - Counter((await self._sandbox.status()).processes)
        return ENDED.format(min(ended)) if ended else None

    async def live_state(self) -> str | None:
        give_up_at = time.monotonic() + _EXIT_SECONDS
        while (busy := self._busy(await self._sandbox.status())) and time.monotonic() < give_up_at:
            await asyncio.sleep(_POLL_SECONDS)
        return busy or (None if await self._sandbox.peek("/dev/shm") else IN_MEMORY)

    def _busy(self, status: Status) -> str | None:
        servers = [f"a server on port {port}" for port in status.server_ports]
        return ", ".join([*sorted(Counter(status.processes) - self._idlers), *servers][:5]) or None
