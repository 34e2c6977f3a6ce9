"""An engine that is named by DOCKER_HOST or a context, and reached by ssh or TCP."""

import asyncio
import os
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from hud import DockerRuntime
from hud.eval import rollout
from hud.eval.containers.errors import EngineUnreachableError
from hud.eval.providers.docker import DockerBindMount
from tests.containers.engines import Gateway, box_image, certificates, engine_socket, row
from tests.support.programs import succeed
from tests.support.sums import adder

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("scope")]


def echo_through(url):
    data = os.urandom(3_000_000)
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as reply:
            assert reply.read() == data


async def ports_of_a_rollout(scope, image):
    """What the engine published, and which of our children listened at the rollout's address."""
    seen = {}

    async def agent(run):
        await asyncio.to_thread(echo_through, run.client.binding("echo").url)
        seen["published"] = [
            it for on in scope.inspect()[0]["NetworkSettings"]["Ports"].values() for it in on or ()
        ]
        seen["listeners"] = [
            (child.name(), it.laddr.ip)
            for child in psutil.Process().children()
            for it in child.net_connections()
            if it.status == "LISTEN" and it.laddr.port == urlsplit(run.runtime).port
        ]
        await adder(run)

    run = await rollout(row("add", a=1), agent, runtime=DockerRuntime(image))
    assert (run.reward, run.error, run.teardown_error) == (1, None, None)
    return seen["published"], seen["listeners"]


async def test_over_ssh_the_port_is_on_loopback_at_both_ends(sshd, scope, monkeypatch):
    image = box_image()
    monkeypatch.setenv("DOCKER_HOST", "ssh://box")
    published, listeners = await ports_of_a_rollout(scope, image)
    assert [it["HostIp"] for it in published] == ["127.0.0.1"]
    assert listeners == [("ssh", "127.0.0.1")]


@pytest.mark.slow
async def test_a_context_chooses_the_engine_and_a_batch_logs_in_once(sshd, tmp_path, monkeypatch):
    provider, logins = DockerRuntime(box_image()), (sshd / "log").read_text().count("Accepted publickey")
    host = f"ssh://box{engine_socket()}"
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    succeed("docker", "context", "create", "far", "--docker", f"host={host}")
    succeed("docker", "context", "use", "far")
    job = await row("add", a=1).run(adder, runtime=provider, group=4)
    assert [run.reward for run in job.runs] == [1] * 4
    # The reaper has a connection of its own.
    assert (sshd / "log").read_text().count("Accepted publickey") - logins in (1, 2)

    monkeypatch.setenv("DOCKER_CONTEXT", "absent")
    with pytest.raises(EngineUnreachableError, match="there is no context 'absent'"):
        await provider.__aenter__()


@pytest.mark.parametrize("has_tls", [False, True])
async def test_over_tcp_nothing_is_published(scope, has_tls, tmp_path, monkeypatch):
    image = box_image()
    with Gateway(tcp=True, tls=certificates(tmp_path) if has_tls else None) as gateway:
        monkeypatch.setenv("DOCKER_HOST", gateway.host)
        if has_tls:
            monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
            monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
        published, _ = await ports_of_a_rollout(scope, image)
    assert published == []


async def test_ssh_says_why_it_failed(sshd, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"ssh://box{sshd}/no-socket")
    with pytest.raises(EngineUnreachableError, match=r"ssh reached .* but not its Docker engine"):
        await DockerRuntime("any").__aenter__()
    (sshd / "user.pub").write_text("")
    with pytest.raises(EngineUnreachableError, match="Permission denied"):
        await DockerRuntime("any").__aenter__()


@pytest.mark.parametrize("host", ["ssh://me:hunter2@127.0.0.1:1", "ssh://", "ftp://127.0.0.1"])
async def test_an_address_that_cant_be_an_engines_is_refused(host, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", host)
    with pytest.raises(EngineUnreachableError, match=r"ssh://\[USER@\]HOST") as caught:
        await DockerRuntime("any").__aenter__()
    assert "hunter2" not in str(caught.value)


async def test_this_machines_files_are_not_mounted_on_another(sshd, tmp_path, monkeypatch):
    provider = DockerRuntime(box_image(), bind_mounts=[DockerBindMount(tmp_path, "/data")])
    monkeypatch.setenv("DOCKER_HOST", "ssh://box")
    assert "bind_mounts" in (await rollout(row("add", a=1), adder, runtime=provider)).error.message
