"""The fork server. It holds no event loop, thread or transport, since none of them survives a fork."""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from hud.eval.providers.forking import child, keeper, preload
from hud.eval.providers.forking.idle import IdleKeepers
from hud.eval.providers.forking.messages import hear, receive_descriptors

_PRELOAD_MILLISECONDS = 120_000


def main(control: socket.socket) -> NoReturn:
    """Find or fork a keeper for each request on `control`, until the host closes that."""
    control.set_inheritable(False)
    child.warm_up()
    os.dup2(1, 2)  # Until here, a failure shows on the host's stderr.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    has_preloaded = False
    idle: IdleKeepers | None = None
    while descriptors := receive_descriptors(control):
        if not (idle and idle.hand_over(descriptors)):
            lifeline = socket.socket(fileno=descriptors[0])
            orders = hear(lifeline)
            lifeline.detach()
            if not has_preloaded and orders.get("preload") is not None and not orders["exec"]:
                has_preloaded = True
                if not _preload(orders["preload"], control):
                    _close(descriptors)
                    control.close()
                    break
                child.warm_up_for(Path(orders["source"]))
                # A keeper from before this lacks the libraries, and so serves only once.
                idle = IdleKeepers()
            if orders:
                _fork_keeper(descriptors, orders, control, idle)
        _close(descriptors)
    if idle:
        idle.close()
    with suppress(ChildProcessError):
        os.wait()  # With SIGCHLD ignored, this returns when the last child has ended.
    os._exit(0)


def _fork_keeper(
    descriptors: list[int], orders: dict[str, Any], control: socket.socket, idle: IdleKeepers | None
) -> None:
    # Otherwise the collector would touch every page, and each child would have to copy them.
    gc.freeze()
    with suppress(OSError):  # Out of processes. The host sees the lifeline close.
        if os.fork() == 0:
            control.close()
            keeper.main(descriptors, orders, idle.leave() if idle else None)


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _preload(modules: list[str], control: socket.socket) -> bool:
    """Import in a fork, which takes over as the server if that went well. Say whether this process serves.

    An import can't be undone. When one proves unsafe, a new fork imports just those that came before it.
    """
    while modules:
        progress, report = os.pipe()
        if (successor := os.fork()) == 0:
            os.close(progress)
            # An import may run a program, and wait for it.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for name in modules:
                if not preload.import_if_fork_safe(name):
                    os._exit(0)
                os.write(report, b".")
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            os.close(report)
            return True
        os.close(report)
        safe = _count_imports(progress, control)
        os.close(progress)
        if safe == len(modules):
            return False
        if safe is None:
            with suppress(ProcessLookupError):
                os.kill(successor, signal.SIGKILL)
        modules = modules[: safe or 0]
    return True


def _count_imports(progress: int, control: socket.socket) -> int | None:
    """None when an import hangs, or the host leaves meanwhile."""
    events = select.poll()
    events.register(progress, select.POLLIN)
    events.register(control, getattr(select, "POLLRDHUP", select.POLLHUP))
    count = 0
    while [descriptor for descriptor, _ in events.poll(_PRELOAD_MILLISECONDS)] == [progress]:
        if not (dots := os.read(progress, 4096)):
            return count
        count += len(dots)
    return None


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv.pop())))
