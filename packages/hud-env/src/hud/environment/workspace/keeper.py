"""This side of `guest/keeper.py`: one sandbox, from its start to the end of its last process."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from hud._async.tasks import cancel_and_join
from hud._process.output import OutputTail
from hud._process.program import Program
from hud.environment.workspace.command import Command, discard_output
from hud.environment.workspace.guest import leftovers
from hud.environment.workspace.guest.messages import encode
from hud.environment.workspace.guest.spawner import NUMBER, SPAWN, STOP
from hud.protocol.errors import DaemonError

# Empty stand-ins for this package and its parents keep what they import out of the keeper.
_BOOTSTRAP = """
import sys
for name in ("hud", "hud.environment", "hud.environment.workspace"):
    package = sys.modules[name] = type(sys)(name)
package.__path__ = sys.argv[1:]
from hud.environment.workspace.guest.keeper import main
main()
"""
_STOP_SECONDS = 10
_POLL_SECONDS = 0.002


class Keeper:
    """Unlike `running_program`, it has no watchdog: it must outlive this process to clean up after it."""

    def __init__(self, name: str, plan: Mapping[str, Any]) -> None:
        self._control, far_end = socket.socketpair()
        output = OutputTail()
        try:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP, str(Path(__file__).parent)],
                # Some builds of Python need this to start. Commands don't inherit it.
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                stdin=far_end.fileno(),
                stdout=output.far_end,
                stderr=output.far_end,
                pass_fds=[] if plan["lock"] is None else [plan["lock"]],
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            self._control.close()
            output.close()
            raise DaemonError(f"{name} could not be started: {error}") from error
        finally:
            far_end.close()
            os.close(output.far_end)
        self._program = Program(name, process, output)
        self._discarding: dict[int, asyncio.Task[None]] = {}
        self._is_closed = False
        with suppress(ConnectionError):
            self._control.sendall(encode(plan))
        self._control.setblocking(False)

    def check(self) -> None:
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                self._control.recv(1)
            # The spawner never writes here, so it has gone, and the keeper is about to say why.
            with suppress(subprocess.TimeoutExpired):
                self._program.process.wait(1)
            self._program.check()
            raise DaemonError(f"{self._program.name} has ended")
        self._program.check()

    async def spawn(self, request: Mapping[str, Any]) -> Command:
        """One at a time. `OSError` means that the system refused this command, and the sandbox lives on."""
        line, far_end = socket.socketpair()
        try:
            line.setblocking(False)
            reply, streams = b"", list[int]()
            with suppress(ConnectionError):
                with far_end:
                    socket.send_fds(self._control, [SPAWN], [far_end.fileno()])
                await asyncio.get_running_loop().sock_sendall(line, encode(request))
                await anyio.wait_readable(line)
                reply, streams, _, _ = socket.recv_fds(line, NUMBER.size, 3)
            if not reply:
                with suppress(TimeoutError):
                    await self._ended(1)
                self.check()
                raise OSError("the sandbox has too many open files")
            if (pid := NUMBER.unpack(reply)[0]) < 0:
                self.check()
                raise OSError(-pid, os.strerror(-pid))
            return Command(pid, line, streams, self._discard)
        except BaseException:
            line.close()
            raise

    async def close(self) -> None:
        self._is_closed = True
        with suppress(OSError), self._control:
            self._control.send(STOP)
        try:
            await self._ended(_STOP_SECONDS)
        except TimeoutError:
            leftovers.kill_family(self._program.process.pid)
            await self._ended(_STOP_SECONDS)
        finally:
            self._program.output.close()
            await cancel_and_join(*self._discarding.values())

    async def _ended(self, timeout: float) -> None:
        async with asyncio.timeout(timeout):
            while self._program.process.poll() is None:
                await asyncio.sleep(_POLL_SECONDS)

    def _discard(self, stream: int) -> None:
        def release(_: object = None) -> None:
            self._discarding.pop(stream, None)
            os.close(stream)

        if self._is_closed:
            release()
        else:
            self._discarding[stream] = asyncio.create_task(discard_output(stream))
            self._discarding[stream].add_done_callback(release)
