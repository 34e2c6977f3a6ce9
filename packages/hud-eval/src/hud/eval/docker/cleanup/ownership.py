"""The labels that say whose a container, network or volume is, and removal by those labels."""

import os
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from docker import APIClient
from docker.errors import APIError, NotFound

OWNER = "hud.owner"
HOST = "hud.host"
MACHINE = "hud.machine"
PROCESS = "hud.process"
SCOPE = "hud.scope"


@dataclass(frozen=True)
class DockerResource:
    """A container, network or volume on an engine."""

    kind: Literal["container", "network", "volume"]
    name: str
    labels: Mapping[str, str]
    created: str = ""


def labels_of(owner: str) -> dict[str, str]:
    """The labels that mark a resource as made by this process, for the batch `owner`."""
    labels = {
        OWNER: owner,
        HOST: socket.gethostname(),
        MACHINE: this_machine(),
        PROCESS: process_identity(os.getpid()) or "",
    }
    return labels | ({SCOPE: scope} if (scope := os.environ.get("HUD_DOCKER_SCOPE")) else {})


def this_machine() -> str:
    """Name this machine's space of process ids. The name is empty where that can't be told."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}/{os.getuid()}"
    except OSError:
        return ""


def process_identity(pid: int) -> str | None:
    """The id with its start time, since ids are used again. None if there is no such process."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state == b"Z" else f"{pid}/{int(fields[18])}"


def find(api: APIClient, *labels: str) -> list[DockerResource]:
    """What has all these labels, each a KEY or KEY=VALUE, in an order in which it can be removed."""
    filters = {"label": list(labels)}
    containers = api.containers(all=True, filters=filters)
    volumes = api.volumes(filters=filters)["Volumes"] or ()
    return [
        *(DockerResource("container", it["Id"], it["Labels"]) for it in containers),
        *(DockerResource("network", it["Id"], it["Labels"]) for it in api.networks(filters=filters)),
        *(DockerResource("volume", it["Name"], it["Labels"], it.get("CreatedAt", "")) for it in volumes),
    ]


def remove(api: APIClient, things: Iterable[DockerResource]) -> dict[str, str]:
    """Remove them, and give the engine's reason for each that it would not, by name."""
    refusals = {}
    for thing in things:
        try:
            with suppress(NotFound):
                if thing.kind == "container":
                    api.remove_container(thing.name, v=True, force=True)
                elif thing.kind == "network":
                    api.remove_network(thing.name)
                else:
                    api.remove_volume(thing.name)
        except APIError as error:
            refusals[thing.name] = str(error.explanation or error)
    return refusals
