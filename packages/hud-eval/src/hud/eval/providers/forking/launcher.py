"""The host's handle on a fork server."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from hud._async.deadline import deadlines_paused
from hud._async.tasks import uninterrupted
from hud.eval.providers.forking import child
from hud.eval.providers.forking.process import EnvProcess
from hud.transport.limits import Limits

_EXIT_SECONDS = 10


class Launcher:
    """Launches one source's processes. It starts the fork server at the first, and again if that dies."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._must_exec = _start_method() == "exec"
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        # The first child finds out what is worth preloading, and the rest wait to gain from that.
        self._first: EnvProcess | None = None
        self._preload: list[str] | None = [] if self._must_exec else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await uninterrupted(self._stop_server())

    async def launch(self, env_name: str, token: str) -> EnvProcess:
        """Start a process that will serve the environment `env_name` to whoever has `token`."""
        if child.importing == self._source:
            raise RuntimeError(
                f"{self._source} starts rollouts on import; guard them with `if __name__ == …`"
            )
        if self._first and self._preload is None:
            with deadlines_paused():
                await self._first.imported.wait()
        process = EnvProcess(self._learn)
        self._first = self._first or process
        try:
            process.send_orders(
                for_keeper={"preload": self._preload, "exec": self._must_exec, "grace": _grace_seconds()},
                for_child={
                    "source": str(self._source),
                    "name": env_name,
                    "token": token,
                    "recorder": self._preload is None,
                    "path": [str(Path(entry).absolute()) for entry in sys.path],
                    "environ": _environ(),
                },
            )
            await self._hand_over(process.far_ends)
        except BaseException:
            process.abandon()
            raise
        process.close_far_ends()
        return process

    def _learn(self, modules: list[str]) -> None:
        if self._preload is None:
            self._preload = modules

    async def _hand_over(self, descriptors: list[int]) -> None:
        may_restart = True
        while True:
            self._server = server, control = self._server or _start_server()
            try:
                socket.send_fds(control, [b"."], descriptors)
                return
            except BlockingIOError:
                await asyncio.sleep(0.01)
            except (BrokenPipeError, ConnectionResetError):
                self._server = None
                control.close()
                server.kill()
                server.wait()
                if not may_restart:
                    raise
                may_restart = False

    async def _stop_server(self) -> None:
        if self._server is None:
            return
        (server, control), self._server = self._server, None
        with control, suppress(OSError):
            control.shutdown(socket.SHUT_WR)
            async with asyncio.timeout(_EXIT_SECONDS):
                await asyncio.get_running_loop().sock_recv(control, 1)
                while server.poll() is None:
                    await asyncio.sleep(0.001)
        server.kill()
        server.wait()


def _start_server() -> tuple["subprocess.Popen[bytes]", socket.socket]:
    control, far_end = socket.socketpair()
    with far_end:
        server = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "hud.eval.providers.forking.server", str(far_end.fileno())],
            pass_fds=[far_end.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=_environ(),
            # Ctrl-C is for the host, which then ends its rollouts in order.
            start_new_session=True,
        )
    control.setblocking(False)
    return server, control


def _environ() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "HUD_TOKEN"}


def _grace_seconds() -> float:
    """Time for the templates' clean-up, and as much again for the shutdown hooks."""
    return 2 * Limits.from_environment().teardown_timeout


def _start_method() -> str:
    """The system libraries of macOS are not safe to use after a fork."""
    method = os.environ.get("HUD_START_METHOD") or ("fork" if sys.platform == "linux" else "exec")
    if method not in ("fork", "exec"):
        raise ValueError(f"HUD_START_METHOD must be 'fork' or 'exec', not {method!r}")
    return method
