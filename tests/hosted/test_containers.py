"""Docker and gyms on a worker."""

import json
import os
import shutil
import subprocess

import pytest

from hud import Job
from tests.containers.engines import box_image, row, scope  # noqa: F401
from tests.harbor.tasks import SAMPLES, Sample, passes_if
from tests.hosted.clusters import wait_for
from tests.hosted.conftest import ENV
from tests.native.machine import require_native
from tests.support.engine import base_image
from tests.support.programs import HUD, ROOT, hud

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.timeout(900)]


@pytest.mark.usefixtures("scope")
def test_a_build_context_and_a_gyms_folder_are_built_from_their_copies(cluster, write, tmp_path):
    base_image()
    shutil.copytree(ROOT / "examples/gym-files", tmp_path / "files")
    write("box/Dockerfile", f"FROM {box_image()}\nCOPY note* /notes/")
    write("box/note", "from the driver")
    write("box/note.unsent", ", and not from a copy")
    write("box/.rayignore", "*.unsent")
    served, gym = cluster.drive(
        tmp_path,
        """
        from hud import DockerRuntime
        from files.agent import Operator

        async def echo(run):
            run.trace.content = run.prompt_text

        async def main():
            limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
            row = Task(env="box", id="shell", args={"command": f"cat /notes/*; echo; {limit}"})
            docker = DockerRuntime("./box", runtime_config={"resources": {"memory_mb": 256}})
            async with HostedRuntime(docker, workers=1) as provider:
                run = (await row.run(echo, provider)).runs[0]
                show([run.reward, run.trace.content or run.error.message])
                job = await Taskset.from_file("files/tasks.py").filter("count").run(Operator(), provider)
                (run,) = job.runs
                show([run.reward, run.error, run.trace.steps[0].task_call.arguments["gym"]])
        """,
    )
    assert served == [1, f"from the driver\n{256 << 20}"]
    assert gym[:2] == [1, None]
    assert "hud-worker-" in gym[2]["image_or_build_context"]["path"]


def test_native_sandboxes_run_on_a_worker_and_their_files_are_kept(cluster, tmp_path):
    require_native()
    Sample("head -c 9000000 /dev/urandom > /tmp/large", passes_if("false")).write(tmp_path / "task")
    arguments = "--runtime", "ray+native", "--group", 2, "--keep-files", "--json"
    first = hud("eval", tmp_path / "task", "oracle", *arguments, env=cluster.variables)
    assert json.loads(first.stdout)["reward"] == 0, first.stderr
    (tmp_path / "task/tests/test.sh").write_text(passes_if("test $(stat -c %s /tmp/large) = 9000000"))
    second = hud("regrade", "latest", "--json")
    assert [it["reward"] for it in json.loads(second.stdout)["runs"]] == [1, 1], second.stdout


@pytest.mark.usefixtures("scope")
def test_a_harbor_task_runs_from_its_copy_with_its_variables_rules_and_files(cluster, tmp_path):
    solve = "head -c 5000000 /dev/urandom > /logs/artifacts/large; touch /tmp/done"
    test = passes_if('test -e /tmp/done -a "$KEY" = a-long-value -a -n "$http_proxy"')
    Sample(solve, test, '[verifier.env]\nKEY = "${MY_KEY}"').write(tmp_path / "tasks/one")
    SAMPLES["steps"].write(tmp_path / "tasks/steps")
    flags = (
        "--runtime",
        f"ray://{cluster.address}",
        "--task-env",
        "MY_KEY",
        "--network",
        "a.invalid",
        "--json",
    )
    result = hud(
        "eval", "tasks", "oracle", *flags, cwd=tmp_path, env=cluster.variables | {"MY_KEY": "a-long-value"}
    )
    assert result.returncode == 0, result.stdout + result.stderr
    run, stepped = Job.load(json.loads(result.stdout)["job_id"]).runs
    assert stepped.reward == 0.75
    assert (run.reward, len(run.kept_files["artifacts/logs/artifacts/large"])) == (1, 5_000_000)


def test_a_killed_driver_leaves_no_container_and_needs_no_engine_itself(cluster, scope, write, tmp_path):  # noqa: F811
    write("rows.jsonl", "\n".join(row("add", a=a).model_dump_json() for a in range(2)))
    write(
        "agent.py",
        f"""
        import asyncio, os

        async def solve(run):
            open("{tmp_path}/begun", "a").close()
            while not os.path.exists("{tmp_path}/go"):
                await asyncio.sleep(0.1)
            run.trace.content = str(eval(run.prompt_text))
        """,
    )
    env = cluster.variables | {"DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    command = [*HUD, "eval", "rows.jsonl", "agent.py:solve", "--runtime", f"ray+docker://{box_image()}"]
    with subprocess.Popen([*command, "--max-concurrent", "1"], cwd=tmp_path, env=os.environ | env) as driver:
        try:
            wait_for(lambda: (tmp_path / "begun").exists() or driver.poll() is not None)
            assert len(scope.list("container")) == 1
        finally:
            driver.kill()
    scope.assert_emptied(60)
    assert Job.load("latest").missing == 2
    (tmp_path / "go").touch()
    resumed = hud("resume", "latest", "--json", env=env)
    assert resumed.returncode == 0, resumed.stderr
    assert [run["reward"] for run in json.loads(resumed.stdout)["runs"]] == [1, 1]


@pytest.mark.usefixtures("scope")
def test_a_compose_project_has_all_that_it_reads_or_is_refused(cluster, write, tmp_path):
    write(
        "box/compose.yaml",
        f"""
        services:
          main:
            image: {box_image()}
            environment: ["LEVEL=${{LEVEL:-easy}}"]
            env_file: [{{path: ../more.env, required: false}}]
            volumes: [../shared:/shared]
          beside:
            build: ../beside
            command: sleep 600
        """,
    )
    write("box/.env", "LEVEL=hard")
    write("more.env", "MORE=work")
    write("shared/note", "from the driver")
    write("beside/Dockerfile", f"FROM {box_image()}")
    (tmp_path / "driver").mkdir()
    *refused, included = cluster.drive(
        tmp_path / "driver",
        """
        async def echo(run):
            run.trace.content = run.prompt_text

        async def main():
            config = {"compose": {"document": "../box/compose.yaml"}}
            command = "echo $LEVEL $MORE $(cat /shared/note)"
            row = Task(env="box", id="shell", args={"command": command}, runtime_config=config)
            for include in (["../more.env"], ["../box/.env"], ["../box/.env", "../more.env"]):
                (run,) = (await row.run(echo, HostedRuntime(include=include, workers=1))).runs
                show([run.reward, run.trace.content or run.error.message])
        """,
    )
    assert included == [1, "hard work from the driver"]
    for (reward, message), file in zip(refused, ("box/.env", "more.env"), strict=True):
        assert reward is None and f"reads {tmp_path}/{file}" in message


@pytest.mark.usefixtures("scope")
def test_a_verifier_that_names_an_image_runs_there(cluster, write, tmp_path):
    write("env.py", ENV.replace('"sums"', '"box"'))
    result = cluster.drive(
        tmp_path,
        f"""
        async def idle(run):
            pass

        async def main():
            row, *_ = Taskset.from_file("env.py")
            image, args = {{"image": "{box_image()}"}}, {{"code": "pass"}}
            row.verifier = Task(env="box", id="grade_by", args=args, runtime_config=image)
            (run,) = (await row.run(idle, HostedRuntime())).runs
            show([run.reward, run.error])
        """,
    )
    assert result == [1, None]
