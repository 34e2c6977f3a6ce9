"""Rollouts in containers: what each gets, and how each failure is told."""

import asyncio
import json
import os
import pickle
import socket
import sys
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest

from hud import DockerRuntime, Runtime, RuntimeConfig, Taskset, connect
from hud.clients import HudProtocolError
from hud.eval import rollout
from hud.eval.containers.errors import EngineUnreachableError
from hud.eval.containers.served import _answers
from hud.eval.docker.containers import security
from hud.eval.docker.containers.container import Container
from hud.eval.providers.docker import DockerBindMount
from tests.containers.engines import Gateway, box_image, row
from tests.support.engine import base_image
from tests.support.images import env_image
from tests.support.programs import run as run_program
from tests.support.sums import adder, idle

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("scope")]


async def failure_of(task, provider, agent=idle):
    run = await rollout(task, agent, runtime=provider)
    assert run.reward is None
    return run.error


async def test_each_rollout_has_a_fresh_container():
    task = row("shell", command="ls /tmp/mark; touch /tmp/mark; hostname")
    job = await task.run(idle, runtime=DockerRuntime(box_image()), group=3)
    assert [(run.reward, run.teardown_error) for run in job.runs] == [(1, None)] * 3
    assert len({run.prompt_text for run in job.runs}) == 3
    assert not any("mark" in run.prompt_text for run in job.runs)


async def test_a_container_is_confined_and_its_port_is_private(scope):
    async with DockerRuntime(box_image())(row("add", a=1)) as place:
        (facts,) = scope.inspect()
        assert [it["HostIp"] for it in facts["NetworkSettings"]["Ports"]["8765/tcp"]] == ["127.0.0.1"]
        assert facts["HostConfig"]["PidsLimit"] == 4096
        with pytest.raises(HudProtocolError, match="token"):
            async with connect(Runtime(place.url)):
                pass
        async with connect(place) as client:
            look = "cat /proc/1/comm; grep NoNewPrivs /proc/self/status"
            started = await client.start_task("shell", {"command": look})
    assert started["prompt"].split() == ["docker-init", "NoNewPrivs:", "1"]


async def test_a_tunnel_goes_round_dockers_proxy(scope):
    source = "from hud import Environment\nfrom hud.environment import Capability\n"
    source += "env = Environment('box', capabilities=[Capability('own', 'raw/1', 'tcp://127.0.0.1:8765')])"
    async with DockerRuntime(env_image(source))(row("add", a=1)) as place, connect(place) as client:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(client.binding("own").url).port)
        with closing(writer):
            writer.write(b"{}\n")
            assert b"needs a token" in await reader.readline()
            peers = {it.raddr for it in psutil.Process().net_connections()}
        (network,) = scope.inspect()[0]["NetworkSettings"]["Networks"].values()
    assert (network["IPAddress"], 8765) in peers


@pytest.mark.parametrize("run_args", [[], ["--user", "1000", "--read-only", "--tmpfs", "/tmp"]])
async def test_no_process_in_the_container_can_read_the_token(scope, run_args):
    look = "cat /proc/*/environ /proc/*/cmdline | tr '\\0' ' '; find /.hud-token -type f -exec cat {} +"
    async with (
        DockerRuntime(box_image(), run_args=run_args)(row("add", a=1)) as place,
        connect(place) as client,
    ):
        seen = (await client.start_task("shell", {"command": look}))["prompt"]
        assert "docker-init" in seen
        assert place.params["token"] not in seen + json.dumps(scope.inspect())


async def test_settings_reach_the_container(scope, write, tmp_path):
    write("data/fact", "mounted")
    provider = DockerRuntime(
        box_image(),
        run_args=["-e", "A=flag", "-eB=flag", "--memory=2g", "--shm-size", "128m", "--label", "team=red"],
        runtime_config={"resources": {"cpu": 1, "memory_mb": 900}},
        env_vars={"B": "given"},
        bind_mounts=[DockerBindMount(tmp_path / "data", "/data")],
    )

    async def look(run):
        run.trace.extra["facts"] = scope.inspect()[0]

    command = "touch /data/new; echo $A $B $(ls /data) $(cat /data/fact)"
    task = row("shell", {"resources": {"memory_mb": 700}}, command=command)
    run = await rollout(task, look, runtime=pickle.loads(pickle.dumps(provider)))
    assert run.prompt_text == "flag given fact mounted"
    host = run.trace.extra["facts"]["HostConfig"]
    assert (host["NanoCpus"], host["Memory"], host["ShmSize"]) == (10**9, 700 << 20, 128 << 20)
    assert run.trace.extra["facts"]["Config"]["Labels"]["team"] == "red"


