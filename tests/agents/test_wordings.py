"""Each server's words for a refusal have their meaning, and a reply is shortened to fit the context."""

import re

import pytest

from hud.agents.loop.wordings import WORDINGS
from tests.agents.providers import CHAT, CLAUDE, OPENAI, each, turns, with_tools
from tests.support.models import Call, Fail, Say

LIMIT = "This model's maximum context length is 4096 tokens"
ADD = Call("add", {"a": 1, "b": 2})

# The prompt has 900 tokens, and the reply may have 8192. None: the words don't tell what would fit.
NO_ROOM_FOR_THE_REPLY = {
    f"{LIMIT}. However, you requested 9092 tokens (900 in the messages, 8192 in the completion).": 3195,
    "This endpoint's maximum context length is 4096 tokens. However, you requested about 9092 tokens"
    " (800 of text input, 100 of tool input, 8192 in the output).": 3195,
    f"'max_tokens' or 'max_completion_tokens' is too large: 8192. {LIMIT} and your request has 900 input"
    " tokens (8192 > 4096 - 900).": 3195,
    "You passed 900 input tokens and requested 8192 output tokens. However, the model's context length is"
    " only 4096 tokens.": 3195,
    f"{LIMIT}. However, you requested 4000 output tokens and your prompt contains at least 97 input tokens,"
    " for a total of at least 4097 tokens.": None,
    f"{LIMIT}. However, you requested 4090 output tokens and your prompt contains 3600 characters.": None,
    "max_tokens=8192 cannot be greater than max_model_len=max_total_tokens=4096.": None,
    "Requested token count exceeds the model's maximum context length of 4096 tokens. You requested a"
    " total of 9092 tokens: 900 tokens from the input messages and 8192 tokens for the completion.": 3195,
    "max_completion_tokens is too large: 8192.This model supports at most 4096 completion tokens.": None,
    "input length and `max_tokens` exceed context limit: 900 + 8192 > 4096": 3195,
}
TOO_LONG = (
    "You passed 4097 input tokens and requested 0 output tokens. However, the model's context length is only"
    " 4096 tokens."
)
OUTCOMES = [
    (429, "insufficient_quota", "fatal"),
    (400, "Your credit balance is too low to access the Anthropic API.", "fatal"),
    (400, "You have reached your specified API usage limits. You will regain access on 2027-01-01.", "fatal"),
    (400, "You have reached your specified workspace API usage limits.", "fatal"),
    (
        429,
        "Request too large for gpt-4o in organization org-1 on tokens per min (TPM): Limit 30000.",
        "ungraded",
    ),
    (
        400,
        f"{LIMIT}. However, you requested 5100 tokens (5000 in the messages, 100 in the completion).",
        "full",
    ),
    (400, TOO_LONG, "full"),
    (400, "max_tokens must be at least 1, got -9.", "full"),
    (400, "Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens).", "full"),
    (400, "The input (5000 tokens) is longer than the model's context length (4096 tokens).", "full"),
    (400, "prompt is too long: 5000 tokens > 4096 maximum", "full"),
    (400, f"{LIMIT}. However, your request has 5000 input tokens.", "full"),
    (400, "The input token count (5000) exceeds the maximum number of tokens allowed (4096).", "full"),
    (400, "This model's maximum prompt length is 4096 but the request contains 5000 tokens.", "full"),
    (500, "exceed_context_size_error", "full"),
    (400, "the input length exceeds the context length", "full"),
    (500, "Context size has been exceeded.", "retried"),
    (500, "error parsing tool call: raw='{\"a\": unknown model', err=invalid character", "malformed"),
    (400, "The engine prompt length 5000 exceeds the max_model_len 4096. Please reduce prompt.", "full"),
    (400, "The prompt (total length 5000) is too long to fit into the model (context length 4096).", "full"),
    (500, "XML syntax error on line 3: element <parameter> closed by </function>", "malformed"),
    (500, "expected element type <function> but have <parameter>", "malformed"),
    (500, "Unexpected token 12606 while expecting start token 200006", "malformed"),
    (500, 'unexpected tokens remaining in message header: ["to=add"]', "malformed"),
    (500, "Failed to parse input at pos 12: <tool_call>", "malformed"),
    (400, "tool_use_failed", "malformed"),
    (400, "content_policy_violation", "refusal"),
    (400, "Your prompt was flagged as potentially violating our usage policy.", "refusal"),
    (400, "Output blocked by content filtering policy", "refusal"),
    (403, "This model requires moderation. Your input was flagged.", "refusal"),
    (400, "Tool 'computer' is not supported with gpt-5.6.", "fatal"),
    (400, "'claude-opus-5-5' does not support tool types: computer_20251124.", "fatal"),
    (400, "Computer Use is not enabled for this model.", "fatal"),
    (500, "image input is not supported - hint: you may need to provide the mmproj", "ungraded"),
    (400, "API key not valid. Please pass a valid API key.", "fatal"),
    (400, "Incorrect API key provided.", "fatal"),
    (400, 'model "qwen" not found, try pulling it first', "fatal"),
    (400, "qwen is not a valid model ID", "fatal"),
    (400, "smollm does not support tools", "fatal"),
    (400, '"auto" tool choice requires --enable-auto-tool-choice', "fatal"),
    (400, "tools param requires --jinja flag", "fatal"),
]


