"""`CDPClient` with an author's own endpoint, which need not answer as Chromium does."""

import asyncio
import contextlib
import json

import pytest
from websockets.asyncio.server import serve

from hud import Environment, LocalRuntime, connect
from hud.capabilities import Capability, CDPClient
from hud.eval import rollout


async def echo(socket):
    async for text in socket:
        result = {"path": socket.request.path, "host": socket.request.headers["Host"]}
        await socket.send(json.dumps({"id": json.loads(text)["id"], "result": result}))


@contextlib.asynccontextmanager
async def endpoint(handler=echo, listing=b""):
    """Gives the port of a server that answers `/json` with the bytes `listing`."""

    async def answer(connection, request):
        if request.path == "/json":
            connection.transport.write(listing)
            connection.transport.close()
            await asyncio.shield(connection.connection_lost_waiter)

    async with serve(handler, "127.0.0.1", 0, process_request=answer) as server:
        yield server.sockets[0].getsockname()[1]


def publishing(url):
    env = Environment(capabilities=[Capability.cdp(url=url)])

    @env.template()
    async def idle():
        yield "Do nothing."
        yield 0.0

    return env, idle()


async def test_a_chunked_listing_and_a_named_host_work_through_the_tunnel():
    targets = [
        {"type": kind, "webSocketDebuggerUrl": f"ws://browser.invalid/devtools/page/{name}"}
        for kind, name in [("service_worker", "W"), ("page", "A"), ("page", "B")]
    ]
    body = json.dumps(targets).encode()
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (body[:30], body[30:], b""))
    async with endpoint(listing=b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks) as port:
        env, task = publishing(f"localhost:{port}")
        async with LocalRuntime(env)(task) as runtime, connect(runtime) as client:
            seen = await (await client.open("cdp")).send("Page.reload")
    assert seen == {"path": "/devtools/page/A", "host": f"127.0.0.1:{port}"}


@pytest.mark.parametrize(
    "listing",
    [b"", b"HTTP/1.1 404 Not Found\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n<html>", b"HTTP/1.1 200 OK\r\n\r\n{}"],
)
async def test_what_is_not_a_browser_is_an_error_and_not_a_zero(listing):
    async with endpoint(listing=listing) as port:
        env, task = publishing(f"ws://127.0.0.1:{port}?key=secret")
        run = await rollout(task, lambda run: run.client.open("cdp"), runtime=LocalRuntime(env))
    assert run.reward is None
    assert "'browser' did not answer /json as a browser" in run.error.message
    assert "secret" not in repr(run.error)


async def test_a_message_that_is_not_cdp_fails_the_callers():
    async def babble(socket):
        await socket.send("hello")
        await socket.wait_closed()

    async with (
        endpoint(babble) as port,
        CDPClient.connect(Capability.cdp(url=f"127.0.0.1:{port}", target_id="A")) as page,
    ):
        with pytest.raises(ConnectionError, match="not CDP"):
            await page.send("Page.reload")