async def test_gpus_are_asked_of_the_engine(monkeypatch):
    provider = DockerRuntime(box_image())
    with Gateway() as gateway:
        monkeypatch.setenv("DOCKER_HOST", gateway.host)
        run = await rollout(row("add", {"resources": {"gpu": {"count": 2}}}, a=1), adder, runtime=provider)
        (request,) = gateway.creations()
    assert request["HostConfig"]["DeviceRequests"] == [{"Driver": "", "Count": 2, "Capabilities": [["gpu"]]}]
    assert run.reward == 1 or (run.reward is None and "GPU" in run.error.message)


async def test_a_rows_image_overrides_the_providers_and_is_looked_up_once(monkeypatch):
    provider = DockerRuntime(base_image())
    rows = Taskset("rows", [row("add", {"image": box_image()}, a=a) for a in range(2)])
    with Gateway() as gateway:
        monkeypatch.setenv("DOCKER_HOST", gateway.host)
        job = await rows.run(adder, runtime=lambda task: provider(task))
        assert gateway.count(r"GET \S*/images/") == 1
    assert [run.reward for run in job.runs] == [1, 1]


@pytest.mark.slow
async def test_one_batch_ending_does_not_end_anothers_containers():
    provider, first_has_ended = DockerRuntime(box_image()), asyncio.Event()

    async def first():
        try:
            return await row("add", a=1).run(adder, runtime=provider)
        finally:
            first_has_ended.set()

    async def patient(run):
        await first_has_ended.wait()
        await adder(run)

    jobs = await asyncio.gather(first(), row("add", a=2).run(patient, runtime=provider))
    assert [job.reward for job in jobs] == [1, 1]


async def test_a_shutdown_hook_runs_and_its_failure_keeps_the_grade():
    provider = DockerRuntime(box_image(), env_vars={"ON_SHUTDOWN": "raise KeyError('at the end')"})
    run = await rollout(row("add", a=1), adder, runtime=provider)
    assert run.reward == 1
    assert "at the end" in run.teardown_error.output


async def test_the_providers_run_timeout_holds():
    provider = DockerRuntime(box_image(), runtime_config={"limits": {"run_timeout_s": 0.5}})
    error = await failure_of(row("add", a=1), provider, lambda run: asyncio.Event().wait())
    assert (error.fault, "run_timeout_s" in error.message) == ("infrastructure", True)


async def test_an_environment_that_fails_to_import_is_at_fault():
    provider = DockerRuntime(box_image(), env_vars={"ON_IMPORT": "print('so far'); import no_such_module"})
    error = await failure_of(row("add", a=1), provider)
    assert (error.phase, error.fault, error.type) == ("placement", "environment", "ContainerExited")
    assert "exited with code 2 before it served" in error.message
    assert "No module named 'no_such_module'" in error.message
    assert "so far" in error.output
    assert "no_such_module" in error.output


@pytest.mark.parametrize("is_routed", [False, True])
async def test_a_secret_in_run_args_that_the_container_prints_is_not_saved(is_routed, tmp_path):
    (tmp_path / "variables").write_text("STRIPE_KEY=from-the-file\n")
    provider = DockerRuntime(
        box_image(),
        run_args=["-e", "API_KEY=from-the-flag", "--env-file", str(tmp_path / "variables")],
        env_vars={"ON_IMPORT": "import os; raise KeyError(os.environ['API_KEY'], os.environ['STRIPE_KEY'])"},
    )
    runtime = (lambda task: provider(task)) if is_routed else provider
    job = await row("add", a=1).run(idle, runtime=runtime, store=tmp_path / "job")
    saved = b"".join(it.read_bytes() for it in (tmp_path / "job").rglob("*") if it.is_file())
    assert (b"KeyError" in saved, b"from-the-" in saved) == (True, False)
    assert job.errors[0].error.message.count("[redacted:") == 2


