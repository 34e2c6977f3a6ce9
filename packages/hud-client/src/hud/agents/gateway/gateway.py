"""One rollout's gateway: its routes, its limits and its retries."""

import asyncio
import hmac
import secrets
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from hud._async.tasks import cancel_and_join
from hud.agents.adapters.adapter import complete
from hud.agents.blocks import cut
from hud.agents.gateway.call import Call
from hud.agents.gateway.dialects.base import Dialect
from hud.agents.gateway.dialects.chat import CHAT
from hud.agents.gateway.dialects.messages import MESSAGES
from hud.agents.gateway.dialects.responses import RESPONSES
from hud.agents.gateway.faults import Faults, is_models_doing
from hud.agents.gateway.http import Exchange, HttpServer, Reader, Writer
from hud.agents.gateway.threads import Threads
from hud.agents.gateway.upstream import RefusedError, Reply, Upstream
from hud.agents.loop.failures import ContextFull, TransientError
from hud.agents.loop.token_limit import tokens_of
from hud.agents.run import Run, live_state
from hud.agents.steps import AgentStep
from hud.agents.trace import Step, timestamp
from hud.protocol.errors import Failure, InfrastructureError

_COUNTING = "/v1/messages/count_tokens"
_ROUTES = {f"/v1{it.path}": it for it in (CHAT, RESPONSES, MESSAGES)} | {_COUNTING: MESSAGES}
_MOST_AT_ONCE = 64
_MOST_REFUSALS_NOTED = 100
_LAST_CALLS_SECONDS = 60
_SHOWN_CHARACTERS = 2000


@dataclass(frozen=True)
class Gateway:
    """Where an agent finds its model during one turn. The key works for nothing else, and not afterwards.

    Attributes:
        openai_base_url: The `base_url` for Chat Completions and the Responses API.
        anthropic_base_url: The one for the Messages API.
        api_key: The key for both.
        model: The model that answers, whichever one a request names.
    """

    openai_base_url: str
    anthropic_base_url: str
    api_key: str
    model: str

    @property
    def variables(self) -> dict[str, str]:
        """The same as the variables that the providers' SDKs read, for a program that the agent starts."""
        return {
            "OPENAI_BASE_URL": self.openai_base_url,
            "OPENAI_API_KEY": self.api_key,
            "ANTHROPIC_BASE_URL": self.anthropic_base_url,
            "ANTHROPIC_API_KEY": self.api_key,
            "HUD_MODEL": self.model,
        }


class _Abandoned(Exception):
    """The harness has part of an answer, or has stopped waiting, so only it can ask again."""


