"""Network rules on gyms, served containers and sidecars, tried only against servers of the tests' own."""

# ruff: noqa: F811

import gzip
import shlex
import zipfile

import pytest

from hud import DockerRuntime, Task
from hud.types import CustomGym
from tests.containers.engines import scope  # noqa: F401
from tests.network.servers import CLOSED, LISTED, OPEN, PROBE, outside_server, refused, running, site
from tests.support.engine import base_image
from tests.support.images import apt, cached_image, env_image
from tests.support.programs import succeed

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(900)]
slow = pytest.mark.slow

CONTROLLER = "import subprocess\ndef count(line): return int(subprocess.check_output(line, shell=True))"
ENV = """
import subprocess
from hud import Environment

env = Environment("net")
env.workspace()
env.workspace(name="open", network=True)

@env.template()
async def count(line: str):
    yield subprocess.check_output(line, shell=True, text=True).strip()
    yield int(subprocess.check_output(line, shell=True))
"""
# It answers each request with what the probe prints there.
SIDECAR = """
import socket, subprocess, sys
server = socket.create_server(("", 8000))
while client := server.accept()[0]:
    with client:
        client.sendall(subprocess.run(client.recv(9999), shell=True, stdout=-1).stdout)
"""
ASK = """
import socket, sys
(it := socket.create_connection((sys.argv[1], 8000))).sendall(sys.argv[2].encode())
print(it.makefile().read())
"""


@pytest.fixture
async def outside(scope):
    async with outside_server(scope) as server:
        yield server


def python(code, *arguments):
    return shlex.join(["python3", "-c", code, *arguments])


def rule(kind, outside):
    return {CLOSED: "none", OPEN: "public", LISTED: {"allow": [outside.address]}}[kind]


def gym_row(line, image, **config):
    gym = CustomGym(location="local", image_or_build_context=image)
    return Task(prompt="Look.", gym=gym, evaluate=("count", line), runtime_config=config)


def gym_image(steps=""):
    files = {"hud_controller/__init__.py": CONTROLLER}
    return cached_image(
        "net", base_image(), f"{steps}WORKDIR /srv\nCOPY hud_controller hud_controller", files
    )


@pytest.mark.parametrize(
    "kinds", [(LISTED, CLOSED), (CLOSED, OPEN), pytest.param((OPEN, LISTED), marks=slow)], ids=str
)
async def test_a_gym_has_each_phases_rule(kinds, outside):
    probe, (agents, gradings) = python(PROBE, outside.address), (rule(it, outside) for it in kinds)
    row = gym_row(probe, gym_image(), network=agents, grading_network=gradings)
    (run,) = (await row.run(running(probe))).runs
    assert (int(run.trace.content), run.reward) == kinds, run.error
    closed = {phase for phase, kind in zip(["agent", "grading"], kinds, strict=True) if kind != OPEN}
    assert {phase for phase, at in refused(run) if at == f"{outside.address}:7000"} == closed


@slow
async def test_a_suites_clean_container_is_set_up_under_one_rule_and_tested_under_the_other(outside):
    probe = python(PROBE, outside.address)
    report = "<testsuite><testcase name='it'/></testsuite>"
    command = f'test "$(cat /fetched) $({probe})" = "{LISTED} {CLOSED}" && echo "{report}" > {{report}}'
    row = Task(
        prompt="Look.",
        gym=CustomGym(location="local", image_or_build_context=gym_image()),
        setup=("count", f"{probe} | tee /fetched"),
        evaluate=("hud.suite", {"command": command, "must_pass": ["it"]}),
        runtime_config={"network": rule(LISTED, outside), "grading_network": "none"},
    )
    (run,) = (await row.run(running("true"))).runs
    assert run.reward == 1, run.error


