"""The real harnesses, from their makers' packages. Each has no network and an empty home."""

# ruff: noqa: F811

import pytest

from hud import Task, Taskset
from hud.agents import ClaudeCLIAgent, CodexCLIAgent, MiniSweAgent
from hud.agents.types import AgentStep, ToolStep
from hud.eval.training import token_samples
from tests.harnesses.servers import AnyChat, AnyMessages, AnyResponses, StreamingChat
from tests.native.machine import native  # noqa: F401
from tests.snapshots.scenes import env_file, harbor_row  # noqa: F401
from tests.support.models import CUT, KEY, Call, Fail, Say
from tests.support.programs import peer_python

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

PACKAGES = ("claude-agent-sdk==0.2.205", "openai-codex-cli-bin==0.173.0", "mini-swe-agent==2.4.6")
WRITE = "echo 1 > score; echo wrote"
SUBMIT = Say("All done.", [Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})])
SCRIPTS = {
    ClaudeCLIAgent: [Call("Bash", {"command": WRITE}), "All done."],
    CodexCLIAgent: [Call("exec_command", {"cmd": WRITE}), "All done."],
    MiniSweAgent: [Call("bash", {"command": WRITE}), SUBMIT],
}
FAILURES = [Fail(429, 0.01), Fail(500), CUT]


def agent_of(kind, server, model="qwen", **config):
    python = peer_python("harnesses", *PACKAGES)
    inside = {ClaudeCLIAgent: "claude_agent_sdk/_bundled/claude", CodexCLIAgent: "codex_cli_bin/bin/codex"}
    program = (
        next(python.parents[1].glob(f"lib/*/site-packages/{inside[kind]}")) if kind in inside else python
    )
    return kind(program=str(program), model=model, base_url=server.url, api_key=KEY, **config)


def check(run):
    assert (run.reward, run.error, run.trace.content) == (1, None, "All done."), run.trace.steps[-2:]
    assert "wrote" in next(it for it in run.trace.steps if isinstance(it, ToolStep)).result.text


@pytest.mark.parametrize("kind", SCRIPTS)
async def test_each_trains_an_open_model_on_an_image_that_lacks_it(kind, native, tmp_path):
    row = harbor_row(tmp_path / "task")
    row = Task.model_validate(row.model_dump() | {"runtime_config": {"network": "none"}})
    with (AnyChat if kind is MiniSweAgent else StreamingChat)(SCRIPTS[kind], first=FAILURES) as server:
        (run,) = (
            await row.run(agent_of(kind, server, completion_kwargs={"return_token_ids": True}), native)
        ).runs
    check(run)
    (sample,) = token_samples([run])
    assert sum(sample.loss_mask) == run.usage.completion_tokens


@pytest.mark.parametrize(
    ("kind", "api", "model", "script"),
    [
        (ClaudeCLIAgent, AnyMessages, "claude-sonnet-5", None),
        (
            CodexCLIAgent,
            AnyResponses,
            "gpt-5.6-sol",
            [Call("exec", f"text(await tools.exec_command({{cmd: {WRITE!r}}}))"), "All done."],
        ),
        (MiniSweAgent, AnyMessages, "claude-sonnet-5", None),
    ],
)
async def test_each_streams_its_providers_own_api(kind, api, model, script, env_file, isolated):
    with api(script or SCRIPTS[kind], first=FAILURES) as server:
        (run,) = (await Taskset.from_file(env_file).run(agent_of(kind, server, model))).runs
    check(run)
    assert sum(isinstance(it, AgentStep) for it in run.trace.steps) == 2


@pytest.mark.parametrize("kind", [ClaudeCLIAgent, CodexCLIAgent])
async def test_each_is_given_the_tasks_tools_and_an_outage_is_ungraded(kind, env_file, isolated):
    def script(seen):
        return (
            Fail(500)
            if seen.results or not seen.tools
            else Call(next(it for it in seen.tools if it.endswith("note")), {"text": "hi"})
        )

    with StreamingChat(script) as server:
        (run,) = (await Taskset.from_file(env_file).run(agent_of(kind, server, max_retries=1))).runs
    assert (run.reward, run.error.fault) == (None, "infrastructure")
    assert "noted" in next(it for it in run.trace.steps if isinstance(it, ToolStep)).result.text
