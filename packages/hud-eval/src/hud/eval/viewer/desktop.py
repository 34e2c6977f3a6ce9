"""A running rollout's desktop or browser: borrowed from its job, and relayed to the page over a WebSocket."""

import asyncio
import base64
import json
import os
import socket
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from hud._async.tasks import cancel_and_join
from hud.eval.scheduling.live import MOST_BYTES, OPEN_SECONDS, check_private, socket_paths
from hud.eval.store.errors import StoreError
from hud.eval.store.results import parse
from hud.eval.viewer.api import answer, attempt_in
from hud.eval.viewer.library import Library
from hud.eval.viewer.rfb import HANDSHAKE, InputFilter

_READ_BYTES = 256 * 1024
_LONGEST_REASON = 120  # A WebSocket's limit.


class UnreachableError(Exception):
    """Why a rollout can't be watched, in words for the page."""


class Desktops:
    """The routes that list a running rollout's desktops, and relay one to the page."""

    def __init__(self, library: Library) -> None:
        self._library = library

    def routes(self) -> list[BaseRoute]:
        one = "/api/jobs/{job}/rollouts/{attempt:int}"
        streams = [WebSocketRoute(f"{one}/desktop", self.relay), WebSocketRoute(f"{one}/page", self.show)]
        return [Route(f"{one}/live", self.describe), *streams]

    async def describe(self, request: Request) -> Response:
        try:
            with ExitStack() as stack:
                return answer((await self._ask(request.path_params, {}, stack))[0])
        except UnreachableError as error:
            return answer({"desktops": [], "pages": [], "problem": str(error)})

    async def relay(self, page: WebSocket) -> None:
        """Relay a desktop to the page. Input passes only if the job has recorded a takeover."""
        takes_over = page.query_params.get("take_over") == "1"
        wish = {"desktop": page.query_params.get("name", ""), "take_over": takes_over}
        async with _streaming(page) as stack:
            reply, (tunnel,), _ = await self._ask(page.path_params, wish, stack)
            early = await _shake_hands(page)
            await page.send_bytes(base64.b64decode(reply["greeting"]))
            await _relay(page, tunnel, InputFilter(takes_over), early)

    async def show(self, page: WebSocket) -> None:
        """Send the page each new picture of a browser, as a JPEG."""

        async def send(job: socket.socket) -> None:
            rest = b""
            while data := await asyncio.get_running_loop().sock_recv(job, _READ_BYTES):
                *lines, rest = (rest + data).split(b"\n")
                for line in lines[-1:]:
                    await page.send_bytes(base64.b64decode(line))

        async with _streaming(page) as stack:
            *_, job = await self._ask(page.path_params, {"page": page.query_params.get("name", "")}, stack)
            await _until_either(send(job), _receive(page))

    async def _ask(
        self, names: dict[str, Any], wish: dict[str, object], stack: ExitStack
    ) -> tuple[Any, list[socket.socket], socket.socket]:
        """Ask the running job for a reply and any tunnel. That and its socket close with `stack`."""
        trace_id, paths = await anyio.to_thread.run_sync(self._locate, names["job"], attempt_in(names))
        line, tunnels = b"", []
        try:
            async with asyncio.timeout(2 * OPEN_SECONDS + 1):
                job = _connect(paths, stack)
                job.sendall(json.dumps({"trace_id": trace_id, **wish}).encode() + b"\n")
                while not line.endswith(b"\n"):
                    await anyio.wait_readable(job)
                    size = job.recv(MOST_BYTES, socket.MSG_PEEK).find(b"\n") + 1  # Pictures may follow it.
                    data, descriptors, _, _ = socket.recv_fds(job, size or MOST_BYTES, 1)
                    tunnels += [stack.enter_context(socket.socket(fileno=it)) for it in descriptors]
                    if not data:
                        raise UnreachableError("this rollout is over")
                    line += data
        except TimeoutError:
            raise UnreachableError(
                "the job does not answer; an agent may be blocking its event loop"
            ) from None
        except OSError as error:
            raise UnreachableError(f"the connection to the job was lost: {error}") from None
        if problem := (reply := json.loads(line)).get("error"):
            raise UnreachableError(problem)
        return reply, tunnels, job

    def _locate(self, key: str, attempt: int) -> tuple[str, list[Path]]:
        with (job := self._library.find(key)).now() as now:
            query = "SELECT execution, outcome FROM attempts WHERE id = ? AND state = 'running'"
            if not (now.is_running and (found := now.db.execute(query, (attempt,)).fetchone())):
                raise UnreachableError("this rollout is over")
            return parse(found[1])["trace_id"], list(socket_paths(job.folder, now.overview.id, found[0]))


@asynccontextmanager
async def _streaming(page: WebSocket) -> AsyncIterator[ExitStack]:
    """Accept the page's socket, and close it after the block, with the reason for any failure."""
    await page.accept()
    reason = ""
    try:
        with ExitStack() as stack:
            yield stack
    except (UnreachableError, StoreError, ValueError) as error:
        reason = str(error).encode("ascii", "replace").decode()[:_LONGEST_REASON]
    except (WebSocketDisconnect, OSError):
        pass
    with suppress(RuntimeError, WebSocketDisconnect):  # The page may have closed first.
        await page.close(reason=reason)


def _connect(paths: Iterable[Path], stack: ExitStack) -> socket.socket:
    for path in paths:
        with suppress(OSError):
            check_private(path.parent)
            job = stack.enter_context(socket.socket(socket.AF_UNIX))
            job.setblocking(False)
            job.connect(os.fspath(path))
            return job
    raise UnreachableError("the job can be watched live only by the user who runs it, on the same machine")


async def _shake_hands(page: WebSocket) -> bytes:
    """Do VNC's handshake with the page, and return what it has sent beyond that."""
    heard = b""
    for message, size in HANDSHAKE:
        await page.send_bytes(message)
        while len(heard) < size:
            heard += await _receive(page)
        heard = heard[size:]
    return heard


async def _receive(page: WebSocket) -> bytes:
    message = await page.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return message.get("bytes") or b""


async def _relay(page: WebSocket, tunnel: socket.socket, allowed: InputFilter, early: bytes) -> None:
    loop = asyncio.get_running_loop()
    tunnel.setblocking(False)

    async def show() -> None:
        while data := await loop.sock_recv(tunnel, _READ_BYTES):
            await page.send_bytes(data)

    async def pass_on() -> None:
        await loop.sock_sendall(tunnel, allowed.feed(early))
        while True:
            await loop.sock_sendall(tunnel, allowed.feed(await _receive(page)))

    await _until_either(show(), pass_on())


async def _until_either(*both: Coroutine[Any, Any, object]) -> None:
    ways = list(map(asyncio.create_task, both))
    try:
        await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_and_join(*ways)
    for error in [way.exception() for way in ways if not way.cancelled()]:
        if isinstance(error, ValueError):
            raise error
