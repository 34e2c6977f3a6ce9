"""Checks of native sandboxes."""

import io
import json
import os
import secrets
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hud._process.folder import remove_at_end
from hud.cli.doctor.checks import Check, Finding
from hud.eval.containers.errors import EngineError
from hud.eval.containers.network import Network
from hud.eval.native.backend import open_backend
from hud.eval.native.images.cache import Cache, cache_folder
from hud.eval.native.machine import MachineLacksError, check_kernel, find_buildah, identity, network_helper
from hud.protocol.network import NONE, PUBLIC


async def _sandboxes() -> Finding:
    """Start a sandbox from an empty image."""
    try:
        check_kernel()
        async with remove_at_end(_trial_cache().folder) as folder, open_backend(folder) as backend:
            _write_empty_image(archive := folder / "image.tar")
            image = await backend.image(f"docker-archive:{archive}")
            async with backend.attached(image, network=Network([PUBLIC if _has_network() else NONE])):
                return Finding("a sandbox starts")
    except EngineError as error:
        return Finding("--runtime native can't be used", str(error))


def _trial_cache() -> Cache:
    """Make a cache to throw away, on the real one's file system, since not every one can hold an overlay."""
    real = cache_folder()
    nearest = next(it for it in (real, *real.parents) if os.path.exists(it))  # noqa: PTH110 (it never raises)
    if nearest == real and real.stat().st_uid != os.geteuid():
        Cache()  # This refuses it.
    return Cache(nearest / f".hud-doctor-{secrets.token_hex(4)}")


def _write_empty_image(path: Path) -> None:
    files = {"manifest.json": [{"Config": "config.json"}], "config.json": {"rootfs": {"diff_ids": []}}}
    with tarfile.open(path, "w") as archive:
        for name, document in files.items():
            member, content = tarfile.TarInfo(name), json.dumps(document).encode()
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _has_network() -> bool:
    try:
        return bool(network_helper())
    except MachineLacksError:
        return False


def _network() -> str:
    return network_helper()[0]


def _users() -> str:
    if lack := identity().lack:
        raise MachineLacksError(lack)
    return "a sandbox can have other users than root"


def _builds() -> str:
    program = find_buildah("a Dockerfile")
    network_helper(for_build=True)
    return program


async def _part(probe: Callable[[], str], lack: str) -> Finding:
    try:
        check_kernel()
        return Finding(probe())
    except MachineLacksError as error:
        return Finding(lack, str(error))


CHECKS: dict[str, Check] = {
    "native sandboxes": _sandboxes,
    "native network": partial(_part, _network, "a sandbox can't reach the public network"),
    "native users": partial(_part, _users, "a sandbox has only root, so apt-get, chown and su fail in it"),
    "native builds": partial(_part, _builds, "Dockerfiles can't be built"),
}
