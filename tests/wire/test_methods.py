import json

import pytest
from pydantic import BaseModel

from hud import Environment
from hud.environment import Capability
from tests.support.sums import sums
from tests.support.wire import served


async def test_hello_describes_the_environment():
    env = sums()
    env.add_capability(Capability.cdp(url="localhost"))
    async with served(env) as port:
        wire = await port.dial()
        hello = await wire.call("hello", unknown="ignored", connections=[])
        assert hello["env"] == {"name": "sums", "version": "1.2"}
        assert hello["bindings"] == [
            {"name": "browser", "protocol": "cdp/1.3", "url": "ws://localhost:9222", "params": {}}
        ]
        assert {"ping", "resume"} <= set(hello["features"])
        assert len(bytes.fromhex(hello["session_id"].removeprefix("sess-"))) == 16
        assert await wire.call("hello", session_id=hello["session_id"]) == hello


@pytest.mark.parametrize("option", ["workspace_routes", "connections"])
async def test_hello_refuses_what_is_not_provided(option):
    async with served(sums()) as port:
        error = await (await port.dial()).error("hello", **{option: [{"name": "x"}]})
    assert error["code"] == -32602 and option in error["message"]


async def test_the_list_has_json_schemas():
    class Point(BaseModel):
        x: int

    env = Environment()

    @env.template(id="plot", description="Plot it.", input=Point, returns=int)
    async def anything(at: Point, label: str = "é", **rest):
        yield

    async with served(env) as port:
        (entry,) = (await (await port.dial()).call("tasks.list"))["tasks"]
    assert (entry["id"], entry["description"]) == ("plot", "Plot it.")
    assert entry["input"] == Point.model_json_schema() and entry["returns"] == {"type": "integer"}
    assert entry["args"]["required"] == ["at"] and entry["args"]["additionalProperties"] is True
    assert entry["args"]["properties"]["label"] == {"title": "Label", "type": "string", "default": "é"}
    assert "x" in json.dumps(entry["args"])


async def test_a_task_runs_without_hello_and_a_grade_consumes_it():
    env = sums()
    async with served(env) as port:
        wire = await port.dial()
        assert await wire.call("tasks.start", id="add", args={"a": "3"}) == {"prompt": "3+1"}
        grade = await wire.call("tasks.grade", answer="4")
        assert grade == {"score": 1.0} and type(grade["score"]) is float
        assert env.events == ["start", "grade", "finally"]
        assert await wire.error("tasks.grade") == {"code": -32600, "message": "no task in progress"}


async def test_a_second_start_ends_the_first_before_it_begins():
    env = sums()
    async with served(env) as port:
        wire = await port.dial()
        await wire.call("tasks.start", id="add", args={"a": 1})
        await wire.call("tasks.start", id="add", args={"a": 1})
        assert env.events == ["start", "finally", "start"]


async def test_a_refused_start_leaves_the_task_in_progress():
    async with served(sums()) as port:
        wire = await port.dial()
        await wire.call("tasks.start", id="add", args={"a": 1})
        await wire.error("tasks.start", id="add", args={"a": "x"})
        assert await wire.call("tasks.grade", answer="2") == {"score": 1.0}


async def test_cancel_and_bye_run_the_finally_block():
    env = sums()
    async with served(env) as port:
        wire = await port.dial()
        assert await wire.call("tasks.cancel") == {"cancelled": True}
        for method, result in (("tasks.cancel", {"cancelled": True}), ("bye", {"goodbye": True})):
            env.events.clear()
            await wire.call("tasks.start", id="add", args={"a": 1})
            assert await wire.call(method) == result
            assert env.events == ["start", "finally"]
        assert await wire.is_closed()


@pytest.mark.parametrize(
    ("method", "params", "code", "words"),
    [
        ("nope", {}, -32601, "nope"),
        ("tunnel.open", {"capability": "x"}, -32601, "first frame"),
        ("tasks.start", {}, -32602, "'id'"),
        ("tasks.start", {"id": "ad"}, -32602, "did you mean 'add'"),
        ("tasks.start", {"id": "add", "args": [1]}, -32602, "'args'"),
        ("tasks.start", {"id": "add"}, -32602, "missing argument 'a'"),
        ("tasks.start", {"id": "add", "args": {"a": "abc"}}, -32602, "argument 'a' is 'abc'"),
        ("tasks.start", {"id": "slow", "args": {"stpe": "x"}}, -32602, "'stpe'; did you mean 'step'"),
        ("hello", {"session_id": "sess-0"}, -32600, "unknown session"),
        ("hello", {"session_id": 5}, -32602, "'session_id'"),
    ],
)
async def test_a_bad_request_is_refused_before_any_template_runs(method, params, code, words):
    env = sums()
    async with served(env) as port:
        wire = await port.dial()
        await wire.call("hello")
        error = await wire.error(method, **params)
        assert error["code"] == code and words in error["message"]
        await wire.call("hello")
    assert env.events == []


async def test_loose_frames_are_accepted_and_pipelined_ones_run_in_order():
    async with served(sums()) as port:
        wire = await port.dial()
        wire.write(
            b'\n\r\n{"method": "tasks.start", "params": {"id": "add", "args": {"a": 1}}}\r\n  \n'
            b'{"id": "g", "method": "tasks.grade", "params": {"answer": "2"}}\n'
        )
        wire.writer.write_eof()
        assert await wire.read() == {"jsonrpc": "2.0", "id": "g", "result": {"score": 1.0}}
        assert await wire.is_closed()


async def test_output_is_valid_json_and_not_ascii_escaped():
    env = Environment()

    @env.template()
    async def odd():
        loop = []
        loop.append(loop)
        yield "日本語 \udc80"
        yield {"score": 1, "info": {"loss": float("nan"), "thing": object, 3: {1.5}, "loop": loop}}

    async with served(env) as port:
        wire = await port.dial()
        wire.send("tasks.start", id="odd")
        line = await wire.reader.readline()
        assert "日本語".encode() in line and json.loads(line)["result"] == {"prompt": "日本語 \udc80"}
        grade = await wire.call("tasks.grade")
    assert grade["score"] == 1.0
    assert grade["info"] == {
        "loss": None,
        "thing": "<class 'object'>",
        "3": [1.5],
        "loop": ["[nested too deeply]"],
    }


async def test_a_yielded_dict_with_a_prompt_is_the_result():
    async with served(sums()) as port:
        wire = await port.dial()
        value = {"prompt": "p", "extra": 1}
        assert await wire.call("tasks.start", id="mirror", args={"value": value}) == value
        assert await wire.call("tasks.start", id="mirror", args={"value": {"a": 1}}) == {"prompt": {"a": 1}}
