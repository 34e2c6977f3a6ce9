"""`hud eval` with a model, and the guide's samples."""

import json
import os
import sys
from pathlib import Path

import click
import pytest

from hud.eval.cli.inputs.agents import load_agent
from tests.agents.providers import CHAT, CLAUDE, GEMINI, OPENAI, each, slow
from tests.support.manual import save_samples
from tests.support.models import KEY, Call
from tests.support.programs import hud, succeed

SHOPPING = [Call("buy", {"item": "tea"}), "1"]


@pytest.fixture
def guide(tmp_path):
    for page in ("docs/guides/own-agent.md", "docs/guides/models.md"):
        save_samples(page, tmp_path)
    return tmp_path


@each(CHAT, *slow(CLAUDE, OPENAI, GEMINI))
def test_a_job_that_a_bad_key_stopped_resumes_with_its_settings(provider, guide):
    with provider.server(SHOPPING) as server:
        flags = (
            "-m",
            provider.model,
            "--max-steps",
            2,
            "-c",
            f"base_url={server.url}",
            "-c",
            "system_prompt=Hi.",
        )
        command = "eval", "env.py", provider.name, "--group", 3, "--max-concurrent", 1, *flags
        stopped = hud(*command, cwd=guide, env={provider.key_variable: "sk-mistaken"})
        assert (stopped.returncode, len(server.requests)) == (1, 1)
        assert "API key" in stopped.stdout + stopped.stderr

        resumed = hud("resume", "latest", "--errors", "--json", cwd=guide, env={provider.key_variable: KEY})
    assert resumed.returncode == 0, resumed.stderr
    assert [run["reward"] for run in json.loads(resumed.stdout)["runs"]] == [1] * 3
    assert (server.requests[-1].model, server.requests[-1].system) == (provider.model, "Hi.")
    files = [file for file in Path(os.environ["HUD_JOBS_DIR"]).rglob("*") if file.is_file()]
    assert files and not any(KEY.encode() in file.read_bytes() for file in files)


def test_a_missing_key_is_reported_before_anything_starts(guide):
    result = hud("eval", "env.py", "gemini", cwd=guide)
    assert (result.returncode, os.listdir(os.environ["HUD_JOBS_DIR"])) == (2, [])
    assert "GEMINI_API_KEY" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("spec", "config", "message"),
    [
        ("cluade", {}, "AGENT is claude, openai, gemini, openai_compatible, claude-code"),
        ("claude", {"max_token": 1}, "did you mean 'max_tokens'"),
        ("claude", {"max_steps": "many"}, "max_steps: Input should be a valid integer"),
        ("openai", {"auto_respond": True}, "auto_respond needs the original"),
        ("claude-opus-5", {"model": "claude-opus-5-5"}, "so does --model"),
    ],
)
def test_a_mistaken_agent_is_bad_input(spec, config, message):
    with pytest.raises(click.ClickException, match=message):
        load_agent(spec, config)


def test_agent_may_be_a_models_name():
    agent = load_agent("gemini-3.8-flash", {"api_key": KEY, "base_url": "http://127.0.0.1:1"})
    assert (type(agent), agent.config.model) == (GEMINI.agent, "gemini-3.8-flash")


@pytest.mark.parametrize("agent", ["scripted.py:solver", "own.py:Shopper"])
def test_the_guides_agents_solve_its_task(guide, agent):
    (run,) = json.loads(hud("eval", "env.py", agent, "--json", cwd=guide).stdout)["runs"]
    assert (run["reward"], run["error"]) == (1, None)
    messages = json.loads(hud("export", "latest", "--format", "chat", cwd=guide).stdout)["messages"]
    assert [(it["role"], it["content"]) for it in messages[2:]] == [("tool", "1"), ("assistant", "1")]


def test_the_guides_program_runs(guide):
    with CLAUDE.server(SHOPPING) as server:
        variables = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
        assert succeed(sys.executable, "evaluate.py", cwd=guide, env=variables) == "1.0 200\n"


def test_a_row_whose_settings_do_not_fit_is_refused_with_its_line(guide):
    row = {"env": "shop", "id": "shop", "args": {"item": "tea"}, "agent_config": {"max_step": 3}}
    (guide / "rows.jsonl").write_text(json.dumps(row))
    result = hud("eval", "rows.jsonl", "scripted.py:solver", cwd=guide)
    assert result.returncode == 2
    assert "rows.jsonl:1" in result.stderr and "did you mean 'max_steps'" in result.stderr


def test_full_gives_a_model_100_steps(guide):
    with CHAT.server([Call("buy", {"item": "tea"})]) as server:
        flags = "--full", "-c", f"base_url={server.url}", "-c", f"api_key={KEY}"
        assert hud("eval", "env.py", "openai_compatible", *flags, cwd=guide).returncode == 0
    assert len(server.requests) == 100
