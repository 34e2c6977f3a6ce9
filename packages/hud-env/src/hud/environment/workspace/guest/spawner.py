"""Starting commands, all in one sandbox, so that each sees what the others left running.

For each command the environment's process sends a socket, its line, and a request on that. The reply is a
process id with the command's streams, or else a negative errno; later comes the exit code.
"""

import errno
import fcntl
import marshal
import os
import select
import signal
import socket
import struct
import sys
import termios
from contextlib import ExitStack, suppress

from hud.environment.workspace.guest import leftovers, privileges, sftp
from hud.environment.workspace.guest.messages import receive

SPAWN, STOP = b"+", b"."
NUMBER = struct.Struct("i")


class Spawner:
    def __init__(
        self, control: socket.socket, identity: tuple[int, int] | None, *, is_sandboxed: bool
    ) -> None:
        self._control = control
        self._identity = identity
        self._is_sandboxed = is_sandboxed
        self._lines: dict[int, socket.socket] = {}
        self._groups: set[int] = set()

    def serve(self) -> bool:
        """Serve until told to stop (True), or until the environment's process is gone (False)."""
        wake_up, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            while True:
                ready = select.select([wake_up, self._control.fileno()], [], [])[0]
                if wake_up in ready:
                    os.read(wake_up, 4096)
                    self._reap()
                if self._control.fileno() in ready:
                    order, lines, _, _ = socket.recv_fds(self._control, 1, 1)
                    if order != SPAWN:
                        return order == STOP
                    for line in lines:
                        self._answer(socket.socket(fileno=line))
        finally:
            # The keeper does better, but only on Linux, and only if it is still there.
            for group in self._groups:
                leftovers.send(-group, signal.SIGKILL)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with suppress(OSError), self._lines.pop(ended[0]) as line:
                    line.send(NUMBER.pack(os.waitstatus_to_exitcode(ended[1])))
        self._groups = {group for group in self._groups if group in self._lines or leftovers.send(-group, 0)}

    def _answer(self, line: socket.socket) -> None:
        with ExitStack() as stack:
            try:
                request = marshal.loads(receive(line))
                near, far = _open_streams(request["terminal"], stack)
                if (pid := os.fork()) == 0:
                    self._become(far, **request)
            except (OSError, EOFError) as error:
                with suppress(OSError), line:
                    line.send(NUMBER.pack(-(getattr(error, "errno", None) or errno.EIO)))
                return
            self._lines[pid] = line
            self._groups.add(pid)
            try:
                socket.send_fds(line, [NUMBER.pack(pid)], near)
            except OSError:
                leftovers.send(pid, signal.SIGKILL)

    def _become(
        self,
        streams: list[int],
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        terminal: bytes | None,
        is_sftp: bool,
    ) -> None:
        code = 126
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            for target, stream in enumerate(streams):
                os.dup2(stream, target)
                if self._identity:  # Or /dev/stdout could not be opened.
                    with suppress(OSError):
                        os.fchown(target, *self._identity)
            os.closerange(3, max(os.sysconf("SC_OPEN_MAX"), 1024))
            if terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            privileges.drop(self._identity, is_sandboxed=self._is_sandboxed)
            os.chdir(cwd)
            if is_sftp:
                sftp.serve(*argv)
                code = 0
            else:
                code = _execute(argv, env)
        except BaseException as error:
            os.write(2, f"the command could not be run: {error}\n".encode(errors="replace"))
        finally:
            os._exit(code)


def _open_streams(terminal: bytes | None, stack: ExitStack) -> tuple[list[int], list[int]]:
    """Our ends and the command's. A terminal is opened here so that it has a name in the sandbox."""
    ends = []
    for _ in range(1 if terminal else 3):
        ends.append(os.openpty() if terminal else os.pipe())
        for end in ends[-1]:
            stack.callback(os.close, end)
    if terminal:
        master, slave = ends[0]
        fcntl.ioctl(master, termios.TIOCSWINSZ, terminal)
        return [master, master], [slave] * 3
    return [ends[0][1], ends[1][0], ends[2][0]], [ends[0][0], ends[1][1], ends[2][1]]


def _execute(argv: list[str], env: dict[str, str]) -> int:
    """`os.execvpe` imports a module, which is no longer possible."""
    name = argv[0]
    for path in [name] if "/" in name else [f"{folder}/{name}" for folder in env["PATH"].split(":")]:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.execve(path, argv, env)
    print(f"{name}: command not found", file=sys.stderr, flush=True)
    return 127
