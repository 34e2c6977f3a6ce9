"""The distributions, installed as users install them, outside the checkout."""

import json
import os
import re
import shlex
import shutil
import sys
import zipfile

import pytest

from tests.support.programs import ROOT, run, server_process, succeed, uv

# One worker builds the wheels for all of these.
pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("packaging")]

PACKAGES = ["hud_transport", "hud_env", "hud_client", "hud_eval"]


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    succeed(uv(), "build", "--all-packages", "--wheel", "--out-dir", folder, cwd=ROOT)
    return {name: next(folder.glob(f"{name}-*.whl")) for name in PACKAGES}


@pytest.fixture
def install(tmp_path):
    """Make a virtual environment with these requirements, and give its `bin`."""
    shutil.copytree(ROOT / "examples/vault", tmp_path, dirs_exist_ok=True)

    def install(*requirements, name="venv", options=()):
        venv = tmp_path / name
        succeed(uv(), "venv", "--python", sys.executable, venv, cwd=tmp_path)
        # Sharing the build folder saves compiling the dependencies again.
        cargo = {"CARGO_TARGET_DIR": os.environ.get("CARGO_TARGET_DIR", str(ROOT / "target/from-git"))}
        succeed(uv(), "pip", "install", "--python", venv, *options, *requirements, cwd=tmp_path, env=cargo)
        return venv / "bin"

    return install


def example_reward(bin, folder):
    return json.loads(succeed(bin / "hud", "eval", "env.py", "agent.py:Bisect", "--json", cwd=folder))[
        "reward"
    ]


def test_each_wheel_has_its_licence_its_types_and_files_of_its_own(wheels):
    files = []
    for name, path in wheels.items():
        with zipfile.ZipFile(path) as wheel:
            names = wheel.namelist()
            metadata = wheel.read(next(it for it in names if it.endswith("/METADATA"))).decode()
        assert "License-Expression: MIT" in metadata and any(it.endswith("/LICENSE") for it in names)
        assert any(it.endswith("/py.typed") for it in names)
        assert name == "hud_transport" or "Provides-Extra: all" in metadata
        # A hint to install an extra would drop any other condition.
        assert not re.search(r"(?m)^Requires-Dist: .*;(?! extra == '\w+'$)", metadata)
        files += [it for it in names if not it.endswith("/")]
    assert len(files) == len(set(files)) and "cp311-abi3" in wheels["hud_transport"].name


def test_the_example_runs_from_wheels_with_plain_pip(wheels, install, tmp_path):
    bin = install("pip")
    succeed(bin / "pip", "install", *wheels.values())
    assert example_reward(bin, tmp_path) == 1


def test_the_example_runs_on_the_lowest_versions_that_we_allow(wheels, install, tmp_path):
    lowest = ["anyio==4.10.0", "click==8.2.0", "pydantic==2.12.0", "rich==13.9.0"]
    assert example_reward(install(*wheels.values(), *lowest), tmp_path) == 1


@pytest.mark.slow
def test_the_source_distributions_build_the_same_files_and_run_a_preset(wheels, install, tmp_path):
    succeed(uv(), "build", "--all-packages", "--sdist", "--out-dir", tmp_path / "dist", cwd=ROOT)
    bin = install(*(tmp_path / "dist").glob("*.tar.gz"))
    (packages,) = bin.parent.glob("lib/python*/site-packages")
    for path in wheels.values():
        with zipfile.ZipFile(path) as wheel:
            assert [it for it in wheel.namelist() if not (packages / it).exists()] == []
    succeed(bin / "hud", "init", "calls", "--preset", "conversation", cwd=tmp_path)
    assert "reward 1.000" in succeed(bin / "hud", "eval", "env.py", "agent.py:host", cwd=tmp_path / "calls")


def test_the_example_runs_from_a_git_url(install, tmp_path):
    repository = tmp_path / "repository"
    for name in succeed(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, repository / name)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "snapshot"]):
        succeed("git", *command, cwd=repository)
    assert example_reward(install(f"git+file://{repository}#subdirectory=packages/hud-eval"), tmp_path) == 1


