"""A second sandbox among a container's files and processes, with folders that those processes can't reach."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from hud.eval.containers.attached import AttachedContainer
from hud.eval.docker.sandbox.starting import Extras, attached, container_of

# What its commands need in order to run as the container's own would.
_INHERITED = (
    "NanoCpus",
    "Memory",
    "MemorySwap",
    "DeviceRequests",
    "Devices",
    "Ulimits",
    "GroupAdd",
    "CapAdd",
)
# The guest gives up the first two before any command runs. The last marks its commands.
_CAPABILITIES = ("SYS_ADMIN", "SYS_PTRACE", "LEASE")


@asynccontextmanager
async def with_private_folders(
    main: AttachedContainer, folders: Sequence[str]
) -> AsyncIterator[AttachedContainer]:
    """Start one beside `main`, where each of `folders` must exist. In it they are empty at first."""
    first = container_of(main)
    theirs = (await first.inspect())["HostConfig"]
    host = {key: theirs[key] for key in _INHERITED if theirs.get(key)}
    added = [
        it for it in host.get("CapAdd", ()) if not (main.withholds_net_admin and it.endswith("NET_ADMIN"))
    ]
    host |= {
        "PidMode": f"container:{first.name}",
        "CapAdd": [*added, *_CAPABILITIES],
        "SecurityOpt": ["apparmor=unconfined"],  # Docker's profile forbids mounts.
    }
    extras = Extras({"Entrypoint": [], "Cmd": []}, private=folders)
    async with attached(
        first.engine, main.image, env=main.env, host_config=host, is_fenced=False, extras=extras
    ) as it:
        it.default_env = main.default_env
        yield it
