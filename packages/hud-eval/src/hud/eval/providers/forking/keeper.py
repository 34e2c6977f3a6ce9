"""The parent of one environment's process at a time.

It runs none of the author's code, so it can still act when the environment is stuck, stopped or dead.
"""

import ctypes
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from hud._process.tree import REMOVER, WATCHDOG, kill_tree, send_signal
from hud.eval.providers.forking import child
from hud.eval.providers.forking.idle import next_request
from hud.eval.providers.forking.messages import HURRIED_SECONDS, STOP, hear, tell

_WATCHDOG_SECONDS = 5
_POLL_SECONDS = 0.02
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *arguments: 0


def main(descriptors: list[int], orders: dict[str, Any], entrance: socket.socket | None) -> NoReturn:
    """Keep one environment's process, and then any others that the server hands over through `entrance`."""
    try:
        # Daemons that detach themselves become this process's children, and so can be found.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        while descriptors:
            lifeline, status = (socket.socket(fileno=descriptor) for descriptor in descriptors[:2])
            if not (orders := orders or hear(lifeline)):
                break
            is_clean = _keep(lifeline, status, descriptors[2], orders, entrance)
            descriptors, orders = next_request(entrance) if entrance and is_clean else [], {}
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def _keep(
    lifeline: socket.socket,
    status: socket.socket,
    output: int,
    orders: dict[str, Any],
    entrance: socket.socket | None,
) -> bool:
    """Fork the environment's process, end all that it started once it has ended, and tell the host.

    Say whether it ended well and left nothing to wait for.
    """
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (pid := os.fork()) == 0:
        lifeline.close()
        if entrance:
            entrance.close()
        _become_child(status, must_exec=orders["exec"])
    status.close()
    with _signals() as wake_up:
        try:
            exit_code, was_forced = _watch(pid, lifeline, wake_up, orders["grace"])
        finally:
            send_signal(-pid, signal.SIGKILL)
            _end_descendants(spare=WATCHDOG)
        tell(lifeline, exit_code=exit_code, was_forced=was_forced)
        lifeline.close()
        if _has_children():
            _outlast_watchdogs()
            return False
    return exit_code == 0


def _become_child(status: socket.socket, *, must_exec: bool) -> NoReturn:
    os.setsid()
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if must_exec:
        status.set_inheritable(True)
        os.execv(sys.executable, [sys.executable, "-P", "-u", "-m", child.__name__, str(status.fileno())])
    child.main(status)


@contextmanager
def _signals() -> Iterator[int]:
    """Give a pipe that gets each SIGCHLD and SIGTERM. The next child must inherit none of this."""
    wake_up, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    handlers = {it: signal.signal(it, lambda *_: None) for it in (signal.SIGCHLD, signal.SIGTERM)}
    yield wake_up
    for number, handler in handlers.items():
        signal.signal(number, signal.SIG_DFL if handler is None else handler)
    signal.set_wakeup_fd(-1)
    os.close(wake_up)
    os.close(waker)


def _watch(pid: int, lifeline: socket.socket, wake_up: int, grace: float) -> tuple[int, bool]:
    """Wait for the child to end, and end it when the host says so or goes. Say if that took SIGKILL."""
    events = select.poll()
    events.register(wake_up, select.POLLIN)
    events.register(lifeline, select.POLLIN)
    kill_at: float | None = None
    while (exit_code := _reap(pid)) is None:
        timeout = None if kill_at is None else max(0, kill_at - time.monotonic()) * 1000
        ready = [descriptor for descriptor, _ in events.poll(timeout)]
        if not ready:
            os.kill(pid, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), True
        allowed: float | None = None
        if wake_up in ready and signal.SIGTERM in os.read(wake_up, 4096):
            allowed = HURRIED_SECONDS
        elif lifeline.fileno() in ready:
            allowed = grace
            if _receive(lifeline) != STOP:
                allowed = HURRIED_SECONDS
                events.unregister(lifeline)
        if allowed is not None:
            if kill_at is None:
                os.kill(pid, signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)
            kill_at = min(kill_at or float("inf"), time.monotonic() + allowed)
    return exit_code, False


def _receive(lifeline: socket.socket) -> bytes:
    try:
        return lifeline.recv(1)
    except OSError:
        return b""


def _reap(wanted: int) -> int | None:
    """Collect the children that have ended, and give the exit code of `wanted` if it is one."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == wanted:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _has_children() -> bool:
    """Collect the children that have ended, and say whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _end_descendants(*, spare: str) -> None:
    """Each one that dies leaves its own children to this process, until none is left that it may kill."""
    has_collected = True
    while has_collected and _has_children():
        has_collected = False
        for member in kill_tree(os.getpid(), spare=spare):
            with suppress(ChildProcessError):  # It is not this process's child yet, or has been collected.
                # The init of a PID namespace can't end until the others in it are collected, so wait for any.
                while not os.waitpid(member.pid, os.WNOHANG)[0]:
                    has_collected = True
                    os.waitpid(-1, 0)
                has_collected = True


def _outlast_watchdogs() -> None:
    """Those of an environment that was killed have yet to clean up. Only removing a folder may take long."""
    give_up_at = time.monotonic() + _WATCHDOG_SECONDS
    while _has_children() and time.monotonic() < give_up_at:
        time.sleep(_POLL_SECONDS)
    _end_descendants(spare=REMOVER)
    while _has_children():
        time.sleep(_POLL_SECONDS)
