"""Network rules on workspaces, tried only against servers on this loopback."""

import asyncio
import hashlib
import json
import os
import ssl

import pytest

from hud import Environment, LocalRuntime, Runtime, SubprocessRuntime, Task
from hud.environment import Capability, Turn
from hud.environment.server import bind
from hud.environment.workspace import Workspace
from hud.eval import Shared
from tests.capabilities.desktops import require_desktop
from tests.network.servers import refused, running, site
from tests.support.programs import hud, require_program, succeed
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio

ENV = """
from hud import Environment

env = Environment("net")
workspace = env.workspace(require_isolation=True, OPTIONS)

@env.template()
async def fetch(url: str):
    yield "Fetch it."
    yield (await workspace.run(["curl", "-sf", url])).stdout == b"outside"
"""


@pytest.fixture
def server(tmp_path):
    require_program("bwrap", install="apt-get install bubblewrap")
    require_program("curl", install="apt-get install curl")
    with site(tmp_path) as server:
        yield server


async def output_of(command, **options):
    async with (workspace := Workspace(require_isolation=True, **options)).running():
        result = await workspace.run(command)
    return (result.stdout + result.stderr).decode()


async def rollout(write, server, options="", agent=None, **config):
    row = Task(env="net", id="fetch", args={"url": f"http://{server.at}/page"}, runtime_config=config or None)
    source = write("project/env.py", ENV.replace("OPTIONS", options))
    (run,) = (await row.run(agent or running(f"curl -sf {server.at}/page"), LocalRuntime(source))).runs
    return run


async def test_only_a_listed_host_is_reached_and_only_through_the_proxy(server, tmp_path):
    with site(tmp_path, "127.0.0.3") as other:
        script = f"""
            curl -s {server.at}/page {other.at}/page {server.at}/page
            curl -s {other.at} >/dev/null || echo ' failed'
            curl -s --noproxy '*' {server.at}/page; echo " direct $?"
            curl -sp {other.at}/page; echo "tunnel $?"
            curl -s -H 'Host: {other.at}' '{server.at}/page?a=b'
        """
        output = await output_of(script, allowed_hosts=["127.0.0.2"], network=True)
    refusal = f"{other.at} can't be reached: it is not among the allowed hosts\n"
    assert output == f"outside{refusal}outside failed\n direct 7\ntunnel 56\noutside"
    assert (other.visits, server.visits[-1]) == ([], (server.at, "/page?a=b"))


async def test_tls_and_bulk_pass_unchanged(server, tmp_path):
    key, certificate, data = tmp_path / "key", tmp_path / "certificate", os.urandom(20_000_000)
    succeed(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=site"),
        *("-addext", "subjectAltName=IP:127.0.0.2", "-keyout", key, "-out", certificate),
    )
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    (tmp_path / "bulk").write_bytes(data)
    with site(tmp_path, context=context) as secure:
        script = (
            f"echo '{certificate.read_text()}' > ca; curl -sS --cacert ca https://{secure.at}/bulk | sha1sum"
        )
        output = await output_of(f"{script}; curl -s {server.at}/bulk | sha1sum", allowed_hosts=["127.0.0.2"])
    assert output == f"{hashlib.sha1(data).hexdigest()}  -\n" * 2


async def test_the_hosts_loopback_is_reached_only_at_a_listed_port_and_after_the_shells_own(server, tmp_path):
    with site(tmp_path, "127.0.0.1") as listed, site(tmp_path, "127.0.0.1") as unlisted:
        first, second = listed.server_port, unlisted.server_port
        script = f"""
            curl -sf localhost:{first}/page localhost:{second}/page; echo inside > page
            for port in {first} {second}; do
                python3 -m http.server $port >/dev/null 2>&1 &
                until curl -sf --noproxy '*' localhost:$port >/dev/null; do sleep 0.02; done
                curl -s localhost:$port/page
            done
        """
        assert await output_of(script, allowed_hosts=[f"localhost:{first}"]) == "outsideinside\ninside\n"
    assert unlisted.visits == []


@pytest.mark.parametrize("host", ["127.0.0.2", "2130706434", "[::ffff:127.0.0.2]"])
async def test_a_star_opens_no_private_address(host, server):
    request = f"CONNECT {host}:{server.server_port} HTTP/1.1\\r\\n\\r\\n"
    script = f"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{request}' >&3; cat <&3"
    assert "its address is not a public one" in await output_of(script, allowed_hosts=["*"])


