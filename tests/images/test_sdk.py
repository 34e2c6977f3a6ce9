"""Getting this host's hud-env into an image, however the host got it."""

import io
import json
import platform
import shutil
import sys
import sysconfig
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest

from hud import DockerRuntime, Task
from hud.eval import rollout
from hud.eval.containers.images import wheels
from hud.eval.containers.images.sdk import sdk_files, wants_sdk
from hud.transport._native import guest_program
from tests.support.engine import base_image
from tests.support.images import apt, cached_image, sdk_image
from tests.support.programs import ROOT, hud, run, succeed, unavailable, uv

pytestmark = [pytest.mark.timeout(1800), pytest.mark.xdist_group("sdk-in-images")]

ELSEWHERE = "linux/s390x"


@pytest.fixture(autouse=True)
def _on_linux():
    if sys.platform != "linux":
        unavailable("these compare with the host's own Linux build")


@pytest.fixture(scope="module")
def host_from_wheels(tmp_path_factory):
    """The Python of a host whose hud-env and hud-transport came as wheels, and the folder they were in."""
    folder = tmp_path_factory.mktemp("host")
    (dist := folder / "dist").mkdir()
    for name, data in sdk_files(platform.machine()).items():
        if name.endswith(".whl"):
            (dist / Path(name).name).write_bytes(data)
    succeed(uv(), "venv", "--no-project", "--python", sys.executable, folder / "venv")
    succeed(uv(), "pip", "install", "--no-config", "--no-deps", "-p", folder / "venv", *dist.iterdir())
    for file in dist.iterdir():
        file.unlink()
    (packages,) = folder.glob("venv/lib/*/site-packages")
    others = [sysconfig.get_path("purelib"), *(ROOT / f"packages/hud-{it}/src" for it in ("client", "eval"))]
    (packages / "others.pth").write_text("\n".join(map(str, others)))
    return folder / "venv/bin/python", dist


def sdk_only(python, folder, *arguments, **options):
    base_image()
    return run(python, "-m", "hud.cli", "build", folder, "--sdk-only", *arguments, **options)


