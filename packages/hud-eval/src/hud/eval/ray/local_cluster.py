"""A cluster of one node on this machine, which contacts no other. It ends when its input closes."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from hud._async.tasks import uninterrupted
from hud._secrets import is_secret_name
from hud.eval.common.errors import HostError

# The second makes Ray listen on loopback, and not look for its address by a route to a public server.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

_START_SECONDS = 180
_STOP_SECONDS = 30
_STORE_BYTES = 2 * 1024**3


@asynccontextmanager
async def local_cluster() -> AsyncIterator[str]:
    """Gives its address. It lacks this process's secrets, as any other cluster would."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("RAY_") or not is_secret_name(name, is_variable=True)
    }
    with tempfile.TemporaryFile() as errors:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=variables | QUIET,
            start_new_session=True,  # Ctrl-C is for the driver, which then ends its rollouts in order.
        )
        try:
            assert process.stdout is not None
            address = b""
            with suppress(TimeoutError):
                address = await asyncio.wait_for(process.stdout.readline(), _START_SECONDS)
            if not address:
                errors.seek(0)
                raise HostError(f"Ray did not start:\n{errors.read()[-4000:].decode(errors='replace')}")
            yield address.decode().strip()
        finally:
            await uninterrupted(_stop(process))


async def _stop(process: asyncio.subprocess.Process) -> None:
    assert process.stdin is not None
    process.stdin.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _STOP_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    await process.wait()


def serve_node(head: str | None = None, **parameters: Any) -> None:
    """Run a node, alone or joined to `head`, in a process that leads its group and has `QUIET` set."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **options: object) -> None:
            """Even with reporting off and no dashboard, it would ask three clouds' metadata services."""

    # The paths of Ray's sockets must be short, which TMPDIR may not be.
    folder = tempfile.mkdtemp(prefix="hud-ray-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        ensure_token_if_auth_enabled(create_token_if_missing=True)
        defaults: dict[str, Any] = {
            "gcs_address": head,
            "temp_dir": folder,
            "no_monitor": True,
            "resources": {"TPU": 0},  # Finding one would lead to a metadata service too.
            "object_store_memory": _store_bytes(),
        }
        settings = RayParams(**defaults | parameters)
        node = QuietNode(settings, head=head is None, shutdown_at_exit=False, spawn_reaper=False)
        with suppress(BrokenPipeError), answer:
            print(node.gcs_address, file=answer)
        sys.stdin.read()
        node.kill_all_processes(check_alive=False, allow_graceful=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _store_bytes() -> int:
    """It holds only folders and reports in transit. Ray's default is a third of the memory."""
    shared = Path("/dev/shm")
    room = shutil.disk_usage(shared).free // 2 if shared.is_dir() else _STORE_BYTES
    return max(80 * 1024**2, min(_STORE_BYTES, room))


if __name__ == "__main__":
    serve_node()
