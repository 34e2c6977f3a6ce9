"""Noticing that an agent has killed a gym's controller, or that a container has run out of something."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hud.environment.workspace.limits.watch import MachineExhaustedError
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.limits import Shortages
from hud.eval.containers.running import PROCESS_LIMIT
from hud.eval.kinds.gym.controller import Controller
from hud.protocol.errors import AgentFaultError, InfrastructureError, KnownFaultError


class ControllerKilledError(AgentFaultError):
    """The controller was sent SIGKILL from inside its container, while the agent had control."""


class GymLimitError(AgentFaultError):
    """A gym's container passed one of its limits, or was what used up the machine."""


class GymIncidents:
    """The `Reporting` of a gym's containers and controllers."""

    def __init__(self, containers: Sequence[AttachedContainer], controllers: Sequence[Controller]) -> None:
        self._containers = containers
        self._controllers = controllers
        self._found: dict[tuple[AttachedContainer, str], KnownFaultError] = {}

    async def incidents(self) -> list[KnownFaultError]:
        with suppress(InfrastructureError, OSError):  # A lost container is reported by whatever needs it.
            for container in self._containers:
                shortages = await container.shortages()
                for incident in _incidents_of(container, shortages):
                    self._found.setdefault((container, str(incident)), incident)
                is_killed = any(
                    it.sandbox is container and it.was_killed_while_idle for it in self._controllers
                )
                if is_killed and not shortages.memory_kills:
                    message = "the controller's process was killed by SIGKILL during the agent's turn"
                    self._found.setdefault((container, message), ControllerKilledError(message))
        return list(self._found.values())


def _incidents_of(container: AttachedContainer, shortages: Shortages) -> Iterator[KnownFaultError]:
    name, limits = container.image.name, container.limits
    if shortages.memory_kills:
        if not limits.is_cause_of_kills(shortages):
            yield _machine_ran_out("memory", name, "memory_mb")
        elif limits.memory_mb:
            yield GymLimitError(f"{name} used up its {limits.memory_mb} MB (resources.memory_mb)")
        else:
            yield GymLimitError(f"{name} used up the machine's memory (it has no resources.memory_mb)")
    if shortages.refused_forks:
        yield GymLimitError(f"{name} passed its limit of {PROCESS_LIMIT} processes")
    if shortages.passed_disk and limits.storage_mb:
        yield GymLimitError(f"{name} used up its disk of {limits.storage_mb} MB (resources.storage_mb)")
    elif shortages.passed_disk:
        yield GymLimitError(f"{name} used up the machine's disk (it has no resources.storage_mb)")
    if shortages.met_full_disk:
        yield _machine_ran_out("disk space", name, "storage_mb")


def _machine_ran_out(lack: str, image: str, limit: str) -> MachineExhaustedError:
    advice = f"run fewer rollouts at once, or give each gym a lower resources.{limit}"
    return MachineExhaustedError(f"the machine ran out of {lack} under {image}; {advice}")
