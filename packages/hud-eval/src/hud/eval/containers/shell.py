"""A shell in an attached container. The SSH server is on the host, so the image needs none."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hud.environment.workspace.ssh_server import serving_ssh
from hud.eval.containers.attached import AttachedContainer
from hud.protocol.capability import Capability


@asynccontextmanager
async def serving_shell(container: AttachedContainer) -> AsyncIterator[Capability | None]:
    """Serve bash or sh over SSH, or give None for an image that has neither."""
    if not (shells := list(await container.which(["bash", "sh"]))):
        yield None
        return
    async with serving_ssh(container, "shell", "agent", shell=shells[0]) as capability:
        capability.params.update(shell=shells[0], isolation="container", is_disposable=True)
        yield capability
