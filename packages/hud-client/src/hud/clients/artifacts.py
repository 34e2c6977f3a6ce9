"""Carrying the files that a task names from its server to its verifier's."""

import base64
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, TypeAlias

from hud.clients.client import HudClient, channel_of
from hud.clients.errors import ConnectionLostError
from hud.protocol.manifest import ARTIFACTS

if TYPE_CHECKING:
    from _typeshed import SupportsRead

Paths: TypeAlias = list[str] | dict[str, str]

_CHUNK_BYTES = 1024 * 1024


@dataclass(frozen=True)
class ArtifactArchive:
    """The artifacts of one task.

    Attributes:
        archive: A tar archive, which this side never opens.
        layout: Where in it each artifact is.
        left_out: What could not be packed, and why.
    """

    archive: IO[bytes]
    layout: Paths
    left_out: list[str]


async def collect(client: HudClient, into: IO[bytes]) -> ArtifactArchive:
    """Download the artifacts of a client's task into a file."""
    _require_feature(client)
    packed = await channel_of(client).call("artifacts.pack")
    await download(client, packed["size"], into)
    return ArtifactArchive(into, packed["layout"], packed.get("left_out", []))


async def deliver(client: HudClient, artifacts: ArtifactArchive) -> tuple[Paths, list[str]]:
    """Upload artifacts to a client's server. Return their paths there, and what it could not unpack."""
    _require_feature(client)
    artifacts.archive.seek(0)
    await upload(client, artifacts.archive)
    unpacked = await channel_of(client).call("artifacts.unpack")
    folder, left_out = unpacked["folder"], unpacked.get("left_out", [])
    channel_of(client).may_have_task = True  # A new session in place of a lost one would lack the files.
    if isinstance(artifacts.layout, dict):
        return {name: f"{folder}/{path}" for name, path in artifacts.layout.items()}, left_out
    return [f"{folder}/{path}" for path in artifacts.layout], left_out


async def download(client: HudClient, size: int, into: IO[bytes]) -> None:
    """Fetch the archive that a client's server has packed."""
    while into.tell() < size:
        if not (data := (await channel_of(client).call("artifacts.read", offset=into.tell()))["data"]):
            raise ConnectionLostError("the archive ended early")
        into.write(base64.b64decode(data))


async def upload(client: HudClient, archive: "SupportsRead[bytes]") -> None:
    """Send an archive to a client's server."""
    offset = 0
    while chunk := archive.read(_CHUNK_BYTES):
        await channel_of(client).call("artifacts.write", offset=offset, data=base64.b64encode(chunk).decode())
        offset += len(chunk)


def _require_feature(client: HudClient) -> None:
    if ARTIFACTS not in client.manifest.features:
        name = client.manifest.server_info.name
        raise ValueError(f"the task names artifacts, but the server of {name!r} can't carry them")
