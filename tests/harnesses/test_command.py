"""`CommandAgent`, on each kind of sandbox."""

# ruff: noqa: F811

import json
import subprocess
import sys
from pathlib import Path

import pytest

from hud import Environment, LocalRuntime, Task, Taskset
from hud.agents import CommandAgent, UnusableAgentError
from hud.environment import Turn
from tests.agents.providers import asking, play, with_tools
from tests.capabilities.workspaces import use_backend
from tests.containers.engines import scope  # noqa: F401
from tests.native.machine import native  # noqa: F401
from tests.snapshots.scenes import ENV, KINDS, scene  # noqa: F401
from tests.snapshots.test_regrade import regraded
from tests.support.models import KEY, Call, ChatServer, Fail
from tests.support.programs import hud

pytestmark = pytest.mark.timeout(600)

HARNESS = Path(__file__).with_name("harness.py")
SCORING = [Call("bash", {"command": "echo 1 > score"}), "done"]


@pytest.fixture
def env_file(write):
    """With no tools, since a harness that is given some can't be graded again."""
    write("project/seed/a", "")
    return write("project/env.py", ENV.replace("@env.tool\n", ""))


def agent_of(server, command='python3 "$HUD_HARNESS/harness.py"', **config):
    return CommandAgent(
        command=command, files=[HARNESS], model="qwen", base_url=server.url, api_key=KEY, **config
    )


def in_a_workspace(**options):
    env = Environment("asking")
    env.workspace(**options)
    return asking(env)


@pytest.mark.parametrize("scene", KINDS, indirect=True)
async def test_a_harness_solves_a_task_with_no_network_and_never_sees_the_real_key(scene, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    row, runtime = scene
    row = Task.model_validate(row.model_dump() | {"runtime_config": {"network": "none"}}) if runtime else row
    look = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -r sk- /tmp ~ . ; echo 1 > score"
    with ChatServer([Call("bash", {"command": f"({look}) 2>&1 | tr '\\0' ' '"}), "done"]) as server:
        job = await row.run(agent_of(server), runtime, keep_files=True)
    (run,), (seen,) = job.runs, server.requests[1].results
    assert (run.reward, run.error, run.trace.content) == (1, None, "done")
    assert "OPENAI_API_KEY=hud-" in seen and KEY not in seen
    assert not any(KEY.encode() in it.read_bytes() for it in job.path.rglob("*") if it.is_file())
    assert "gym" in row.model_fields_set or regraded(job).reward == 1


@pytest.mark.parametrize("backend", ["none", "portable"])
async def test_it_works_in_a_workspace_that_is_not_isolated(backend, monkeypatch):
    use_backend(backend, monkeypatch)
    with ChatServer() as server:
        assert (await play(agent_of(server), in_a_workspace())).reward == 1


async def test_its_key_and_files_have_gone_when_the_grader_runs(isolated):
    env = Environment("late")
    workspace = env.workspace()

    @env.template()
    async def late():
        yield "Go."
        yield {
            "score": 1,
            "content": (await workspace.run("ls -A /tmp; . ./kept; python3 harness.py")).stderr.decode(),
        }
        assert not (await workspace.run("ls -A /tmp")).stdout

    with ChatServer() as server:
        agent = agent_of(server, 'export -p > kept; cp "$HUD_HARNESS/harness.py" .')
        (run,) = (await late().run(agent, LocalRuntime(env))).runs
    assert "Connection refused" in run.grade.content and not server.requests and not run.teardown_error


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("no-such-program", "not found"),
        ("python3 -c 'import absent'", "absent"),
        ("python3 absent.py | tail -1", "absent"),
    ],
)
async def test_a_harness_that_cannot_start_is_an_error_and_not_a_0(command, said, isolated):
    with ChatServer() as server:
        run = await play(agent_of(server, command), in_a_workspace())
    assert (run.reward, run.error.after_agent) == (None, False) and said in run.error.message


async def test_a_command_that_answers_without_its_model_is_graded_with_a_warning(isolated, caplog):
    with ChatServer() as server:
        run = await play(agent_of(server, "echo done"), in_a_workspace())
    assert (run.reward, run.error) == (1, None) and "no reply from its model" in caplog.text


async def test_a_harness_that_its_model_has_killed_is_graded(isolated):
    with ChatServer([Call("bash", {"command": "kill -9 $PPID"})]) as server:
        run = await play(agent_of(server), in_a_workspace())
    assert (run.reward, run.error.fault) == (0, "agent")


