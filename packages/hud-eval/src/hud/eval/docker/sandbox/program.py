"""The guest's executable, for an engine whose machine may be unlike this one."""

import io
import os
import tarfile
from pathlib import Path

from hud.eval.containers.errors import EngineError
from hud.eval.docker.engine.engine import Engine
from hud.transport._native import guest_program

PROGRAM = "/.hud-guest"
PLAN = "/.hud-plan"

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


async def program_for(engine: Engine) -> bytes:
    """Give the guest for the engine's own processor, which runs beside an emulated image too."""

    async def find() -> bytes:
        name = (await engine.call(engine.api.version))["Arch"]
        return _program(_ARCHITECTURES.get(name, name))

    return await engine.once(program_for, find)


def archive_of(program: bytes, plan: bytes) -> bytes:
    """Pack the guest and its plan, to be copied to a container's root."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, content, mode in [(PROGRAM, program, 0o755), (PLAN, plan, 0o600)]:
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size, entry.mode = len(content), mode
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def _program(architecture: str) -> bytes:
    name, folder = f"hud-guest-{architecture}", os.environ.get("HUD_GUEST_DIR")
    if folder and (given := Path(folder, name)).is_file():
        return given.read_bytes()
    if program := guest_program(architecture):
        return program
    raise EngineError(
        f"this build of hud-transport can't attach to containers on {architecture}. Run `rustup target add "
        f"{architecture}-unknown-linux-musl` and install it again, or set HUD_GUEST_DIR to a folder "
        f"with {name}"
    )
