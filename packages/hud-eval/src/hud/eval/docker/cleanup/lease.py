"""How a job shows other machines that it still runs: an empty volume, which it keeps replacing.

Labels can't be changed, and a volume is the cheapest thing whose age the engine's own clock tells.
"""

import secrets
from collections.abc import Mapping

from docker import APIClient

from hud.eval.docker.cleanup.ownership import OWNER, DockerResource, remove

LEASE = "hud.lease"
RENEWAL_SECONDS = 5
# Long enough for a job to get over a break in its network.
TERM_SECONDS = 300


def renew(api: APIClient, labels: Mapping[str, str]) -> None:
    """Make a new lease for the owner in `labels`, and remove its old ones."""
    owner = labels[OWNER]
    old = api.volumes(filters={"label": [f"{OWNER}={owner}", LEASE]})["Volumes"] or ()
    api.create_volume(f"hud-lease-{owner}-{secrets.token_hex(4)}", labels={**labels, LEASE: ""})
    remove(api, (DockerResource("volume", volume["Name"], {}) for volume in old))
