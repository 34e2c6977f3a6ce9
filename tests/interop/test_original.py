"""One environment and one host program, run by every pairing of this SDK and the original."""

import json
import re
import sys
from pathlib import Path

import pytest

from hud import Run, Runtime, Task, connect
from hud.clients import ConnectionLostError
from tests.support import programs
from tests.support.programs import NO_TELEMETRY, ROOT, original_python, server_process, succeed
from tests.support.wire import Proxy

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def pythons():
    return {"ours": sys.executable, "original": original_python()}


@pytest.mark.parametrize(("client", "server"), [("original", "ours"), ("ours", "original"), ("ours", "ours")])
async def test_tasks_and_a_half_closed_20_mb_tunnel(pythons, client, server):
    async with server_process(HERE / "env.py", python=pythons[server]) as process:
        seen = json.loads(succeed(pythons[client], HERE / "drive.py", process.url, env=NO_TELEMETRY))
    assert seen == {
        "server": ["both", "2.0"],
        "templates": {"add": ["a"], "locate": None, "broken": None},
        "tunnel": True,
        "refusal": [-32600, "no task in progress"],
        "parked": 1.0,
        "slugs": ["add-e4ad4daa", "locate", "broken"],
        "rewards": [1.0, 1.0, 0.5, 0.5],
        "errors": ["broken", "broken"],
        "blocks": ["どこ?", ["text", "image"]],
        "details": [{"k": 1}, "sign"],
    }


async def test_on_the_original_a_cut_call_fails_rather_than_run_twice(pythons):
    async with server_process(HERE / "env.py", python=pythons["original"]) as process:
        async with (proxy := Proxy(process.port)).running() as runtime, connect(runtime) as client:
            proxy.cut_when = lambda data: b"score" in data
            with pytest.raises(ConnectionLostError, match="can't resume"):
                async with Run(client, "add", {"a": 1}) as run:
                    pass
    assert run.reward is None and run.error.fault == "infrastructure"


async def test_the_originals_server_is_refused_a_row_whose_network_it_would_ignore(pythons):
    async def idle(run):
        pass

    row = Task(env="both", id="add", args={"a": 1}, runtime_config={"network": "none"})
    async with server_process(HERE / "env.py", python=pythons["original"]) as process:
        (run,) = (await row.run(idle, Runtime(process.url))).runs
    assert (run.reward, run.error.type) == (None, "NetworkRuleError")


async def test_the_originals_client_gets_no_score_from_a_conversation(pythons, write, tmp_path):
    source = """
        from hud import Environment
        from hud.environment import Turn

        env = Environment("talk")

        @env.template()
        async def talk():
            yield "One?"
            yield Turn("Two?")
            yield 1
    """
    command = pythons["original"], pythons["original"].with_name("hud"), "task"
    options = {"env": NO_TELEMETRY | {"HOME": str(tmp_path)}, "cwd": tmp_path}
    async with server_process(write("talk/env.py", source)) as process:
        succeed(*command, "start", "talk", "--url", process.url, **options)
        graded = programs.run(*command, "grade", "talk", "--answer", "1", "--url", process.url, **options)
    assert graded.returncode != 0 and "another turn" in " ".join((graded.stdout + graded.stderr).split())


async def test_the_originals_command_line_starts_and_grades_on_our_server(pythons, tmp_path):
    command = pythons["original"], pythons["original"].with_name("hud"), "task"
    options = {"env": NO_TELEMETRY | {"HOME": str(tmp_path)}, "cwd": tmp_path}
    async with server_process(HERE / "env.py") as process:
        assert "4+1" in succeed(
            *command, "start", "add", "--args", '{"a": 4}', "--url", process.url, **options
        )
        assert "1.0" in succeed(*command, "grade", "add", "--answer", "5", "--url", process.url, **options)


def test_the_differences_that_the_docs_list_are_so(pythons, tmp_path):
    rows = re.findall(
        r"\| `(\w+_match\(.*\))` \| `(.*)` \| `(.*)` \|", (ROOT / "docs/reference/original.md").read_text()
    )
    calls, ours, original = zip(*rows, strict=True)
    script = f"from hud.graders import exact_match, numeric_match; print({', '.join(calls)})"
    for name, shown in {"ours": ours, "original": original}.items():
        assert succeed(pythons[name], "-c", script, cwd=tmp_path, env=NO_TELEMETRY).split() == list(shown)
