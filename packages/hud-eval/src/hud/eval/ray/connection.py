"""The connection to Ray. Importing Ray patches the process, so that waits until a cluster is wanted."""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from hud._async.tasks import in_thread, uninterrupted
from hud._installing import install_command
from hud.eval.common.errors import HostError
from hud.eval.common.once import RefCounted
from hud.eval.ray.internals import connecting_quietly, is_head, no_implicit_cluster
from hud.eval.ray.local_cluster import local_cluster

T = TypeVar("T")

_DIAL_SECONDS = 10
_CLIENT_TRIES = 4

# Ray allows a process one connection, so its users share it. The value is the address that was asked for.
_connection: RefCounted[str | None] = RefCounted()


@asynccontextmanager
async def connection(address: str | None) -> AsyncIterator[None]:
    """Be connected to the cluster at `address`, or with None, to any."""
    async with _connection.entered(partial(_until_unused, address)) as current:
        if address not in (None, current):
            raise _already_connected(current or "a cluster", address)
        yield


@asynccontextmanager
async def _until_unused(address: str | None) -> AsyncIterator[str | None]:
    ray = await asyncio.to_thread(_import_ray)
    with no_implicit_cluster():
        async with _connected(ray, address):
            try:
                yield address
            finally:
                # A loop that ends cancels all tasks at once, and the workers must still be told to clean up.
                await uninterrupted(_connection.until_unused())


@asynccontextmanager
async def _connected(ray: Any, address: str | None) -> AsyncIterator[None]:
    if ray.is_initialized():  # The caller's own, such as a trainer's, which is left as it is.
        if address and "://" not in address and address != "auto":
            current = ray.get_runtime_context().gcs_address
            if current.rpartition(":")[2] != address.rpartition(":")[2]:
                raise _already_connected(current, address)
        yield
        return
    async with AsyncExitStack() as stack:
        address = address or os.environ.get("RAY_ADDRESS") or "local"
        if address == "local":
            address = await stack.enter_async_context(local_cluster())
        elif address != "auto":
            address = await asyncio.to_thread(_dial, address)
        stack.push_async_callback(in_thread, ray.shutdown)
        await in_thread(lambda: _init(ray, address))
        if threading.current_thread() is threading.main_thread():
            # Ray's core takes this signal for itself, to print a stack.
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        yield


def _import_ray() -> Any:
    # Otherwise gRPC prints routine events, such as a peer's goodbye. It reads this once, as it starts.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    try:
        import ray
    except ModuleNotFoundError:
        command = install_command("hud-eval[ray]")
        raise HostError(f"HostedRuntime needs ray; install it with: {command}") from None
    return ray


def _init(ray: Any, address: str) -> None:
    try:
        with connecting_quietly(address) as options:
            for tries_left in reversed(range(_CLIENT_TRIES)):
                try:
                    ray.init(address, logging_level=logging.ERROR, **options)
                    return
                except ConnectionAbortedError:
                    # A Ray Client server forks among gRPC's threads, and now and then the child dies of it.
                    if not tries_left:
                        raise
                    ray.shutdown()
    except Exception as error:
        raise HostError(f"can't connect to Ray at {address}: {error}") from error


def _dial(address: str) -> str:
    """Check that something listens, as Ray would try for minutes. Returns the address to give to Ray."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.scheme not in ("", "ray") or not (url.hostname and url.port):
            raise ValueError
    except ValueError:
        raise HostError(f"Ray's address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}") from None
    try:
        socket.create_connection((url.hostname, url.port), _DIAL_SECONDS).close()
    except OSError as error:
        raise HostError(f"no Ray cluster answers at {address}: {error.strerror or error}") from None
    return url.netloc if url.scheme and is_head(url.netloc, _DIAL_SECONDS) else address


def _already_connected(current: str, wanted: str | None) -> HostError:
    return HostError(f"this process is connected to {current}, and Ray allows it no other, such as {wanted}")