def test_every_wording_has_a_sample():
    samples = [*NO_ROOM_FOR_THE_REPLY, *(message for _, message, _ in OUTCOMES)]
    matched = {next(it for it in WORDINGS if re.search(it.pattern, text, re.I)) for text in samples}
    assert [it for it in WORDINGS if it not in matched] == []


@pytest.mark.parametrize(("status", "message", "outcome"), OUTCOMES)
async def test_what_a_refusal_means(status, message, outcome):
    run, requests = await CHAT.play(["done"], server={"first": [Fail(status, message=message)]})
    expected = {
        "fatal": (None, True, 1),
        "ungraded": (None, False, 1),
        "full": (0, "context_full", 1),
        "refusal": (0, "refusal", 1),
        "retried": (1, [None], 2),
        "malformed": (1, ["malformed_tool_call", None], 2),
    }
    reasons = [turn.stop_reason for turn in turns(run)]
    detail = run.error.is_fatal if run.error else reasons or run.trace.stop_reason
    assert (run.reward, detail, len(requests)) == expected[outcome]


@each(CHAT, OPENAI, CLAUDE)
async def test_a_call_that_the_server_cannot_parse_costs_the_model_a_turn(provider):
    run, requests = await provider.play([Fail(500, message="error parsing tool call")], max_steps=3)
    assert (run.reward, run.trace.stop_reason, len(requests)) == (0, "max_steps", 3)
    assert "malformed" in requests[1].texts[-1]


@pytest.mark.parametrize(("message", "room"), NO_ROOM_FOR_THE_REPLY.items())
async def test_a_reply_that_does_not_fit_is_asked_for_again_with_what_does(message, room):
    def script(seen):
        return Fail(400, message=message) if seen.body.get("max_tokens") == 8192 else [ADD, "done"][seen.turn]

    run, requests = await CHAT.play(script, with_tools(), completion_kwargs={"max_tokens": 8192, "top_k": 5})
    assert (run.reward, run.trace.stop_reason) == (1, "done")
    assert [(it.body.get("max_tokens"), it.body["top_k"]) for it in requests] == [(8192, 5), (room, 5)] * 2


@pytest.mark.parametrize("message", NO_ROOM_FOR_THE_REPLY)
async def test_if_that_is_refused_too_only_a_later_turn_is_graded(message):
    config = {"completion_kwargs": {"max_tokens": 8192}}
    run, requests = await CHAT.play([Fail(400, message=message)], **config)
    assert (run.reward, run.error.fault, len(requests)) == (None, "infrastructure", 2)
    assert "lower max_tokens" in run.error.message

    later, _ = await CHAT.play([Call("anything"), Fail(400, message=message)], **config)
    assert (later.reward, later.trace.stop_reason) == (0, "context_full")


@pytest.mark.parametrize(
    ("provider", "config", "field"),
    [
        (
            CHAT,
            {"completion_kwargs": {"extra_body": {"max_completion_tokens": 8192}}},
            "max_completion_tokens",
        ),
        (OPENAI, {"max_output_tokens": 8192}, "max_output_tokens"),
        (CLAUDE, {"max_tokens": 8192}, "max_tokens"),
    ],
)
async def test_a_shortened_reply_that_is_cut_off_has_filled_the_context(provider, config, field):
    first = [Fail(400, message=next(iter(NO_ROOM_FOR_THE_REPLY)))]
    run, requests = await provider.play([Say("do", finish="length")], server={"first": first}, **config)
    assert (run.trace.stop_reason, [it.body[field] for it in requests]) == ("context_full", [8192, 3195])


async def test_the_second_refusal_may_show_that_the_prompt_itself_is_too_long():
    unsure = next(message for message in NO_ROOM_FOR_THE_REPLY if "at least" in message)
    server = {"first": [Fail(400, message=unsure)]}
    run, _ = await CHAT.play(
        [Fail(400, message=TOO_LONG)], server=server, completion_kwargs={"max_tokens": 4000}
    )
    assert (run.reward, run.trace.stop_reason) == (0, "context_full")


async def test_an_outage_during_the_second_request_is_no_full_context():
    refusal = Fail(400, message=next(iter(NO_ROOM_FOR_THE_REPLY)))
    run, _ = await CHAT.play([Fail(503)], server={"first": [Call("anything"), refusal]}, max_retries=1)
    assert (run.reward, run.error.fault) == (None, "infrastructure")


async def test_a_limit_below_1_is_the_users_mistake():
    refusal = Fail(400, message="max_tokens must be at least 1, got -1.")
    run, _ = await CHAT.play([refusal], completion_kwargs={"max_tokens": -1})
    assert (run.reward, run.error.fault) == (None, "infrastructure")
