"""Serving the policy while rollouts run. They have a thread, so that the model stays on the trainer's own."""

import asyncio
import hmac
import json
import queue
import secrets
import socket
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, TypeVar

from hud._async.tasks import cancel_and_join
from hud.agents.gateway.dialects.chat import CHAT
from hud.agents.gateway.http import Exchange, HttpServer
from hud.eval.trl.policy import Policy, Prompt

T = TypeVar("T")

# Requests that come no further apart than this share a batch.
_QUIET_SECONDS = 0.05


class PolicyServer:
    """A port of the loopback, which stays the same from step to step, and the key that it asks for."""

    def __init__(self, batch_size: int) -> None:
        self._socket, self._batch_size = socket.create_server(("127.0.0.1", 0), backlog=1024), batch_size
        weakref.finalize(self, self._socket.close)
        self.url, self.key = f"http://127.0.0.1:{self._socket.getsockname()[1]}/v1", secrets.token_hex(24)

    def serve_during(self, policy: Policy, work: Callable[[], Awaitable[T]]) -> T:
        """Answer requests until `work` has ended, and give its result. An error here cancels it."""
        requests: queue.SimpleQueue[Exchange | None] = queue.SimpleQueue()
        started: Future[asyncio.Task[Any]] = Future()
        with ThreadPoolExecutor(1, "hud-rollouts") as thread:
            running = thread.submit(lambda: asyncio.run(self._host(work, requests, started)))
            running.add_done_callback(lambda _: requests.put(None))
            loop = (task := started.result()).get_loop()

            def send(exchange: Exchange, status: int, body: object) -> None:
                with suppress(RuntimeError):  # The last rollout has ended meanwhile.
                    loop.call_soon_threadsafe(exchange.answer, status, body)

            try:
                while not running.done():
                    self._answer(self._next_batch(requests), policy, send)
            except BaseException:
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(task.cancel)
                raise
            finally:
                policy.forget()
            return running.result()

    async def _host(
        self,
        work: Callable[[], Awaitable[T]],
        requests: "queue.SimpleQueue[Exchange | None]",
        started: "Future[asyncio.Task[Any]]",
    ) -> T:
        def handle(exchange: Exchange) -> None:
            given = exchange.headers.get("authorization", "").removeprefix("Bearer ")
            if not hmac.compare_digest(given.encode(), self.key.encode()):
                exchange.answer(401, CHAT.error("this is not the key of the trainer's policy"))
            elif (exchange.method, exchange.path) != ("POST", f"/v1{CHAT.path}"):
                exchange.answer(404, CHAT.error("the trainer's policy has only Chat Completions"))
            else:
                requests.put(exchange)

        def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            connections.add(task := asyncio.create_task(http.serve(reader, writer)))
            task.add_done_callback(connections.discard)

        started.set_result(asyncio.current_task())  # type: ignore[arg-type]
        http, connections = HttpServer(handle), set[asyncio.Task[None]]()
        try:
            with closing(await asyncio.start_server(connected, sock=self._socket.dup())):
                return await work()
        finally:
            await cancel_and_join(*connections)

    def _next_batch(self, requests: "queue.SimpleQueue[Exchange | None]") -> list[Exchange]:
        batch: list[Exchange] = []
        with suppress(queue.Empty):
            while len(batch) < self._batch_size and (
                it := requests.get(timeout=_QUIET_SECONDS if batch else None)
            ):
                batch.append(it)
        return [it for it in batch if it.is_open]

    def _answer(
        self, batch: list[Exchange], policy: Policy, send: Callable[[Exchange, int, object], None]
    ) -> None:
        prompts: dict[Exchange, Prompt] = {}
        for exchange in batch:
            try:
                prompts[exchange] = policy.read(json.loads(exchange.body))
            except Exception as error:  # A chat template may raise anything.
                send(exchange, 400, CHAT.error(f"{type(error).__name__}: {error}"))
        if prompts:
            for exchange, reply in zip(prompts, policy.answer(list(prompts.values())), strict=True):
                send(exchange, 200, reply)