class Service:
    """The server behind a `Gateway`.

    Attributes:
        faults: The failures of the model's server.
        halt: A stop reason, or the error of an outage, once the harness must be ended.
        heard: It is set at the harness's first request.
        replies: How many the model has given.
        last_stop_reason: Why the last ended abnormally, if it did.
        refusal: Why the last request was refused, unless a reply has come since.
    """

    def __init__(self, run: Run, upstream: Upstream, has_public_network: bool) -> None:
        self.run, self.upstream, self.has_public_network = run, upstream, has_public_network
        self.halt: asyncio.Future[str | InfrastructureError] = asyncio.get_running_loop().create_future()
        self.heard, self.replies = asyncio.Event(), 0
        self.last_stop_reason: str | None = None
        self.refusal: Exception | None = None
        self.faults = Faults(run, upstream)
        self._key, self._http, self._threads = (
            f"hud-{secrets.token_hex(24)}",
            HttpServer(self._handle),
            Threads(run),
        )
        self._connections: set[asyncio.Task[None]] = set()
        self._calls: dict[asyncio.Task[None], Call] = {}
        self._call_ids: set[str] = set()
        self._refusals, self._is_closed = 0, False
        self._tokens = (
            (usage.prompt_tokens or 0) + (usage.completion_tokens or 0) if (usage := run.usage) else 0
        )

    @property
    def last_words(self) -> str:
        """What the model last said of its task."""
        return self._threads.last_words

    def at(self, port: int) -> Gateway:
        """Describe it for a client whose connections to this port of the loopback come here."""
        url = f"http://127.0.0.1:{port}"
        return Gateway(f"{url}/v1", url, self._key, self.upstream.config.model)

    def connected(self, reader: Reader, writer: Writer) -> None:
        """Serve a connection."""
        if self._is_closed:
            writer.close()
            return
        self._connections.add(task := asyncio.create_task(self._http.serve(reader, writer)))
        task.add_done_callback(self._connections.discard)
        # A lost link shows in the harness, so its error is dropped here.
        task.add_done_callback(lambda it: it.cancelled() or it.exception())

    async def finish(self) -> None:
        """Once the harness has ended, raise `InfrastructureError` if the model's server has failed it."""
        self._is_closed = True
        if self._calls and not self.halt.done():
            # A harness that gave up on a server that hangs must not be graded.
            await asyncio.wait(self._calls, timeout=_LAST_CALLS_SECONDS)
            for call in self._calls.values():
                late = f"{_LAST_CALLS_SECONDS} s after the harness ended"
                self.faults.give_up(call, f"the model's server had not answered {late}")
        await self.close()
        if self.halt.done() and isinstance(error := self.halt.result(), InfrastructureError):
            raise error
        await self.faults.check_settled()

    async def close(self) -> None:
        """Revoke the key, and end every call."""
        self._is_closed = True
        await cancel_and_join(*self._connections, *self._calls)

    def _handle(self, exchange: Exchange) -> None:
        given = (
            exchange.headers.get("x-api-key", ""),
            exchange.headers.get("authorization", "").removeprefix("Bearer "),
        )
        dialect = _ROUTES.get(exchange.path) if exchange.method == "POST" else None
        if self._is_closed or not any(hmac.compare_digest(it.encode(), self._key.encode()) for it in given):
            exchange.answer(401, (dialect or CHAT).error("this is not the key of this rollout's gateway"))
        elif (exchange.method, exchange.path) == ("GET", "/v1/models"):
            model = {"id": self.upstream.config.model, "object": "model", "created": 0, "owned_by": "gateway"}
            exchange.answer(200, {"object": "list", "data": [model]})
        elif dialect is None:
            problem = f"the gateway has no route {exchange.method} {exchange.path[:200]}"
            self._note_refusal(ValueError(problem))
            exchange.answer(404, CHAT.error(problem))
        else:
            self.heard.set()
            self._take(exchange, dialect)

    def _take(self, exchange: Exchange, dialect: Dialect) -> None:
        try:
            call = Call(exchange, dialect, self._threads, self.has_public_network)
        except ValueError as error:
            self._note_refusal(error)
            exchange.answer(400, dialect.error(str(error)))
            return
        config = self.upstream.config
        is_out_of_tokens = config.max_total_tokens and self._tokens >= config.max_total_tokens
        if exchange.path == _COUNTING:
            exchange.answer(200, {"input_tokens": call.estimate()})
        elif is_out_of_tokens or 0 < config.max_steps <= self.replies:
            self._threads.record(call.asked, None)
            self._stop("token_limit" if is_out_of_tokens else "max_steps")
        elif len(self._calls) >= _MOST_AT_ONCE:
            exchange.answer(429, dialect.error(f"a rollout may have {_MOST_AT_ONCE} calls open at once"))
        else:
            # One that could pass the limit waits to see whether those before it get their replies.
            ahead = list(self._calls) if 0 < config.max_steps <= self.replies + len(self._calls) else []
            self._start(call, self._after(ahead, exchange, dialect) if ahead else self._answer(call))

    def _start(self, call: Call, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: "asyncio.Task[None]") -> None:
            self._calls.pop(task, None)
            work.close()
            if not task.cancelled() and (error := task.exception()):
                self._stop(self.faults.failure(f"the gateway failed: {Failure.of(error)}"))

        self._calls[task := asyncio.create_task(work)] = call
        task.add_done_callback(ended)

    async def _after(self, ahead: "list[asyncio.Task[None]]", exchange: Exchange, dialect: Dialect) -> None:
        await asyncio.wait(ahead)
        self._forget_this_call()
        if exchange.is_open:
            self._take(exchange, dialect)

    async def _answer(self, call: Call) -> None:
        started_at, failures = timestamp(), list[str]()
        try:
            try:
                reply = await self._reply_to(call, failures)
            except _Abandoned:
                call.exchange.cut()
                await self.faults.check_cuts(call)
            except RefusedError as error:
                self._refuse(call, error)
            else:
                reply.step.started_at = started_at
                self._deliver(call, reply, failures)
        except InfrastructureError as outage:
            self._threads.record(call.asked, None)
            self._stop(outage)

    async def _reply_to(self, call: Call, failures: list[str]) -> Reply:
        """A request is at fault only if a server that works has refused it twice."""
        try:
            return await self._with_retries(call, failures)
        except RefusedError as error:
            if not isinstance(error.failure, InfrastructureError):
                raise
            await self.faults.check_server(call, error.failure)
            failures.append(str(error))
        return await self._with_retries(call, failures)

    async def _with_retries(self, call: Call, failures: list[str]) -> Reply:
        try:
            return await self.upstream.backoff.retry(
                lambda: self._attempt(call),
                self.upstream.config.max_retries,
                live_state(self.run).off_the_clock,
                failures.append,
            )
        except InfrastructureError as error:
            await self.faults.outage(call, error)
            raise

    async def _attempt(self, call: Call) -> Reply:
        exchange = call.exchange
        if self.faults.is_owed(call) and not exchange.is_open:
            raise _Abandoned
        try:
            with live_state(self.run).asking_the_model():
                return await call.attempt(self.upstream)
        except (RefusedError, TransientError) as error:
            failure = error.failure if isinstance(error, RefusedError) else error
            if is_models_doing(failure) or not (isinstance(failure, TransientError) or exchange.has_begun):
                raise
            self.faults.owe(call, error)
            raise _Abandoned if exchange.has_begun or not exchange.is_open else failure from None

    def _deliver(self, call: Call, reply: Reply, failures: list[str]) -> None:
        self._forget_this_call()
        call.prepare(reply, self._call_ids)
        complete(reply.step, self.upstream.config, self.upstream.url, failures)
        self._count(call, reply.step)
        if call.exchange.is_open:
            self.faults.settle(call)
            for task, other in self._calls.items():
                if other.asked.key == call.asked.key and not other.exchange.is_open:
                    task.cancel()
        call.deliver(reply)

    def _refuse(self, call: Call, error: RefusedError) -> None:
        self.faults.check_refusal(error)
        self.faults.settle(call)
        if isinstance(error.failure, ContextFull) and self._refusals < _MOST_REFUSALS_NOTED:
            self._threads.record(call.asked, None)
        self._note_refusal(error.failure)
        call.refuse(error)

    def _count(self, call: Call, step: AgentStep) -> None:
        self._threads.record(call.asked, step)
        self.replies, self.refusal, self.last_stop_reason = self.replies + 1, None, step.stop_reason
        self.faults.has_acted = True
        self._tokens += tokens_of(step, self.upstream.config.max_total_tokens)

    def _note_refusal(self, error: Exception) -> None:
        self.refusal, self._refusals = error, self._refusals + 1
        if self._refusals <= _MOST_REFUSALS_NOTED:
            self.run.record(Step(source="system", extra={"refused_call": cut(str(error), _SHOWN_CHARACTERS)}))

    def _forget_this_call(self) -> None:
        self._calls.pop(asyncio.current_task(), None)  # type: ignore[arg-type]

    def _stop(self, reason: str | InfrastructureError) -> None:
        if not self.halt.done():
            self.halt.set_result(reason)
