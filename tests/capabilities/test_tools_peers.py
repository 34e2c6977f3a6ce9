"""Other people's clients on our server, and our client on other people's servers."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import textwrap

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from websockets.asyncio.server import serve

from hud import Environment, LocalRuntime, Runtime, Task, connect
from hud.capabilities import MCPClient
from hud.environment import Capability
from hud.eval import rollout
from tests.support.programs import NO_TELEMETRY, ROOT, original_python, server_process, succeed

GAME = ROOT / "examples/game/env.py"
PEGS = {"pegs": ["red"] * 4}

ORIGINAL_AGENT = """
    import asyncio, json, sys
    from hud import Runtime, connect

    async def main():
        async with connect(Runtime(sys.argv[1])) as client:
            await client.start_task("break_code", {"seed": 1})
            tools = await client.open("mcp")
            names = [tool.name for tool in await tools.list_tools()]
            good = await tools.call_tool("guess", {"pegs": ["red"] * 4})
            bad = await tools.call_tool("guess", {"pegs": []})
            grade = await client.grade({"answer": ""})
            print(json.dumps([names, good.structuredContent["pegs"], bad.isError, grade["info"]]))

    asyncio.run(main())
"""

AUTHORS_SERVER = """
    import os, socket, sys
    import uvicorn
    from mcp.server.mcpserver import MCPServer
    from starlette.responses import Response

    server = MCPServer("own")
    refusal = None

    @server.tool()
    def repeat(text: str, times: int) -> str:
        return text * times

    @server.tool()
    def crash() -> None:
        listener.shutdown(socket.SHUT_RDWR)
        os._exit(1)

    @server.tool()
    def fall_ill() -> None:
        global refusal
        refusal = 503

    inner = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            is_allowed = dict(scope["headers"]).get(b"authorization") == b"Bearer sesame"
            if status := refusal or (not is_allowed and 401):
                return await Response(status_code=status)(scope, receive, send)
        await inner(scope, receive, send)

    listener = socket.socket(fileno=int(sys.argv[2]))
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
"""


def publishing(capability):
    env = Environment("own", capabilities=[capability])

    @env.template()
    async def play():
        yield "go"
        yield 0

    return env


async def run_with(capability, agent):
    async def with_tools(run):
        await agent(await run.client.open("mcp"))

    return await rollout(Task(env="own", id="play"), with_tools, runtime=LocalRuntime(publishing(capability)))


@contextlib.contextmanager
def official_server(transport):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if transport == 'sse' else 'mcp'}"
        command = [sys.executable, "-c", textwrap.dedent(AUTHORS_SERVER), transport, str(listener.fileno())]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()])
    with process:
        try:
            yield lambda token="sesame": Capability.mcp(url=url, transport=transport, auth_token=token)
        finally:
            process.kill()


@contextlib.asynccontextmanager
async def websocket_server():
    """It has the tools of `AUTHORS_SERVER`, listed one to a page."""

    async def talk(websocket):
        async for frame in websocket:
            message = json.loads(frame)
            params = message.get("params") or {}
            match message["method"], params.get("name"):
                case "initialize", _:
                    about = {"serverInfo": {"name": "own", "version": "1"}, "capabilities": {"tools": {}}}
                    reply = {"result": {"protocolVersion": params["protocolVersion"], **about}}
                case "tools/list", _:
                    name = params.get("cursor", "repeat")
                    after = {"repeat": "crash", "crash": "fall_ill"}.get(name)
                    tools = [{"name": name, "inputSchema": {"type": "object"}}]
                    reply = {"result": {"tools": tools} | ({"nextCursor": after} if after else {})}
                case "tools/call", "repeat":
                    text = params["arguments"]["text"] * params["arguments"]["times"]
                    reply = {"result": {"content": [{"type": "text", "text": text}]}}
                case "tools/call", "crash":
                    server.server.close()
                    return
                case "tools/call", "fall_ill":
                    return
                case "tools/call", name:
                    reply = {"error": {"code": -32000, "message": f"Unknown tool: {name}"}}
                case _:
                    continue
            await websocket.send(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}))

    def check_token(connection, request):
        is_allowed = request.headers.get("authorization") == "Bearer sesame"
        return None if is_allowed else connection.respond(401, "")

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"ws://127.0.0.1:{listener.getsockname()[1]}"
    async with serve(talk, sock=listener, subprotocols=["mcp"], process_request=check_token) as server:
        yield lambda token="sesame": Capability.mcp(url=url, auth_token=token)


@pytest.fixture(params=["streamable-http", "sse", "websocket"])
def own_server(request):
    @contextlib.asynccontextmanager
    async def start():
        async with contextlib.AsyncExitStack() as stack:
            if request.param == "websocket":
                yield await stack.enter_async_context(websocket_server())
            else:
                yield stack.enter_context(official_server(request.param))

    return start


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_works_through_the_tunnel(mode):
    async with LocalRuntime(GAME)(Task(env="game", id="any")) as runtime, connect(runtime) as client:
        await client.start_task("break_code", {"seed": 1})
        binding = client.binding("mcp")
        headers = {"Authorization": f"Bearer {binding.params['auth_token']}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False) as http,
            Client(streamable_http_client(binding.url, http_client=http), mode=mode) as official,
        ):
            assert [tool.name for tool in (await official.list_tools()).tools] == ["guess", "board"]
            await official.call_tool("guess", PEGS)
            assert (await official.call_tool("board", {})).structured_content["turns_left"] == 9
        assert (await client.grade({"answer": ""}))["info"] == {"guesses": 1}


async def test_the_original_sdks_client_works_through_the_tunnel(tmp_path):
    python = original_python()
    async with server_process(GAME) as server:
        script = textwrap.dedent(ORIGINAL_AGENT)
        output = succeed(python, "-c", script, server.url, env=NO_TELEMETRY, cwd=tmp_path)
    assert json.loads(output) == [["guess", "board"], PEGS["pegs"], True, {"guesses": 1}]


async def test_our_client_works_through_the_original_sdks_tunnel(write):
    with official_server("streamable-http") as capability:
        source = write(
            "env.py",
            f"""
            from hud.environment import Capability, Environment

            tools = Capability.mcp(url={capability().url!r}, auth_token="sesame")
            env = Environment(name="own", capabilities=[tools])
            """,
        )
        async with (
            server_process(source, python=original_python(), cwd=source.parent) as server,
            connect(Runtime(server.url)) as client,
        ):
            tools = await client.open("mcp")
            assert (await tools.call_tool("repeat", {"text": "a", "times": 2})).text == "aa"


async def test_a_client_connects_by_itself_to_a_server_that_it_can_reach(own_server):
    async with own_server() as capability:
        async with MCPClient.connect(capability()) as tools:
            assert (await tools.call_tool("repeat", {"text": "a", "times": 2})).text == "aa"
        tools = await MCPClient.connect(capability())
        assert len(await tools.list_tools()) == 3
        await tools.close()
        gone = capability()
    with pytest.raises(ConnectionError, match="the MCP server 'tools' failed"):
        await MCPClient.connect(gone)


async def test_an_authors_own_server_is_reached_whatever_the_proxy_variables(own_server, monkeypatch):
    async def agent(tools):
        assert [tool.name for tool in await tools.list_tools()] == ["repeat", "crash", "fall_ill"]
        sizes = [1, 2_000_000, 3]
        calls = [tools.call_tool("repeat", {"text": "a", "times": size}) for size in sizes]
        assert [len(result.text) for result in await asyncio.gather(*calls)] == sizes
        unknown = await tools.call_tool("nonesuch", {})
        assert unknown.isError and "nonesuch" in unknown.text

    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "all_proxy", "ws_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{dead_proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        async with own_server() as capability:
            run = await run_with(capability(), agent)
    assert run.error is None, run.error.traceback


async def test_a_server_that_fails_leaves_the_run_ungraded(own_server):
    async def uses_it_when_ill(tools):
        await tools.call_tool("fall_ill", {})
        await tools.call_tool("repeat", {"text": "a", "times": 1})

    async with own_server() as capability:
        refused = await run_with(capability("wrong-token"), lambda tools: tools.list_tools())
        unsendable = await run_with(capability("sesame\n"), lambda tools: tools.list_tools())
        ill = await run_with(capability(), uses_it_when_ill)
    for run in (refused, unsendable, ill):
        assert (run.reward, run.error.fault) == (None, "infrastructure")
        assert "the MCP server 'tools' failed" in run.error.message
    assert "401" in refused.error.message and "wrong-token" not in repr(refused.error)
    assert "auth_token" in unsendable.error.message and "sesame" not in repr(unsendable.error)


async def test_a_server_that_dies_is_the_environments_fault(own_server):
    async with own_server() as capability:
        in_a_call = await run_with(capability(), lambda tools: tools.call_tool("crash", {}))
        beforehand = await run_with(capability(), lambda tools: tools.list_tools())
    for run in (in_a_call, beforehand):
        assert (run.reward, run.error.fault) == (None, "environment")
        assert "cannot reach capability" in run.error.message
