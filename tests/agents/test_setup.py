"""Making an agent, its settings, and its connections."""

import asyncio
import pickle
import threading

import anthropic
import openai
import pytest
from google import genai
from pydantic import ValidationError

from hud import Run
from hud.agents import ClaudeAgent, FakeAgent, OpenAIChatAgent, UnusableAgentError, create_agent
from hud.agents.fake import call
from hud.agents.types import AgentStep, ClaudeConfig, OpenAIChatConfig, Usage
from tests.agents.providers import (
    CHAT,
    CLAUDE,
    GEMINI,
    OPENAI,
    asking,
    each,
    every_adapter,
    play,
    results,
    run_many,
    slow,
    turns,
    with_tools,
)
from tests.support.models import KEY, Call, ChatServer, Fail, Raw
from tests.support.waiting import eventually

ADD = Call("add", {"a": 1, "b": 2})


@every_adapter
def test_a_missing_key_is_an_error_when_the_agent_is_made(provider):
    with pytest.raises(UnusableAgentError, match=provider.key_variable):
        provider.agent()


def test_a_mangled_key_is_refused_without_being_shown():
    with pytest.raises(UnusableAgentError) as raised:
        ClaudeAgent(api_key="sk-secret\nmore")
    assert "secret" not in str(raised.value)


@every_adapter
async def test_a_copy_reads_its_own_key(provider, monkeypatch):
    monkeypatch.setenv(provider.key_variable, KEY)
    with provider.serving(api_key=None) as (server, agent):
        assert (await play(agent)).reward == 1
        assert KEY.encode() not in (pickled := pickle.dumps(agent))
        monkeypatch.setenv(provider.key_variable, "sk-the-workers")
        server.key = "sk-the-workers"
        assert (await play(pickle.loads(pickled))).reward == 1


