"""The engine: one small process, which starts a batch's sandboxes and removes all that they leave."""

import asyncio
import fcntl
import itertools
import os
import secrets
import socket
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from hud._process.tree import WATCHDOG
from hud.eval.containers.errors import EngineError
from hud.eval.native.cgroups import Cgroups
from hud.eval.native.machine import MachineLacksError, check_kernel, explained, identity
from hud.sandbox.local import PATH
from hud.sandbox.wire import encode, string
from hud.transport._native import guest_file

_POLL_SECONDS = 0.002


class Engine:
    """A running engine. It ends with `close`, when nothing refers to it, or with this process.

    Making one blocks.

    Attributes:
        folder: Its own, in the cache. That is its working folder, in which `l` leads to `layers`.
        is_held: Whether a snapshot has needed it, so that it must outlast its batch.
    """

    def __init__(self, cache: Path, layers: Path) -> None:
        check_kernel()
        self.cache, self.cgroups, self.is_held = cache, Cgroups(), False
        self.name = secrets.token_hex(6)
        self.folder = cache / "running" / self.name
        self._numbers = itertools.count(1)
        self._control, far_end = socket.socketpair()
        with far_end, tempfile.TemporaryFile() as printed, self._new_folder() as lock:
            (self.folder / "l").symlink_to(layers)
            process = _start_guest("native", {WATCHDOG: "1"}, far_end.fileno(), printed, [lock])
            far_end.close()
            self._process, self._end = (
                process,
                weakref.finalize(self, _end, self._control, process, os.getpid()),
            )
            with suppress(ConnectionError):
                self._control.sendall(string(encode(str(self.folder)) + identity().encoded()))
                if self._control.recv(1):
                    self._control.setblocking(False)
                    return
            self.close()
            (self.folder / "l").unlink()
            self.folder.rmdir()
            printed.seek(0)
            reason = printed.read().decode(errors="replace").replace("hud-guest: ", "")
            raise MachineLacksError(explained(reason, cache))

    def new_name(self) -> str:
        """Give a name that nothing in its folder has had."""
        return str(next(self._numbers))

    async def request(self, request: bytes) -> socket.socket:
        """Give a non-blocking connection to a new monitor, which has been sent the request."""
        line, far_end = socket.socketpair()
        try:
            with far_end:
                while not self._pass(far_end):
                    await asyncio.sleep(_POLL_SECONDS)
            line.setblocking(False)
            await asyncio.get_running_loop().sock_sendall(line, string(request))
        except BaseException:
            line.close()
            raise
        return line

    async def remove(self, path: Path) -> None:
        """Remove a folder of the cache, whoever of the mapped users owns its files."""
        with await self.request(encode("remove", str(path))) as line:
            await asyncio.get_running_loop().sock_recv(line, 1)

    def remove_later(self, name: str) -> None:
        """Begin to remove something in its folder. What this misses goes when the engine ends."""
        line, far_end = socket.socketpair()
        with line, far_end, suppress(EngineError, OSError):
            line.sendall(string(encode("remove", name)))
            self._pass(far_end)

    async def sweep(self, *, dry_run: bool = False) -> list[Path]:
        """Remove the folders and cgroups of engines that were killed, and give those folders."""
        found = []
        for folder in self.folder.parent.iterdir():
            with suppress(OSError), _locked(folder):
                found.append(folder)
                if not dry_run:
                    self.cgroups.remove_those_of(folder.name)
                    await self.remove(folder)
        return found

    def close(self) -> None:
        """End it, and wait until all its sandboxes and files have gone. This blocks."""
        self._end.detach()
        _hang_up(self._control)
        self._process.wait()

    def _pass(self, line: socket.socket) -> bool:
        try:
            socket.send_fds(self._control, [b"+"], [line.fileno()])
        except BlockingIOError:
            return False
        except OSError as error:
            raise EngineError(f"the engine of native sandboxes has ended: {error}") from None
        return True

    @contextmanager
    def _new_folder(self) -> Iterator[int]:
        """It is locked before a sweep can see it."""
        self.folder.parent.mkdir(exist_ok=True)
        (hidden := self.cache / f".{self.name}").mkdir()
        with _locked(hidden) as lock:
            hidden.rename(self.folder)
            yield lock


def as_engines_root(
    argv: Sequence[str], env: Mapping[str, str], output: IO[bytes], network: Sequence[str] = ()
) -> "subprocess.Popen[bytes]":
    """Start a program of the host's in a user namespace like the engine's. Its input is a pipe.

    It ends with all that it has started when it is killed, and with this process. `network` is the helper
    for a network of its own.
    """
    process = _start_guest("enter", env, subprocess.PIPE, output, [])
    assert process.stdin is not None
    with suppress(BrokenPipeError):
        process.stdin.write(string(encode(os.getpid()) + identity().encoded() + encode(network, argv)))
        process.stdin.flush()
    return process


def _start_guest(
    mode: str, env: Mapping[str, str], stdin: int, output: Any, descriptors: list[int]
) -> "subprocess.Popen[bytes]":
    try:
        program = guest_file()
    except OSError as error:
        raise MachineLacksError(f"native sandboxes need the guest, and {error}") from None
    try:
        return subprocess.Popen(
            ["hud-guest", mode],
            executable=f"/proc/self/fd/{program}",
            env={"PATH": PATH, **env},
            stdin=stdin,
            stdout=output,
            stderr=output,
            pass_fds=[program, *descriptors],
            cwd="/",
            start_new_session=True,
        )
    finally:
        os.close(program)


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield lock
    finally:
        os.close(lock)


def _hang_up(control: socket.socket) -> None:
    # Closing the socket is not enough, since a fork of this process may hold it too.
    with control, suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)


def _end(control: socket.socket, process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        _hang_up(control)
        with suppress(RuntimeError):  # The interpreter is ending.
            threading.Thread(target=process.wait, name="hud-engine-end").start()
