"""Each bad client gets its stated refusal, while a bystander's task goes on."""

import asyncio
import contextlib
import json
import resource
import sys
from pathlib import Path

import psutil
import pytest

from hud.environment.server import Limits
from tests.support.programs import ROOT, run, server_process
from tests.support.sums import sums
from tests.support.wire import FRAME_LIMIT, Port, served

VAULT = ROOT / "examples/vault/env.py"


@contextlib.asynccontextmanager
async def with_bystander(token=None, **limits):
    async with served(sums(), token, **limits) as port:
        bystander = await port.dial()
        await bystander.call("tasks.start", id="add", args={"a": 1}, token=token)
        yield port
        assert await bystander.call("tasks.grade", answer="2") == {"score": 1.0}


async def dial(port, position):
    """Rust reads a connection's first frame and Python the rest, by the same rules."""
    wire = await port.dial()
    if position == "later":
        await wire.call("hello")
    return wire


async def refusal(wire):
    reply = await wire.read()
    assert reply["id"] is None
    return reply["error"]["code"], reply["error"]["message"]


def hello_of_size(size):
    return b'{"id":1,"method":"hello","params":{"pad":"%s"}}' % (b"x" * (size - 45))


def nested(depth):
    return b'{"id":1,"method":"hello","params":{"x":%s%s}}' % (b"[" * (depth - 2), b"]" * (depth - 2))


both_positions = pytest.mark.parametrize("position", ["first", "later"])


@both_positions
@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        (b"{not json", -32700, "malformed"),
        (b'{"id":1,"method":"hello"} trailing', -32700, "malformed"),
        (b'{"id":1,"method":"\xff\xfe"}', -32700, "malformed"),
        (b'{"id":NaN,"method":"hello"}', -32700, "malformed"),
        (b"\x00\x01\x02", -32700, "malformed"),
        (b"[1, 2]", -32600, "object"),
        (b"null", -32600, "object"),
        (nested(129), -32700, "128 (max_json_depth)"),
        (b"[" * 1_000_000, -32700, "128 (max_json_depth)"),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_an_unreadable_frame_is_refused_and_the_connection_goes_on(position, line, code, words):
    async with with_bystander() as port:
        wire = await dial(port, position)
        wire.write(line + b"\n")
        got, message = await refusal(wire)
        assert got == code and words in message
        await wire.call("hello")


@both_positions
@pytest.mark.parametrize(
    ("frame", "code"),
    [
        ({}, -32600),
        ({"method": 5}, -32600),
        ({"method": ["x"]}, -32600),
        ({"method": "hello", "params": 3}, -32602),
    ],
)
async def test_a_misshapen_request_is_refused(position, frame, code):
    async with with_bystander() as port:
        wire = await dial(port, position)
        wire.write(json.dumps({"id": 9, **frame}).encode() + b"\n")
        reply = await wire.read()
        assert (reply["id"], reply["error"]["code"]) == (9, code)


@both_positions
async def test_frames_at_the_limits_are_accepted(position):
    assert len(hello_of_size(FRAME_LIMIT)) == FRAME_LIMIT
    async with with_bystander() as port:
        for line in (hello_of_size(FRAME_LIMIT) + b"\r\n", nested(128) + b"\n"):
            wire = await dial(port, position)
            wire.write(line)
            assert "result" in await wire.read()


@both_positions
@pytest.mark.parametrize("excess", [1, FRAME_LIMIT])
async def test_an_oversized_frame_is_refused_and_closed(position, excess):
    async with with_bystander() as port:
        wire = await dial(port, position)
        wire.write(hello_of_size(FRAME_LIMIT + excess) + b"\n")
        code, message = await refusal(wire)
        assert code == -32000 and str(FRAME_LIMIT) in message
        assert await wire.is_closed()


@both_positions
async def test_a_frame_may_be_dribbled_a_byte_at_a_time(position):
    async with with_bystander() as port:
        wire = await dial(port, position)
        for byte in '{"id":"é","method":"hello"}\r\n'.encode():
            wire.write(bytes([byte]))
            await asyncio.sleep(0.001)
        assert (await wire.read())["id"] == "é"


@both_positions
async def test_a_frame_that_is_cut_off_is_not_run(position):
    env = sums()
    async with served(env) as port:
        wire = await dial(port, position)
        wire.write(b'{"id":1,"method":"tasks.start","params":{"id":"add","args":{"a":1}}}')
        await wire.hang_up()
    assert env.events == []


