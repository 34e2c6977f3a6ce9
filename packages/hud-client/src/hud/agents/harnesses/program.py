"""Finding a harness's program on the host."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from hud._installing import install_command
from hud.agents.types import ProgramConfig
from hud.protocol.errors import UnusableAgentError


def find_program(config: ProgramConfig, name: str, package: str, inside: str, install: str) -> Path:
    """Give the Linux program that the config names, or else the one `inside` its package, or on the PATH."""
    spec = None if config.program else find_spec(package)
    found = str(Path(spec.origin).parent / inside) if spec and spec.origin else config.program or name
    if not (path := shutil.which(Path(found).expanduser())):
        lack = f"there is no program {found}" if config.program else f"{name} is not installed"
        raise UnusableAgentError(
            f"{lack}; run `{install_command(install)}`, or give program=, or installed=true"
        )
    with Path(path).open("rb") as file:
        if file.read(4) != b"\x7fELF":
            raise UnusableAgentError(
                f"{path} is a script or another system's program, so a sandbox can't run it; give program= "
                f"the one in Linux's wheel of {install}, or installed=true if the sandbox has it"
            )
    return Path(path).resolve()
