"""From a manifest to tools: names, several capabilities of a kind, and MCP servers' schemas and results."""

import asyncio
import contextlib
import dataclasses

from mcp import types

from hud import Environment, SubprocessRuntime, Task
from hud.agents import FakeAgent
from hud.agents.fake import call
from hud.agents.tools import mcp
from hud.environment import Capability
from hud.environment.tools import ToolServer
from hud.eval import rollout
from tests.agents.providers import CHAT, CLAUDE, asking, every_adapter, play, results, turns, with_tools
from tests.support.models import Call

LONG = "n" * 70


@contextlib.asynccontextmanager
async def tool_server(name, *tool_names):
    """Each tool answers with its server's name and its own."""
    server = ToolServer(name)

    def add(tool_name):
        server.add(lambda: f"{name}:{tool_name}", name=tool_name, description="Say where this is.")

    for tool_name in tool_names:
        add(tool_name)
    async with server.running() as capability:
        yield dataclasses.replace(capability, name=name)


@every_adapter
async def test_clashing_and_illegal_names_still_reach_their_own_tools(provider):
    async with (
        tool_server("one", "fs.read", "fs_read", "search", "2fa", LONG + "a", LONG + "b") as one,
        tool_server("two", "search") as two,
    ):
        task = asking(Environment("names", capabilities=[one, two]))
        run, requests = await provider.play(
            lambda seen: "done" if seen.turn else [Call(it) for it in seen.tools], task
        )
    assert dict(zip(requests[0].tools, results(run), strict=True)) == {
        "one_fs_read": "one:fs.read",
        "fs_read": "one:fs_read",
        "search": "one:search",
        "_2fa": "one:2fa",
        LONG[:64]: f"one:{LONG}a",
        f"one_{LONG}"[:64]: f"one:{LONG}b",
        "two_search": "two:search",
    }


async def test_a_servers_tool_gives_way_to_a_native_one():
    async with tool_server("own", "bash") as own:
        env = Environment("clash", capabilities=[own])
        env.workspace()
        run, _ = await CLAUDE.play(
            [[Call("bash", {"command": "echo hi"}), Call("own_bash")], "done"], asking(env)
        )
    assert results(run) == ["hi", "own:bash"]


async def test_two_shells_are_told_apart_by_their_names():
    env = Environment("pair")
    for name in ("client", "server"):
        env.workspace(name=name, env={"WHERE": name})
    calls = [Call(f"{name}_bash", {"command": "echo $WHERE"}) for name in ("server", "client")]
    run, requests = await CLAUDE.play([calls, "done"], asking(env))
    assert list(requests[0].tools) == ["client_bash", "client_edit", "server_bash", "server_edit"]
    assert results(run) == ["server", "client"]


async def test_a_protocol_with_no_tools_is_named(caplog):
    env = Environment("odd", capabilities=[Capability("db", "postgres/3", "tcp://127.0.0.1:1")])
    run, (request,) = await CHAT.play(["done"], asking(env), completion_kwargs={"tool_choice": "auto"})
    assert (run.reward, request.tools) == (1, {})
    assert "no tools for the capability 'db'" in caplog.text


def test_a_schema_that_providers_refuse_is_made_a_plain_object():
    by_id = {"properties": {"id": {"type": "integer"}, "tags": {"type": "array"}}, "required": ["id"]}
    by_name = {"properties": {"id": {"type": "string"}}}
    schema = {"$schema": "…", "$defs": {"A": by_name}, "oneOf": [by_id, {"$ref": "#/$defs/A"}]}
    assert mcp._parameters(schema) == {
        "type": "object",
        "$defs": {"A": by_name},
        "properties": {
            "id": {"anyOf": [{"type": "integer"}, {"type": "string"}]},
            "tags": {"type": "array", "items": {}},
        },
    }
    odata = {"properties": {"$filter": {}, "ids[]": {}, LONG: {}}}
    assert mcp._with_legal_names(odata)[1] == {"_filter": "$filter", "ids__": "ids[]", LONG[:64]: LONG}
    assert mcp._parameters({"type": "object"}) == {"type": "object", "properties": {}}


@every_adapter
async def test_an_argument_that_providers_refuse_is_renamed_and_back(provider):
    env = Environment("odata")

    @env.tool
    def query(größe: int, gr__e: int, **others: int) -> str:
        """Repeat the arguments."""
        return f"{größe} {gr__e} {others}"

    script = [Call("query", {"gr__e_2": 1, "gr__e": 2, "other": 3}), "done"]
    run, requests = await provider.play(script, asking(env))
    assert requests[0].tools["query"]["required"] == ["gr__e_2", "gr__e"]
    assert results(run) == ["1 2 {'other': 3}"]


@every_adapter
async def test_results_that_a_model_cannot_take_are_described(provider):
    env = Environment("media")

    @env.tool
    def nothing() -> None:
        """Give no result."""

    @env.tool
    def mixture():
        """Give blocks of many kinds."""
        return [
            types.AudioContent(data="AAAA", mime_type="audio/wav"),
            types.ImageContent(data="AAAA", mime_type="image/png"),
            types.ResourceLink(name="report", uri="file:///report"),
            types.EmbeddedResource(resource=types.TextResourceContents(uri="file:///a", text="inside")),
        ]

    _, requests = await provider.play([[Call("nothing"), Call("mixture")], "done"], asking(env))
    empty, mixed = requests[1].results
    assert empty == "(no output)"
    for line, word in zip(
        mixed.splitlines(), ["audio/wav", "can't be shown", "file:///report", "inside"], strict=True
    ):
        assert word in line


async def test_a_tool_that_hangs_is_a_result():
    env = Environment("slow")

    @env.tool
    async def stall() -> None:
        """Never end."""
        await asyncio.Event().wait()

    run = await play(FakeAgent([call("stall"), "done"], tool_timeout_seconds=0.3), asking(env))
    assert "no result within 0.3 s" in results(run)[0]
    assert run.reward == 1


async def test_an_environment_that_dies_in_a_call_is_not_shown_to_the_model_or_graded(write):
    source = write(
        "env.py",
        """
        import os
        from hud import Environment

        env = Environment("fragile")

        @env.tool
        def crash() -> None:
            os._exit(1)

        @env.template()
        async def ask():
            yield "Go."
            yield 0
        """,
    )
    agent = FakeAgent([call("crash"), "done"])
    run = await rollout(Task(env="fragile", id="ask"), agent, runtime=SubprocessRuntime(source))
    assert (run.reward, run.error.fault, len(turns(run))) == (None, "infrastructure", 1)


async def test_a_bug_in_the_loop_is_not_the_models_failure(monkeypatch):
    monkeypatch.setattr(mcp, "_part", None)
    run = await play(FakeAgent([call("add", a=1, b=2), "done"]), with_tools())
    assert (run.reward, run.error.fault) == (None, "infrastructure")
    assert "the tool loop failed: TypeError" in run.error.message
