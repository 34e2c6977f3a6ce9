"""Building with BuildKit, through the `docker buildx` command."""

import asyncio
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from hud._async.tasks import in_thread
from hud._process import supervised, temp_dir
from hud.eval.containers.errors import EngineError
from hud.eval.containers.images.context import DOCKERFILE_IN_ARCHIVE, Build, pack
from hud.eval.docker.engine.engine import Engine

_POLL_SECONDS = 0.05
_STEP = re.compile(r"#\d+ \[(?:\S+ +)?(\d+/\d+)\] (.*)")
_CHATTER = re.compile(r"#\d+ (DONE|CACHED|\.\.\.|\[internal\]|transferring|building with)")
_PREFIX = re.compile(r"^#\d+ (\d+\.\d+ )?")


def find_buildx() -> list[str] | None:
    """Return the command that runs buildx, if it is installed."""
    if program := shutil.which("docker-buildx"):
        return [program]
    if docker := shutil.which("docker"):
        version = subprocess.run([docker, "buildx", "version"], stdin=subprocess.DEVNULL, capture_output=True)
        if b"buildx" in version.stdout:  # Podman answers to the same command, with its own builder.
            return [docker, "buildx"]
    return None


async def build_with_buildx(
    buildx: list[str],
    engine: Engine,
    build: Build,
    tag_for: Callable[[str], str],
    show: Callable[[str], None],
) -> str:
    """Build an image without its labels, and return its tag.

    Args:
        buildx: What `find_buildx` gave.
        engine: The engine that builds it and keeps it.
        build: What to build.
        tag_for: Gives the tag for the digest of the context.
        show: Is given each line of output. A step's is in the classic builder's form.

    Raises:
        EngineError: The build failed.
    """
    async with temp_dir("hud-build-") as folder:
        # The name is new each time. Under a known one, BuildKit would miss an edit that keeps a file's size.
        context, dockerfile, log = folder / folder.name, folder / "Dockerfile", folder / "log"
        tag = tag_for(await in_thread(lambda: _lay_out(build, context, dockerfile)))
        options = {"file": dockerfile, "tag": tag, "target": build.target, "platform": build.platform}
        command = [
            *buildx,
            *("build", "--builder=default", "--load", "--progress=plain"),
            *(f"--{name}={value}" for name, value in {**options, "network": build.network}.items() if value),
            *(f"--build-arg={name}={value}" for name, value in build.all_args().items()),
            *(["--no-cache"] if build.no_cache else []),
            str(context),
        ]
        with log.open("w") as output, log.open(errors="replace") as written:
            running = supervised("buildx", command, env=_variables(engine), stdout=output, stderr=output)
            async with running as program:
                code, unfinished, error = None, "", "buildx failed"
                while code is None:
                    await asyncio.sleep(_POLL_SECONDS)
                    code = program.poll()
                    *lines, unfinished = (unfinished + written.read()).split("\n")
                    for line in lines:
                        error = line.removeprefix("ERROR: ") if line.startswith("ERROR: ") else error
                        if step := _STEP.match(line):
                            show(f"Step {step[1]} : {step[2]}")
                        elif not _CHATTER.match(line):
                            show(_PREFIX.sub("", line))
        if code:
            raise EngineError(error)
    return tag


def _lay_out(build: Build, context: Path, dockerfile: Path) -> str:
    """Write the context that the classic builder would be sent, and return its digest."""
    with tempfile.TemporaryFile() as file:
        digest = pack(build, file)
        with tarfile.open(fileobj=file) as archive:
            archive.extraction_filter = lambda member, _: member  # It is ours, and modes and links must stay.
            archive.extractall(context)
    (context / ".dockerignore").unlink()
    (context / DOCKERFILE_IN_ARCHIVE).rename(dockerfile)
    return digest


def _variables(engine: Engine) -> dict[str, str]:
    """Point buildx at the engine, by the way that has been opened to it."""
    variables = {name: value for name, value in os.environ.items() if name != "DOCKER_CONTEXT"}
    variables["DOCKER_HOST"] = f"unix://{engine.ssh.socket}" if engine.ssh else engine.endpoint.host
    if (tls := engine.endpoint.tls) and tls.cert:
        variables["DOCKER_CERT_PATH"] = str(Path(tls.cert[0]).parent)
        variables["DOCKER_TLS_VERIFY" if tls.verify else "DOCKER_TLS"] = "1"
    # An attestation has a time in it, so the same build would give another image each time.
    return variables | {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
