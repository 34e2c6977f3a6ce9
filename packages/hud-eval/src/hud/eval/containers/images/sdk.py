"""The folder `.hud-sdk`, through which a build gets the same hud-env as this host has."""

import os
import re
import shutil
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hud.eval.containers.images import wheels

FOLDER = ".hud-sdk"

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_EXTRA = re.compile(r"""extra == ['"]([\w-]+)['"]""")


class NoWheelError(RuntimeError):
    """This host has no build of hud-transport that the image could load."""


def wants_sdk(dockerfile: str) -> bool:
    return any(FOLDER in line and not line.lstrip().startswith("#") for line in dockerfile.splitlines())


def sdk_files(architecture: str, extension: bytes | None = None) -> dict[str, bytes]:
    """What to add to a build's context, by path. `architecture` is the engine's, such as `amd64`.

    `extension` is a build of hud-transport's library to use in place of this host's.
    """
    machine = _MACHINES.get(architecture, architecture)
    transports = _transport_wheels(extension)
    if not any(machine in name for name in transports):
        raise NoWheelError(
            f"the image is for Linux on {machine}, and this host has no build of hud-transport for that; "
            "set HUD_WHEELS to a folder that holds its Linux wheel"
        )
    name, data = wheels.pack(wheels.contents(distribution("hud-env")), "py3-none-any")
    files = {
        **{f"dependencies/{extra}.txt": text.encode() for extra, text in _dependencies().items()},
        **{f"wheels/{name}": data for name, data in {**transports, name: data}.items()},
        "install.py": Path(__file__).with_name("sdk_installer.py").read_bytes(),
        ".gitignore": b"*\n",
    }
    return {f"{FOLDER}/{name}": data for name, data in sorted(files.items())}


def write_sdk(context: Path, files: dict[str, bytes]) -> None:
    """For a build that some other program runs."""
    if (context / FOLDER).exists():
        shutil.rmtree(context / FOLDER)
    for name, data in files.items():
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (context / name).write_bytes(data)


def _transport_wheels(extension: bytes | None) -> dict[str, bytes]:
    """Collect every Linux wheel of hud-transport at hand. In the image, pip picks the one that fits."""
    transport = distribution("hud-transport")
    folders = []
    source = urlsplit(wheels.origin(transport).get("url", ""))
    if source.scheme == "file" and source.path.endswith(".whl"):
        folders.append(Path(unquote(source.path)).parent)
    if named := os.environ.get("HUD_WHEELS"):
        if not Path(named).is_dir():
            raise NotADirectoryError(f"HUD_WHEELS is {named}, which is not a folder")
        folders.append(Path(named))
    files = wheels.contents(transport)
    files[wheels.EXTENSION] = extension or files[wheels.EXTENSION]
    found = {
        path.name: path.read_bytes()
        for folder in folders
        for path in folder.glob(f"hud_transport-{transport.version}-*linux*.whl")
    }
    if platform := wheels.linux_platform(files[wheels.EXTENSION]):
        name, data = wheels.pack(files, f"cp311-abi3-{platform}")
        found[name] = data
    return found


def _dependencies() -> dict[str, str]:
    """List the third-party requirements of `base` and each extra, which don't change with our source."""
    env = distribution("hud-env")
    lines = {extra: set[str]() for extra in ["base", *env.metadata.get_all("Provides-Extra", [])]}
    for requirement in [*(distribution("hud-transport").requires or ()), *(env.requires or ())]:
        if not requirement.startswith("hud-"):
            extra = _EXTRA.search(requirement)
            for name in [extra[1]] if extra else lines:
                # A file of requirements has no extras, so that part of a marker is made always true.
                line = _EXTRA.sub("python_version >= '3'", requirement)
                lines[name].add(line.removesuffix("python_version >= '3'").rstrip("; "))
    return {extra: "".join(f"{line}\n" for line in sorted(names)) for extra, names in lines.items()}
