"""What every adapter does alike, through its real SDK."""

import base64
import io

import pytest
from PIL import Image

from hud.agents.blocks import acceptable, image_of
from hud.agents.types import Price
from hud.eval.training import transcripts
from tests.agents.providers import (
    CHAT,
    CLAUDE,
    CLAUDE_TOOLSETS,
    GEMINI,
    OPENAI,
    asking,
    each,
    every_adapter,
    every_adapter_in_full,
    image_block,
    play,
    tool_steps,
    turns,
    with_tools,
)
from tests.support.models import CONTEXT_FULL, HANG, Call, Say

ADD = Call("add", {"a": 1, "b": 2})


@every_adapter
async def test_a_conversation_is_recorded_with_its_reasoning_tokens_and_cost(provider):
    script = [Say("Adding.", [ADD, Call("add", {"a": 3, "b": 4})], reasoning="Sums first."), "done"]
    price = Price(input=1000, output=2000, cached=100)
    run, requests = await provider.play(script, with_tools(), system_prompt="Be brief.", price=price)

    assert (run.reward, run.error, run.trace.stop_reason) == (1, None, "done")
    assert requests[1].results == ["3", "7"]
    assert requests[0].tools["add"]["required"] == ["a", "b"]
    first, last = turns(run)
    assert (first.content, first.reasoning, first.done, last.done) == ("Adding.", "Sums first.", False, True)
    assert [step.call.id for step in tool_steps(run)] == [call.id for call in first.tool_calls]
    assert all(step.started_at <= step.ended_at for step in [first, last, *tool_steps(run)])
    usage = run.usage
    assert (usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens) == (200, 80, 20)
    assert (usage.llm_call_count, usage.cost_usd) == (2, pytest.approx(0.168))
    setup = run.trace.steps[2]
    assert setup.messages[0].content.text == "Be brief."
    assert [tool["name"] for tool in setup.extra["tools"]] == ["add", "explode", "shout", "photo"]


@every_adapter
async def test_system_turns_earlier_answers_and_images_reach_the_model(provider):
    inline = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{image_block((3, 3))['data']}"},
    }
    linked = {"type": "image_url", "image_url": {"url": "http://127.0.0.1/cat.png"}}
    mislabelled = image_block((5, 5), "JPEG") | {"mimeType": "image/png"}
    images = [image_block(), inline, mislabelled, image_block((4000, 40)), image_block((7, 7), "GIF"), linked]
    prompt = [
        {"role": "system", "content": "You are terse."},
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Hi."},
        {"role": "user", "content": [{"type": "text", "text": "Look."}, *images]},
    ]
    run, (request,) = await provider.play(["done"], asking(prompt=prompt), system_prompt="Be kind.")

    assert run.reward == 1
    assert request.system == "Be kind.\n\nYou are terse."
    assert request.texts == ["Hello.", "Hi.", "Look."]
    assert [image.size for image in request.images[:-1]] == [(8, 8), (3, 3), (5, 5), (2000, 20), (7, 7)]
    assert request.images[-1] == "http://127.0.0.1/cat.png"


@pytest.mark.parametrize(
    "block", [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}, image_block() | {"data": "AAAA"}]
)
async def test_a_prompt_that_cannot_be_sent_whole_is_not_graded(block):
    run, requests = await CHAT.play(["done"], asking(prompt=[{"role": "user", "content": ["Hear.", block]}]))
    assert (run.reward, requests) == (None, [])
    assert f"the prompt's {block['type']!r} block" in run.error.message


@every_adapter
async def test_the_models_mistakes_and_a_failing_tool_come_back_as_results(provider):
    calls = [
        Call("ad d", {}),
        Call("add", {"a": "one"}),
        Call("explode"),
        Call("shout", {"length": 50_000}),
        ADD,
    ]
    run, requests = await provider.play([calls, "done"], with_tools(), max_tool_result_chars=200)

    unknown, invalid, failure, long, fine = requests[1].results
    assert "did you mean 'add'?" in unknown
    assert "integer" in invalid
    assert "it blew up" in failure
    assert long == f"start{'x' * 95}\n[... truncated: 49808 characters omitted ...]\n{'x' * 97}end"
    assert fine == "3"
    assert [step.result.isError for step in tool_steps(run)] == [True, True, True, False, False]
    assert (run.reward, run.error) == (1, None)


@every_adapter
async def test_arguments_that_are_not_json_are_reported_to_the_model(provider):
    first = {"first": [Call("add", '{"a": 1, "b": ')]}
    run, requests = await provider.play(["done"], with_tools(), first)
    assert run.reward == 1
    assert turns(run)[0].stop_reason == "malformed_tool_call"
    told = requests[1].texts[-1] if provider is GEMINI else requests[1].results[0]
    assert "malformed" in told or "must be one JSON object" in told

    run, requests = await provider.play(["done"], with_tools(), first, stop_on={"malformed_tool_call"})
    assert (run.reward, run.trace.stop_reason, len(requests)) == (0, "malformed_tool_call", 1)