@pytest.mark.parametrize("installer", ["pip", "uv", "uv tool", "uv, since removed"])
def test_the_command_in_a_hint_installs_the_extra(wheels, install, tmp_path, installer):
    transport, env = wheels["hud_transport"], wheels["hud_env"]
    if installer == "pip":
        bin = install("pip", name="a venv")
        succeed(bin / "python", "-m", "pip", "install", "--no-compile", transport, env)
    elif installer == "uv tool":
        folders = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
        options = "--python", sys.executable, "--with", transport
        succeed(uv(), "tool", "install", *options, env, env=folders, cwd=tmp_path)
        bin = tmp_path / "tools/hud-env/bin"
    else:
        bin = install(transport, env, name="a venv")
    # The virtual environment is not activated.
    (programs := tmp_path / "programs").mkdir()
    if installer != "uv, since removed":
        (programs / "uv").symlink_to(shutil.which(uv()))
    shell = {"cwd": tmp_path, "env": {"PATH": str(programs), "UV": "", "VIRTUAL_ENV": ""}}
    use = bin / "python", "-c", "import hud; hud.Environment().workspace()"

    command = run(*use, **shell).stderr.rpartition("needs asyncssh; install it with: ")[2].strip()
    assert command.endswith(" 'asyncssh>=2.21'") and "hud-env[" not in command
    assert command.startswith(str(programs / "uv")) == (installer in ("uv", "uv tool"))
    abilities = json.loads(succeed(bin / "hud", "doctor", "--json", **shell))["abilities"]
    assert abilities["extra workspace"]["fix"] == command and "docker" not in abilities
    assert "'websockets>=" in abilities["browser"]["fix"]

    succeed("/bin/sh", "-c", command, cwd=tmp_path)
    succeed(*use, **shell)


def test_no_hint_names_a_distribution_of_ours(wheels, install, tmp_path):
    variables = {"DOCKER_HOST": f"unix://{tmp_path}/absent"}
    report = json.loads(succeed(install(*wheels.values()) / "hud", "doctor", "--json", env=variables))
    words = {
        name: shlex.split(it["fix"] or "") for name, it in report["abilities"].items() if "extra" in name
    }
    assert not [it for command in words.values() for it in command if it.startswith("hud")]
    # This extra of hud-eval's takes two of hud-client's.
    assert {"av", "pillow", "websockets"} <= {it.partition(">")[0] for it in words["extra video"]}


async def test_each_half_works_alone_and_the_env_half_is_small(wheels, install, tmp_path):
    env_bin = install(wheels["hud_transport"], wheels["hud_env"], name="env", options=["--compile-bytecode"])
    (packages,) = env_bin.parent.glob("lib/python*/site-packages")
    assert len(list(packages.glob("*.dist-info"))) <= 12
    assert sum(file.stat().st_size for file in packages.rglob("*") if file.is_file()) <= 25_000_000
    assert (
        succeed(
            env_bin / "python", "-c", "from hud import *; import env; print(env.tasks[0].args)", cwd=tmp_path
        )
        == "{'digits': 2}\n"
    )

    client_bin = install(wheels["hud_transport"], wheels["hud_client"], name="client")
    script = """
import asyncio, sys
from agent import Bisect
from hud import Run, Runtime, connect

async def main():
    async with connect(Runtime(sys.argv[1])) as client, Run(client, "crack", {"digits": 3}) as run:
        await Bisect()(run)
    print(run.reward)

asyncio.run(main())
"""
    async with server_process(tmp_path / "env.py", python=env_bin / "python") as server:
        assert succeed(client_bin / "python", "-c", script, server.url, cwd=tmp_path) == "1.0\n"

    without_extra = """
import asyncio, sys
from hud import Run, Runtime, connect

async def main():
    async with connect(Runtime(sys.argv[1])) as client, Run(client, "task") as run:
        try:
            await client.open("rfb")
        except ImportError:
            pass
    print(run.reward, run.error.message)

asyncio.run(main())
"""
    (tmp_path / "screen.py").write_text(
        "from hud.environment import *\nenv = Environment(capabilities=[Capability.rfb(url='127.0.0.1:9')])\n"
        "@env.template()\nasync def task():\n    yield ''\n    yield 0"
    )
    async with server_process(tmp_path / "screen.py", python=env_bin / "python") as server:
        verdict = succeed(client_bin / "python", "-c", without_extra, server.url)
    assert verdict.startswith("None ") and "pip install" in verdict and "'pillow>=" in verdict

    for command, missing in [
        ([env_bin / "python", "-c", "from hud import Taskset"], "hud-eval"),
        ([env_bin / "python", "-c", "from hud.types import Trace"], "hud-client"),
        ([env_bin / "python", "-c", "import asyncio, env; asyncio.run(env.tasks[0].run(None))"], "hud-eval"),
        ([env_bin / "hud", "eval"], "hud-eval"),
        ([client_bin / "python", "-c", "from hud import Environment"], "hud-env"),
    ]:
        assert f"needs the {missing} package" in run(*command, cwd=tmp_path).stderr
