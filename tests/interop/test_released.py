"""Release 0.1.0, installed from this repository's history, on either side of today's code."""

import json
import os
from pathlib import Path

import pytest

from tests.support.engine import base_image
from tests.support.programs import HUD, ROOT, peer_python, run, server_process, succeed, unavailable

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800), pytest.mark.xdist_group("interop-released")]

HERE = Path(__file__).parent
COMMIT = "68b51056c310fb3a8425273d24b422b53ebbd990"


@pytest.fixture(scope="module")
def released():
    """The Python of a virtual environment that holds the release."""
    if run("git", "cat-file", "-e", COMMIT, cwd=ROOT).returncode:
        unavailable(f"this clone lacks release 0.1.0, commit {COMMIT[:7]}: git fetch --unshallow")
    with pytest.MonkeyPatch.context() as patch:
        # Sharing the build folder saves compiling the dependencies again.
        patch.setenv("CARGO_TARGET_DIR", os.environ.get("CARGO_TARGET_DIR", str(ROOT / "target/from-git")))
        python = peer_python("release-0.1.0", f"git+{ROOT.as_uri()}@{COMMIT}#subdirectory=packages/hud-eval")
    assert succeed(python, "-c", "import hud; print(hud.__version__)") == "0.1.0\n"
    return python


@pytest.fixture
def image():
    base_image()
    yield (tag := f"hud-test-released-{os.urandom(4).hex()}")
    run("docker", "image", "rm", "--no-prune", tag)


async def test_its_client_drives_our_server(released):
    async with server_process(HERE / "env.py") as process:
        seen = json.loads(succeed(released, HERE / "drive.py", process.url))
    assert seen == {
        "server": ["both", "2.0"],
        "templates": {"add": ["a"], "locate": None, "broken": None},
        "tunnel": True,
        "refusal": [-32600, "no task in progress"],
        "parked": 1.0,
        "slugs": ["add-e4ad4daa", "locate", "broken"],
        "rewards": [1.0, 1.0, 0.5, 0.5],
        "errors": ["broken", "broken"],
        "blocks": ["どこ?", ["text", "image"]],
        "details": [{"k": 1}, "sign"],
    }


def test_our_host_drives_a_shell_in_an_image_that_it_built(released, image, tmp_path):
    project = tmp_path / "report"
    succeed(released.with_name("hud"), "init", project, "--preset", "container")
    succeed(released.with_name("hud"), "build", "--tag", image, cwd=project)
    (project / "env.py").unlink()

    [template] = json.loads(succeed(*HUD, "task", "list", f"docker://{image}", "--json"))
    assert template["id"] == "commonest"
    assert [task["args"]["field"] for task in template["tasks"]] == ["path", "path", "user"]
    for agent, reward in {"agent.py:solve": 1, "null": 0}.items():
        job = json.loads(succeed(*HUD, "eval", f"docker://{image}", agent, "--json", cwd=project))
        assert [(it["reward"], it["error"]) for it in job["runs"]] == [(reward, None)] * 3
