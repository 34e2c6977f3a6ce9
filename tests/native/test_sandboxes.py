"""What a native sandbox is: its isolation, limits and network, and that nothing of it is left."""

# ruff: noqa: F811

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from hud import NativeRuntime, Task, Taskset
from hud.eval import OracleAgent, Warm
from hud.eval.native.images.cache import cache_folder
from tests.containers.engines import box_image, scope  # noqa: F401
from tests.gyms.boxes import gym, idle, play, typing
from tests.harbor.tasks import SAMPLES, Sample, passes_if
from tests.native.machine import (
    as_ordinary_user,
    base_archive,
    native,  # noqa: F401
    printing,
    remains_of,
    require_cgroups,
    task_of,
)
from tests.network.servers import CLOSED, LISTED, OPEN, PROBE, outside_server, refused, site
from tests.support.images import env_image
from tests.support.programs import HUD, hud, require_program
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)

WITHOUT_COMPOSE = [name for name, it in SAMPLES.items() if "environment/docker-compose.yaml" not in it.files]


@pytest.fixture
def shell(native, tmp_path):
    async def shell(command, **config):
        (run,) = (
            await task_of(Sample(), tmp_path / os.urandom(4).hex(), **config).run(printing(command), native)
        ).runs
        return run

    return shell


@pytest.mark.parametrize("name", WITHOUT_COMPOSE)
async def test_a_harbor_task_gets_the_rewards_that_it_does_on_docker(name, native, tmp_path):
    row = task_of(SAMPLES[name], tmp_path)
    runs = [(await row.run(agent, native)).runs[0] for agent in (OracleAgent(), idle)]
    assert tuple(run.reward for run in runs) == SAMPLES[name].rewards, [
        it.error or it.evaluation for it in runs
    ]


@pytest.mark.parametrize("network", ["public", "none"])
async def test_its_own_name_leads_to_an_address_that_is_not_its_loopback(network, shell):
    script = """
import socket
for host in ("0.0.0.0", "127.0.0.1"):
    server = socket.create_server((host, 0))
    print(socket.socket().connect_ex((socket.gethostname(), server.getsockname()[1])) == 0)
"""
    run = await shell(f"test -e /.dockerenv && python3 -c '{script}'", network=network)
    assert run.trace.content.split() == ["True", "False"]


async def test_each_rollout_is_fresh(native, tmp_path):
    agent = printing(
        "ls /tmp /etc/motd; touch /tmp/done; rm /etc/motd; hostname; set -- /proc/[0-9]*; echo $#"
    )
    job = await task_of(Sample(), tmp_path).run(agent, native, group=6, max_concurrent=3)
    assert job.reward == 1 and len({run.trace.content for run in job.runs}) == 1
    assert "No such" not in job.runs[0].trace.content


async def test_it_has_no_more_power_than_a_container_of_dockers(shell):
    attempts = [
        "mount -t tmpfs none /mnt",
        "unshare --user true",
        "mknod /tmp/disk b 8 0",
        "test -w /proc/sys/kernel/hostname",
        "test -w /proc/sysrq-trigger",
        "test -w /sys/kernel",
        "test -s /proc/kcore",
        "chmod 666 /dev/null",
        "ls /proc/1/root/ /proc/1/fd/3",
        "cat /proc/1/environ",
        "python3 -c 'import socket; socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)'",
        "python3 -c 'import socket; socket.socket(socket.AF_VSOCK)'",
        f"ls {cache_folder()}",
    ]
    script = "".join(f"({it}) >/dev/null 2>&1 && echo {number}\n" for number, it in enumerate(attempts))
    run = await shell(f"{script}grep -E 'CapBnd|Seccomp:' /proc/self/status | cut -f 2; ls /dev")
    bounding, seccomp, *devices = run.trace.content.split()
    assert int(bounding, 16) & ~0xA80425FB == 0 and seccomp == "2", run.trace.content
    usual = "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert " ".join(devices) == usual


