"""Adding the SDK to a build, and compiling its transport first where this host's would not load."""

import asyncio
import os
import subprocess
import tempfile
import tomllib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hud._async.tasks import uninterrupted
from hud.eval.containers.errors import BuildFailedError, EngineError
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.sdk import NoWheelError, sdk_files, wants_sdk
from hud.eval.containers.images.wheels import origin
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.engine.fetching import fetch_file
from hud.protocol.errors import Failure

# Builds an image, and gives its id.
Builder = Callable[[Build], Awaitable[str]]

_RUST_IMAGE = "rust:1-slim-bookworm"
# The stable ABI needs no Python to compile against. On musl, Rust makes no shared library unless told to.
_DOCKERFILE = """\
FROM {image}
WORKDIR /source
COPY . .
ENV PYO3_NO_PYTHON=1 PYO3_BUILD_EXTENSION_MODULE=1 RUSTFLAGS=-Ctarget-feature=-crt-static
RUN cargo build --release --locked --package hud-transport --features python \\
    && mv target/release/libhud_transport.so /extension.so && rm -r target
"""


async def with_sdk(engine: Engine, build: Build, builder: Builder) -> Build:
    """Return `build` with `.hud-sdk` in its context, if its Dockerfile asks for that."""
    try:
        if not wants_sdk(build.dockerfile_text()):
            return build
        return replace(build, files={**await sdk_for(engine, build.platform, builder), **build.files})
    except (NoWheelError, OSError) as error:
        raise BuildFailedError(Failure("BuildFailed", str(error))) from None


async def sdk_for(engine: Engine, platform: str | None, builder: Builder) -> dict[str, bytes]:
    """Return the files of `.hud-sdk` for a `platform` such as `linux/arm64`, by default the engine's."""
    if platform:
        architecture = platform.removeprefix("linux/").partition("/")[0]
    else:
        architecture = (await engine.call(engine.api.version))["Arch"]
    if not (rust := os.environ.get("HUD_RUST_IMAGE")):
        with suppress(NoWheelError):
            return await asyncio.to_thread(sdk_files, architecture)
    if (source := await asyncio.to_thread(_rust_source)) is None:
        raise NoWheelError(
            f"the image needs hud-transport for Linux on {architecture}, and this host's came as a wheel, "
            "with no source to compile; set HUD_WHEELS to a folder that holds the Linux wheel of this version"
        )
    text = _DOCKERFILE.format(image=rust or _RUST_IMAGE)
    tag = f"hud-build/transport:{architecture}"
    image = await builder(Build(None, text=text, files=source, platform=platform, tag=tag))
    return await asyncio.to_thread(sdk_files, architecture, await _extension_in(engine, image))


async def _extension_in(engine: Engine, image: str) -> bytes:
    name = engine.new_name()
    try:
        await engine.create(engine.api.create_container, image, "true", name=name, labels=engine.labels)
        return await fetch_file(engine, name, "/extension.so")
    finally:
        with suppress(EngineError):  # The batch's end tries again.
            await uninterrupted(engine.call(engine.api.remove_container, name, v=True))


def _rust_source() -> dict[str, bytes] | None:
    """The checkout or the commit that this host's hud-transport was installed from."""
    came_from = origin(distribution("hud-transport"))
    if "dir_info" in came_from:
        return _workspace_files(Path(unquote(urlsplit(came_from["url"]).path)).parents[1])
    if came_from.get("vcs_info", {}).get("vcs") != "git":
        return None
    with tempfile.TemporaryDirectory() as folder:
        for arguments in (
            ["clone", "--quiet", "--no-checkout", "--", came_from["url"], "."],
            ["checkout", "--quiet", came_from["vcs_info"]["commit_id"], "--"],
        ):
            git = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
            if git.returncode:
                raise NoWheelError(f"hud-transport's source could not be fetched: {git.stderr.strip()}")
        return _workspace_files(Path(folder))


def _workspace_files(root: Path) -> dict[str, bytes]:
    """Collect only what Cargo reads, so that a change to the Python doesn't compile anything again."""
    paths = [root / "Cargo.toml", root / "Cargo.lock"]
    for member in tomllib.loads(paths[0].read_text())["workspace"]["members"]:
        paths += [root / member / "Cargo.toml", *(root / member).glob("build.rs")]
        paths += (root / member / "src").rglob("*.rs")
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}
