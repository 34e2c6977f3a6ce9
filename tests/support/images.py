"""Images that hold an SDK, ours or the original. Each is built once, and found again by its content."""

import fcntl
import functools
import hashlib
import tarfile
import tempfile
import textwrap
from pathlib import Path

from hud.eval.containers.images.context import add_files
from hud.eval.containers.images.sdk import sdk_files, wants_sdk
from tests.support.engine import base_image
from tests.support.programs import NO_TELEMETRY, ORIGINAL, run, succeed

SERVE = 'CMD ["hud", "serve", "env.py", "--host", "0.0.0.0", "--port", "8765"]'
_DEPENDENCIES = """
COPY .hud-sdk/dependencies /opt/hud-sdk/dependencies
RUN pip install --no-cache-dir -r /opt/hud-sdk/dependencies/all.txt
"""
_SDK = """
COPY .hud-sdk /opt/hud-sdk
RUN python /opt/hud-sdk/install.py
"""


def apt(*packages):
    return (
        f"RUN apt-get update && apt-get install -y --no-install-recommends {' '.join(packages)}"
        " && rm -rf /var/lib/apt/lists/*\n"
    )


@functools.cache
def sdk_image(*packages):
    """The checkout's hud-env with every extra, bubblewrap, and these Debian packages."""
    slow = apt("bubblewrap") + _DEPENDENCIES + (apt(*packages) if packages else "")
    return cached_image("sdk", base_image(), slow + _SDK)


@functools.cache
def original_image():
    variables = " ".join(f"{name}={value}" for name, value in NO_TELEMETRY.items())
    steps = f"ENV {variables}\nRUN pip install --no-cache-dir {' '.join(ORIGINAL)}"
    return cached_image("original", base_image(), steps)


def env_image(source, *, base=None, files=None, steps=SERVE):
    """An image that serves `source`, a path or text, as /app/env.py. `files` go beside it."""
    text = source.read_text() if isinstance(source, Path) else textwrap.dedent(source)
    files = {f"app/{name}": data for name, data in {"env.py": text, **(files or {})}.items()}
    # Each step takes the engine seconds, so those that are the same for all come first.
    steps = f"{SERVE}\nCOPY app /app" if steps == SERVE else f"COPY app /app\n{steps}"
    return cached_image("env", base or sdk_image(), f"WORKDIR /app\n{steps}", files)


def cached_image(name, base, steps, files=None):
    """Build `steps` on `base`, with `files` (text or bytes, by path) as the context."""
    files = {"Dockerfile": f"FROM {base}\n{textwrap.dedent(steps)}\n", **(files or {})}
    if wants_sdk(steps):
        files |= sdk_files(succeed("docker", "version", "--format", "{{.Server.Arch}}").strip())
    files = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
    tag = f"hud-test-{name}:{hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]}"
    if _exists(tag):
        return tag
    # Builds of one kind share their slow layers, which only the first should make.
    with Path(tempfile.gettempdir(), f"hud-test-{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _exists(tag):
            _build(tag, files)
    return tag


def _exists(tag):
    return run("docker", "image", "inspect", tag).returncode == 0


def _build(tag, files):
    # Packed as our own builds are, or they would not share its layers.
    with tempfile.TemporaryFile() as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            add_files(archive, files)
        context.seek(0)
        succeed("docker", "build", "--force-rm", "--tag", tag, "-", stdin=context)
