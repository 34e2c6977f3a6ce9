"""Tunnels that stop carrying bytes, and quiet ones that only look so."""

import asyncio
import contextlib
from urllib.parse import urlsplit

import pytest

from hud import Environment, Runtime, SubprocessRuntime, Task
from hud.agents.fake import FakeAgent, call
from hud.environment import Capability
from hud.eval import rollout
from tests.agents.providers import asking, results
from tests.capabilities.browsers import chromium
from tests.capabilities.desktops import require_desktop
from tests.capabilities.test_tools_peers import websocket_server
from tests.support.wire import Proxy, echo, tcp_server

# Past one watch, and the time for which a tunnel must then stay stuck.
LONG = 21


async def proxied(task, agent, provider=None):
    """Roll out behind a proxy, for which `agent(proxy)` gives the agent."""
    proxy = Proxy(None)

    @contextlib.asynccontextmanager
    async def behind(row):
        async with (provider or task.provider)(row) as place, proxy.running() as runtime:
            proxy.port = urlsplit(place.url).port
            yield Runtime(runtime.url, place.params)

    return await rollout(task(), agent(proxy), runtime=behind)


def stalling(first, then=None, **config):
    """An agent whose tunnels stall after its first call. It would be right, were it graded."""

    def agent(proxy):
        return FakeAgent([first, lambda run: proxy.silence_tunnels() or then or first, "done"], **config)

    return agent


def assert_stalled(runs):
    outcomes = [
        run.error and (run.reward, run.error.fault, "has stalled" in run.error.message) for run in runs
    ]
    assert outcomes == [(None, "infrastructure", True)] * len(runs), [run.error for run in runs]


def publishing(port):
    return asking(Environment("raw", capabilities=[Capability("daemon", "raw/1", f"tcp://127.0.0.1:{port}")]))


@contextlib.asynccontextmanager
async def dialled(run):
    url = urlsplit(run.client.binding("daemon").url)
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    run.trace.content = "done"
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


def with_shell():
    (env := Environment("shell")).workspace()
    return asking(env)


def with_nap():
    env = Environment("tools")

    @env.tool
    async def nap(seconds: float) -> str:
        """Take a while."""
        await asyncio.sleep(seconds)
        return "awake"

    return asking(env)


def in_mid_call(turn, **config):
    def agent(proxy):
        def stall_soon(run):
            asyncio.get_running_loop().call_later(1, proxy.silence_tunnels)
            return turn

        return FakeAgent([stall_soon, "done"], **config)

    return agent


async def test_a_stalled_shell_or_tool_is_no_reward_and_no_hang():
    forever = {"tool_timeout_seconds": None}
    async with websocket_server() as capability:
        by_websocket = asking(Environment("foreign", capabilities=[capability()]))
        runs = await asyncio.gather(
            proxied(with_shell(), stalling(call("bash", command="true"), **forever)),
            proxied(with_shell(), in_mid_call(call("bash", command="sleep 4"), **forever)),
            proxied(with_nap(), in_mid_call(call("nap", seconds=4), **forever)),
            proxied(with_nap(), in_mid_call(call("nap", seconds=2), tool_timeout_seconds=4)),
            proxied(by_websocket, stalling(call("repeat", text="a", times=1), **forever)),
        )
    assert_stalled(runs)


@pytest.mark.browser
@pytest.mark.desktop
async def test_a_stalled_browser_or_screen_is_no_reward():
    chromium(), require_desktop()
    (web := Environment("web")).browser()
    (desk := Environment("desk")).desktop((320, 240))
    runs = await asyncio.gather(
        proxied(asking(web), stalling(call("browser", action="read_page"))),
        proxied(asking(desk), stalling(call("computer", action="left_click", coordinate=[1, 1]))),
    )
    assert_stalled(runs)


async def test_an_agent_that_never_notices_is_not_graded_whichever_way_its_bytes_were_lost():
    def losing(end):
        async def agent(proxy, run):
            async with dialled(run) as (reader, writer):
                writer.write(b"one\n")
                await reader.readline()
                proxy.silence_tunnels([end])
                writer.write(b"two\n")
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(reader.readline(), 0.5)

        return lambda proxy: lambda run: agent(proxy, run)

    async with tcp_server(echo) as port:
        runs = await asyncio.gather(*(proxied(publishing(port), losing(end)) for end in ("client", "server")))
    assert_stalled(runs)


BUSY = f"""
import ctypes
from hud import Environment

env = Environment("busy")

@env.tool
def hog() -> str:
    '''Hold the interpreter.'''
    ctypes.PyDLL(None).sleep({LONG})
    return "free"

@env.template()
async def ask():
    yield (yield "Go.") == "done"
"""


async def test_slow_commands_and_a_busy_environment_are_not_stalls(tmp_path):
    (tmp_path / "env.py").write_text(BUSY)

    def calling(tool, **arguments):
        return lambda proxy: FakeAgent([call(tool, **arguments), "done"])

    runs = await asyncio.gather(
        proxied(with_shell(), calling("bash", command=f"sleep {LONG}; echo slept")),
        proxied(with_nap(), calling("nap", seconds=LONG)),
        proxied(lambda: Task(env="busy", id="ask"), calling("hog"), SubprocessRuntime(tmp_path / "env.py")),
    )
    assert [(run.reward, results(run)[0].strip()) for run in runs] == [
        (1, "slept"),
        (1, "awake"),
        (1, "free"),
    ]


async def test_a_program_that_does_not_read_or_that_leaves_is_not_a_stall():
    flood = bytes(40_000_000)

    async def daemon(reader, writer):
        match await reader.readline():
            case b"flood\n":
                writer.write(flood)
            case b"leave\n":
                return
        await asyncio.Event().wait()

    def sending(*chunks):
        async def agent(run):
            async with dialled(run) as (_, writer):
                writer.writelines(chunks)
                await asyncio.sleep(LONG)

        return lambda proxy: agent

    agents = [sending(b"flood\n"), sending(b"deaf\n", flood), sending(b"leave\n"), sending(b"quiet\n")]
    async with tcp_server(daemon) as port:
        runs = await asyncio.gather(*(proxied(publishing(port), agent) for agent in agents))
    assert [(run.reward, run.error) for run in runs] == [(1, None)] * len(agents)


async def test_a_tunnel_that_is_idle_when_its_proxy_forgets_it_costs_no_reward():
    async def agent(proxy, run):
        async with dialled(run) as (reader, writer):
            writer.write(b"one\n")
            await reader.readline()
            proxy.silence_tunnels()

    async with tcp_server(echo) as port:
        run = await proxied(publishing(port), lambda proxy: lambda run: agent(proxy, run))
    assert (run.reward, run.error) == (1, None)


@pytest.mark.parametrize("only_tunnels", [False, True])
async def test_an_outage_that_ends_does_not_use_up_the_agents_time(only_tunnels):
    def agent(proxy):
        nap = call("nap", seconds=0)
        return FakeAgent([nap, lambda run: proxy.freeze(10, only_tunnels) or nap, "done"], timeout_seconds=5)

    run = await proxied(with_nap(), agent)
    assert (run.reward, run.trace.stop_reason) == (1, "done")