@pytest.mark.parametrize(
    ("entrypoint", "words"), [("true", "exited with code 0 before it served"), ("absent", "absent")]
)
async def test_a_command_that_serves_nothing_is_named(entrypoint, words):
    error = await failure_of(
        row("add", a=1), DockerRuntime(box_image(), run_args=["--entrypoint", entrypoint])
    )
    assert (error.fault, words in error.message) == ("environment", True), error


async def test_a_container_that_has_ended_is_not_taken_for_the_next_owner_of_its_port(scope, monkeypatch):
    async def another_answers(port, image):
        monkeypatch.setattr("hud.eval.containers.served._answers", _answers)
        await asyncio.to_thread(lambda: scope.docker("exec", *scope.list("container"), "touch", "/tmp/end"))
        await asyncio.to_thread(lambda: scope.docker("wait", *scope.list("container")))
        return True

    monkeypatch.setattr("hud.eval.containers.served._answers", another_answers)
    script = "until [ -e /tmp/end ]; do sleep 0.1; done; sleep 1"
    provider = DockerRuntime(box_image(), env_vars={"ON_IMPORT": f"os.execlp('sh', 'sh', '-c', {script!r})"})
    error = await failure_of(row("add", a=1), provider)
    assert (error.fault, "before it served" in error.message) == ("environment", True), error


async def test_a_newer_engines_masks_and_socket_rules_hold(monkeypatch):
    monkeypatch.setattr(security, "_KNOWN_API_VERSION", "1.0")
    monkeypatch.setattr(security, "_MASKED", [])
    sockets = (
        'for family in 2 38 40; do python -c "import socket; socket.socket($family)" 2>&1 | tail -n 1; done'
    )
    job = await row("shell", command=f"grep -c /proc/keys /proc/mounts; {sockets}").run(
        idle, runtime=DockerRuntime(box_image())
    )
    assert job.runs[0].prompt.splitlines() == [
        "1",
        *["PermissionError: [Errno 1] Operation not permitted"] * 2,
    ]


@pytest.mark.parametrize(
    ("name", "value"), [("_seccomp_profile", lambda: "/a/path"), ("_WHOLE_PROC", {"Source": "/dev/null"})]
)
async def test_an_engine_that_refuses_our_isolation_gets_advice_that_works(name, value, monkeypatch):
    if name == "_WHOLE_PROC":  # As on a rootless engine, the runtime fails to mount it.
        value = security._WHOLE_PROC | value | {"Target": "/proc/dev/hud"}
    monkeypatch.setattr(security, name, value)
    error = await failure_of(row("add", a=1), DockerRuntime(box_image()))
    assert "env_vars={'HUD_REQUIRE_ISOLATION': '0'}" in error.message
    provider = DockerRuntime(box_image(), env_vars={"HUD_REQUIRE_ISOLATION": "0"})
    assert (await row("add", a=1).run(adder, runtime=provider)).reward == 1


async def test_a_port_that_is_published_a_moment_after_the_start_is_waited_for(monkeypatch):
    inspect, late = Container.inspect, [{}, {"8765/tcp": [{"HostIp": "127.0.0.1", "HostPort": ""}]}]

    async def as_docker_desktop(container):
        return await inspect(container) | ({"NetworkSettings": {"Ports": late.pop()}} if late else {})

    monkeypatch.setattr(Container, "inspect", as_docker_desktop)
    assert (await row("add", a=1).run(adder, runtime=DockerRuntime(box_image()))).reward == 1
    assert late == []


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo thinking", "its import or a hook hangs"),
        ("echo HUD_SERVE_PORT=9000", "pass port=9000"),
        ("echo HUD_SERVE_PORT=8765", "--host 0.0.0.0"),
    ],
)
async def test_a_container_that_never_serves_says_why(write, script, words):
    file = write("start", f"#!/bin/sh\n{script}\nexec sleep 600\n")
    file.chmod(0o755)
    mounts = [DockerBindMount(file, "/start")]
    provider = DockerRuntime(box_image(), run_args=["--entrypoint", "/start"], bind_mounts=mounts)
    error = await failure_of(row("add", {"limits": {"startup_timeout_s": 2}}, a=1), provider)
    assert (error.fault, error.type) == ("environment", "TimeoutError")
    assert words in error.message
    assert error.output == f"{script[5:]}\n"


