"""The host's handle on a fork server."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from hud._async.deadline import deadlines_paused
from hud._async.tasks import uninterrupted
from hud._process import Watchdog
from hud._process.tree import send_signal
from hud.environment.seed_store import SeedStore
from hud.eval.providers.forking import child
from hud.eval.providers.forking.process import EnvProcess
from hud.transport.limits import Limits

_EXIT_SECONDS = 10
_WAKE_SECONDS = 1
_WAKE_AT_THE_END = 'read -r _ || kill -s CONT -- "-$0"'


class _Server:
    """A fork server's process, and the socket that takes its requests.

    Its keepers share its process group. One of them that was stopped would hold up rollouts and never see the
    host go, so the group is sent SIGCONT now and then, and once more if the host dies.
    """

    def __init__(self) -> None:
        self.control, far_end = socket.socketpair()
        with far_end, ExitStack() as on_failure:
            on_failure.callback(self.control.close)
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-u",
                    "-m",
                    "hud.eval.providers.forking.server",
                    str(far_end.fileno()),
                ],
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=_environ(),
                # Ctrl-C is for the host, which then ends its rollouts in order.
                start_new_session=True,
            )
            on_failure.callback(self.process.wait)
            on_failure.callback(self.process.kill)
            self._watchdog = Watchdog(_WAKE_AT_THE_END, str(self.process.pid))
            on_failure.pop_all()
        self.control.setblocking(False)
        self._wake()

    async def stop(self) -> None:
        """Let it end once its keepers have, or else kill it."""
        with suppress(OSError):
            self.control.shutdown(socket.SHUT_WR)
            async with asyncio.timeout(_EXIT_SECONDS):
                await asyncio.get_running_loop().sock_recv(self.control, 1)
                while self.process.poll() is None:
                    await asyncio.sleep(0.001)
        self.kill()

    def kill(self) -> None:
        self._next_wake.cancel()
        self._watchdog.dismiss()
        self.control.close()
        self.process.kill()
        self.process.wait()

    def _wake(self) -> None:
        send_signal(-self.process.pid, signal.SIGCONT)
        self._next_wake: asyncio.TimerHandle = asyncio.get_running_loop().call_later(
            _WAKE_SECONDS, self._wake
        )


class Launcher:
    """Launches one source's processes. It starts the fork server at the first, and again if that dies."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._must_exec = _start_method() == "exec"
        self._server: _Server | None = None
        self._seeds = SeedStore()
        # The first child finds out what is worth preloading, and the rest wait to gain from that.
        self._first: EnvProcess | None = None
        self._preload: list[str] | None = [] if self._must_exec else None

    async def __aenter__(self) -> Self:
        await self._seeds.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            await uninterrupted(self._stop_server())
        finally:
            await self._seeds.__aexit__()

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
                for_keeper={
                    "source": str(self._source),
                    "preload": self._preload,
                    "exec": self._must_exec,
                    "grace": _grace_seconds(),
                },
                for_child={
                    "source": str(self._source),
                    "name": env_name,
                    "token": token,
                    "recorder": self._preload is None,
                    "path": [
                        it if it.startswith("/") else str(Path(it).absolute()) for it in map(str, sys.path)
                    ],
                    "environ": _environ(),
                    "seeds": str(self._seeds.folder() or ""),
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
            self._server = server = self._server or _Server()
            try:
                socket.send_fds(server.control, [b"."], descriptors)
                return
            except BlockingIOError:
                await asyncio.sleep(0.01)
            except (BrokenPipeError, ConnectionResetError):
                self._server = None
                server.kill()
                if not may_restart:
                    raise
                may_restart = False

    async def _stop_server(self) -> None:
        server, self._server = self._server, None
        if server:
            await server.stop()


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