async def test_nonsense_and_idle_connections_leave_the_proxy_working(server):
    script = f"""
        port=${{http_proxy##*:}}
        for junk in '\\x16\\x03' 'GET / HTTP/1.1' 'CONNECT a:b:c x' 'GET http://[/ x'; do
            exec 3<>/dev/tcp/127.0.0.1/$port; printf "$junk\\r\\n\\r\\n" >&3; head -c 13 <&3
        done
        for _ in $(seq 50); do exec {{fd}}<>/dev/tcp/127.0.0.1/$port; done
        curl -s {server.at}/page
    """
    assert await output_of(script, allowed_hosts=["127.0.0.2"]) == "HTTP/1.1 400 " * 4 + "outside"


async def test_the_list_outlasts_the_end_of_the_shells_processes(server):
    async with (workspace := Workspace(allowed_hosts=[server.at])).running():
        await workspace.terminate_sessions()
        assert (await workspace.run(f"curl -s {server.at}/page")).stdout == b"outside"


async def test_this_machines_own_proxy_is_used(server, monkeypatch):
    heads = []

    async def attend(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\nby proxy")
        writer.close()

    async with await asyncio.start_server(attend, "127.0.0.1", 0) as upstream:
        monkeypatch.setenv("http_proxy", f"http://me:p%40ss@127.0.0.1:{upstream.sockets[0].getsockname()[1]}")
        output = await output_of(
            "curl -s mirror.invalid; env | grep -c p%40ss", allowed_hosts=["mirror.invalid"]
        )
    assert output == "by proxy0\n"
    assert heads == [
        b"CONNECT mirror.invalid:80 HTTP/1.1\r\nHost: mirror.invalid:80\r\n"
        b"Proxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n"
    ]


@pytest.mark.parametrize(
    ("options", "config", "reaches", "phases"),
    [
        ("network=True", {}, (True, True), []),
        ("network=True", {"network": "none"}, (False, False), []),
        ("", {"network": "public"}, (True, True), []),
        ("", {"network": {"allow": ["127.0.0.2"]}}, (True, True), []),
        ("allowed_hosts=[]", {}, (False, False), ["agent", "grading"]),
        ("", {"grading_network": "public"}, (False, True), ["agent"]),
        ("allowed_hosts=['127.0.0.2']", {"grading_network": "none"}, (True, False), ["grading"]),
    ],
)
async def test_a_rows_rules_replace_the_authors(options, config, reaches, phases, server, write, caplog):
    run = await rollout(write, server, options, **config)
    assert (run.trace.content == "outside", run.reward) == reaches, run.error
    assert refused(run) == {(phase, server.at) for phase in phases}
    assert ("--grading-network" in caplog.text) == ("grading" in phases)


@pytest.mark.parametrize(("own", "reward"), [(None, 0), ({}, 0), ({"network": "public"}, 1)])
async def test_a_verifier_has_the_rule_of_grading_unless_it_has_its_own(own, reward, server, write):
    row = Task(env="net", id="fetch", args={"url": f"http://{server.at}/page"})
    row.verifier = Task(env="net", id="fetch", args=row.args, runtime_config=own)
    row.runtime_config = {"grading_network": "none"}
    provider = LocalRuntime(write("project/env.py", ENV.replace("OPTIONS", "network=True")))
    (run,) = (await row.run(running("true"), provider)).runs
    assert run.reward == reward


async def test_a_server_in_the_sandbox_gets_the_host_header_that_was_sent(server):
    script = """
        python3 -c 'import socket; print(socket.create_server(("", 8000)).accept()[0].recv(999))' &
        until curl -s -H 'Host: shop.invalid' 127.0.0.5:8000 >/dev/null; test $? != 18; do sleep 0.02; done
        wait
    """
    assert "Host: shop.invalid" in await output_of(script, allowed_hosts=[])


async def test_what_the_agent_leaves_gets_no_network_from_a_turn_that_runs_no_command(server, caplog):
    env = Environment("net")
    workspace = env.workspace()

    @env.template()
    async def talk():
        yield "One."
        (workspace.root / "between").touch()
        await eventually((workspace.root / "tried").exists)
        yield Turn("Two.")
        yield (await workspace.run(f"curl -s {server.at}/page")).stdout == b"outside"

    row = talk()
    row.runtime_config = {"grading_network": "public"}
    leave = f"until test -e between; do sleep 0.02; done; curl -s {server.at}/left; touch tried"
    agent = running(f"test -e tried || ({leave}) >/dev/null 2>&1 &")
    (run,) = (await row.run(agent, LocalRuntime(env))).runs
    assert (run.reward, [path for _, path in server.visits]) == (1, ["/page"])
    assert "holds between them" in caplog.text


async def test_a_public_phase_has_the_hosts_loopback_whatever_the_other_has(server, write, tmp_path):
    with site(tmp_path, "127.0.0.1") as own:
        run = await rollout(write, own, "network=True", grading_network="none")
    assert (run.trace.content, run.reward) == ("outside", 0)


async def test_a_connection_ends_with_the_rule_that_allowed_it(server):
    env = Environment("net")
    workspace = env.workspace()

    @env.template()
    async def wait():
        yield "Connect."
        yield (await workspace.run("until test -e ended; do sleep 0.02; done", max_wait=30)).returncode == 0

    opening = (
        f"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf 'CONNECT {server.at} x\\r\\n\\r\\n' >&3"
    )
    row = wait()
    row.runtime_config = {"network": {"allow": [server.at]}, "grading_network": "none"}
    agent = running(f"{opening}; head -c 12 <&3; (cat <&3; touch ended) >/dev/null 2>&1 &")
    (run,) = (await row.run(agent, LocalRuntime(env))).runs
    assert (run.trace.content, run.reward) == ("HTTP/1.1 200", 1)


async def test_a_servers_next_task_has_its_own_rules(server):
    env = Environment("net")
    env.workspace(network=True)

    @env.template()
    async def look():
        yield (yield "Look.") == "outside"

    await env.start()
    try:
        async with await bind(env) as served:
            runtime, rewards = Runtime(f"tcp://127.0.0.1:{served.sockets[0].getsockname()[1]}"), []
            for config in ({"network": "none"}, None, {"network": {"allow": []}}):
                row = Task(env="net", id="look", runtime_config=config)
                rewards += [
                    it.reward for it in (await row.run(running(f"curl -sf {server.at}/page"), runtime)).runs
                ]
    finally:
        await env.stop()
    assert rewards == [0, 1, 0]


async def test_what_cant_keep_a_rule_is_an_error(server, write):
    elsewhere = Environment("net", capabilities=[Capability.rfb(url=f"rfb://{server.at}")])
    busy = Environment("net")
    workspace = busy.workspace(network=True)

    @busy.initialize
    async def start_a_server():
        await workspace.run("sleep 600 >/dev/null 2>&1 &")

    async def idle():
        yield "Wait."
        yield 1

    for env, cause in [(elsewhere, "is not in a workspace"), (busy, "would end the programs")]:
        env.template()(idle)
        row = Task(env="net", id="idle", runtime_config={"network": "none"})
        (run,) = (await row.run(running("true"), LocalRuntime(env))).runs
        assert (run.reward, run.error.phase, run.error.fault) == (None, "setup", "environment")
        assert cause in run.error.message


async def test_a_shared_environment_has_one_rule_for_both_phases(server, write):
    shared = Shared(SubprocessRuntime(write("env.py", ENV.replace("OPTIONS", ""))), width=2)
    row = Task(env="net", id="fetch", args={"url": server.at}, runtime_config={"grading_network": "public"})
    (run,) = (await row.run(running("true"), shared)).runs
    assert "other rollouts' agents would get" in run.error.message


def test_the_command_line_sets_the_rules_and_shows_a_refusal(server, write, tmp_path):
    write("env.py", ENV.replace("OPTIONS", "network=True") + f"tasks = [fetch('http://{server.at}/page')]")

    def reward(*flags):
        return json.loads(hud("eval", "env.py", "null", "--json", *flags, cwd=tmp_path).stdout)["runs"][0]

    assert reward("--network", "none")["reward"] == 0
    assert reward("--network", "none", "--grading-network", f"a.invalid,{server.at}")["reward"] == 1
    trace = hud("trace", reward("--network", "a.invalid")["trace_id"], cwd=tmp_path).stdout
    assert f"refused {server.at} in grading: it is not among the allowed hosts" in trace
    mistake = hud("eval", "env.py", "null", "--network", "no-network", cwd=tmp_path)
    assert (mistake.returncode, "none, public, or hosts" in mistake.stderr) == (2, True)


@pytest.mark.desktop
@pytest.mark.parametrize(("network", "reward"), [("none", 0), ("public", 1)])
async def test_a_workspace_that_is_reached_only_through_a_desktop_keeps_the_rule(server, network, reward):
    require_desktop()
    env, workspace = Environment("net"), Workspace(network=True, require_isolation=True)
    env.initialize(workspace.start)
    env.shutdown(workspace.stop)
    desktop = env.desktop((640, 480), workspace=workspace)

    @env.template()
    async def fetch():
        curl = await desktop.launch("curl", "-sf", f"http://{server.at}/page", window=False)
        await eventually(lambda: curl.returncode is not None)
        yield "Wait."
        yield curl.returncode == 0

    async def idle(run):
        pass

    row = Task(env="net", id="fetch", runtime_config={"network": network})
    (run,) = (await row.run(idle, LocalRuntime(env))).runs
    assert (run.error, run.reward) == (None, reward)