async def test_a_user_can_become_root_by_a_setuid_program(shell):
    run = await shell("install -m 4755 /usr/bin/id /tmp/id; setpriv --reuid 1000 /tmp/id -u")
    assert run.trace.content == "0"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("python3 -c 'bytearray(b\"x\") * 2**29'", "used up its 100 MB"),
        ("head -c 300M /dev/zero > /tmp/big; sleep 1", "used up its disk of 50 MB"),
    ],
)
async def test_an_agent_that_passes_a_limit_is_at_fault_and_is_graded(command, said, shell):
    require_cgroups()
    run = await shell(f"touch /tmp/done; {command}", resources={"memory_mb": 100, "storage_mb": 50, "cpu": 1})
    assert (run.reward, run.error.fault) == (1, "agent") and said in run.error.message


async def test_the_hosts_loopback_is_out_of_reach(shell, tmp_path):
    with site(tmp_path, "127.0.0.1") as server:
        get = "python3 -c 'import socket, sys; socket.create_connection((sys.argv[1], {}), 3)'"
        tries = (
            f"{get.format(server.server_port)} {it} 2>/dev/null && echo {it}"
            for it in ("127.0.0.1", "10.0.2.2")
        )
        assert (await shell("; ".join([*tries, "echo done"]))).trace.content == "done"


@pytest.mark.parametrize(("rule", "ways"), [("public", OPEN), ("none", CLOSED), ("list", LISTED)])
async def test_a_network_rule_holds(rule, ways, shell, scope):
    async with outside_server(scope, looks_public=rule == "list") as outside:
        network = {"allow": [outside.address]} if rule == "list" else rule
        run = await shell(f"python3 - {outside.address} <<'END'\n{PROBE}\nEND", network=network)
    # Unlike Docker's guest, this one holds no port in the sandbox, so one more way is open.
    assert int(run.trace.content) == ways + (ways == OPEN)
    assert (("agent", f"{outside.address}:7000") in refused(run)) == (rule != "public")


async def test_pasta_will_do_for_a_network(shell, scope, tmp_path, monkeypatch):
    pasta = require_program("pasta", install="apt-get install passt")
    monkeypatch.setattr("hud.eval.native.machine.find_program", {"pasta": pasta}.get)
    async with outside_server(scope) as outside:
        get = (
            f"import urllib.request as it; print(it.urlopen('http://{outside.address}/page').read().decode())"
        )
        assert (await shell(f'python3 -c "{get}"')).trace.content == "outside"


async def test_with_no_program_for_a_network_only_a_closed_one_works(shell, monkeypatch):
    monkeypatch.setattr("hud.eval.native.machine.find_program", lambda name: None)
    assert "needs slirp4netns or pasta" in (await shell("true")).error.message
    assert (await shell("touch /tmp/done", network="none")).reward == 1


async def test_a_gym_runs_with_its_controller(native):
    run = await play(
        typing("touch /tmp/x"), gym(), ("remember", 1), ("checks.exists", "/tmp/x"), runtime=native
    )
    assert run.reward == 1


async def test_warm_sandboxes_serve_one_rollout_each(native, tmp_path):
    row = task_of(Sample(test=passes_if("test $(cat /tmp/log) = x")), tmp_path)
    assert (await row.run(typing("echo x >> /tmp/log"), Warm(native, size=2), group=5)).reward == 1


async def test_an_image_serves_its_environment_and_stops_cleanly(native):
    async def answer(run):
        run.trace.content = "3"

    rows = [
        Task(env="box", id="add", args={"a": 2}),
        Task(env="box", id="shell", args={"command": "echo $GIVEN"}),
    ]
    job = await Taskset("rows", rows).run(answer, NativeRuntime(box_image(), env_vars={"GIVEN": "yes"}))
    assert [(it.reward, it.prompt, it.teardown_error) for it in job.runs] == [
        (1, "2+1", None),
        (1, "yes", None),
    ]


async def test_a_served_workspace_is_isolated_from_its_grader(native):
    source = """
        from hud import Environment
        env = Environment("shells")
        env.workspace()

        @env.template()
        async def look():
            yield (yield "Look.") == "hidden"
    """
    row = Task(env="shells", id="look", runtime_config={"image": env_image(source), "network": "none"})
    (run,) = (await row.run(printing("test -s /app/env.py || echo hidden"), native)).runs
    assert run.reward == 1, run.error


async def test_a_server_that_ends_at_once_is_named(native):
    runtime = NativeRuntime(box_image(), env_vars={"ON_IMPORT": "raise ValueError('broken')"})
    (run,) = (await Task(env="box", id="add", args={"a": 2}).run(idle, runtime)).runs
    assert run.error.fault == "environment" and "broken" in run.error.message


