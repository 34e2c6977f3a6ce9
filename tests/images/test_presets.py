"""`hud init`'s Dockerfile and presets, and the guide that starts from them."""

import json
import re
import zipfile

import pytest

from tests.support.images import sdk_image
from tests.support.manual import blocks, follow
from tests.support.programs import ROOT, hud, succeed, uv

PRESETS = sorted(path.name for path in (ROOT / "packages/hud-eval/src/hud/eval/presets").iterdir())
GUIDE = "docs/guides/containers.md"


def files_of_example(name):
    listed = succeed(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT / "examples" / name
    )
    return set(listed.splitlines())


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_a_copy_of_its_example(name, tmp_path):
    made = json.loads(hud("init", "mine", "--preset", name, "--json", cwd=tmp_path).stdout)
    assert set(made["files"]) == files_of_example(name) | {".gitignore"}
    for file in files_of_example(name):
        assert (tmp_path / "mine" / file).read_bytes() == (ROOT / "examples" / name / file).read_bytes()
    assert made["next"][0] == "cd mine" and any("hud " in command for command in made["next"])
    assert re.search(rf"^  {name}  +\w", hud("init", "--help").stdout, re.MULTILINE)


def test_the_wheel_holds_the_presets_and_the_seccomp_profile(tmp_path):
    succeed(uv(), "build", "--package", "hud-eval", "--out-dir", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    wanted = {f"hud/eval/presets/{name}/{file}" for name in PRESETS for file in files_of_example(name)}
    assert {name for name in names if "/presets/" in name} == wanted
    assert {
        "hud/eval/containers/moby/seccomp.json",
        "hud/eval/containers/moby/LICENSE",
    } <= names


def test_a_preset_that_meets_a_file_of_the_users_writes_nothing(write, tmp_path):
    mine = write("hidden/log.jsonl", "mine")
    result = hud("init", "--preset", "container", cwd=tmp_path)
    assert result.returncode == 2 and "already has hidden/log.jsonl" in result.stderr
    assert list(tmp_path.iterdir()) == [mine.parent]
    assert "did you mean 'container'?" in hud("init", "--preset", "containr", cwd=tmp_path).stderr


def test_a_project_can_be_given_only_its_dockerfile_which_is_the_guides(write, tmp_path):
    write("env.py", "mine")
    made = json.loads(hud("init", "--docker-only", "--json", cwd=tmp_path).stdout)
    assert made["files"] == ["Dockerfile", ".dockerignore"]
    lines = (tmp_path / "Dockerfile").read_text().splitlines()
    steps = [line for line in lines if line and not line.startswith(("#", "EXPOSE"))]
    assert steps == blocks(GUIDE, "dockerfile")[0].splitlines()
    assert "already has Dockerfile" in hud("init", "--docker-only", cwd=tmp_path).stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_guides_commands_build_the_example_and_solve_it(new_tag, tmp_path):
    sdk_image()  # It shares the slow layers.
    printed = follow(GUIDE, tmp_path, {"my-env": new_tag()})
    for words in ("shell (ssh/2, isolated)", "commonest\tfield, least_status", "3 ok", "1.000 over 3 graded"):
        assert words in printed
