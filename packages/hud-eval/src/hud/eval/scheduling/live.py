"""The Unix socket on which a running job lends its rollouts' desktops to `hud view`.

A request is one line of JSON, and so is its answer. The job opens the tunnel, logs in, and hands over the
descriptor. So no token or password leaves this process, and no pixel passes through it.

A browser's connection would give full control of it. So the job takes its pictures, and sends each as a line.
"""

import asyncio
import base64
import hashlib
import json
import logging
import os
import socket
import stat
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from hud._async.tasks import cancel_and_join
from hud._names import importing_for
from hud.agents.run import live_state
from hud.agents.trace import Step
from hud.clients.client import tunnels_of
from hud.eval.rollouts.attempt import Attempt
from hud.eval.watching.screens import desktops_of, pages_of
from hud.protocol.capability import Capability

logger = logging.getLogger("hud.eval")

Running: TypeAlias = Callable[[], Iterable[Attempt]]

MOST_BYTES = 128 * 1024
OPEN_SECONDS = 15
_POLL_SECONDS = 0.05
# After each picture of a page, the browser is left alone for so many times as long as that took.
_REST = 3


def socket_paths(folder: Path, job_id: str, execution: int) -> Iterator[Path]:
    """The paths that an execution's socket may have, the likeliest first.

    They are not in the job's folder, whose path may be too long, or whose file system may have no sockets.
    /tmp comes first because the viewer may have another TMPDIR. The inode tells a job from its copies.
    """
    name = hashlib.sha256(f"{job_id!a} {folder.stat().st_ino} {execution}".encode()).hexdigest()[:24]
    yield Path(f"/tmp/hud-jobs-{os.geteuid()}", name)
    yield Path(tempfile.gettempdir(), f"hud-jobs-{os.geteuid()}", name)


def check_private(folder: Path) -> None:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a folder that only this user can open")


@asynccontextmanager
async def listening(folder: Path, job_id: str, execution: int, running: Running) -> AsyncIterator[None]:
    """Answer the viewer during this block. A job that can't listen runs all the same."""
    with ExitStack() as stack:
        tasks = []
        if listener := _listen(socket_paths(folder, job_id, execution), stack):
            tasks.append(asyncio.create_task(_accept(listener, running)))
        try:
            yield
        finally:
            await cancel_and_join(*tasks)


def _listen(paths: Iterator[Path], stack: ExitStack) -> socket.socket | None:
    with suppress(OSError):
        for path in paths:
            try:
                with ExitStack() as undo:
                    path.parent.mkdir(mode=0o700, exist_ok=True)
                    check_private(path.parent)
                    listener = undo.enter_context(socket.socket(socket.AF_UNIX))
                    path.unlink(missing_ok=True)
                    listener.bind(os.fspath(path))
                    undo.callback(_remove, path)
                    path.chmod(0o600)
                    listener.listen()
                    listener.setblocking(False)
                    stack.push(undo.pop_all())
                    return listener
            except OSError as error:
                logger.debug("the job can't listen for the viewer at %s: %s", path, error)
    return None


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


async def _accept(listener: socket.socket, running: Running) -> None:
    visits: set[asyncio.Task[None]] = set()
    try:
        while True:
            try:
                viewer, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # Out of descriptors, which the rollouts need more.
                await asyncio.sleep(1)
                continue
            visits.add(visit := asyncio.create_task(_serve(viewer, running)))
            visit.add_done_callback(visits.discard)
            visit.add_done_callback(lambda _, viewer=viewer: viewer.close())  # type: ignore[misc]
    finally:
        await cancel_and_join(*visits)


async def _serve(viewer: socket.socket, running: Running) -> None:
    """Answer one request. Nothing that goes wrong here is the rollout's failure."""
    try:
        request = await _read_request(viewer)
        attempt = next((it for it in running() if it.run.trace_id == request["trace_id"]), None)
        if attempt is None or attempt.is_decided:
            raise LookupError("this rollout is over")
        client = live_state(attempt.run).client
        pages = {it.name: it for it in pages_of(client)} if client else {}
        if "page" in request:
            if request["page"] not in pages:
                raise LookupError(f"this rollout has no browser {request['page']!r}")
            await _show(viewer, attempt, pages[request["page"]])
        elif request.get("desktop") is None:
            screens = {"desktops": list(_desktops(attempt)), "pages": list(pages)}
            _answer(viewer, {"phase": attempt.phase, **screens, "hosted": attempt.is_remote})
        else:
            await _lend(viewer, attempt, request["desktop"], request.get("take_over") is True)
    except Exception as error:
        with suppress(OSError):
            _answer(viewer, {"error": str(error) or type(error).__name__})


