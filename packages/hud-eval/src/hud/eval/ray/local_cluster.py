"""A cluster of one node on this machine, which contacts no other. It ends when its input closes."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

from hud._async.tasks import uninterrupted
from hud._process import ChildProgram, OutputTail, supervised, temp_dir
from hud._secrets import is_secret_name
from hud.eval.common.errors import HostError
from hud.eval.ray.internals import start_node
from hud.protocol.errors import DaemonError

# The second makes Ray listen on loopback, and not look for its address by a route to a public server.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

_START_SECONDS = 180
_STOP_SECONDS = 30
_STORE_BYTES = 2 * 1024**3


@asynccontextmanager
async def local_cluster() -> AsyncIterator[str]:
    """Start the cluster and give its address. It lacks this process's secrets, as any other cluster would."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("RAY_") or not is_secret_name(name, is_variable=True)
    }
    async with AsyncExitStack() as stack:
        answer = stack.enter_context(closing(OutputTail()))
        stack.callback(os.close, answer.far_end)

        async def announcement() -> str | None:
            line, is_whole, _ = answer.text().partition("\n")
            return line if is_whole else None

        running = supervised(
            "its first process",
            [sys.executable, "-P", "-m", __name__],
            env=variables | QUIET,
            # A worker's environments end by themselves, and run their shutdown hooks as they do.
            kill_daemons=False,
            stdin=subprocess.PIPE,
            stdout=answer.far_end,
        )
        try:
            node = await stack.enter_async_context(running)
            stack.push_async_callback(lambda: uninterrupted(_stop(node)))
            address = await node.until(announcement, _START_SECONDS)
        except DaemonError as error:
            raise HostError(f"Ray did not start: {error}") from None
        yield address


async def _stop(node: ChildProgram) -> None:
    assert node.process.stdin is not None
    node.process.stdin.close()
    await node.wait(_STOP_SECONDS)


def serve_node(head: str | None = None, **parameters: Any) -> None:
    """Run a node, alone or joined to `head`, in a process that leads its group and has `QUIET` set."""
    # The paths of Ray's sockets must be short, which TMPDIR may not be.
    parent = Path(os.environ.get("RAY_TMPDIR", "/tmp")).absolute()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with temp_dir("hud-ray-", parent=parent) as folder:
        defaults: dict[str, Any] = {
            "gcs_address": head,
            "temp_dir": str(parent / folder.name),
            "no_monitor": True,
            "resources": {"TPU": 0},  # Finding one would lead to a metadata service too.
            "object_store_memory": _store_bytes(),
        }
        address, stop = start_node(defaults | parameters)
        with suppress(BrokenPipeError), answer:
            print(address, file=answer)
        sys.stdin.read()
        stop()
    os.killpg(0, signal.SIGKILL)


def _store_bytes() -> int:
    """Size the object store, which holds only folders and reports. Ray would take a third of the memory."""
    shared = Path("/dev/shm")
    room = shutil.disk_usage(shared).free // 2 if shared.is_dir() else _STORE_BYTES
    return max(80 * 1024**2, min(_STORE_BYTES, room))


if __name__ == "__main__":
    serve_node()
