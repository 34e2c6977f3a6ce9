"""Finding and killing all that a process has started.

A watchdog runs this file as a script once its owner has died, so it imports only the standard library.
"""

import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# The variable by which a watchdog, and what it runs, is known.
WATCHDOG = "HUD_WATCHDOG"
# One that removes a folder has this too. It always ends by itself, but a large folder takes long.
REMOVER = "HUD_WATCHDOG_REMOVES"

_PROC = Path("/proc")
# Another user's process can't be stopped, and may fork for ever.
_MOST_SEARCHES = 100


class Member(NamedTuple):
    """A process, told apart from a later one with the same id by when it started."""

    pid: int
    started: bytes


class _Entry(NamedTuple):
    """A row of the system's table of processes. `variables` is None where they cost another read."""

    member: Member
    parent: int
    session: int
    variables: bytes | None

    def has(self, variable: str) -> bool:
        """Whether the process was started with this variable."""
        try:
            variables = self.variables or (_PROC / f"{self.member.pid}/environ").read_bytes()
        except OSError:  # It has ended, or is another user's.
            return False
        return f"{variable}=".encode() in variables


def kill_tree(
    leader: int | None,
    marker: str | None = None,
    *,
    known: Collection[Member] = (),
    spare: str = WATCHDOG,
) -> set[Member]:
    """Kill the process group of `leader`, and all that `find_tree` finds.

    Returns:
        Those that were found and signalled. They may take a moment to end.
    """
    # A process that is stopped can neither fork nor, by ending, hide its children from the next search.
    stopped: set[Member] = set()
    try:
        for _ in range(_MOST_SEARCHES):
            new = find_tree(leader, marker, known=known, spare=spare) - stopped
            if not new:
                break
            stopped |= new
            for member in new:
                send_signal(member.pid, signal.SIGSTOP)
    finally:
        killed = {member for member in stopped if send_signal(member.pid, signal.SIGKILL)}
        if leader and leader != os.getpid():
            send_signal(-leader, signal.SIGKILL)
    return killed


def find_tree(
    leader: int | None,
    marker: str | None = None,
    *,
    known: Collection[Member] = (),
    spare: str = WATCHDOG,
) -> set[Member]:
    """Find `leader`, the rest of its session, and all that descend from those. The caller is left out.

    Args:
        leader: A process id, if the tree still has one. The process may have ended.
        marker: The name of a variable that only this tree has. It gives away a daemon, which has neither
            its session nor its parent.
        known: What an earlier search found, and may have lost its parent since.
        spare: Leave out those with this variable. Watchdogs clean up after their owners, and then end.
    """
    children = defaultdict(list)
    found = []
    for entry in _read_proc() if (_PROC / "self/stat").exists() else _ask_ps():
        is_root = leader in (entry.member.pid, entry.session) or entry.member in known
        if is_root or (marker and entry.has(marker)):
            found.append(entry)
        else:
            children[entry.parent].append(entry)
    for entry in found:
        found += children.pop(entry.member.pid, [])
    found = [entry for entry in found if entry.session == leader or not entry.has(spare)]
    return {entry.member for entry in found if entry.member.pid != os.getpid()}


def send_signal(pid: int, number: int) -> bool:
    """Signal a process, or with a negative id a group. False if it has gone, or is another user's."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _read_proc() -> Iterator[_Entry]:
    for name in filter(str.isdigit, os.listdir(_PROC)):
        with suppress(OSError, IndexError), open(f"{_PROC}/{name}/stat", "rb", 0) as stat:  # noqa: PTH123
            fields = stat.read(4096).rpartition(b")")[2].split()
            yield _Entry(Member(int(name), fields[19]), int(fields[1]), int(fields[3]), None)


def _ask_ps() -> Iterator[_Entry]:
    """For macOS, which has no /proc. With `e`, a process's variables follow its command."""
    command = ["/bin/ps", "axeww", "-o", "pid=", "-o", "ppid=", "-o", "lstart=", "-o", "command="]
    try:
        table = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={}).stdout
    except OSError:  # Then only the process group is killed.
        return
    for line in table.splitlines():
        with suppress(OSError, ValueError):  # It has ended, as `ps` itself has.
            pid, parent, *started, rest = line.split(maxsplit=7)
            yield _Entry(Member(int(pid), b" ".join(started)), int(parent), os.getsid(int(pid)), rest)


if __name__ == "__main__":
    kill_tree(int(sys.argv[2]), sys.argv[1])
