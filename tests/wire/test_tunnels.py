import asyncio
import hashlib
import random
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from hud import Environment, Runtime, connect
from hud.environment import Capability
from tests.support.programs import server_process
from tests.support.waiting import eventually
from tests.support.wire import Port, echo, served, tcp_server


@pytest.fixture(params=["splice", "copy"], autouse=True)
def relay(request, monkeypatch):
    monkeypatch.setenv("HUD_RELAY", request.param)


def publishing(port, host="127.0.0.1"):
    return Environment(capabilities=[Capability("daemon", "raw/1", f"tcp://{host}:{port}/path?q=1")])


async def through(client):
    url = urlsplit(client.binding("daemon").url)
    return await asyncio.open_connection(url.hostname, url.port)


async def test_bytes_right_behind_the_first_frame_and_the_reply_belong_to_the_stream():
    async def greet(reader, writer):
        writer.write(b"banner\n")
        await echo(reader, writer)

    async with tcp_server(greet) as daemon, served(publishing(daemon, "localhost")) as port:
        wire = await port.dial()
        wire.write(b'{"id":7,"method":"tunnel.open","params":{"capability":"daemon"}}\nearly')
        wire.writer.write_eof()
        assert await wire.read() == {"jsonrpc": "2.0", "id": 7, "result": {"capability": "daemon"}}
        assert await wire.reader.read() == b"banner\nearly"


async def test_a_half_close_passes_through_after_20_mb():
    payload = random.Random(0).randbytes(20_000_000)

    async def digest(reader, writer):
        writer.write(hashlib.sha256(await reader.read()).digest() + payload)
        await writer.drain()

    async with (
        tcp_server(digest) as daemon,
        served(publishing(daemon), token="t") as port,
        connect(Runtime(port.url, {"token": "t"})) as client,
    ):
        reader, writer = await through(client)
        writer.write(payload)
        writer.write_eof()
        assert await reader.read() == hashlib.sha256(payload).digest() + payload
        writer.close()


async def test_an_unknown_or_dead_capability_is_refused_and_closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with served(publishing(unused.getsockname()[1])) as port:
            for name, words in (("demon", '["daemon"]'), ("daemon", "cannot reach")):
                wire = await port.dial()
                error = await wire.error("tunnel.open", capability=name)
                assert error["code"] == -32000 and words in error["message"]
                assert await wire.is_closed()


async def test_a_capability_that_is_replaced_while_serving_is_dialled_at_its_new_address():
    env = publishing(9)
    async with tcp_server(echo) as daemon, served(env) as port:
        env.add_capability(Capability("daemon", "raw/1", f"tcp://127.0.0.1:{daemon}"))
        wire = await port.dial()
        await wire.call("tunnel.open", capability="daemon")
        wire.write(b"hi\n")
        assert await wire.reader.readline() == b"hi\n"


async def test_a_binding_keeps_its_path_and_closes_with_the_client():
    async with tcp_server(echo) as daemon, served(publishing(daemon)) as port:
        async with connect(port.runtime) as client:
            url = urlsplit(client.binding("raw").url)
            assert (url.hostname, url.path, url.query) == ("127.0.0.1", "/path", "q=1") and url.port != daemon
            assert client.binding("raw/1") == client.binding("daemon")
            reader, writer = await through(client)
            writer.write(b"hi\n")
            await reader.readline()
        assert await reader.read() == b""
        writer.close()
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection(url.hostname, url.port)


async def test_tunnels_open_and_flow_while_a_template_holds_the_interpreter(write, tmp_path):
    async with tcp_server(echo) as daemon:
        source = write(
            "env.py",
            f"""
            import ctypes, pathlib
            from hud.environment import Capability, Environment
            env = Environment(capabilities=[Capability("daemon", "raw/1", "tcp://127.0.0.1:{daemon}")])

            @env.template()
            async def hog():
                pathlib.Path("{tmp_path}/holding").touch()
                ctypes.PyDLL(None).sleep(100)  # keeps the GIL
                yield
            """,
        )
        async with server_process(source) as server, Port(server.port) as port:
            async with connect(port.runtime) as client:
                (await port.dial()).send("tasks.start", id="hog")
                await eventually((tmp_path / "holding").exists)
                reader, writer = await through(client)
                writer.write(b"x" * 1_000_000)
                assert await reader.readexactly(1_000_000) == b"x" * 1_000_000
                assert await (await port.dial()).call("ping") == {}
                writer.close()
                server.kill()


async def test_an_idle_tunnel_costs_two_descriptors_and_gives_them_back(write):
    async with tcp_server(echo) as daemon:
        source = write(
            "env.py",
            f"""
            from hud.environment import Capability, Environment
            env = Environment(capabilities=[Capability("daemon", "raw/1", "tcp://127.0.0.1:{daemon}")])
            """,
        )
        async with server_process(source) as server:
            process = psutil.Process(server.pid)
            async with Port(server.port) as port:
                await (await port.dial()).call("hello")
                before = process.num_fds()
                for _ in range(100):
                    wire = await port.dial()
                    await wire.call("tunnel.open", capability="daemon")
                    wire.write(b"x" * 1_000_000)
                    await wire.reader.readexactly(1_000_000)
                for_pipes_and_threads = 2 * 24 + 8 * 3
                assert 200 <= process.num_fds() - before <= 200 + for_pipes_and_threads
            await eventually(lambda: process.num_fds() == before - 1)


async def test_a_ping_counts_the_bytes_of_the_tunnels_that_it_names():
    async def counts():
        return await (await port.dial()).call("ping", tunnel_ids=["mine", "unknown"])

    async with tcp_server(echo) as daemon, served(publishing(daemon)) as port:
        wire = await port.dial()
        wire.send("tunnel.open", capability="daemon", tunnel_id="mine")
        reply = await wire.reader.readline()
        wire.write(bytes(300_000))
        await wire.reader.readexactly(300_000)
        mine = {"received": 300_000, "sent": len(reply) + 300_000, "held": False}
        assert await counts() == {"tunnels": {"mine": mine}}
        assert await (await port.dial()).call("ping") == {}
