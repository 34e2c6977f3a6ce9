"""What the agents that call a provider's SDK have in common: keys, connections, retries and costs."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic

import httpx2

from hud.agents.adapters.backoff import Backoff
from hud.agents.adapters.connections import Client, Connections
from hud.agents.api_keys import find_key
from hud.agents.loop.conversation import Turn
from hud.agents.loop.failures import ContextFull, MalformedCallError, RunEnded, TransientError
from hud.agents.loop.tool_agent import Ask, Config, Request, ToolAgent
from hud.agents.prices import cost_of
from hud.agents.run import Run, live_state
from hud.agents.steps import AgentStep, Usage
from hud.agents.trace import timestamp
from hud.agents.types import ModelConfig
from hud.protocol.errors import Failure, InfrastructureError, UnusableAgentError

_priced: set[tuple[str, str]] = set()


class Adapter(ToolAgent[Config], Generic[Config, Client]):
    """The base of agents that call a provider's SDK. It finds the key, retries, and adds up the cost."""

    _KEY_VARIABLES: ClassVar[tuple[str, ...]]
    _URL_VARIABLE: ClassVar[str]

    def __init__(self, config: Config | None = None, **fields: Any) -> None:
        """Take a config, its fields as keywords, or both. A missing key raises `UnusableAgentError`."""
        super().__init__(config, **fields)
        # Kept, so that a copy on another machine calls the same server.
        self._url_from_environment = os.environ.get(self._URL_VARIABLE) or None
        self._connections: Connections[Client] = Connections()
        self._backoff: Backoff | None = None
        if self.config.model_client is None:
            self._key()
        elif self.config.api_key or self.config.base_url:
            raise ValueError("a model_client has its own api_key and base_url, so give those to it")
        else:
            self._borrow(self.config.model_client)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_backoff": None}

    @abstractmethod
    def _connect(self, http: httpx2.AsyncClient) -> Client:
        """Make a client of the SDK that makes no retries of its own."""

    @abstractmethod
    def _borrow(self, client: Any) -> Client:
        """Return the user's own client, with its retries turned off."""

    @abstractmethod
    def _address(self, client: Client) -> str: ...

    @abstractmethod
    async def _fetch(self, client: Client, request: Request[Config]) -> Any:
        """Make one request, and return its reply as plain data. SDK errors become those of `failures`."""

    @abstractmethod
    def _read(self, reply: Any, request: Request[Config]) -> Turn: ...

    def _with_reply_limit(self, config: Config, tokens: int | None) -> Config:
        """Return `config` with this limit on a reply, or `config` itself if that can't be asked for.

        None leaves the limit to the server, which then allows whatever fits its context.
        """
        return config

    @property
    def _base_url(self) -> str | None:
        return self.config.base_url or self._url_from_environment

    def _key(self) -> str:
        """Find the API key. It is read each time and never kept, so that no copy of the agent holds it."""
        return find_key(type(self).__name__, self.config.api_key, self._KEY_VARIABLES, self._key_by_default())

    def _key_by_default(self) -> str | None:
        return None

    @asynccontextmanager
    async def _model(self) -> AsyncIterator[Ask[Config]]:
        if self.config.model_client is not None:
            yield partial(self._ask, self._borrow(self.config.model_client))
            return
        async with self._connections.client(self._connect, self._base_url) as client:
            yield partial(self._ask, client)

    async def _ask(self, client: Client, request: Request[Config]) -> Turn:
        config, address, failures = request.config, self._address(client), list[str]()
        await load_prices(request.run, config.model, address)
        # The agent holds it too, so that a pause outlasts the run that met the limit.
        backoff = self._backoff = Backoff.of(address, config.model)
        attempt = partial(self._attempt, client, request)
        turn = await backoff.retry(
            attempt, config.max_retries, live_state(request.run).off_the_clock, failures.append
        )
        complete(turn.step, config, address, failures)
        return turn

    async def _attempt(self, client: Client, request: Request[Config]) -> Turn:
        """Ask for a turn. If the prompt fits the context but its longest reply doesn't, ask for what fits."""
        try:
            return await self._request(client, request)
        except ContextFull as error:
            full, shorter = error, self._with_reply_limit(request.config, error.room)
            if not full.shorter_reply_may_fit or shorter == request.config:
                raise
        try:
            turn = await self._request(client, replace(request, config=shorter))
        except UnusableAgentError:
            raise
        except (ContextFull, InfrastructureError) as error:
            # Where the first refusal didn't count the whole prompt, the second tells whether it fits.
            raise error if full.room is None and isinstance(error, ContextFull) else full from None
        if turn.step.stop_reason == "length":
            turn.step.stop_reason = "context_full"
        return turn

    async def _request(self, client: Client, request: Request[Config]) -> Turn:
        started_at, seconds = timestamp(), request.config.request_timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                with live_state(request.run).asking_the_model():
                    reply = await self._fetch(client, request)
            with reading_a_reply():
                turn = self._read(reply, request)
        except MalformedCallError as error:
            turn = Turn(AgentStep(stop_reason="malformed_tool_call", extra={"detail": str(error)}))
        except TimeoutError:
            raise TransientError(
                f"the model did not answer in {seconds:g} s (request_timeout_seconds)"
            ) from None
        turn.step.started_at = started_at
        return turn


async def load_prices(run: Run, model: str, address: str) -> None:
    """Make the first look-up of a model's price in a thread, since it would hold up every other rollout."""
    if (address, model) not in _priced:
        with live_state(run).off_the_clock():
            await asyncio.to_thread(cost_of, Usage(prompt_tokens=1, completion_tokens=1), model, address)
        _priced.add((address, model))


def complete(step: AgentStep, config: ModelConfig, address: str, failures: list[str]) -> None:
    """Give a turn its model, its cost, and the failures that came before it."""
    step.model = step.model or config.model
    step.usage = step.usage or Usage()
    step.usage.llm_call_count = 1
    step.usage.cost_usd = cost_of(step.usage, step.model, address, config.price)
    if failures:
        step.extra["retries"] = failures


@contextmanager
def reading_a_reply() -> Iterator[None]:
    """Turn an error from reading an empty or malformed reply into a `TransientError`, which is retried."""
    try:
        yield
    except (TransientError, RunEnded, InfrastructureError):
        raise
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise TransientError(
            f"the model's server sent an empty or malformed reply ({Failure.of(error)})"
        ) from error
