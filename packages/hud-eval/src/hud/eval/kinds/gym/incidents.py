"""Noticing that an agent has killed a gym's controller, or used up a container's memory."""

from collections.abc import Sequence
from contextlib import suppress

from hud.eval.docker.sandbox import AttachedContainer
from hud.eval.kinds.gym.controller import Controller
from hud.protocol.errors import AgentFaultError, InfrastructureError, KnownFaultError


class ControllerKilledError(AgentFaultError):
    """The controller was sent SIGKILL from inside its container, while the agent had control."""


class MemoryLimitError(AgentFaultError):
    """The kernel killed a process, since its container had used all the memory that it may."""


class GymIncidents:
    """The `Reporting` of a gym's containers and controllers."""

    def __init__(self, containers: Sequence[AttachedContainer], controllers: Sequence[Controller]) -> None:
        self._containers = containers
        self._controllers = controllers
        self._found: dict[object, KnownFaultError] = {}

    async def incidents(self) -> list[KnownFaultError]:
        with suppress(InfrastructureError, OSError):  # A lost container is reported by whatever needs it.
            for container in self._containers:
                if container.memory_mb and (await container.status()).memory_kills:
                    message = (
                        f"{container.image.name} used up its {container.memory_mb} MB (resources.memory_mb)"
                    )
                    self._found.setdefault(container, MemoryLimitError(message))
            for controller in self._controllers:
                if controller.was_killed_while_idle and not (await controller.sandbox.status()).memory_kills:
                    message = "the controller's process was killed by SIGKILL during the agent's turn"
                    self._found.setdefault(controller, ControllerKilledError(message))
        return list(self._found.values())