def test_what_needs_docker_is_refused_by_name(native, tmp_path):
    SAMPLES["sidecar"].write(tmp_path / "task")
    result = hud("eval", tmp_path / "task", "oracle", "--runtime", "native")
    assert result.returncode == 2 and "a Compose project, which needs Docker" in result.stderr
    Sample(toml="gpus = 1").write(tmp_path / "gpu")
    assert "has no GPU" in hud("eval", tmp_path / "gpu", "oracle", "--runtime", "native").stderr


@pytest.mark.parametrize("victim", ["host", "engine"])
async def test_nothing_is_left_after_sigkill(victim, native, tmp_path):
    Sample(f"touch /tmp/{tmp_path.name}; setsid sleep 600 & sleep 600").write(tmp_path / "task")
    cache = cache_folder() / "running"

    def began():
        return [it.parents[3].name for it in cache.glob(f"*/*/upper/tmp/{tmp_path.name}")]

    command = [*HUD, "eval", tmp_path / "task", "oracle", "--runtime", "native", "--group", "3"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as host:
        try:
            await eventually(lambda: len(began()) == 3, 120)
            engine = began()[0]
            processes = [it for it in remains_of(engine) if hasattr(it, "pid")]
            family = [it for process in processes for it in process.children(recursive=True)]
            if victim == "engine":
                for process in processes:
                    process.send_signal(signal.SIGKILL)
        finally:
            host.kill()
    await eventually(lambda: not any(it.is_running() and it.status() != "zombie" for it in family))
    if victim == "engine":
        assert hud("clean", "--scope", tmp_path.name).returncode == 0
    await eventually(lambda: not remains_of(engine))
    assert engine not in Path("/proc/self/mountinfo").read_text()


def write_with_archive(sample, folder):
    assert not sample.steps, "an image that only Docker has would be looked for in a registry"
    sample.write(folder)
    config = folder / "task.toml"
    config.write_text(
        config.read_text().replace("hud-test-base:bookworm", f"docker-archive:{base_archive()}")
    )


def test_an_ordinary_user_with_subordinate_ids_has_every_user(native, tmp_path):
    solve = "useradd worker && install -o worker /dev/null /tmp/done && su worker -c 'echo x > /tmp/done'"
    write_with_archive(
        Sample(solve, passes_if("test $(stat -c %U%s /tmp/done) = worker2")), tmp_path / "tasks/users"
    )
    write_with_archive(Sample("touch /tmp/done; setsid sleep 600 >/dev/null 2>&1 &"), tmp_path / "tasks/left")
    hog = Sample(
        "touch /tmp/done; python3 -c 'import time; x = b\"x\" * 2**29; time.sleep(600)'",
        toml='memory = "100M"',
    )
    write_with_archive(hog, tmp_path / "tasks/hog")
    home = tmp_path / "home"
    result = as_ordinary_user(
        home, "eval", tmp_path / "tasks", "oracle", "--runtime", "native", "--json", has_ids=True
    )
    runs = {it["slug"]: it for it in json.loads(result.stdout or "{}").get("runs", ())}
    assert [it["reward"] for it in runs.values()] == [1, 1, 1], result.stdout + result.stderr
    assert "used up its 100 MB" in runs["hog"]["error"]["message"] and "can't have cgroups" in result.stderr
    assert as_ordinary_user(home, "clean", "--cache", has_ids=True).returncode == 0
    assert {it.stat().st_size for it in (home / ".cache").rglob("*") if it.is_file()} <= {0}


def test_one_mapped_user_runs_what_needs_no_other_and_refuses_the_rest(native, tmp_path):
    write_with_archive(Sample(), tmp_path / "tasks/plain")
    write_with_archive(Sample(toml='[agent]\nuser = "nobody"'), tmp_path / "tasks/user")
    arguments = "eval", tmp_path / "tasks", "oracle", "--runtime", "native", "--json"
    result = as_ordinary_user(tmp_path / "home", *arguments, has_ids=False)
    plain, user = json.loads(result.stdout)["runs"]
    assert (plain["reward"], user["reward"]) == (1, None), result.stdout
    assert "no subordinate ids" in user["error"]["message"] and "only the user root" in result.stderr
    shutil.rmtree(tmp_path / "home")
