"""One rollout's browser and web apps. They share a network namespace, so `localhost` is all of them."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from hud._async.tasks import ManagedContext, cancel_and_join
from hud.environment.browser.devtools import PageError
from hud.eval.common.timeouts import startup_seconds
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.errors import failure
from hud.eval.kinds.gym.controller import PACKAGE, Controller
from hud.eval.kinds.gym.images import Site, running_gym
from hud.eval.kinds.gym.incidents import GymIncidents
from hud.eval.kinds.web_gym.calls import CONTROLLER_PREFIX, built_in
from hud.eval.kinds.web_gym.container import ContainerBrowser, browser_gym, browser_in
from hud.eval.kinds.web_gym.page import Page
from hud.eval.kinds.web_gym.services import assign_ports, check_alive, ports_in, start_controllers
from hud.eval.kinds.web_gym.steps import EVALUATIONS, SETUPS, Step
from hud.protocol.capability import Capability
from hud.protocol.errors import KnownFaultError, suggest
from hud.protocol.gym import BROWSER, Call, GymRow


class _WebGym:
    """A row's browser and services while they run, and the calls that set them up and grade them."""

    def __init__(
        self,
        browser: ContainerBrowser,
        services: Sequence[AttachedContainer],
        controllers: Sequence[Controller],
    ) -> None:
        self.capabilities: Sequence[Capability] = browser.capabilities
        self.containers: Sequence[AttachedContainer] = [browser.container, *services]
        self.savable = None
        self._browser = browser
        self._page = Page(browser.session.chromium)
        self._services = services
        self._controllers = controllers
        self._incidents = GymIncidents(self.containers, controllers)

    async def incidents(self) -> Sequence[KnownFaultError]:
        """Give its containers' mishaps, and the closing of its browser."""
        return [*await self._incidents.incidents(), *await self._browser.session.incidents()]

    async def prepare(self, row: GymRow) -> None:
        """Find the row's mistakes before an agent's work is spent on it."""
        for calls, steps in ((row.setup, SETUPS), (row.evaluate, EVALUATIONS)):
            for call in calls:
                if step := built_in(call, steps):
                    try:
                        await step.check(self._page)
                    except PageError as error:
                        raise failure("PageError", f"{call.function}: {error}") from None
                else:
                    controller, own = self._controller_for(call, steps)
                    if steps is SETUPS:
                        await controller.prepare([own], [])
                    else:
                        await controller.prepare([], [own])

    async def set_up(self, call: Call) -> None:
        """Run one of the row's setups."""
        try:
            if step := built_in(call, SETUPS):
                await step.run(self._page, None)
            else:
                controller, own = self._controller_for(call, SETUPS)
                await controller.set_up(own)
        finally:
            await self._check()

    async def begin(self) -> None:
        """It has nothing to do."""

    async def settle(self) -> None:
        """Wait until the browser has done what the agent began."""
        await self._browser.settle()
        await self._check()

    async def evaluate(self, call: Call, answer: Any) -> object:
        """Run one of the row's evaluations, and give its score."""
        try:
            if step := built_in(call, EVALUATIONS):
                return await step.run(self._page, answer)
            controller, own = self._controller_for(call, EVALUATIONS)
            return await controller.evaluate(own, answer)
        finally:
            await self._check()

    async def _check(self) -> None:
        for service in self._services:
            await check_alive(service)
        self._browser.check()

    def _controller_for(self, call: Call, steps: Mapping[str, type[Step]]) -> tuple[Controller, Call]:
        name = call.function.removeprefix(CONTROLLER_PREFIX)
        for controller in self._controllers:
            if name in controller.names:
                return controller, Call(function=name, args=call.args)
        known = [*steps, *(it for controller in self._controllers for it in controller.names)]
        where = (
            f"a service's {PACKAGE} doesn't have it" if self._controllers else f"no service has a {PACKAGE}"
        )
        raise failure(
            "UnknownFunction", f"{name!r} is not built into {BROWSER}, and {where}; {suggest(name, known)}"
        )


@asynccontextmanager
async def open_gym(row: GymRow, site: Site) -> AsyncIterator[_WebGym]:
    """Start a row's browser and services, and wait until all of them listen."""
    seconds, visited = startup_seconds(site.task.runtime_config), ports_in(row.setup)
    async with AsyncExitStack() as stack:
        allowed = {*visited, *(port for service in row.services for port in service.ports or ())}
        first = await stack.enter_async_context(running_gym(browser_gym(row.services), site))
        # The browser starts while the services do.
        starting = ManagedContext(browser_in(first, allowed, seconds))
        stack.push_async_callback(starting.close)
        services = [
            await stack.enter_async_context(running_gym(it, site, beside=first)) for it in row.services
        ]
        assign_ports(services, visited)
        await _until_listening(services, seconds)
        browser = await starting.value()
        controllers = []
        if any(it.function not in SETUPS for it in row.setup) or any(
            it.function not in EVALUATIONS for it in row.evaluate
        ):
            controllers = await start_controllers(stack, zip(services, row.services, strict=True), seconds)
        gym = _WebGym(browser, services, controllers)
        await gym.prepare(row)
        yield gym


async def _until_listening(services: Sequence[AttachedContainer], seconds: float) -> None:
    """Together, since one may be waiting for another that has failed."""
    waits = [asyncio.create_task(service.wait_for_ports(service.ports, seconds)) for service in services]
    try:
        await asyncio.gather(*waits)
    finally:
        await cancel_and_join(*waits)
