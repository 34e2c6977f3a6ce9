"""The agents whose model is behind a gateway."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from typing import Any, ClassVar, Generic, TypeVar

from hud._advice import warn_once
from hud._async.tasks import cancel_and_join, uninterrupted
from hud.agents.adapters.adapter import load_prices
from hud.agents.base import Agent
from hud.agents.gateway.gateway import Gateway, Service
from hud.agents.gateway.upstream import Server
from hud.agents.loop.failures import ContextFull, RunEnded
from hud.agents.record import record_error
from hud.agents.run import Run, live_state
from hud.agents.types import GatewayConfig, config_for_row, config_of
from hud.clients.client import network_of
from hud.clients.errors import ConnectionLostError, TunnelError
from hud.protocol.errors import Failure, InfrastructureError

Config = TypeVar("Config", bound=GatewayConfig)

# A task file must not be able to send the host's key or files anywhere.
_NOT_FOR_ROWS = ("api", "api_key", "args", "base_url", "command", "env", "files", "installed", "program")


class BehindGateway(Agent, Generic[Config]):
    """The base of agents that do their own work, and reach their model through a gateway."""

    config_cls: ClassVar[type[GatewayConfig]] = GatewayConfig
    config: Config

    def __init__(self, config: Config | None = None, **fields: Any) -> None:
        """Take a config, its fields as keywords, or both. A missing key raises `UnusableAgentError`."""
        super().__init__(config_of(self, self.config_cls, config, fields))
        self._server = Server(type(self).__name__)
        self._server.find(self.config)

    async def __call__(self, run: Run) -> None:
        config, live = config_for_row(self.config, run.agent_config, _NOT_FOR_ROWS), live_state(run)
        live.no_answer = ""  # A grader that expects text must give a silent model 0, and not raise.
        async with self._server.connect(config) as upstream:
            await load_prices(run, config.model, upstream.url)
            service = Service(run, upstream, _has_public_network(run))
            try:
                await self._play(run, config, service)
            except asyncio.CancelledError:
                if error := service.faults.unanswered():  # The end of its time would have it graded.
                    record_error(run, error, "agent", "infrastructure")
                raise
            finally:
                await uninterrupted(service.close())
                if run.trace.content is None:
                    run.trace.content = service.last_words

    @abstractmethod
    async def _work(self, run: Run, config: Config, service: Service) -> None:
        """Do the task. It is cancelled when a limit is reached, or the model's server is down."""

    def _check_overrides(self, overrides: Mapping[str, Any]) -> None:
        config_for_row(self.config, overrides, _NOT_FOR_ROWS)

    async def _play(self, run: Run, config: Config, service: Service) -> None:
        working = asyncio.create_task(self._work(run, config, service))
        either: list[asyncio.Future[Any]] = [working, service.halt]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_join(working)
        error = None if working.cancelled() else working.exception()
        with live_state(run).off_the_clock():
            await service.finish()
        if service.halt.done():
            run.trace.stop_reason = str(service.halt.result())
        elif error is None or isinstance(error, InfrastructureError | ConnectionLostError | TunnelError):
            working.result()
            run.trace.stop_reason = run.trace.stop_reason or service.last_stop_reason
            if not (service.replies or service.faults.has_acted):
                why = f" (its last request was refused: {service.refusal})" if service.refusal else ""
                warn_once(f"an agent ended well with no reply from its model, and is graded{why[:300]}")
        elif isinstance(service.refusal, ContextFull) and not service.faults.has_acted:
            raise InfrastructureError(
                f"the harness's first request doesn't fit: {service.refusal}"
            ) from error
        elif isinstance(service.refusal, RunEnded):
            run.trace.stop_reason = service.refusal.stop_reason
        elif service.replies:
            run.trace.stop_reason = service.last_stop_reason
            raise error
        else:
            refusal = f" (its last request was refused: {service.refusal})" if service.refusal else ""
            when = " in this turn" if service.faults.has_acted else ""
            raise service.faults.failure(
                f"the agent failed before its model's first reply{when}{refusal}: {Failure.of(error)}"
            ) from error


class GatewayAgent(BehindGateway[GatewayConfig]):
    """An agent of your own on the host, built on any model's SDK, whose calls are recorded and limited.

    Args:
        work: An async function of a `Run` and a `Gateway`. It leaves its answer in `run.trace.content`, or
            else the model's last words are that.
        config: A `GatewayConfig`.
        **fields: Fields of `GatewayConfig`, which override those of `config`.

    Raises:
        UnusableAgentError: The model's server is unknown, or its key is missing.
        ValueError: A field is unknown or invalid.
    """

    def __init__(
        self,
        work: Callable[[Run, Gateway], Awaitable[object]],
        config: GatewayConfig | None = None,
        **fields: Any,
    ) -> None:
        if not callable(work):
            raise TypeError(f"GatewayAgent takes an async function of a run and a gateway, not {work!r:.100}")
        super().__init__(config, **fields)
        self.work = work

    async def _work(self, run: Run, config: GatewayConfig, service: Service) -> None:
        with closing(await asyncio.start_server(service.connected, "127.0.0.1")) as server:
            await self.work(run, service.at(server.sockets[0].getsockname()[1]))


def _has_public_network(run: Run) -> bool:
    if (rule := network_of(run.client).agents_rule) is not None:
        return rule == "public"
    shells = [it for it in run.client.manifest.bindings if it.protocol.startswith("ssh/")]
    return bool(shells) and all(it.params.get("has_public_network") for it in shells)