@every_adapter
@pytest.mark.parametrize(
    ("second", "config", "reason"),
    [
        (ADD, {"max_steps": 2}, "max_steps"),
        (ADD, {"max_total_tokens": 220}, "token_limit"),
        (Say(finish="length"), {}, "length"),
        (Say(finish="refusal"), {}, "refusal"),
        (CONTEXT_FULL, {}, "context_full"),
        (Say(), {}, "done"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_each_limit_has_its_own_stop_reason_and_the_answer_so_far_is_graded(
    provider, second, config, reason
):
    run, requests = await provider.play([["done", ADD], second], with_tools(), **config)
    assert (run.trace.stop_reason, run.reward, run.error, len(requests)) == (reason, 1, None, 2)


@every_adapter_in_full
async def test_the_trace_and_the_answer_stand_when_time_runs_out(provider):
    await provider.play([ADD, "done"], with_tools())  # The first use of an SDK is slow.
    run, _ = await provider.play([["done", ADD], HANG], with_tools(), timeout_seconds=3)
    assert (run.trace.stop_reason, run.reward, run.error) == ("timeout", 1, None)
    assert (run.usage.completion_tokens, tool_steps(run)[0].result.text) == (10, "3")


async def test_a_silent_model_scores_0_even_with_a_grader_that_wants_text():
    run, _ = await CHAT.play([Say()])
    assert (run.reward, run.trace.content) == (0, "")


@every_adapter
async def test_a_call_that_the_token_limit_cut_off_is_not_run(provider):
    run, requests = await provider.play([Say(calls=[ADD, ADD], finish="length"), "done"], with_tools())
    whole, cut = requests[1].results
    assert (whole, run.reward) == ("3", 1)
    assert "Not run" in cut


@each(CHAT, OPENAI, CLAUDE, CLAUDE_TOOLSETS, GEMINI)
async def test_old_images_go_in_batches_so_that_most_requests_extend_the_last(provider):
    script = [Call("photo", {"width": width}) for width in range(1, 9)] + ["done"]
    run, requests = await provider.play(script, with_tools(), max_tool_result_images=4)

    assert run.reward == 1
    assert [[image.width for image in request.images] for request in requests[4:]] == [
        [1, 2, 3, 4],
        [4, 5],
        [4, 5, 6],
        [4, 5, 6, 7],
        [7, 8],
    ]
    assert "removed" in requests[-1].results[0]
    assert [step.result.content[0].type for step in tool_steps(run)] == ["image"] * 8


async def test_claudes_effort_is_sent():
    _, (request,) = await CLAUDE.play(["done"], effort="low")
    assert request.body["output_config"] == {"effort": "low"}


async def test_thinking_that_the_api_may_not_drop_is_left_out_after_a_dropped_image():
    config = {
        "model": "claude-sonnet-5-5",
        "thinking": {"type": "between_tools"},
        "max_tool_result_images": 2,
    }
    run, requests = await CLAUDE.play([*[Call("photo")] * 6, "done"], with_tools(), **config)
    assert run.reward == 1
    assert {it.body["thinking"]["type"] for it in requests} == {"between_tools"}
    kinds = [it["content"][0]["type"] for it in requests[-1].body["messages"] if it["role"] == "assistant"]
    assert kinds == ["thinking", *["tool_use"] * 4, "thinking"]


async def test_the_trace_and_transcripts_have_what_a_wrapper_sent():
    async def wrapper(run):
        run.prompt = f"Plan first. {run.prompt}"
        await agent(run)
        run.prompt = f"Your plan: {run.trace.content}"
        await agent(run)

    with CHAT.serving(server={"first": ["Be quick."]}, system_prompt="Rules.") as (server, agent):
        run = await play(wrapper)
    sent = [request.body["messages"] for request in server.requests]
    assert [it["messages"][:-1] for it in transcripts([run])] == sent
    asked = [step.messages[0].content.text for step in run.trace.steps if step.source == "user"]
    assert asked == ["Say done.", "Plan first. Say done.", "Your plan: Be quick."]


def test_a_picture_with_too_many_pixels_is_refused_undecoded_and_a_large_photograph_is_shrunk():
    def block(mode, size, kind):
        Image.new(mode, size).save(file := io.BytesIO(), kind)
        return image_of(file.getvalue(), "")

    with pytest.raises(ValueError, match="over 50,000,000 pixels"):
        acceptable(block("1", (8000, 8000), "PNG"))
    shrunk = acceptable(block("L", (8000, 8000), "JPEG"))
    assert Image.open(io.BytesIO(base64.b64decode(shrunk.data))).size == (2000, 2000)
