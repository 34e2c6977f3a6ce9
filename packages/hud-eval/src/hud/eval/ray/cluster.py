"""The connection to Ray. Importing Ray patches the process, so that waits until a cluster is wanted."""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

from hud._async.tasks import ManagedContext, uninterrupted
from hud.eval.common.errors import HostError
from hud.eval.ray.local_cluster import local_cluster
from hud.eval.ray.needs import GPU_TYPE, Needs, Node

T = TypeVar("T")

_NODE_ID = "ray.io/node-id"
_DIAL_SECONDS = 10
_CLIENT_TRIES = 4
# One waits for events, one takes commands, and the rest are for calls that may take long.
_ACTOR_THREADS = 8
# A worker's children hold lifelines to it, and must live to remove its containers and its files.
_SPARE_CHILDREN = {"RAY_kill_child_processes_on_worker_exit": "0"}
_OFF_WHILE_CONNECTING = (
    # It finds this machine's address by a route to a public server, only to name it in a message.
    "ENABLE_RAY_CLUSTER",
    # Under `uv run`, it uploads the working folder with its secrets, and has each node install the project.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
)


class Cluster:
    """`labels` narrows it to the nodes that have them."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        import ray

        self._ray: Any = ray
        self._labels = dict(labels)
        self._actor = self._ray.remote(_actor_class())

    async def nodes(self) -> list[Node]:
        found = (
            Node(it["NodeID"], it["NodeManagerAddress"], it["Resources"], it.get("Labels") or {})
            for it in await asyncio.to_thread(self._ray.nodes)
            if it["Alive"]
        )
        return [node for node in found if self._labels.items() <= node.labels.items()]

    def start_actor(self, needs: Needs, seats: int, avoiding: Collection[str]) -> Any:
        amounts, selector = needs.of_worker(seats), dict(self._labels)
        if needs.gpu_types:
            selector[GPU_TYPE] = f"in({','.join(needs.gpu_types)})"
        if avoiding:
            selector[_NODE_ID] = f"!in({','.join(avoiding)})"
        return self._actor.options(
            num_cpus=amounts["CPU"],
            num_gpus=amounts.get("GPU"),
            memory=amounts.get("memory"),
            label_selector=selector,
            # So that a lost node takes few rollouts with it. This also leaves the caller's placement group.
            scheduling_strategy="SPREAD",
            max_concurrency=_ACTOR_THREADS,
            max_restarts=0,
            runtime_env={"env_vars": _SPARE_CHILDREN},
        ).remote()

    def start_inspector(self, node: Node) -> Any:
        """An actor that holds nothing, so it starts even on a busy node."""
        selector = {_NODE_ID: node.id}
        return self._actor.options(
            num_cpus=0, label_selector=selector, scheduling_strategy="DEFAULT"
        ).remote()

    async def put(self, data: bytes) -> Any:
        """Store it once for all workers. A call that is given the result receives the bytes."""
        return await asyncio.to_thread(self._ray.put, data)

    def kill(self, actor: Any) -> None:
        try:
            self._ray.kill(actor)
        except Exception as error:  # The cluster has gone, and the actor with it.
            logging.getLogger("hud.eval").debug("a worker could not be ended: %r", error)


def _actor_class() -> type:
    """Made here so that it travels by value, and works on a node with any version of this SDK, or none."""

    class HudWorker:
        def hello(self) -> tuple[str, str, str | None]:
            import ray

            try:
                import hud

                version = getattr(hud, "__version__", "unknown")
            except ImportError:
                version = None
            host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
            return ray.get_runtime_context().get_node_id(), host, version

        def begin(self) -> None:
            from hud.eval.ray.worker import Worker

            self._worker = Worker()

        def call(self, method: str, *arguments: Any) -> Any:
            return getattr(self._worker, method)(*arguments)

        def execute(self, commands: bytes) -> None:
            self._worker.execute(commands)

        def events(self, commands: bytes) -> bytes:
            return self._worker.events(commands)

    return HudWorker


class _Connection:
    """Ray allows a process one, so its users share it."""

    def __init__(self) -> None:
        self._held: ManagedContext[None] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._address: str | None = None
        self._users = 0
        self._unused = asyncio.Event()

    @asynccontextmanager
    async def shared(self, address: str | None) -> AsyncIterator[None]:
        while self._closing and not self._closing.done():
            await asyncio.wait([self._closing])
        if self._held is None:
            self._unused = asyncio.Event()
            self._held, self._address = ManagedContext(_until_unused(address, self._unused)), address
        elif address not in (None, self._address):
            raise _already_connected(self._address or "a cluster", address)
        held = self._held
        self._users += 1
        try:
            await held.value()
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._unused.set()
                self._held, self._closing = None, asyncio.create_task(held.close())
                await uninterrupted(_result_of(self._closing))


connection = _Connection().shared


async def _result_of(task: "asyncio.Task[T]") -> T:
    return await task


@asynccontextmanager
async def _until_unused(address: str | None, unused: asyncio.Event) -> AsyncIterator[None]:
    ray = await asyncio.to_thread(_import_ray)
    with _no_implicit_cluster(ray):
        async with _connected(ray, address):
            try:
                yield
            finally:
                # A loop that ends cancels all tasks at once, and the workers must still be told to clean up.
                await uninterrupted(unused.wait())


@contextmanager
def _no_implicit_cluster(ray: Any) -> Iterator[None]:
    """Once disconnected, Ray answers a call by starting a cluster, with none of our settings."""
    hook = ray._private.auto_init_hook
    was, hook.enable_auto_connect = hook.enable_auto_connect, False
    try:
        yield
    finally:
        hook.enable_auto_connect = was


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
        stack.push_async_callback(_in_thread, ray.shutdown)
        await _in_thread(lambda: _init(ray, address))
        if threading.current_thread() is threading.main_thread():
            # Ray's core takes this signal for itself, to print a stack.
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        yield


async def _in_thread(work: Callable[[], T]) -> T:
    return await uninterrupted(asyncio.to_thread(work))


def _import_ray() -> Any:
    # Otherwise gRPC prints routine events, such as a peer's goodbye. It reads this once, as it starts.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    try:
        import ray
    except ModuleNotFoundError:
        raise HostError("HostedRuntime needs ray; install it with: pip install 'hud-eval[ray]'") from None
    return ray


def _init(ray: Any, address: str) -> None:
    constants = vars(ray._private.ray_constants)
    were = {name: constants[name] for name in _OFF_WHILE_CONNECTING if name in constants}
    constants.update(dict.fromkeys(were, False))
    options = {} if "://" in address else {"_skip_env_hook": True}
    try:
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
    finally:
        constants.update(were)


def _dial(address: str) -> str:
    """Ray would try for minutes where nothing listens. Gives the address in the form that suits the port."""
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
    return url.netloc if url.scheme and _is_head(url.netloc) else address


def _is_head(address: str) -> bool:
    """Whether this is the head's own port, and not that of a Ray Client server."""
    import grpc  # type: ignore[import-untyped]

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")(b"", timeout=_DIAL_SECONDS)
        except grpc.RpcError as error:
            return bool(error.code() == grpc.StatusCode.UNAUTHENTICATED)
    return True


def _already_connected(current: str, wanted: str | None) -> HostError:
    return HostError(f"this process is connected to {current}, and Ray allows it no other, such as {wanted}")
