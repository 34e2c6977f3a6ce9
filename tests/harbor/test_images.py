"""Building many tasks' images, and removing them."""

# ruff: noqa: F811

import json
import secrets

import pytest

from hud import Taskset
from hud.eval import OracleAgent
from tests.containers.engines import scope  # noqa: F401
from tests.harbor.tasks import Sample, passes_if
from tests.support.engine import base_image
from tests.support.programs import hud, run
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)


def write_task(folder, step, toml="", **options):
    files = {"environment/Dockerfile": f"FROM {base_image()}\nRUN {step}", "task.toml": toml}
    Sample(files=files | options.pop("files", {}), **options).write(folder)


def builds_of(scope, mark):
    return scope.docker("ps", "--no-trunc", "--format", "{{.Command}}").count(mark)


async def test_a_slow_build_holds_no_slot_and_ends_at_its_limit(scope, tmp_path):
    mark = secrets.token_hex(8)
    write_task(tmp_path / "a-slow", f"sleep 600 # {mark}", "[environment]\nbuild_timeout_sec = 20")
    Sample().write(tmp_path / "b-ready")
    ended = []
    await Taskset.from_file(tmp_path).run(OracleAgent(), max_concurrent=1, group=2, on_run=ended.append)
    assert [(it.slug, it.reward) for it in ended] == [("b-ready", 1)] * 2 + [("a-slow", None)] * 2
    assert "took over 20 s (build_timeout_sec)" in ended[-1].error.message
    await eventually(lambda: not builds_of(scope, mark))


@pytest.mark.slow
def test_equal_folders_share_a_build_and_only_so_many_run_at_once(scope, tmp_path):
    mark = secrets.token_hex(8)
    for name, content in {"a": 1, "b": 1, "c": 2}.items():
        step = f"date +%s%N > /built; sleep 2; date +%s%N >> /built # {mark} {content}"
        write_task(tmp_path / "tasks" / name, step, solve="cat /built; touch /tmp/done")
    options = {"cwd": tmp_path, "env": {"HUD_MAX_BUILDS": "1"}}
    runs = json.loads(hud("eval", "tasks", "oracle", "--json", **options).stdout)["runs"]
    answers = [json.loads(hud("trace", it["trace_id"], "--json", **options).stdout)["answer"] for it in runs]
    first, second = sorted(tuple(map(int, it.split())) for it in set(answers))
    assert first[1] < second[0]

    listed = json.loads(hud("clean", "--images", "latest", "--dry-run", "--json", **options).stdout)
    assert len(images := listed["removed"]["images"]) == 2
    assert hud("clean", "--images", "latest", **options).stdout == "Removed 2 images.\n"
    assert [run("docker", "image", "inspect", it).returncode for it in (*images, base_image())] == [1, 1, 0]
    assert hud("clean", "--images", "latest", **options).stdout == "Nothing to remove.\n"


@pytest.mark.slow
async def test_many_failed_builds_do_not_stop_a_task_that_is_still_building(scope, tmp_path):
    write_task(tmp_path / "broken", "exit 1")
    write_task(tmp_path / "slow", f"sleep 5 # {secrets.token_hex(8)}")
    job = await Taskset.from_file(tmp_path).run(OracleAgent(), group=6, max_concurrent=2)
    assert [it.reward for it in job.runs] == [None] * 6 + [1] * 6


@pytest.mark.slow
def test_a_job_is_resumed_once_its_build_is_mended(scope, tmp_path):
    write_task(tmp_path / "tasks/one", "true")
    write_task(tmp_path / "tasks/two", "false")
    assert hud("eval", "tasks", "oracle", "--network", "none", cwd=tmp_path).returncode == 1
    (tmp_path / "tasks/two/environment/Dockerfile").write_text(f"FROM {base_image()}")
    assert "has changed" in hud("resume", "latest", "--errors", cwd=tmp_path).stderr
    resumed = json.loads(hud("resume", "latest", "--errors", "--force", "--json", cwd=tmp_path).stdout)
    assert [it["reward"] for it in resumed["runs"]] == [1, 1]


@pytest.mark.slow
async def test_a_verifier_with_its_own_image_gets_only_the_artifacts(scope, tmp_path):
    dockerfile = f"FROM {base_image()}\nCOPY test.sh /tests/\nRUN touch /verifiers"
    test = passes_if("test -e /verifiers -a -e /tmp/done -a ! -e /agents")
    toml = 'artifacts = ["/tmp/done"]\n[verifier]\nenvironment_mode = "separate"'
    write_task(tmp_path, "touch /agents", toml, test=test, files={"tests/Dockerfile": dockerfile})
    (solved,) = (await Taskset.from_file(tmp_path).run(OracleAgent())).runs
    assert solved.reward == 1, solved.error