async def test_claude_takes_a_bearer_token(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    _, (request,) = await CLAUDE.play(["done"], api_key=None)
    assert (request.headers["authorization"], request.headers.get("x-api-key")) == (f"Bearer {KEY}", None)


@every_adapter
def test_an_agent_serves_one_event_loop_after_another_and_leaves_no_connection(provider):
    async def wrapped(run: Run):
        await agent(run)

    async def evaluate():
        job = await run_many(wrapped, 3)
        await eventually(lambda: server.connections == 0)
        return job.reward

    with provider.serving() as (server, agent):
        assert [asyncio.run(evaluate()) for _ in range(2)] == [1, 1]


@each(CHAT, *slow(OPENAI, CLAUDE, GEMINI))
async def test_500_requests_are_in_flight_at_once(provider):
    release = threading.Event()
    with provider.serving(server={"delay": release}) as (server, agent):
        running = asyncio.create_task(run_many(agent, 500, max_concurrent=500, store=False))
        try:
            await eventually(lambda: server.most_at_once == 500, 120)
        finally:
            release.set()
            job = await running
    assert [run.reward for run in job.runs] == [1] * 500


@every_adapter
async def test_the_users_own_client_is_used_without_its_retries_and_left_open(provider):
    with provider.server(first=[Fail(500)]) as server:
        if provider is GEMINI:
            options = {"base_url": server.url, "api_version": "v1beta", "retry_options": {"attempts": 5}}
            client = genai.Client(api_key=KEY, http_options=options)
        else:
            kind = anthropic.AsyncAnthropic if provider is CLAUDE else openai.AsyncOpenAI
            client = kind(api_key=KEY, base_url=server.url)
        agent = provider.agent(model=provider.model, model_client=client, max_retries=0)
        rewards = [(await play(agent)).reward for _ in range(3)]
        await (client.aio.aclose() if provider is GEMINI else client.close())
    assert rewards == [None, 1, 1]
    with pytest.raises(UnusableAgentError, match="model_client is"):
        provider.agent(model_client=object())


@pytest.mark.parametrize(
    ("provider", "config", "sent"),
    [
        (
            CHAT,
            {"completion_kwargs": {"temperature": 0, "top_k": 5, "extra_body": {"min_p": 0.1}}},
            {"temperature": 0, "top_k": 5, "min_p": 0.1},
        ),
        (
            OPENAI,
            *[{"max_output_tokens": 9, "reasoning": {"effort": "low"}, "parallel_tool_calls": False}] * 2,
        ),
        (CLAUDE, *[{"max_tokens": 64_000, "thinking": {"type": "enabled", "budget_tokens": 2048}}] * 2),
        (
            GEMINI,
            {"temperature": 0, "max_output_tokens": 9, "include_thoughts": False},
            {"generationConfig": {"temperature": 0, "maxOutputTokens": 9}},
        ),
    ],
    ids=["chat", "openai", "claude", "gemini"],
)
async def test_a_providers_own_settings_reach_it(provider, config, sent):
    _, (request,) = await provider.play(["done"], with_tools(), **config)
    assert {key: request.body[key] for key in sent} == sent


async def test_claude_marks_what_to_cache():
    _, requests = await CLAUDE.play([ADD, ADD, "done"], with_tools(), system_prompt="Be brief.")
    body = requests[-1].body
    assert ["cache_control" in it["content"][-1] for it in body["messages"]] == [
        False,
        False,
        True,
        False,
        True,
    ]
    assert "cache_control" in body["system"][0]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        *(
            ({key: "on"}, key)
            for key in ("gateway", "auto_respond", "checkpoint", "hosted_tools", "citations_enabled")
        ),
        ({"max_step": 3}, "did you mean 'max_steps'"),
        ({"max_steps": 0}, "at least 1"),
        ({"base_url": "127.0.0.1:8000/v1"}, "http://"),
        ({"completion_kwargs": {"stream": True}}, "'stream'"),
        ({"completion_kwargs": {"extra_body": {"n": 4}}}, "group="),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused_by_name(config, message):
    with pytest.raises(ValidationError, match=message) as raised:
        OpenAIChatConfig(api_key="sk-secret", **config)
    assert "sk-secret" not in str(raised.value)


def test_the_originals_way_of_configuring_works():
    config = ClaudeConfig(
        checkpoint_name="claude-opus-4-6", gateway=False, hosted_tools=[], api_key="sk-secret"
    )
    agent = ClaudeAgent(config, max_steps=3)
    assert (agent.config.model, agent.config.max_steps) == ("claude-opus-4-6", 3)
    assert "sk-secret" not in repr(config)
    with pytest.raises(TypeError, match="takes a OpenAIChatConfig"):
        OpenAIChatAgent(config)


@pytest.mark.parametrize(
    ("name", "provider", "model"),
    [
        ("claude-opus-5-5", CLAUDE, None),
        ("gpt-5.4", OPENAI, None),
        ("o3", OPENAI, None),
        ("gemini-3.8-flash", GEMINI, None),
        ("claude", CLAUDE, "claude-sonnet-4-6"),
        ("gpt-oss-20b", CHAT, None),
        ("openai/gpt-5.4", CHAT, None),
    ],
)
def test_create_agent_picks_the_adapter_and_its_key_by_name(name, provider, model, monkeypatch):
    monkeypatch.setenv(provider.key_variable, KEY)
    agent = create_agent(name, base_url="http://127.0.0.1:1", max_steps=3)
    assert (type(agent), agent.config.model, agent.config.max_steps) == (provider.agent, model or name, 3)


def test_create_agent_sends_an_unknown_model_to_no_provider(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(ValueError, match="give base_url"):
        create_agent("Qwen/Qwen3-8B")


async def test_a_rows_config_holds_for_that_row_alone():
    with CHAT.serving([ADD], max_steps=1) as (server, agent):
        longer = await play(agent, with_tools(), agent_config={"max_steps": 3, "system_prompt": "Hurry."})
        plain = await play(agent, with_tools())
        for overrides, message in [
            ({"max_step": 3}, "did you mean"),
            ({"base_url": server.url}, "not in a row"),
        ]:
            with pytest.raises(ValueError, match=f"agent_config of ask: .*{message}"):
                await play(agent, agent_config=overrides)
    assert (len(turns(longer)), len(turns(plain))) == (3, 1)
    assert [request.system for request in server.requests] == ["Hurry."] * 3 + [""]


@pytest.mark.parametrize("flavour", ["vllm", "llama.cpp"])
async def test_token_ids_are_kept_as_the_server_gave_them(flavour):
    kwargs = {"extra_body": {"return_token_ids": True}}
    run, _ = await CHAT.play([ADD, "done"], with_tools(), {"flavour": flavour}, completion_kwargs=kwargs)
    first, second = (step.sample for step in turns(run))
    assert bytes(first.prompt_token_ids) == b"<user>Say done.\n<assistant>"
    assert (
        bytes(second.prompt_token_ids)
        == bytes(first.prompt_token_ids + first.output_token_ids) + b"<tool>3\n<assistant>"
    )
    assert second.output_token_ids == list(b"done\n")
    assert second.output_logprobs == [-1.0, -1.11, -1.1, -1.01, -0.1]


async def test_token_ids_with_a_gap_are_not_kept(caplog):
    run, _ = await CHAT.play(
        ["café"], server={"flavour": "llama.cpp"}, completion_kwargs={"return_token_ids": True}
    )
    assert (turns(run)[0].sample, run.trace.content) == (None, "café")
    assert "return_token_ids is set" in caplog.text


async def test_a_lax_server_needs_no_key_ids_or_usage():
    calls = [{"function": {"name": "add", "arguments": {"a": 1, "b": n}}, "id": "same"} for n in (2, 3)]
    message = {"content": None, "reasoning_content": "Hm.", "tool_calls": calls}
    with ChatServer(key=None, first=[Raw({"choices": [{"message": message}]})]) as server:
        run = await play(OpenAIChatAgent(base_url=server.url), with_tools())
    assert (server.requests[1].results, run.reward) == (["3", "4"], 1)
    assert server.requests[1].body["messages"][1]["reasoning_content"] == "Hm."


async def test_a_fake_follows_its_script_anew_in_each_rollout():
    async def last_result(run):
        return call("add", a=int(results(run)[-1]), b=10)

    whole = AgentStep(content="done", usage=Usage(prompt_tokens=5))
    agent = FakeAgent([["Adding.", call("add", a=1, b=2)], last_result, whole])
    for run in [await play(agent, with_tools()) for _ in range(2)]:
        assert (results(run), run.reward, run.usage.prompt_tokens) == (["3", "13"], 1, 5)
    assert (await play(FakeAgent(lambda run: run.prompt_text), asking(prompt="done"))).reward == 1


async def test_a_mistake_in_a_script_is_not_a_score():
    for script in ("done", [{"name": "add"}]):
        with pytest.raises(TypeError, match="script"):
            FakeAgent(script)
    run = await play(FakeAgent([lambda run: 1 / 0]))
    assert run.reward is None
    assert "ZeroDivisionError" in run.error.message


async def test_a_row_can_limit_the_time_of_a_tool():
    assert (await play(FakeAgent(["done"]), agent_config={"tool_timeout_seconds": 5})).reward == 1
