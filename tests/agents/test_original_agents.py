"""What agents that were written for the original SDK rely on."""

import pickle
from types import SimpleNamespace

import pytest
from mcp import types
from openai.types.chat import ChatCompletion

from hud import Job
from hud.agents import OpenAIAgent, OpenAIChatAgent
from hud.agents.prompt import messages_of
from hud.agents.types import AgentStep, Citation, SubagentStep
from hud.types import Step, Trace
from tests.agents.providers import CHAT, asking, image_block, play, results, with_tools


async def test_a_prompts_messages_are_the_mcp_packages_too():
    image = image_block()
    run = await play(lambda run: None, asking(prompt=["Look.", image]))
    text, picture = messages = run.prompt_messages
    assert isinstance(text, types.PromptMessage) and isinstance(text.content, types.TextContent)
    assert isinstance(picture.content, types.ImageContent) and not isinstance(
        text.content, types.ImageContent
    )
    assert picture.content.mime_type == picture.content.mimeType == "image/png"
    assert messages == messages_of(run.prompt) == pickle.loads(pickle.dumps(messages))
    assert Step(source="user", messages=messages).model_dump()["messages"][1]["content"] == image


async def test_an_agent_may_set_the_prompt_to_messages():
    async def wrapper(run):
        rules = types.PromptMessage(role="user", content=types.TextContent(type="text", text="Rules."))
        picture = types.ImageContent(data=image_block()["data"], mime_type="image/png")
        run.prompt = [rules, *run.prompt_messages, {"role": "user", "content": [picture]}]
        assert run.prompt_text == "Rules.\n\nSay done."
        await agent(run)

    with CHAT.serving() as (server, agent):
        run = await play(wrapper)
    assert (run.error, server.requests[0].texts, len(server.requests[0].images)) == (
        None,
        ["Rules.", "Say done."],
        1,
    )


async def test_citations_and_a_subagents_trace_are_stored():
    cited = AgentStep(content="So.", citations=[Citation(source="https://example.org", start_index=0)])

    async def agent(run):
        run.record(SubagentStep(subagent=Trace(steps=[Step(source="user")], content="found")))
        run.record(cited)
        run.trace.content = "done"

    task = asking()
    job = await task().run(agent, runtime=task.provider, store=True)
    *_, inner, turn, _ = Job.load(job.id).runs[0].trace.steps
    assert (inner.subagent.content, turn.citations) == ("found", cited.citations)
    assert "citations" not in AgentStep().model_dump()


def nested(value):
    if isinstance(value, dict):
        return SimpleNamespace(**{key: nested(it) for key, it in value.items()})
    return [nested(it) for it in value] if isinstance(value, list) else value


@pytest.mark.parametrize("form", [nested, lambda reply: ChatCompletion.construct(**reply)])
async def test_a_model_client_needs_only_its_create(form):
    function = {"name": "add", "arguments": '{"a": 1, "b": 2}'}
    asked = []

    async def create(*, model, messages, tools, temperature):
        asked.append((model, len(messages), temperature))
        calls = [{"id": "1", "type": "function", "function": function}] if len(messages) == 1 else None
        message = {"role": "assistant", "content": "done", "tool_calls": calls}
        return form({"choices": [{"message": message, "finish_reason": "tool_calls" if calls else "stop"}]})

    client = nested({"chat": {"completions": {"create": create}}})
    agent = OpenAIChatAgent(model="own", model_client=client, completion_kwargs={"temperature": 0})
    run = await play(agent, with_tools())
    assert (results(run), run.reward, asked) == (["3"], 1, [("own", 1, 0), ("own", 3, 0)])


async def test_so_does_one_for_the_responses_api():
    async def create(**request):
        content = [{"type": "output_text", "text": request["input"][0]["content"][0]["text"][4:8]}]
        return nested({"status": "completed", "output": [{"type": "message", "content": content}]})

    assert (await play(OpenAIAgent(model_client=nested({"responses": {"create": create}})))).reward == 1
