"""Finding what a test has left running or open."""

import contextlib
import ctypes
import os
import stat
import sys
import time

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans():
    """So that a process whose parent has died still counts as ours."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def inventory():
    me = psutil.Process()
    found = {("thread", thread.id) for thread in me.threads()} if sys.platform == "linux" else set()
    for child in me.children(recursive=True):
        with contextlib.suppress(psutil.Error, ChildProcessError):
            if child.status() == psutil.STATUS_ZOMBIE:
                os.waitpid(child.pid, os.WNOHANG)
            else:
                found.add(("process", child.pid))
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            status = os.fstat(descriptor)
            if stat.S_ISSOCK(status.st_mode) or stat.S_ISFIFO(status.st_mode):
                found.add(("socket or pipe", descriptor, status.st_ino))
    return found


def assert_back_to(before, seconds=10):
    deadline = time.monotonic() + seconds
    while (left := inventory() - before) and time.monotonic() < deadline:
        time.sleep(0.02)
    commands = []
    for kind, pid, *_ in left:
        if kind == "process":
            with contextlib.suppress(psutil.Error):
                commands.append(psutil.Process(pid).cmdline())
                psutil.Process(pid).kill()
    assert not left, f"left behind: {sorted(left)} {commands}"
