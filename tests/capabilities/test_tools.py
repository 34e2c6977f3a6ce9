"""`@env.tool`, as an agent sees it through the tunnel."""

import asyncio
import base64
import contextlib
import enum
import functools
import io
import json
import logging
import signal
import sys
import threading
from typing import Annotated

import httpx2
import numpy
import PIL.Image
import pytest
from mcp import types
from mcp.server.mcpserver import Image
from pydantic import Base64Bytes, BaseModel, Field

from hud import Environment, LocalRuntime, Task, connect


class Point(BaseModel):
    x: int
    y: int = 0


class Side(enum.Enum):
    LEFT = "left"


@contextlib.asynccontextmanager
async def client_of(*functions):
    env = Environment("kit")
    for function in functions:
        env.tool(function)

    @env.template()
    async def play():
        yield "go"
        yield 1

    async with LocalRuntime(env)(Task(env="kit", id="any")) as runtime, connect(runtime) as client:
        yield client


async def result_of(function, **arguments):
    async with client_of(function) as client:
        return await (await client.open("mcp")).call_tool(function.__name__, arguments)


def picture(format="PNG"):
    file = io.BytesIO()
    PIL.Image.new("RGB", (3, 2), "red").save(file, format)
    return file.getvalue()


def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Whole ones.
    """
    return a + b


async def test_a_tool_is_listed_with_its_docstring_and_schema():
    def move(to: Point, path: list[Point], speed: Annotated[float, Field(description="m/s", gt=0)] = 1): ...

    async with client_of(add, move) as client:
        first, second = await (await client.open("tools")).list_tools()
    assert isinstance(first, types.Tool)
    assert (first.name, first.description) == ("add", "Add two numbers.\n\nWhole ones.")
    assert first.inputSchema == first.input_schema == first.model_dump()["inputSchema"]
    assert first.inputSchema["required"] == ["a"]
    assert second.inputSchema["properties"]["speed"]["description"] == "m/s"
    assert second.inputSchema["properties"]["to"]["required"] == ["x"]
    assert second.inputSchema["$defs"]["Point"]["required"] == ["x"]


async def test_arguments_arrive_as_their_declared_types():
    seen = []

    async def take(at: Point, side: Side, photo: types.ImageContent, file: Base64Bytes, note: str | None):
        seen.extend([at, side, photo.mime_type, file, note])

    photo = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    result = await result_of(take, at=Point(x=2), side="left", photo=photo, file="/w==", note=None)
    assert (result.isError, result.content) == (False, [])
    assert seen == [Point(x=2), Side.LEFT, "image/png", b"\xff", None]


async def test_a_large_integer_is_taken_for_a_float():
    async def halve(number: float):
        return number / 2

    assert (await result_of(halve, number=3**40)).structuredContent == {"result": 3**40 / 2}


@pytest.mark.parametrize(
    ("value", "text", "structured"),
    [
        ("héllo", "héllo", {"result": "héllo"}),
        (0, "0", {"result": 0}),
        ([], "[]", {"result": []}),
        ([1, "a"], '[1, "a"]', {"result": [1, "a"]}),
        (Point(x=1), '{"x": 1, "y": 0}', {"x": 1, "y": 0}),
        ({"a": None}, '{"a": null}', {"a": None}),
        ({"grid": numpy.eye(1, dtype=int)}, '{"grid": [[1]]}', {"grid": [[1]]}),
        (float("nan"), "NaN", {"result": "NaN"}),
        (["a\udcff"], '["a\ufffd"]', {"result": ["a\ufffd"]}),
    ],
    ids=ascii,
)
async def test_a_value_comes_back_as_text_and_as_data(value, text, structured):
    def give():
        return value

    result = await result_of(give)
    assert (result.text, result.structuredContent, result.isError) == (text, structured, False)


async def test_images_come_back_as_images():
    async def look():
        return ["seen", picture("JPEG"), PIL.Image.new("CMYK", (3, 2)), Image(data=picture()), b"\0\1"]

    caption, *images, other = (await result_of(look)).content
    assert caption.text == "seen"
    assert [image.mimeType for image in images] == ["image/jpeg", "image/png", "image/png"]
    for image in images:
        assert isinstance(image, types.ImageContent)
        assert PIL.Image.open(io.BytesIO(base64.b64decode(image.data))).size == (3, 2)
    assert (other.resource.blob, other.resource.mimeType) == ("AAE=", "application/octet-stream")


async def test_large_arguments_and_results_pass():
    def echo(text: str):
        return text

    text = "語" * 3_000_000
    assert (await result_of(echo, text=text)).text == text


async def test_an_agents_mistakes_are_error_results_and_the_session_goes_on():
    nested = functools.reduce(lambda inner, _: [inner], range(199), [])
    mistakes = [
        ("ad", {}, "did you mean 'add'?"),
        ("add", {}, "missing argument 'a'"),
        ("add", {"a": "x"}, "argument 'a' is 'x'"),
        ("add", {"a": 1, "c": 2}, "unknown argument 'c'"),
        ("add", {"a": float("nan")}, "argument 'a'"),
        ("add", {"a": "\ud800"}, "must be a JSON object"),
        ("add", {"a": nested}, ""),
        ("add", [1], "must be a JSON object"),
    ]
    async with client_of(add) as client:
        tools = await client.open("mcp")
        for name, arguments, message in mistakes:
            result = await tools.call_tool(name, arguments)
            assert result.isError and message in result.text
        assert (await tools.call_tool("add", {"a": "2"})).text == "3"


def refuses():
    raise ValueError("not your turn")


async def exits():
    sys.exit(2)


def runs_dry():
    return next(iter([]))


async def cancels_itself():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (refuses, "ValueError: not your turn"),
        (exits, "SystemExit: sys.exit(2) was called"),
        (runs_dry, "RuntimeError: runs_dry raised StopIteration()"),
        (cancels_itself, "the call to cancels_itself was cancelled"),
    ],
)
async def test_a_tool_that_raises_gives_an_error_result(function, text):
    result = await result_of(function)
    assert (result.isError, result.text) == (True, text)


async def test_an_error_shows_the_agent_none_of_the_source():
    def check(password: str):
        if password != "swordfish":
            raise PermissionError  # It is swordfish.

    result = await result_of(check, password="x")
    assert result.isError and "swordfish" not in result.text and __file__ not in result.text


async def test_wrapped_and_partial_functions_are_tools():
    async def double(n: int):
        return 2 * n

    @functools.wraps(double)
    def logged(*args, **kwargs):
        return double(*args, **kwargs)

    env = Environment("kit")
    assert env.tool(logged) is logged
    env.tool(name="add_ten", description="Ten more.")(functools.partial(add, 10))
    async with LocalRuntime(env)(Task(env="kit", id="any")) as runtime, connect(runtime) as client:
        tools = await client.open("mcp")
        assert (await tools.list_tools())[1].description == "Ten more."
        assert (await tools.call_tool("double", {"n": 4})).text == "8"
        assert (await tools.call_tool("add_ten", {"b": 4})).text == "14"


def test_what_cannot_be_a_tool_is_refused_where_it_is_declared():
    def yields():
        yield

    def gathers(*values): ...

    env = Environment("kit")
    env.tool(add)
    for function, message in [
        (add, "already has a tool 'add'"),
        (lambda: 1, "'<lambda>' can't name a tool"),
        (yields, "not yield it"),
        (gathers, r"the tool gathers can't take \*values"),
        ("name", "takes a function"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            env.tool(function)


async def test_sync_tools_run_beside_each_other_and_the_control_channel():
    meeting = threading.Barrier(4, timeout=30)

    def meet():
        return meeting.wait()

    async with client_of(meet) as client:
        tools = await client.open("mcp")
        calls = asyncio.gather(*(tools.call_tool("meet", {}) for _ in range(3)))
        while meeting.n_waiting < 3:
            await client.hello()
        meeting.wait()
        assert [result.isError for result in await calls] == [False] * 3


async def test_each_server_has_a_token_of_its_own(caplog):
    caplog.set_level(logging.DEBUG)
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "add", "arguments": {"a": 1}},
    }
    async with client_of(add) as one, client_of(add) as other, httpx2.AsyncClient(trust_env=False) as http:
        binding = one.binding("mcp")
        own, others = binding.params["auth_token"], other.binding("mcp").params["auth_token"]
        assert one.manifest.bindings[0].url.startswith("http://127.0.0.1:")
        for headers in ({}, {"authorization": f"Bearer {others}"}, {"authorization": own}):
            assert (await http.post(binding.url, json=call, headers=headers)).status_code == 401

        headers = {"authorization": f"bearer {own}", "accept": "application/json"}
        reply = await http.post(binding.url, json=call, headers=headers)
        assert json.loads(reply.text)["result"]["content"][0]["text"] == "2"
        for method in ("GET", "HEAD", "DELETE"):
            assert (await http.request(method, binding.url, headers=headers)).status_code == 405
        assert (await http.post(binding.url, content=b"{", headers=headers)).status_code == 400
        assert (await (await one.open("mcp")).call_tool("add", {"a": 2})).text == "3"
    assert own not in caplog.text


@pytest.mark.parametrize(
    "sent", [b"", b"\x16\x03\x01", b"POST /mcp HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{"]
)
async def test_a_broken_request_harms_no_other(sent):
    async with client_of(add) as client:
        url = httpx2.URL(client.binding("mcp").url)
        reader, writer = await asyncio.open_connection(url.host, url.port)
        with contextlib.closing(writer):
            writer.write(sent)
            writer.write_eof()
            assert (await reader.read()).startswith(b"HTTP/1.1 400" if sent else b"")
        await client.start_task("play")
        assert (await (await client.open("mcp")).call_tool("add", {"a": 1})).text == "2"
        assert (await client.grade({"answer": ""}))["score"] == 1


async def test_a_request_past_the_limit_is_an_error_result():
    async with client_of(add) as client:
        tools = await client.open("mcp")
        result = await tools.call_tool("add", {"a": "x" * 2**26})
        assert result.isError and "at most 67108864 bytes" in result.text
        assert (await tools.call_tool("add", {"a": 1})).text == "2"


async def test_serving_leaves_signals_and_logging_alone():
    def settings():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, list(logging.root.handlers), logging.root.level, logging.getLevelNamesMapping()

    before = settings()
    async with client_of(add) as client:
        await (await client.open("mcp")).list_tools()
        assert settings() == before


async def test_a_closed_client_says_so_and_can_be_opened_again():
    async with client_of(add) as client:
        tools = await client.open("mcp")
        await tools.close()
        with pytest.raises(RuntimeError, match="the client of 'tools' is closed"):
            await tools.list_tools()
        assert len(await (await client.open("mcp")).list_tools()) == 1
