"""One rollout's browser and web apps. They share a network namespace, so `localhost` is all of them."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from hud._async.tasks import cancel_and_join
from hud.environment.browser.devtools import PageError
from hud.environment.desktop.spare_keys import settle_held_keys
from hud.environment.desktop.x11 import Display
from hud.eval.docker.sandbox import AttachedContainer
from hud.eval.docker.sandbox.container import failure
from hud.eval.kinds.gym.controller import PACKAGE, Controller
from hud.eval.kinds.gym.images import running_gym, startup_seconds
from hud.eval.kinds.web_gym.calls import CONTROLLER_PREFIX, built_in
from hud.eval.kinds.web_gym.chromium import Chromium
from hud.eval.kinds.web_gym.container import browser_gym, browser_in
from hud.eval.kinds.web_gym.services import assign_ports, check_alive, ports_in, start_controllers
from hud.eval.kinds.web_gym.steps import EVALUATIONS, SETUPS, Step
from hud.protocol.capability import Capability
from hud.protocol.errors import suggest
from hud.protocol.gym import BROWSER, Call, GymRow
from hud.protocol.task import Task


@dataclass
class _WebGym:
    capabilities: Sequence[Capability]
    browser_box: AttachedContainer
    services: Sequence[AttachedContainer]
    chromium: Chromium
    display: Display
    controllers: Sequence[Controller]

    @property
    def containers(self) -> Sequence[AttachedContainer]:
        return [self.browser_box, *self.services]

    async def prepare(self, row: GymRow) -> None:
        """Find the row's mistakes before an agent's work is spent on it."""
        for calls, steps in ((row.setup, SETUPS), (row.evaluate, EVALUATIONS)):
            for call in calls:
                if step := built_in(call, steps):
                    try:
                        await step.check(self.chromium)
                    except PageError as error:
                        raise failure("PageError", f"{call.function}: {error}") from None
                else:
                    controller, own = self._controller_for(call, steps)
                    await controller.prepare([own] * (steps is SETUPS), [own] * (steps is EVALUATIONS))

    async def set_up(self, call: Call) -> None:
        try:
            if step := built_in(call, SETUPS):
                await step.run(self.chromium, None)
            else:
                controller, own = self._controller_for(call, SETUPS)
                await controller.set_up(own)
        finally:
            await self._check()

    async def settle(self) -> None:
        # A key sent to the screen has yet to reach a page.
        await self.chromium.settle_typing(lambda: settle_held_keys(self.display, self.browser_box.settle))
        await self.chromium.settle()
        await self._check()

    async def evaluate(self, call: Call, answer: Any) -> object:
        try:
            if step := built_in(call, EVALUATIONS):
                return await step.run(self.chromium, answer)
            controller, own = self._controller_for(call, EVALUATIONS)
            return await controller.evaluate(own, answer)
        finally:
            await self._check()

    async def _check(self) -> None:
        for box in self.services:
            await check_alive(box)
        self.chromium.check()

    def _controller_for(self, call: Call, steps: Mapping[str, type[Step]]) -> tuple[Controller, Call]:
        name = call.function.removeprefix(CONTROLLER_PREFIX)
        for controller in self.controllers:
            if name in controller.names:
                return controller, Call(function=name, args=call.args)
        known = [*steps, *(it for controller in self.controllers for it in controller.names)]
        where = (
            f"a service's {PACKAGE} doesn't have it" if self.controllers else f"no service has a {PACKAGE}"
        )
        raise failure(
            "UnknownFunction", f"{name!r} is not built into {BROWSER}, and {where}; {suggest(name, known)}"
        )


@asynccontextmanager
async def open_gym(row: GymRow, task: Task) -> AsyncIterator[_WebGym]:
    seconds, visited = startup_seconds(task), ports_in(row.setup)
    async with AsyncExitStack() as stack:
        allowed = {*visited, *(port for service in row.services for port in service.ports or ())}
        first = await stack.enter_async_context(running_gym(browser_gym(row.services, allowed), task))
        boxes = [await stack.enter_async_context(running_gym(it, task, beside=first)) for it in row.services]
        assign_ports(boxes, visited)
        await _until_listening(boxes, seconds)
        browser = await stack.enter_async_context(browser_in(first, seconds))
        controllers = []
        if any(it.function not in SETUPS for it in row.setup) or any(
            it.function not in EVALUATIONS for it in row.evaluate
        ):
            controllers = await start_controllers(stack, zip(boxes, row.services, strict=True), seconds)
        gym = _WebGym(browser.capabilities, first, boxes, browser.chromium, browser.display, controllers)
        await gym.prepare(row)
        yield gym


async def _until_listening(boxes: Sequence[AttachedContainer], seconds: float) -> None:
    """Together, since one may be waiting for another that has failed."""
    waits = [asyncio.create_task(box.wait_for_ports(box.ports, seconds)) for box in boxes]
    try:
        await asyncio.gather(*waits)
    finally:
        await cancel_and_join(*waits)
