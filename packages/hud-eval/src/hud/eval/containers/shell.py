"""A shell in an attached container. The SSH server is on the host, so the image needs none."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import PurePosixPath

from hud.environment.workspace.ssh_server import serving_ssh
from hud.eval.containers.attached import AttachedContainer
from hud.protocol.capability import Capability


@asynccontextmanager
async def serving_shell(
    container: AttachedContainer, path: str | None, *, has_public_network: bool
) -> AsyncIterator[Capability | None]:
    """Serve the shell at `path` over SSH, or give None for an image that has none."""
    if not path:
        yield None
        return
    async with serving_ssh(
        container, "shell", "agent", shell=(name := PurePosixPath(path).name)
    ) as capability:
        capability.params.update(shell=name, isolation="container", is_disposable=True)
        capability.params["has_public_network"] = has_public_network
        yield capability