@slow
async def test_curl_pip_apt_and_git_need_no_flags(scope, tmp_path):
    with zipfile.ZipFile(tmp_path / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    entry = "Package: tiny\nVersion: 1\nArchitecture: all\nFilename: page\nSize: 7\n\n"
    (tmp_path / "Packages.gz").write_bytes(gzip.compress(entry.encode()))
    commit = "git -c user.name=a -c user.email=a@example.org commit -q --allow-empty -m tiny"
    succeed("sh", "-c", f"git init -q repo && cd repo && {commit} && git update-server-info", cwd=tmp_path)
    with site(tmp_path) as server:
        script = f"""
            set -e; curl -sf {server.at}/page; echo
            pip install -q --no-index http://{server.at}/tiny-1-py3-none-any.whl --target got 2>/dev/null
            ls got
            echo 'deb [trusted=yes] http://{server.at} ./' > /etc/apt/sources.list
            apt-get update >/dev/null; apt-cache pkgnames tiny
            git clone -q http://{server.at}/repo/.git; git -C repo log --format=%s
        """
        row = gym_row("echo 1", gym_image(apt("curl", "git")), network={"allow": [server.at]})
        (run,) = (await row.run(running(script))).runs
    assert run.trace.content.split() == ["outside", "tiny-1.dist-info", "tiny", "tiny"]
    assert run.refused_connections == []


@pytest.mark.parametrize("kinds", [(LISTED, CLOSED), pytest.param((CLOSED, OPEN), marks=slow)], ids=str)
async def test_a_served_container_and_its_workspaces_have_each_phases_rule(kinds, outside):
    probe, (agents, gradings) = python(PROBE, outside.address), (rule(it, outside) for it in kinds)
    provider = DockerRuntime(env_image(ENV), runtime_config={"network": agents})

    async def agent(run):
        shells = [await run.client.open(name) for name in ("shell", "open")]
        run.trace.content = [int((await shell.run(probe)).stdout) for shell in shells]

    row = Task(env="net", id="count", args={"line": probe}, runtime_config={"grading_network": gradings})
    (run,) = (await row.run(agent, provider)).runs
    assert (int(run.prompt), run.reward) == kinds, run.error
    assert run.trace.content == [kinds[0]] * 2
    assert ("agent", f"{outside.address}:7000") in refused(run)


@slow
async def test_sidecars_have_the_rule_and_each_other_and_no_dns(outside):
    sidecar = {"image": base_image(), "command": ["python3", "-c", SIDECAR], "dns": outside.address}
    sidecar["healthcheck"] = {"test": python(ASK, "localhost", "true"), "interval": "1s", "retries": 60}
    services = {
        "main": {"image": env_image(ENV), "networks": ["default", "back"]},
        "web": sidecar,
        "db": sidecar | {"networks": ["back"]},
    }
    services["main"]["depends_on"] = {name: {"condition": "service_healthy"} for name in ("web", "db")}
    document = {"services": services, "networks": {"back": {"internal": True}}}
    probe = f"timeout 3 getent hosts leak.invalid; {python(PROBE, outside.address)}"
    line = f"echo $(( $({python(ASK, 'web', probe)}) + 1000 * $({python(ASK, 'db', probe)}) ))"
    config = {"compose": {"document": document}, "network": rule(LISTED, outside), "grading_network": "none"}
    row = Task(env="net", id="count", args={"line": line}, runtime_config=config)
    (run,) = (await row.run(running("true"))).runs
    assert (run.prompt, run.reward) == (str(LISTED), CLOSED), run.error
    assert "datagram" not in outside.log()


def test_a_container_that_could_get_round_its_rules_is_refused():
    with pytest.raises(ValueError, match="has the capability NET_ADMIN, so it could get round"):
        DockerRuntime("image", run_args=["--cap-add", "net_admin"], runtime_config={"network": "none"})
    document = {"services": {"main": {"image": "a"}, "db": {"image": "b", "privileged": True}}}
    with pytest.raises(ValueError, match="the service 'db' is privileged"):
        DockerRuntime(runtime_config={"compose": {"document": document}, "grading_network": "none"})


@slow
@pytest.mark.xdist_group("hud-browser")
async def test_the_built_in_browser_reaches_only_listed_hosts(outside):
    rewards = []
    for hosts in ([outside.address], []):
        row = Task(
            prompt="Look.",
            gym="hud-browser",
            setup=("goto", f"http://{outside.address}/"),
            evaluate=("page_contains", "Directory listing"),
            runtime_config={"network": {"allow": hosts}, "limits": {"startup_timeout_s": 600}},
        )
        (run,) = (await row.run(lambda run: _nothing())).runs
        rewards.append((run.reward == 1, ("agent", f"{outside.address}:80") in refused(run)))
    assert rewards == [(True, False), (False, True)]


async def _nothing():
    pass
