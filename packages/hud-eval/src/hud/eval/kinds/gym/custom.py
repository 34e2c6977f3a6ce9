"""A gym that is the user's own image: a shell, its screen and ports, and its controller."""

from collections.abc import AsyncIterator, Sequence, Set
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hud._advice import warn_once
from hud.eval.common.timeouts import startup_seconds
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.errors import failure
from hud.eval.containers.screen import find_screen, vnc_ports
from hud.eval.containers.shell import serving_shell
from hud.eval.kinds.gym.controller import Controller, running_controller
from hud.eval.kinds.gym.images import Site, recipe_of, resources_of, running_gym
from hud.eval.kinds.gym.incidents import GymIncidents
from hud.eval.kinds.gym.suite import GymSuite
from hud.eval.kinds.saving import SavableContainer
from hud.graders.suite.clean_copy import twins_disk_mb
from hud.protocol.capability import Capability
from hud.protocol.errors import EnvironmentFailedError, KnownFaultError
from hud.protocol.gym import STOP_PROCESSES, SUITE, Call, CustomGym, GymRow
from hud.protocol.network import PUBLIC
from hud.sandbox.wire import RefusedError


@dataclass
class _Started:
    """A running custom gym. `served` are its ports that were open before the agent began."""

    row: GymRow
    site: Site
    capabilities: Sequence[Capability]
    containers: Sequence[AttachedContainer]
    controller: Controller | None
    served: Set[int]

    def __post_init__(self) -> None:
        self._incidents = GymIncidents(self.containers, [self.controller] if self.controller else [])
        self.savable = SavableContainer(
            self.containers[0],
            ["shell"],
            has_controller=bool(self.controller),
            recipe=partial(recipe_of, self.row.images[0]),
        )

    async def incidents(self) -> Sequence[KnownFaultError]:
        return await self._incidents.incidents()

    async def set_up(self, call: Call) -> None:
        assert self.controller is not None
        await self.controller.set_up(call)

    async def begin(self) -> None:
        for call in self.row.evaluate:
            if call.function == SUITE:
                await GymSuite(call, self.row.images[0]).check(self.containers[0])

    async def settle(self) -> None:
        await self.incidents()  # The guest answers once it has dealt with any limit that was passed.
        # A command has had its effect when it returns, and a key has not.
        if any(capability.name == "screen" for capability in self.capabilities):
            await self.containers[0].settle()
        await self._warn_of_a_crash()

    async def _warn_of_a_crash(self) -> None:
        """It is no error: the task may be to stop the app, and an agent could kill it to escape a 0."""
        if not self.served:
            return
        sandbox = self.containers[0]
        with suppress(RefusedError):  # The agent has used up the processes.
            status = await sandbox.status()
            if status.exit_code and (closed := self.served - status.ports):
                warn_once(
                    f"the command of {sandbox.image.name} exited with code {status.exit_code}, and port "
                    f"{min(closed)} is closed, but the run is graded; if that is no fault of the agent's, "
                    "have an evaluation raise"
                )

    async def evaluate(self, call: Call, answer: Any) -> object:
        if call.function == SUITE:
            suite = GymSuite(call, self.row.images[0])
            return await suite.grade(self.containers[0], partial(_twin, self.row, self.site))
        assert self.controller is not None
        return await self.controller.evaluate(call, answer)


@asynccontextmanager
async def open_gym(row: GymRow, site: Site) -> AsyncIterator[_Started]:
    """Start the row's image, wait for its ports and screen, and serve a shell in it."""
    gym, seconds, controller = row.gym, startup_seconds(site.task.runtime_config), None
    assert isinstance(gym, CustomGym)
    async with AsyncExitStack() as stack:
        sandbox = await stack.enter_async_context(running_gym(gym, site))
        # First, since a controller may connect to its app as it is imported.
        ports = await _open_ports(sandbox, gym, seconds)
        screen = await find_screen(sandbox, seconds, may_wait=gym.ports is None)
        served = set(sandbox.ports) & await sandbox.listening() if sandbox.ports else set()
        own = [call for call in row.evaluate if call.function not in (SUITE, STOP_PROCESSES)]
        if row.setup or own:
            controller = await stack.enter_async_context(running_controller(sandbox, gym, seconds))
            await controller.prepare(row.setup, own)
        is_public = site.network.rule == PUBLIC
        shell = await stack.enter_async_context(
            serving_shell(sandbox, await sandbox.shell(), has_public_network=is_public)
        )
        yield _Started(row, site, [*filter(None, [shell, screen]), *ports], [sandbox], controller, served)


@asynccontextmanager
async def _twin(row: GymRow, site: Site) -> AsyncIterator[AttachedContainer]:
    """Start another container of the gym, set up as the agent's was."""
    gym, seconds, own = row.images[0], startup_seconds(site.task.runtime_config), site.network.afresh()
    if (resources := resources_of(gym, site.task)) and resources.storage_mb:
        resources = resources.model_copy(update={"storage_mb": twins_disk_mb(resources.storage_mb)})
    async with AsyncExitStack() as stack:
        sandbox = await stack.enter_async_context(
            running_gym(gym, replace(site, network=own), resources=resources)
        )
        await _open_ports(sandbox, gym, seconds)
        if row.setup:
            controller = await stack.enter_async_context(running_controller(sandbox, gym, seconds))
            await controller.prepare(row.setup, [])
            for call in row.setup:
                await controller.set_up(call)
        await own.change(site.network.rule, "grading")
        await sandbox.spare_running_processes()
        yield sandbox


async def _open_ports(sandbox: AttachedContainer, gym: CustomGym, seconds: float) -> list[Capability]:
    """All that the gym lists are waited for. Images often expose more than they use, so one of those does."""
    try:
        await sandbox.wait_for_ports(sandbox.ports, seconds, any_will_do=gym.ports is None)
    except EnvironmentFailedError as error:
        if gym.ports is not None:
            raise
        message = f"{error.failure.message}. The image exposes that; ports=[] waits for none"
        raise failure(error.failure.type, message, error.output) from None
    ports = sorted(set(sandbox.ports) - vnc_ports(sandbox))
    return [sandbox.publish(Capability(f"port-{port}", "tcp", f"tcp://127.0.0.1:{port}")) for port in ports]