def written(folder):
    files = (path for path in (folder / ".hud-sdk").rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_the_wheels_hold_the_checkout_and_the_lists_name_none_of_ours():
    files = sdk_files(platform.machine())
    [env] = [zipfile.ZipFile(io.BytesIO(data)) for name, data in files.items() if "/hud_env-" in name]
    source = ROOT / "packages/hud-env/src"
    assert {name for name in env.namelist() if name.endswith(".py")} == {
        str(path.relative_to(source)) for path in source.rglob("*.py")
    }
    lists = {Path(name).stem: data.decode() for name, data in files.items() if name.endswith(".txt")}
    assert "asyncssh" in lists["workspace"] and "asyncssh" not in lists["base"] and "click" in lists["base"]
    assert not any("hud" in text or ";" in text for text in lists.values())


def test_a_host_whose_wheel_files_are_gone_gives_the_same_sdk(host_from_wheels, tmp_path):
    (tmp_path / ".hud-sdk/wheels").mkdir(parents=True)
    (tmp_path / ".hud-sdk/wheels/hud_env-0.0.1-py3-none-any.whl").touch()
    result = sdk_only(host_from_wheels[0], tmp_path)
    assert result.returncode == 0, result.stderr
    assert written(tmp_path) == sdk_files(platform.machine())


@pytest.mark.parametrize("where", ["beside", "HUD_WHEELS"])
def test_another_platform_needs_its_wheel_when_there_is_no_source(host_from_wheels, tmp_path, where):
    python, dist = host_from_wheels
    result = sdk_only(python, tmp_path, "--platform", ELSEWHERE)
    assert result.returncode == 1 and "s390x" in result.stderr and "HUD_WHEELS" in result.stderr

    name = f"hud_transport-{distribution('hud-transport').version}-cp311-abi3-manylinux2014_s390x.whl"
    wheel = (dist if where == "beside" else tmp_path) / name
    wheel.write_bytes(b"theirs")
    variables = {"HUD_WHEELS": str(tmp_path)} if where == "HUD_WHEELS" else {}
    sdk_only(python, tmp_path, "--platform", ELSEWHERE, env=variables)
    wheel.unlink()
    assert written(tmp_path)[f".hud-sdk/wheels/{name}"] == b"theirs"


def test_a_wheel_claims_only_the_platform_that_its_library_needs():
    def elf(machine, rest):
        return b"\x7fELF\2\1".ljust(18, b"\0") + machine.to_bytes(2, "little") + rest

    assert wheels.linux_platform(elf(62, b"\0GLIBC_2.4\0GLIBC_2.39\0")) == "manylinux_2_39_x86_64"
    assert wheels.linux_platform(elf(183, b"\0libc.so\0")) == "musllinux_1_2_aarch64"
    assert wheels.linux_platform(b"\xcf\xfa\xed\xfe".ljust(64, b"\0")) is None


def test_a_comment_asks_for_nothing():
    assert wants_sdk("COPY .hud-sdk /opt/hud-sdk") and not wants_sdk("FROM x\n  # see .hud-sdk")


def test_an_image_that_cannot_load_the_wheel_is_told_what_to_do(tmp_path):
    sdk_only(sys.executable, tmp_path)
    [wheel] = tmp_path.glob(".hud-sdk/wheels/hud_transport-*")
    wheel.rename(wheel.with_name(wheel.name.replace("manylinux_2_", "manylinux_2_9")))
    mount = f"{tmp_path}/.hud-sdk:/sdk:ro"
    result = run("docker", "run", "--rm", "--volume", mount, base_image(), "python", "/sdk/install.py")
    assert result.returncode == 1 and "glibc" in result.stderr and "HUD_RUST_IMAGE" in result.stderr


@pytest.mark.slow
async def test_a_new_project_builds_by_provider_and_by_docker_with_no_compiler(new_tag, tmp_path):
    async def solve(run):
        run.trace.content = "2"

    sdk_image()  # It shares the slow layers.
    hud("init", "letters", cwd=tmp_path)
    folder, tag = tmp_path / "letters", new_tag()
    (folder / ".env").write_text("KEY=secret")
    task = Task(env="letters", id="count", args={"word": "berry"})
    assert (await rollout(task, solve, runtime=DockerRuntime(folder))).reward == 1

    sdk_only(sys.executable, folder)
    succeed("docker", "build", "--build-arg", f"BASE={base_image()}", "--tag", tag, folder)
    script = "hud version; ! command -v cc gcc cargo rustc && ! test -e .env && ! test -e agent.py"
    assert "hud-env" in succeed("docker", "run", "--rm", tag, "bash", "-c", script)


@pytest.mark.slow
def test_the_transport_is_compiled_from_the_commit_that_the_host_has(host_from_wheels, tmp_path):
    # Debian's Rust is too old for the guest, so the image brings this host's.
    steps = apt("cargo-web", "gcc", "libc6-dev") + "COPY guest /guest\nENV HUD_GUEST_DIR=/guest"
    guest = {f"guest/hud-guest-{platform.machine()}": guest_program(platform.machine())}
    rust = cached_image("rust", base_image(), steps, guest)
    repository = tmp_path / "repository"
    for name in ("crates/hud-transport/src", "crates/hud-guest/src", "benchmarks/load/src"):
        shutil.copytree(ROOT / name, repository / name)
        shutil.copy(ROOT / name / "../Cargo.toml", (repository / name).parent)
    for name in ("Cargo.toml", "Cargo.lock", "crates/hud-transport/build.rs"):
        shutil.copy(ROOT / name, repository / name)
    # Debian's Rust is older than we promise to need, and optimising would take minutes.
    for name, old, new in [
        ("crates/hud-transport/Cargo.toml", "rust-version", "# rust-version"),
        ("crates/hud-guest/Cargo.toml", "rust-version", "# rust-version"),
        ("Cargo.toml", 'lto = "thin"', "opt-level = 0"),
    ]:
        (repository / name).write_text((repository / name).read_text().replace(old, new))
    git = "git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], ["commit", "-m", "installed"], ["tag", "installed"]):
        succeed(*git, *command)
    succeed(*git, "rm", "Cargo.toml")
    succeed(*git, "commit", "-m", "later")

    python = host_from_wheels[0]
    [note] = python.parents[1].glob("lib/*/site-packages/hud_transport-*/direct_url.json")
    commit, before = succeed(*git, "rev-parse", "installed").strip(), note.read_text()
    note.write_text(json.dumps({"url": repository.as_uri(), "vcs_info": {"vcs": "git", "commit_id": commit}}))
    result = sdk_only(python, tmp_path, env={"HUD_RUST_IMAGE": rust})
    note.write_text(before)
    assert result.returncode == 0, result.stderr

    [wheel] = tmp_path.glob(".hud-sdk/wheels/hud_transport-*")
    with zipfile.ZipFile(wheel) as archive:
        assert (
            archive.read(wheels.EXTENSION) != wheels.contents(distribution("hud-transport"))[wheels.EXTENSION]
        )
    mount = f"{tmp_path}/.hud-sdk:/sdk:ro"
    succeed("docker", "run", "--rm", "--volume", mount, sdk_image(), "python", "/sdk/install.py")
