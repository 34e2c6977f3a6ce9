"""The host's handle on one environment's process."""

import asyncio
import json
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from hud._advice import warn_once
from hud._async.deadline import Deadline, DeadlinePassedError, deadlines_paused
from hud._process import OutputTail
from hud.eval.providers.forking.messages import STOP, line_of
from hud.eval.providers.startup import never_ready
from hud.protocol.errors import EnvironmentFailedError, Failure

_CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)
_READ_BYTES = 256 * 1024
# The keeper always reports. This only bounds the wait for one that has itself been stopped.
_KEEPER_SECONDS = 10


class EnvProcess:
    """An environment's process, reached by the keeper's lifeline and the child's status and output."""

    def __init__(self, on_imports: Callable[[list[str]], None]) -> None:
        self.imported = asyncio.Event()
        self._on_imports = on_imports
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._ended = asyncio.Event()
        self._facts: dict[str, Any] = {}
        self._grace = 0.0
        self._unparsed: dict[socket.socket, bytes] = {}
        with ExitStack() as on_failure:
            pairs = [[on_failure.enter_context(end) for end in socket.socketpair()] for _ in range(2)]
            self._output = OutputTail()
            on_failure.pop_all()
        (self._lifeline, far_lifeline), (self._status, far_status) = pairs
        self.far_ends = [far_lifeline.detach(), far_status.detach(), self._output.far_end]
        for channel in (self._lifeline, self._status):
            channel.setblocking(False)
            self._unparsed[channel] = b""
            self._loop.add_reader(channel, self._read_messages, channel)

    def send_orders(self, for_keeper: dict[str, Any], for_child: dict[str, Any]) -> None:
        """Write what the keeper and the child will each read first."""
        self._grace = for_keeper["grace"]
        for channel, orders in ((self._lifeline, for_keeper), (self._status, for_child)):
            line = line_of(**orders)
            # Nobody reads until the far ends are handed over, so it must all fit.
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, max(2 * len(line), 65_536))
            if channel.send(line) < len(line):
                raise OSError("the environment variables are too large to pass to a rollout's process")

    def close_far_ends(self) -> None:
        """Close this process's copies of the ends that the keeper and the child use."""
        while self.far_ends:
            os.close(self.far_ends.pop())

    async def port(self, timeout: float) -> int:
        """Wait until it serves, and give its port."""
        try:
            with Deadline(timeout):
                while not (self._facts.keys() & {"port", "failure"} or self._ended.is_set()):
                    with deadlines_paused() if self._facts.get("is_waiting") else ExitStack():
                        self._changed.clear()
                        await self._changed.wait()
        except DeadlinePassedError:
            raise never_ready(timeout, self.output()) from None
        if "port" in self._facts:
            return int(self._facts["port"])
        await self.stop(hurry=True)
        if "failure" in self._facts:
            raise EnvironmentFailedError(Failure(**self._facts["failure"]), self.output())
        reason = f"{self.exit_reason()} before it was ready"
        if self._facts.get("exit_code") in (None, -signal.SIGKILL, -signal.SIGTERM):
            raise ChildProcessError(f"{reason}\n{self.output()}".rstrip())
        raise EnvironmentFailedError(Failure("ProcessExited", reason), self.output())

    async def stop(self, *, hurry: bool) -> None:
        """Wait until it has ended, with all its descendants."""
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR) if hurry else self._lifeline.send(STOP)
        with suppress(TimeoutError):
            async with asyncio.timeout(_KEEPER_SECONDS + (0 if hurry else self._grace)):
                await self._ended.wait()
        self.abandon()

    def raise_if_unclean(self) -> None:
        """Raise the reason, if it failed or had to be killed as it stopped."""
        if "failure" in self._facts:
            raise EnvironmentFailedError(Failure(**self._facts["failure"]), self.output())
        if self._facts.get("was_forced"):
            raise EnvironmentFailedError(Failure("TimeoutError", f"it did not stop within {self._grace:g} s"))
        if self._facts.get("exit_code") != 0:
            raise ChildProcessError(self.exit_reason())

    def abandon(self) -> None:
        """Close every channel, which has the keeper end whatever is left."""
        self._output.close()
        while self._unparsed:
            self._close(next(iter(self._unparsed)))
        self.close_far_ends()

    def output(self) -> str:
        """The end of what it has printed."""
        return self._output.text()

    @property
    def has_ended_by_itself(self) -> bool:
        """Whether it has exited or crashed, and was not killed."""
        code = self._facts.get("exit_code")
        return code is not None and (code >= 0 or -code in _CRASHES)

    def exit_reason(self) -> str | None:
        """How it ended, in words, once it has."""
        if not self._ended.is_set():
            return None
        code = self._facts.get("exit_code")
        if code is None:
            return "the environment's process was lost"
        if code >= 0:
            return f"the environment's process exited with code {code}"
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return f"the environment's process was killed by {name}"

    def _read_messages(self, channel: socket.socket) -> None:
        try:
            chunk = channel.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        if not chunk:
            self._close(channel)
            return
        *lines, self._unparsed[channel] = (self._unparsed[channel] + chunk).split(b"\n")
        for line in lines:
            self._facts.update(json.loads(line))
            if "warning" in self._facts:
                warn_once(self._facts.pop("warning"))
        if "imports" in self._facts:
            self._on_imports(self._facts.pop("imports"))
            self.imported.set()
        self._changed.set()

    def _close(self, channel: socket.socket) -> None:
        if channel is self._lifeline and self._status in self._unparsed:
            self._read_messages(self._status)  # The child's last words come before the news of its end.
        del self._unparsed[channel]
        self._loop.remove_reader(channel)
        channel.close()
        if channel is self._lifeline:
            for event in (self._ended, self.imported, self._changed):
                event.set()