@pytest.mark.parametrize("is_dribbling", [False, True])
async def test_a_client_that_never_finishes_a_first_frame_is_told_and_dropped(is_dribbling):
    async with with_bystander(first_frame_timeout=1) as port:
        wire = await port.dial()
        reading = asyncio.create_task(refusal(wire))
        while not (await asyncio.wait([reading], timeout=0.05))[0]:
            wire.write(b"\n " * is_dribbling)
        assert reading.result() == (-32000, "no first frame within 1 s (first_frame_timeout)")
        assert await wire.is_closed()


@pytest.mark.parametrize("method", ["hello", "ping", "tunnel.open", "tasks.grade"])
@pytest.mark.parametrize("params", [{}, {"token": "wrong"}, {"token": ""}, {"token": 7}])
async def test_without_the_token_nothing_is_answered(method, params):
    async with with_bystander(token="secret") as port:
        wire = await port.dial()
        error = await wire.error(method, capability="x", **params)
        assert error["code"] == -32001 and "secret" not in error["message"]
        assert await wire.is_closed()


async def test_ping_is_answered_and_closed():
    async with with_bystander(token="secret") as port:
        wire = await port.dial()
        assert await wire.call("ping", token="secret") == {}
        assert await wire.is_closed()


async def test_a_web_page_cannot_post_a_frame():
    env = sums()
    async with served(env) as port:
        wire = await port.dial()
        wire.write(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wire.send("tasks.start", id="add", args={"a": 1})
        assert (await refusal(wire))[0] == -32700 and await wire.is_closed()
    assert env.events == []


async def test_the_connection_limit_is_named_and_frees_up():
    async with with_bystander(max_connections=2) as port:
        second = await dial(port, "later")
        assert await refusal(await port.dial()) == (
            -32000,
            "too many connections: the limit is 2 (max_connections)",
        )
        await second.hang_up()
        await until_served(port)


async def until_served(port):
    async with asyncio.timeout(30):
        while True:
            wire = await port.dial()
            wire.send("hello")
            with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
                if "result" in await wire.read():
                    return
            wire.cut()


async def test_unfinished_first_frames_share_a_budget_that_small_ones_escape():
    async with with_bystander(max_pending_bytes=1_000_000) as port:
        hoarders = [await port.dial(), await port.dial()]
        for wire in hoarders:
            wire.write(b"x" * 700_000)
        readers = [asyncio.create_task(refusal(wire)) for wire in hoarders]
        (refused, *_), waiting = await asyncio.wait(readers, return_when=asyncio.FIRST_COMPLETED)
        assert "1000000 bytes (max_pending_bytes)" in refused.result()[1]
        await dial(port, "later")
        for reader in waiting:
            reader.cancel()


async def test_out_of_descriptors_it_refuses_clearly_rests_and_recovers():
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 64))

    async with server_process(VAULT, preexec_fn=few_descriptors) as server, Port(server.port) as port:
        process, wires = psutil.Process(server.pid), []
        while True:
            wires.append(await port.dial())
            wires[-1].send("hello")
            if error := (await wires[-1].read()).get("error"):
                break
        assert len(wires) > 32, "the soft limit was not raised"
        assert error["code"] == -32000 and "ulimit -n" in error["message"]
        busy = sum(process.cpu_times()[:2])
        await asyncio.sleep(0.5)
        assert sum(process.cpu_times()[:2]) - busy < 0.1
        for wire in wires:
            wire.cut()
        await until_served(port)


async def test_the_token_leaves_the_servers_environment(write):
    source = write(
        "env.py",
        """
        import os, subprocess
        from hud import Environment
        env = Environment()
        at_import = os.environ.get("HUD_TOKEN")

        @env.template()
        async def peek():
            yield f"{at_import} {subprocess.getoutput('echo ${HUD_TOKEN-unset}')}"
        """,
    )
    async with server_process(source, env={"HUD_TOKEN": "hunter2"}) as server, Port(server.port) as port:
        assert (await (await port.dial()).error("hello"))["code"] == -32001
        assert await (await port.dial()).call("tasks.start", id="peek", token="hunter2") == {
            "prompt": "None unset"
        }
        if (environ := Path(f"/proc/{server.pid}/environ")).exists():
            assert b"hunter2" not in environ.read_bytes()


async def test_limits_are_set_by_environment_variables():
    async with server_process(VAULT, env={"HUD_MAX_JSON_DEPTH": "3"}) as server, Port(server.port) as port:
        wire = await port.dial()
        wire.write(nested(4) + b"\n")
        assert "the limit is 3" in (await refusal(wire))[1]


def test_a_bad_limit_is_refused_by_name():
    result = run(sys.executable, "-m", "hud.environment.server", VAULT, env={"HUD_MAX_CONNECTIONS": "many"})
    assert result.returncode == 2 and "HUD_MAX_CONNECTIONS must be a whole number" in result.stderr
    with pytest.raises(ValueError, match="parked_timeout"):
        Limits(parked_timeout=0)
