"""A row's web apps: waiting for them, noticing their end, and finding their controllers."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.errors import failure
from hud.eval.kinds.gym.controller import Controller, NoControllerError, running_controller
from hud.eval.kinds.web_gym.container import PORTS
from hud.protocol.errors import DaemonError
from hud.protocol.gym import Call, CustomGym

# A development server drops its port for a moment as it reloads.
_RELOAD_SECONDS = 2
_LAST_WORDS_SECONDS = 0.25


def ports_in(setup: Iterable[Call]) -> list[int]:
    """The ports of localhost that the setup's `goto` calls lead to."""
    urls = [urlsplit(call.args[0]) for call in setup if call.function == "goto"]
    local = [url for url in urls if url.hostname in ("localhost", "127.0.0.1", "::1")]
    return sorted({url.port or (443 if url.scheme == "https" else 80) for url in local})


def assign_ports(services: Sequence[AttachedContainer], visited: Sequence[int]) -> None:
    """Refuse a clash, and give the first service that declares no port those that no other does."""
    owners = dict.fromkeys(PORTS, "the browser")
    for service in services:
        for port in set(service.ports):
            if port in owners:
                problem = (
                    f"{owners[port]} and {service.image.name} both use port {port}, and share one localhost"
                )
                raise failure("PortClash", problem)
            owners[port] = service.image.name
    if silent := next((service for service in services if not service.ports), None):
        silent.ports = [port for port in visited if port not in owners]
    if services and not any(service.ports for service in services):
        problem = (
            f"{services[0].image.name} exposes no port; add EXPOSE to its Dockerfile, or give it ports=[…]"
        )
        raise failure("NoPort", problem)


async def check_alive(service: AttachedContainer) -> None:
    """Raise `DaemonError` if the app has died, since its page then says nothing about the agent."""
    deadline = time.monotonic() + _RELOAD_SECONDS
    while True:
        status = await service.status()
        missing = sorted(set(service.ports) - status.ports)
        if status.exit_code or status.unstarted:
            problem = status.unstarted or f"exited with code {status.exit_code}"
        elif not missing:
            return
        elif time.monotonic() > deadline:
            problem = f"stopped listening on port {missing[0]}"
        else:
            await asyncio.sleep(0.05)
            continue
        await service.container.wait(_LAST_WORDS_SECONDS)
        raise DaemonError(
            f"the service {service.image.name} {problem}. Its last output:\n{service.output()[-4000:]}"
        )


async def start_controllers(
    stack: AsyncExitStack, services: Iterable[tuple[AttachedContainer, CustomGym]], seconds: float
) -> list[Controller]:
    """Start the controller of each service that has one. They end with `stack`."""
    controllers = []
    for service, gym in services:
        with suppress(NoControllerError):
            controllers.append(await stack.enter_async_context(running_controller(service, gym, seconds)))
    return controllers