@pytest.mark.parametrize("phase", ["placement", "grade"])
async def test_a_container_that_is_killed_for_memory_is_no_score(phase):
    greed = "print('about to ask', flush=True); held = b'x' * 10**9"
    provider = DockerRuntime(
        box_image(),
        runtime_config={"resources": {"memory_mb": 200}},
        env_vars={"ON_IMPORT": greed * (phase == "placement")},
    )
    error = await failure_of(row("grade_by", code=greed), provider)
    assert (error.phase, error.fault) == (phase, "infrastructure")
    assert "out of memory (its limit is 200 MB)" in error.message
    assert "about to ask" in error.message + error.output


async def test_a_container_that_is_removed_mid_rollout_is_no_score(scope):
    async def agent(run):
        await asyncio.to_thread(scope.docker, "rm", "--force", *scope.list("container"))

    error = await failure_of(row("add", a=1), DockerRuntime(box_image()), agent)
    assert (error.fault, "the container was" in error.message) == ("infrastructure", True), error


async def test_a_flood_of_output_is_kept_to_its_end():
    flood = "print('x' * 5_000_000); print('the end', flush=True); os._exit(3)"
    error = await failure_of(row("grade_by", code=flood), DockerRuntime(box_image()))
    assert "exited with code 3" in error.message
    assert error.output.endswith("the end\n")
    assert len(error.output) < 20_000


async def test_no_engine_is_refused_before_any_rollout(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    provider = DockerRuntime("any")
    with pytest.raises(
        EngineUnreachableError, match=f"no Docker engine is running at unix://{tmp_path}/none"
    ):
        await row("add", a=1).run(adder, runtime=provider, group=3)
    error = await failure_of(row("add", a=1), lambda task: provider(task))
    assert (error.phase, error.fault, error.type) == ("placement", "infrastructure", "EngineUnreachableError")


def test_a_socket_that_this_user_may_not_use_is_named(tmp_path):
    script = """
import asyncio, os, hud, hud.eval.providers.docker
if os.getuid() == 0:
    os.seteuid(65534)
asyncio.run(hud.DockerRuntime("any").__aenter__())
"""
    with socket.create_server(str(path := tmp_path / "s"), family=socket.AF_UNIX):
        os.chmod(path, 0)  # noqa: PTH101
        result = run_program(sys.executable, "-c", script, env={"DOCKER_HOST": f"unix://{path}"})
    assert f"no permission to use the Docker engine at unix://{path}" in result.stderr


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"resources": {"gpu": {"type": "H100"}}, "image": "any"}, "resources.gpu.type"),
        (None, "names no image"),
    ],
)
async def test_a_row_that_cant_be_honoured_is_refused_by_name(config, words):
    assert words in (await failure_of(row("add", config, a=1), DockerRuntime())).message


async def test_a_limit_on_storage_is_kept_or_refused_by_name():
    task = row("shell", {"resources": {"storage_mb": 1024}}, command="df -m --output=size / | tail -1")
    run = await rollout(task, idle, runtime=DockerRuntime(box_image()))
    assert "resources.storage_mb" in run.error.message if run.error else int(run.prompt_text) <= 1024


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"image": ""}, "is empty"),
        ({"image": "./no-such-folder"}, "no build context"),
        ({"image": "a", "runtime_config": RuntimeConfig(image="b")}, "not both"),
        ({"runtime_config": {"resources": {"tpu": 1}}}, "tpu"),
        ({"port": "8765"}, "port is the number"),
        ({"env_vars": {"HUD_TOKEN": "mine"}}, "HUD_TOKEN"),
        ({"env_vars": {"N": 1}}, "must be text"),
        ({"env_vars": ["A=b"]}, "env_vars is a dict"),
        ({"image": ".", "build_args": ["A=b"]}, "build_args is a dict"),
        ({"image": "docker://a"}, "without docker://"),
        ({"image": "my-env/"}, "write './my-env/'"),
        ({"run_args": ["-e A=b"]}, "each word is an item"),
        ({"run_args": ["-v /a:/b"]}, "each word is an item"),
        ({"run_args": ["-p", "80:8765"]}, "control port"),
        ({"image": "a", "build_args": {"A": "b"}}, "for a build context"),
        ({"compose_service_socket": "/s"}, "compose_service_socket"),
    ],
)
def test_a_provider_that_cant_work_is_refused_when_made(arguments, words):
    with pytest.raises((ValueError, TypeError, OSError), match=words):
        DockerRuntime(**arguments)
