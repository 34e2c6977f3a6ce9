"""`--runtime docker://IMAGE`."""

import json
import sys

import pytest

from tests.containers.engines import ENV, box_image, row
from tests.support.images import env_image, sdk_image
from tests.support.manual import blocks, save_samples
from tests.support.programs import hud, succeed

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("scope")]

AGENT = """
async def solve(run):
    run.trace.content = str(eval(run.prompt_text))
"""


@pytest.fixture
def evaluate(write, tmp_path):
    write("agent.py", AGENT)

    def evaluate(rows, runtime, *flags, **options):
        write("rows.jsonl", "\n".join(it.model_dump_json() for it in rows))
        return hud(
            "eval", "rows.jsonl", "agent.py:solve", "--runtime", runtime, *flags, cwd=tmp_path, **options
        )

    return evaluate


@pytest.mark.slow
def test_an_image_needs_no_env_py_and_its_job_resumes_only_on_the_same_one(evaluate, scope):
    tag = f"hud-test-moving:{scope.name}"
    scope.docker("tag", box_image(), tag)
    try:
        rows = [row("add", a=1), row("add", {"limits": {"startup_timeout_s": 0.001}}, a=2)]
        result = evaluate(rows, f"docker://{tag}", "--json")
        assert [run["reward"] for run in json.loads(result.stdout)["runs"]] == [1, None], result.stderr
        again = hud("resume", "latest", "--errors", "--json")
        assert (again.returncode, json.loads(again.stdout)["graded"]) == (1, 1)

        scope.docker("tag", env_image(f"{ENV}\n# edited"), tag)
        refused = hud("resume", "latest", "--errors")
        assert (refused.returncode, "the image was" in refused.stderr) == (2, True)
    finally:
        scope.docker("rmi", tag)


def test_rows_may_name_their_own_image(evaluate):
    result = evaluate([row("add", {"image": box_image()}, a=1)], "docker", "--json")
    assert json.loads(result.stdout)["reward"] == 1


@pytest.mark.slow
def test_what_would_fail_every_rollout_is_bad_input(evaluate, write, tmp_path):
    write("broken/Dockerfile", "ARG BASE=python:3.11-slim\nFROM ${BASE}\nRUN echo no $((1 + 1)) ways; false")
    rows, no_engine = [row("add", a=1)], {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    for result, words in [
        (evaluate(rows, "docker://any", env=no_engine), "no Docker engine is running"),
        (evaluate(rows, "docker://./broken"), "no 2 ways"),
        (evaluate(rows, "docker://./absent"), "no build context"),
        (evaluate(rows, "docker"), "names no image"),
        (evaluate(rows, "docker://any", "--env", "env.py"), "--env"),
    ]:
        assert (result.returncode, words in result.stderr, "Traceback" in result.stderr) == (
            2,
            True,
            False,
        ), result


def test_the_guides_sample_runs(tmp_path):
    (name,) = save_samples("docs/guides/containers.md", tmp_path)
    assert succeed(sys.executable, tmp_path / name, box_image()) == "1.0\n"


@pytest.mark.slow
def test_the_guides_one_step_solves_a_new_project(tmp_path):
    sdk_image()  # It shares the slow layers.
    hud("init", "--preset", "container", cwd=tmp_path)
    result = hud(*blocks("docs/guides/containers.md", "sh")[0].split()[1:], cwd=tmp_path)
    assert "reward 1.000 over 3 graded" in result.stdout
