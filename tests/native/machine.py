"""What the tests of native sandboxes share."""

import functools
import os
import shlex
import sys
from pathlib import Path

import psutil
import pytest

from hud import NativeRuntime, Taskset
from hud.eval.native.backend import shared_backend
from hud.eval.native.cgroups import Cgroups
from hud.eval.native.images.cache import cache_folder
from hud.eval.providers.router import RowProvider
from tests.support.engine import base_image
from tests.support.programs import HUD, ROOT, require_program, run, succeed, unavailable

USER = 61_234


def require_native():
    if sys.platform != "linux":
        unavailable("native sandboxes need Linux")
    require_program("slirp4netns", install="apt-get install slirp4netns")
    base_image()


@pytest.fixture
def native():
    """The provider, on a machine that can run it."""
    require_native()
    return NativeRuntime()


@pytest.fixture(params=["docker", "native"])
def each_backend(request, monkeypatch):
    """Have the rows that are given no provider run on Docker, and then natively."""
    if request.param == "native":
        require_native()
        monkeypatch.setattr(RowProvider, "_backend", lambda self, host: shared_backend())


@pytest.fixture
def own_cache(native, tmp_path, monkeypatch):
    """An empty cache, which the engine's root empties again."""
    monkeypatch.setenv("HUD_CACHE_DIR", str(tmp_path / "cache"))
    yield cache_folder()
    run(*HUD, "clean", "--cache")


def require_cgroups():
    if os.geteuid():
        unavailable("cgroups need root")


def task_of(sample, folder, **config):
    (row,) = Taskset.from_file(sample.write(folder))
    row.runtime_config = config or None
    return row


def printing(command):
    """An agent whose answer is what a command prints."""

    async def agent(run):
        result = await (await run.client.open("shell")).run(command)
        run.trace.content = (result.stdout + result.stderr).strip()

    return agent


def remains_of(engine):
    """The folders, cgroups and processes of the engine with this name."""
    parents = Cgroups()._parents.values()
    found = [it for parent in parents for it in parent.glob(f"hud-native-{engine}-*")]
    found += (cache_folder() / "running").glob(engine)
    return found + [it for it in psutil.process_iter(["cwd"]) if engine in (it.info["cwd"] or "")]


@functools.cache
def base_archive():
    """The base image, as `docker save` writes it."""
    path = ROOT / ".tools" / f"base-{succeed('docker', 'inspect', '-f', '{{.Id}}', base_image())[7:19]}.tar"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        succeed("docker", "save", "-o", partial, base_image())
        partial.chmod(0o644)
        partial.rename(path)
    return path


def as_ordinary_user(home, *arguments, has_ids, variables=None):
    """Run `hud` as a user that exists only in a mount namespace of its own, with a tun device of its own."""
    if os.geteuid():
        unavailable("becoming another user needs root")
    require_program("newuidmap", install="apt-get install uidmap")
    home.mkdir(exist_ok=True)
    os.chown(home, USER, USER)
    (etc := home.parent / "etc").mkdir(exist_ok=True)
    (etc / "passwd").write_text(f"root:x:0:0::/root:/bin/sh\ntester:x:{USER}:{USER}::{home}:/bin/sh\n")
    for name in ("subuid", "subgid"):
        (etc / name).write_text("tester:7000000:65536\n" if has_ids else "")
    lines = ["set -e", *(f"mount --bind {etc / it} /etc/{it}" for it in ("passwd", "subuid", "subgid"))]
    lines += ["mount -t tmpfs none /dev/net", "mknod -m 666 /dev/net/tun c 10 200"]
    # Python, the checkout and the test's folder may lie in folders that only root can enter.
    needed = [Path(sys.base_prefix), ROOT, (ROOT / ".tools").resolve(), home.parent]
    closed = {
        next((it for it in reversed(path.parents) if not it.stat().st_mode & 1), None) for path in needed
    }
    lines += [f"exec {number}< {shlex.quote(str(path))}" for number, path in enumerate(needed, 4)]
    lines += [f"mount -t tmpfs -o mode=755 none {shlex.quote(str(it))}" for it in closed if it]
    for number, path in enumerate(map(shlex.quote, map(str, needed)), 4):
        lines.append(f"mkdir -p {path}; mount --no-canonicalize --bind /proc/self/fd/{number} {path}")
    home.parent.chmod(0o755)
    user = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "env", "-i", f"HOME={home}"]
    user += map("=".join, (variables or {}).items())
    command = shlex.join([*user, "PATH=/usr/bin:/bin", *HUD, *map(str, arguments)])
    return run("unshare", "--mount", "sh", "-c", "\n".join([*lines, f"cd {home}", f"exec {command}"]))
