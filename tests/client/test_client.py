import asyncio
import socket
import time

import anyio
import pytest

from hud import Environment, Run, Runtime, connect
from hud.clients import ConnectionLostError, HudProtocolError
from hud.environment import Capability
from hud.environment.server import bind
from hud.types import Step
from tests.support.programs import ROOT, server_process
from tests.support.sums import sums
from tests.support.waiting import eventually
from tests.support.wire import Proxy, served, tcp_server


async def test_a_task_from_list_to_grade():
    async with served(sums()) as port, connect(port.runtime) as client:
        assert (client.manifest.server_info.name, client.manifest.server_info.version) == ("sums", "1.2")
        assert [task["id"] for task in await client.list_tasks()] == ["add", "slow", "mirror"]
        assert await client.start_task("add", {"a": 1}) == {"prompt": "1+1"}
        assert await client.grade({"answer": "2"}) == {"score": 1.0}
        with pytest.raises(HudProtocolError) as caught:
            await client.grade({"answer": "2"})
        assert (caught.value.code, caught.value.message) == (-32600, "no task in progress")


async def test_leaving_parks_the_task_for_a_later_client():
    async with served(sums()) as port:
        async with connect(port.runtime) as client:
            await client.start_task("add", {"a": 1})
            session = client.manifest.session_id
        async with connect(port.runtime) as client:
            assert (await client.hello(session)).session_id == session
        async with connect(port.runtime) as client:
            assert await client.grade({"answer": "2"}) == {"score": 1.0}


async def test_connect_waits_for_a_server_that_is_not_up_yet():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        number = placeholder.getsockname()[1]
    runtime = Runtime(f"tcp://127.0.0.1:{number}")
    with pytest.raises(TimeoutError, match=r"not ready within 0\.1 s"):
        async with connect(runtime, ready_timeout=0.1):
            pass

    async def name():
        async with connect(runtime) as client:
            return client.manifest.server_info.name

    connecting = asyncio.create_task(name())
    assert not (await asyncio.wait([connecting], timeout=0.05))[0]
    async with await bind(sums(), port=number):
        assert await connecting == "sums"


async def test_a_wrong_token_fails_at_once():
    async with served(sums(), token="right") as port:
        with pytest.raises(HudProtocolError, match="wrong token"):
            async with connect(Runtime(port.url, {"token": "wrong"})):
                pass


async def test_a_server_of_another_protocol_is_named_as_such():
    async def http(reader, writer):
        await reader.readline()
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    async with tcp_server(http) as number:
        with pytest.raises(RuntimeError, match=r"does not speak the protocol.*HTTP"):
            async with connect(Runtime(f"tcp://127.0.0.1:{number}")):
                pass


async def test_a_reference_must_mean_one_capability():
    env = Environment(capabilities=[Capability(name, "raw/1", "tcp://127.0.0.1:9") for name in "ab"])
    async with served(env) as port, connect(port.runtime) as client:
        with pytest.raises(KeyError, match="several"):
            client.binding("raw")
        with pytest.raises(KeyError, match=r"no capability 'ssh'.*a \(raw/1\)"):
            client.binding("ssh")
        with pytest.raises(ValueError, match=r"binding\('a'\)"):
            await client.open("a")


async def test_a_run_grades_on_exit_and_records_its_steps():
    async with served(sums()) as port, connect(port.runtime) as client:
        async with Run(client, "add", {"a": 1}) as run:
            assert run.reward is None
            run.record(Step(source="agent", extra={"thought": "two"}))
            run.trace.content = "2"
    assert (run.reward, run.trace.status, run.runtime) == (1.0, "completed", port.url)
    assert [(step.step_id, step.source) for step in run.trace.steps] == list(
        enumerate(["task", "user", "agent", "task"], 1)
    )
    assert run.trace.collect(lambda step: step.task_call and step.task_call.phase) == ["setup", "evaluate"]
    assert run.trace.final(lambda step: step.extra.get("thought")) == "two"


async def test_a_run_whose_body_raises_is_still_graded():
    async with served(sums()) as port, connect(port.runtime) as client:
        with pytest.raises(KeyError):
            async with Run(client, "add", {"a": 1}) as run:
                run.trace.content = "2"
                raise KeyError("oops")
    assert (run.reward, run.error.fault, run.trace.error) == (1.0, "agent", "KeyError: 'oops'")


async def test_a_cancelled_run_cancels_its_task():
    env = sums()
    async with served(env) as port:
        with anyio.CancelScope() as scope:
            async with connect(port.runtime) as client, Run(client, "add", {"a": 1}) as run:
                scope.cancel()
                await anyio.sleep_forever()
        assert (run.reward, run.trace.status, env.events) == (None, "cancelled", ["start", "finally"])


@pytest.mark.parametrize("lost", [b"tasks.start", b'"prompt"', b"tasks.grade", b'"score"'])
async def test_a_request_or_reply_lost_with_its_connection_changes_nothing(lost):
    env = sums()
    async with served(env) as port, (proxy := Proxy(port.number)).running() as runtime:
        proxy.cut_when = lambda data: lost in data
        async with connect(runtime) as client, Run(client, "add", {"a": 1}) as run:
            run.trace.content = "2"
    assert (run.reward, run.error, run.teardown_error) == (1.0, None, None)
    assert env.events == ["start", "grade", "finally"] and proxy.connections >= 2


@pytest.mark.parametrize("damage", [Proxy.cut, Proxy.silence])
async def test_a_connection_broken_while_idle_and_in_mid_grade_gives_the_same_grade_once(damage):
    env = sums()
    async with served(env) as port, (proxy := Proxy(port.number)).running() as runtime:
        async with connect(runtime) as client:
            await client.start_task("slow", {"step": "grade"})
            proxy.cut()
            grading = asyncio.create_task(client.grade({"answer": "x"}))
            await eventually(lambda: "grade" in env.events)
            damage(proxy)
            env.gate.set()
            assert await grading == {"score": 0.5, "answer": "x"}
    assert env.events == ["start", "grade", "finally"]


async def test_a_client_whose_session_expired_does_not_grade_anothers_task():
    env = sums()
    async with served(env) as port, served(env) as other, (proxy := Proxy(port.number)).running() as runtime:
        stranger = await other.dial()
        await stranger.call("tasks.start", id="add", args={"a": 1})
        await stranger.hang_up()
        async with connect(runtime) as client:
            await client.start_task("add", {"a": 1})
            proxy.port = other.number
            proxy.cut()
            with pytest.raises(ConnectionLostError, match="unknown session"):
                await client.grade({"answer": "2"})
    assert "grade" not in env.events


@pytest.mark.slow
async def test_a_client_that_stalls_itself_does_not_blame_the_server():
    async with (
        server_process(ROOT / "examples/vault/env.py") as server,
        connect(Runtime(server.url)) as client,
    ):
        await client.start_task("crack", {"digits": 1})
        for _ in range(12):
            time.sleep(3.1)
            await asyncio.sleep(0)
        assert (await client.grade({}))["score"] == 0
