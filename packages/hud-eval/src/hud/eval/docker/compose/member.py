"""One service in one rollout: how far it has come, and whether it has failed."""

import asyncio
from typing import Any

from hud.eval.containers.errors import ContainerLostError, EngineError
from hud.eval.containers.images.image import Image
from hud.eval.docker.compose.service import COMPLETED, HEALTHY, STARTED, Service
from hud.eval.docker.containers.container import Container
from hud.protocol.errors import EnvironmentFailedError, Failure

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5
_NEWS_SECONDS = 10


class Member:
    """One service of a running project, with its container and the conditions that it has reached."""

    def __init__(self, service: Service, image: Image, *, is_job: bool) -> None:
        self.name = service.name
        self.service = service
        self.image = image
        self.container: Container | None = None
        self.reached = {condition: asyncio.Event() for condition in (STARTED, HEALTHY, COMPLETED)}
        checks = [service.container.get("Healthcheck"), image.config.get("Healthcheck")]
        test = next((check["Test"] for check in checks if check and check.get("Test")), ["NONE"])
        self.has_health_check = test[0] != "NONE"
        is_server = service.is_server or self.has_health_check or bool(image.config.get("ExposedPorts"))
        # A job may end well. A database that is told to stop also exits with 0, but must not.
        self._may_end = is_job or not is_server
        self._sickness: str | None = None

    @property
    def problem(self) -> str | None:
        ending = self.container and self.container.exit
        if ending and (ending.code != 0 or not self._may_end):
            return f"the service {self.name!r} failed: {ending}"
        return self._sickness

    def report(self) -> str:
        output = self.container.output().rstrip() if self.container else ""
        return f"The last output of {self.name!r}:\n{output}" if output else f"{self.name!r} printed nothing."

    def failure_to_start(self) -> Exception:
        if self.container and self.container.exit and self.container.exit.was_killed:
            return ContainerLostError(f"{self.problem}\n{self.report()}")
        return EnvironmentFailedError(Failure("ServiceFailed", str(self.problem)), self.report())

    async def follow(self, container: Container) -> None:
        """Note each condition that the started container meets. Returns when it ends, or is unhealthy."""
        self.reached[STARTED].set()
        pause = _FIRST_PAUSE
        while self.has_health_check and await self._health(container) == "starting":
            await container.wait(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
        if not self.problem:
            self.reached[HEALTHY].set()
            await container.wait()
        if not self.problem:
            self.reached[COMPLETED].set()

    async def examine(self) -> None:
        """Bring `problem` up to date. The engine's news of an exit lags, but its process list doesn't."""
        if (container := self.container) is None or container.exit:
            return
        engine = container.engine
        try:
            is_alive = bool((await engine.call(engine.api.top, container.name))["Processes"])
        except EngineError:  # Either it has ended, or this engine can't list processes.
            is_alive = await self._health(container) != "ended"
        if not is_alive:
            await container.wait(_NEWS_SECONDS)
        else:
            await self._health(container)

    async def _health(self, container: Container) -> str | None:
        try:
            state = (await container.inspect())["State"]
        except EngineError as error:
            if error.status != 404:
                raise
            state = {"Running": False}
        health: dict[str, Any] = state.get("Health") or {}
        if not state["Running"]:  # The engine calls whatever has stopped unhealthy.
            await container.wait()
            return "ended"
        if state.get("Paused"):
            self._sickness = f"the service {self.name!r} is paused"
        elif health.get("Status") == "unhealthy":
            last = (health.get("Log") or [{}])[-1]
            said = last.get("Output", "").strip() or "nothing"
            self._sickness = (
                f"the service {self.name!r} is unhealthy: its health check exited with "
                f"code {last.get('ExitCode')}, and said: {said}"
            )
        return health.get("Status")