async def test_an_outage_is_ungraded_though_the_harness_exits_well(isolated):
    with ChatServer([Fail(503)]) as server:
        run = await play(
            agent_of(server, 'python3 "$HUD_HARNESS/harness.py"; echo done', max_retries=1), in_a_workspace()
        )
    assert (run.reward, run.error.fault) == (None, "infrastructure")


@pytest.mark.parametrize(
    ("limit", "reason"), [({"max_steps": 1}, "max_steps"), ({"timeout_seconds": 8}, "timeout")]
)
async def test_what_it_has_done_by_a_limit_is_graded(limit, reason, env_file, isolated):
    with ChatServer([SCORING[0], Call("bash", {"command": "sleep 600"})]) as server:
        job = await Taskset.from_file(env_file).run(agent_of(server, **limit), keep_files=True)
    assert (job.reward, job.runs[0].trace.stop_reason, regraded(job).reward) == (1, reason, 1)


async def test_a_limit_ends_the_harness_and_spares_the_server_that_its_model_left(isolated):
    env = Environment("serving")
    workspace = env.workspace()

    @env.template()
    async def serving():
        yield "Go."
        alive = "grep -q 'State:.[SR]' /proc/$(cat {})/status"
        check = f"{alive.format('server')} && until ! {alive.format('harness')}; do sleep 0.1; done"
        yield (await workspace.run(check)).returncode == 0

    start = "echo $PPID > harness; nohup sleep 600 >/dev/null 2>&1 & echo $! > server"
    with ChatServer([Call("bash", {"command": start}), "done"]) as server:
        (run,) = (await serving().run(agent_of(server, max_steps=1), LocalRuntime(env))).runs
    assert (run.reward, run.trace.stop_reason) == (1, "max_steps")


def test_it_needs_no_package_of_the_model_agents():
    absent = ["PIL", "numpy", "mcp", "openai", "anthropic", "google", "playwright"]
    code = f"import sys; sys.modules |= dict.fromkeys({absent}); "
    code += "from hud.agents import ClaudeCLIAgent, CodexCLIAgent, CommandAgent, MiniSweAgent"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_later_turn_is_told_what_came_before_unless_it_is_fresh(isolated):
    env = Environment("turns")
    env.workspace()

    @env.template()
    async def talk():
        yield "One."
        yield Turn("Two.")
        yield Turn("Three.", fresh=True)
        yield 1

    with ChatServer() as server:
        await talk().run(agent_of(server, system_prompt="Rules."), LocalRuntime(env))
    assert [it.prompt.split() for it in server.requests] == [
        ["Rules.", "One."],
        ["Rules.", "One.", "You", "answered:", "done", "The", "reply", "is:", "Two."],
        ["Rules.", "Three."],
    ]


async def test_the_tasks_mcp_tools_are_reached_from_the_sandbox(isolated):
    script = """
import json, os, urllib.request
(server,) = json.loads(os.environ["HUD_MCP_SERVERS"])["mcpServers"].values()
params = {"name": "add", "arguments": {"a": 20, "b": 22}}
call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
print(urllib.request.urlopen(urllib.request.Request(server["url"], call, headers | server["headers"])).read())
"""
    task = with_tools()
    task.env.workspace()
    with ChatServer() as server:
        run = await play(agent_of(server, 'python3 -c "$SCRIPT"', env={"SCRIPT": script}), task)
    assert "42" in run.trace.content, run.error


async def test_a_task_with_no_shell_is_ungraded():
    with ChatServer() as server:
        run = await play(agent_of(server))
    assert run.reward is None and "has none" in run.error.message


async def test_a_row_cannot_choose_its_command_files_or_server():
    with ChatServer() as server:
        for key in ("command", "files", "base_url", "env"):
            row = asking()().model_copy(update={"agent_config": {key: "x"}})
            with pytest.raises(ValueError, match="is set on the agent"):
                await row.run(agent_of(server), asking().provider)
    with pytest.raises(UnusableAgentError, match="absent"):
        CommandAgent(command=":", files=["absent"], model="qwen", base_url=server.url)


def test_the_command_line_runs_one_and_names_a_harness_that_is_missing(env_file, isolated):
    with ChatServer(SCORING) as server:
        model = ["-m", "qwen", "-c", f"base_url={server.url}"]
        own = ["-c", 'command=python3 "$HUD_HARNESS/harness.py"', "-c", f'files=["{HARNESS}"]']
        result = hud("eval", env_file, "command", *model, *own, "--json", env={"OPENAI_API_KEY": KEY})
    assert json.loads(result.stdout)["reward"] == 1, result.stderr
    for name in ("claude-code", "codex"):
        result = hud("eval", env_file, name, *model, "-c", "program=/absent")
        assert (result.returncode, "there is no program /absent" in result.stderr) == (2, True)