async def _read_request(viewer: socket.socket) -> Any:
    line = b""
    async with asyncio.timeout(OPEN_SECONDS):
        while not line.endswith(b"\n"):
            data = await asyncio.get_running_loop().sock_recv(viewer, MOST_BYTES)
            if not data or len(line := line + data) > MOST_BYTES:
                raise ValueError("a request is one line of JSON")
    return json.loads(line)


def _answer(viewer: socket.socket, answer: object, *descriptors: int) -> None:
    line = json.dumps(answer).encode() + b"\n"
    sent = socket.send_fds(viewer, [line], descriptors) if descriptors else 0
    if line[sent:]:
        viewer.sendall(line[sent:])


def _desktops(attempt: Attempt) -> dict[str, str | None]:
    """The name and password of each of the rollout's desktops."""
    client = live_state(attempt.run).client
    return {it.name: it.params.get("password") for it in desktops_of(client)} if client else {}


async def _show(viewer: socket.socket, attempt: Attempt, browser: Capability) -> None:
    with importing_for("a live page"):
        from hud.eval.watching.page_camera import PageCamera

    loop, client, last = asyncio.get_running_loop(), attempt.run.client, None
    async with aclosing(PageCamera(browser, tunnels_of(client))) as camera:
        _answer(viewer, {})
        while live_state(attempt.run).client is client and not attempt.is_decided and _is_open(viewer):
            began = loop.time()
            if (shot := await camera.shoot()) and shot != last:
                last = shot
                await loop.sock_sendall(viewer, base64.b64encode(shot.file) + b"\n")
            await asyncio.sleep(min(max(_POLL_SECONDS, _REST * (loop.time() - began)), 1))


async def _lend(viewer: socket.socket, attempt: Attempt, name: str, takes_over: bool) -> None:
    run, desktops = attempt.run, _desktops(attempt)
    if name not in desktops:
        raise LookupError(f"this rollout has no desktop {name!r}")
    client = run.client

    def may_go_on() -> bool:
        return (
            live_state(run).client is client
            and not attempt.is_decided
            and (attempt.phase == "agent" or not takes_over)
        )

    async with asyncio.timeout(OPEN_SECONDS):
        # Not `dial`, which would hold a failure against the rollout and leave it ungraded.
        tunnel = await tunnels_of(client).open(name)
    with tunnel:
        async with asyncio.timeout(OPEN_SECONDS):
            greeting = await _log_in(tunnel, desktops[name])
        if not may_go_on():
            raise LookupError("a desktop can be taken over only in the agent's turn")
        if takes_over:  # Marked before any input can arrive.
            run.taken_over = True
            run.record(Step(source="system", extra={"taken_over": name}))
        try:
            _answer(viewer, {"greeting": base64.b64encode(greeting).decode()}, tunnel.fileno())
            while may_go_on() and _is_open(viewer):
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            # This ends the viewer's copy too. A shared desktop goes on to other rollouts.
            with suppress(OSError):
                tunnel.shutdown(socket.SHUT_RDWR)


async def _log_in(tunnel: socket.socket, password: str | None) -> bytes:
    """Gives the server's last message, which describes its screen."""
    with importing_for("a live desktop"):
        from hud.clients.rfb.handshake import handshake
        from hud.clients.rfb.messages import Reply

    loop, heard = asyncio.get_running_loop(), b""
    steps = handshake(password)
    with suppress(StopIteration):
        wanted = next(steps)
        while True:
            if isinstance(wanted, int):
                data = b""
                while len(data) < wanted:
                    if not (more := await loop.sock_recv(tunnel, wanted - len(data))):
                        raise ConnectionResetError("the VNC server closed the connection")
                    data += more
                heard += data
                wanted = steps.send(data)
            else:
                assert isinstance(wanted, Reply)
                await loop.sock_sendall(tunnel, wanted.data)
                wanted, heard = next(steps), b""
    return heard


def _is_open(viewer: socket.socket) -> bool:
    try:
        return bool(viewer.recv(MOST_BYTES))
    except BlockingIOError:
        return True
