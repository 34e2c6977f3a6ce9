"""Every use of Ray's private parts. Check these before raising the upper bound on its version."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_OFF_WHILE_CONNECTING = (
    # It finds this machine's address by a route to a public server, only to name it in a message.
    "ENABLE_RAY_CLUSTER",
    # Under `uv run`, it uploads the working folder with its secrets, and has each node install the project.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
)


@contextmanager
def no_implicit_cluster() -> Iterator[None]:
    """Keep Ray from answering a call, once disconnected, by starting a cluster with none of our settings."""
    from ray._private import auto_init_hook

    was, auto_init_hook.enable_auto_connect = auto_init_hook.enable_auto_connect, False
    try:
        yield
    finally:
        auto_init_hook.enable_auto_connect = was


@contextmanager
def connecting_quietly(address: str) -> Iterator[dict[str, Any]]:
    """Keep `ray.init` from contacting or uploading anything else. This yields the options to pass to it."""
    from ray._private import ray_constants

    constants = vars(ray_constants)
    were = {name: constants[name] for name in _OFF_WHILE_CONNECTING if name in constants}
    constants.update(dict.fromkeys(were, False))
    try:
        yield {} if "://" in address else {"_skip_env_hook": True}
    finally:
        constants.update(were)


def start_node(parameters: dict[str, Any]) -> tuple[str, Callable[[], None]]:
    """Start a node that contacts no other machine. Returns its cluster's address, and what stops it."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        """A node that starts no API server."""

        def start_api_server(self, **options: object) -> None:
            """Even with reporting off and no dashboard, it would ask three clouds' metadata services."""

    ensure_token_if_auth_enabled(create_token_if_missing=True)
    is_first = parameters["gcs_address"] is None
    node = QuietNode(RayParams(**parameters), head=is_first, shutdown_at_exit=False, spawn_reaper=False)
    return node.gcs_address, lambda: node.kill_all_processes(check_alive=False, allow_graceful=True)


def is_head(address: str, timeout: float) -> bool:
    """Whether this is the head's own port, and not that of a Ray Client server."""
    import grpc  # type: ignore[import-untyped]

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")(b"", timeout=timeout)
        except grpc.RpcError as error:
            return bool(error.code() == grpc.StatusCode.UNAUTHENTICATED)
    return True
