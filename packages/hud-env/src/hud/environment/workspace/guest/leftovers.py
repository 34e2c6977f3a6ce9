"""Ending the processes, and removing the files, that commands leave."""

import os
import signal
from contextlib import suppress


def family(leader: int) -> set[int]:
    """A process, the others of its session, and all that descend from those. Without /proc, only itself."""
    children: dict[int, list[int]] = {}
    found = [leader]
    with suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as status:  # noqa: PTH123
                _, parent, _, session, *_ = status.read().rpartition(b")")[2].split()
                children.setdefault(int(parent), []).append(pid)
                if int(session) == leader:
                    found.append(pid)
    for pid in found:
        found += children.pop(pid, [])
    return set(found)


def kill_family(leader: int) -> None:
    # A process that is stopped can neither fork nor, by ending, hide its children from the next search.
    stopped: set[int] = set()
    for _ in range(10):
        if not (new := family(leader) - stopped):
            break
        for pid in new:
            send(pid, signal.SIGSTOP)
        stopped |= new
    for pid in (-leader, *stopped):
        send(pid, signal.SIGKILL)


def send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def remove_folder(path: str) -> None:
    """These two programs cope with any depth and any permissions, and follow no links."""
    script = 'rm -rf -- "$0" 2>/dev/null || { chmod -R u+rwx -- "$0"; rm -rf -- "$0"; }'
    pid = os.posix_spawn("/bin/sh", ["sh", "-c", script, path], {"PATH": os.defpath})
    os.waitpid(pid, 0)
