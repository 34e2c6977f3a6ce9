"""A provider's failure is retried or reported, and is never a reward."""

import asyncio
import email.utils
import socket
import time

import pytest

from hud.agents import OpenAIChatAgent
from tests.agents.providers import (
    CHAT,
    CLAUDE,
    GEMINI,
    OPENAI,
    every_adapter,
    every_adapter_in_full,
    play,
    run_many,
    turns,
    with_tools,
)
from tests.support.models import CUT, EMPTY, HANG, Call, Fail, Raw, Say
from tests.support.models.messages import stream


def completion(text, finish_reason):
    return Raw({"choices": [{"message": {"content": text}, "finish_reason": finish_reason}]})


CALLS_NOTHING = [
    {"type": "message_start", "message": {"content": [], "usage": {}}},
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    {"type": "message_stop"},
]


def assert_ungraded(run, text, *, is_fatal=False):
    assert (run.reward, run.error.fault, run.error.is_fatal) == (None, "infrastructure", is_fatal)
    assert text in run.error.message


@every_adapter
async def test_passing_failures_are_retried(provider):
    failures = [
        Fail(500),
        Fail(429),
        CUT,
        EMPTY,
        Raw({}),
        Raw(b"<html>"),
        Raw(b"Bad Gateway", 502),
        Fail(529),
    ]
    run, requests = await provider.play(["done"], server={"first": failures})
    assert (run.reward, run.error, len(requests)) == (1, None, 9)
    assert len(turns(run)[0].extra["retries"]) == 8
    assert run.usage.llm_call_count == 1


@every_adapter
@pytest.mark.parametrize(
    ("failure", "text"),
    [(Fail(500), "500"), (Fail(429), "429"), (CUT, "connection"), (EMPTY, "empty")],
    ids=["500", "429", "cut", "empty"],
)
async def test_what_still_fails_leaves_the_run_ungraded(provider, failure, text):
    run, requests = await provider.play([failure], max_retries=2)
    assert_ungraded(run, text)
    assert len(requests) == 3
    assert run.error.message.endswith("(tried 3 times)")


@every_adapter
async def test_retry_after_is_obeyed(provider):
    run, (first, second) = await provider.play(["done"], server={"first": [Fail(429, retry_after=0.5)]})
    assert run.reward == 1
    assert second.at - first.at >= 0.5


async def test_a_wait_may_be_a_date_or_in_googles_details():
    date = email.utils.formatdate(time.time() + 7200, usegmt=True)
    run, requests = await CHAT.play([Fail(429, retry_after=date)])
    assert_ungraded(run, "asks for a wait of 7")
    assert len(requests) == 1

    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.4s"}]
    limit = Raw({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}, 429)
    _, (first, second) = await GEMINI.play(["done"], server={"first": [limit]})
    assert second.at - first.at >= 0.4


async def test_one_rollouts_rate_limit_holds_back_the_others():
    with CHAT.serving(server={"first": [Fail(429, retry_after=1.5)]}) as (server, agent):
        limited = asyncio.create_task(play(agent))
        while not (agent._backoff and agent._backoff._resumes_at):
            await asyncio.sleep(0.01)
        runs = await asyncio.gather(limited, play(agent), play(agent))
    first, *others = server.requests
    assert [run.reward for run in runs] == [1, 1, 1]
    assert min(request.at for request in others) - first.at >= 1.5


async def test_waiting_out_a_rate_limit_does_not_use_up_the_agents_time():
    await CHAT.play(["done"])  # The first use of an SDK is slow.
    run, _ = await CHAT.play(["done"], server={"first": [Fail(429, retry_after=2.5)]}, timeout_seconds=2)
    assert (run.reward, run.trace.stop_reason) == (1, "done")


@pytest.mark.slow
async def test_an_outage_of_slow_failures_is_not_graded_as_a_timeout():
    await CHAT.play(["done"])  # The first use of an SDK is slow.
    run, _ = await CHAT.play([Fail(504)], server={"delay": 0.5}, timeout_seconds=2, max_retries=4)
    assert_ungraded(run, "504")


async def test_a_server_that_is_down_or_silent_is_no_reward():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        agent = OpenAIChatAgent(base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}/v1", max_retries=1)
        assert_ungraded(await play(agent), "the connection to the model's server failed")
    run, _ = await CHAT.play([HANG], request_timeout_seconds=0.2, max_retries=1)
    assert_ungraded(run, "request_timeout_seconds")


@every_adapter_in_full
async def test_a_500_for_one_task_of_20_costs_only_that_run(provider):
    def script(seen):
        return Fail(500) if seen.prompt == "Task 7." else "done"

    with provider.serving(script, max_retries=1) as (_, agent):
        job = await run_many(agent, 20)
    assert [run.reward for run in job.runs] == [1] * 6 + [None] + [1] * 13


@every_adapter
@pytest.mark.parametrize(
    ("server", "config", "why"),
    [
        ({"first": [Fail(401, message="no entry")] * 40}, {}, "no entry"),
        ({}, {"api_key": "sk-mistaken"}, "API key"),
        ({"models": ["another"]}, {}, "does not exist"),
    ],
    ids=["401", "key", "model"],
)
async def test_a_bad_key_or_model_stops_the_job_at_once(provider, server, config, why):
    with provider.serving(server=server, **config) as (running, agent):
        job = await run_many(agent, 40, max_concurrent=2, retries=3)
    assert (job.status, job.reward) == ("stopped", None)
    assert 1 <= len(running.requests) <= 2
    assert_ungraded(job.runs[0], why, is_fatal=True)


@pytest.mark.parametrize(
    ("provider", "reply", "outcome"),
    [
        (CHAT, Fail(400, message="This model's maximum context length is 4096 tokens."), "context_full"),
        (CHAT, Raw({"error": {"code": 400, "type": "exceed_context_size_error"}}, 400), "context_full"),
        (CHAT, Raw({"error": {"code": 400, "type": "exceed_context_size_error"}}), "context_full"),
        (CHAT, Fail(500, message="Context size has been exceeded."), "retried"),
        (CHAT, Raw({"error": {"code": "content_policy_violation"}}, 400), "refusal"),
        (CHAT, Raw({"error": {"code": "insufficient_quota"}}, 429), "fatal"),
        (CHAT, Fail(400, message='"auto" tool choice requires --enable-auto-tool-choice'), "fatal"),
        (CHAT, Fail(400, message="Unsupported value: 'temperature'"), "ungraded"),
        (CHAT, Fail(413), "ungraded"),
        (CHAT, Fail(500, message="image input is not supported - hint: …"), "ungraded"),
        (CHAT, Raw({"choices": []}), "retried"),
        (CHAT, completion("do", "abort"), "retried"),
        (CHAT, completion("do", "network_error"), "retried"),
        (CHAT, completion("Let me look.", "tool_calls"), "retried"),
        (CHAT, completion("Let me look.", "function_call"), "retried"),
        (CHAT, completion("\n", None), "retried"),
        (CLAUDE, stream(CALLS_NOTHING), "retried"),
        (CHAT, Raw({"error": {"code": 502, "message": "upstream"}}), "retried"),
        (OPENAI, Raw({"status": "failed", "output": [], "error": {"code": "server_error"}}), "retried"),
        (OPENAI, Raw({"status": "failed", "output": [], "error": {"code": "bio_policy"}}), "refusal"),
        (OPENAI, Fail(400, message="Tool 'computer' is not supported with gpt-5.6."), "fatal"),
        (CLAUDE, Fail(400, message="Your credit balance is too low to access the API."), "fatal"),
        (CLAUDE, stream([{"type": "error", "error": {"type": "overloaded_error"}}]), "retried"),
        (CLAUDE, stream([{"type": "message_start", "message": {"content": [], "usage": {}}}]), "retried"),
        (GEMINI, Raw({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}), "refusal"),
        (GEMINI, Raw({"candidates": [{"finishReason": "OTHER"}]}), "retried"),
        (GEMINI, Raw({"candidates": [{"finishReason": "STOP", "content": {"role": "model"}}]}), "retried"),
        (CHAT, completion(None, "stop"), "retried"),
    ],
    ids=lambda value: getattr(value, "name", value if isinstance(value, str) else ""),
)
async def test_what_each_error_means(provider, reply, outcome):
    run, requests = await provider.play(["done"], server={"first": [reply]})
    if outcome in ("fatal", "ungraded"):
        assert_ungraded(run, "answered", is_fatal=outcome == "fatal")
    else:
        assert (run.reward, run.trace.stop_reason) == ((1, "done") if outcome == "retried" else (0, outcome))
    assert len(requests) == 1 + (outcome == "retried")


@pytest.mark.parametrize(
    ("first", "after_agent"),
    [
        ([Fail(413)], False),
        ([Say(calls=[Call("add", {"a": 1, "b": 2})]), Fail(413)], True),
        ([Say(calls=[Call("add", {"a": 1, "b": 2})]), Fail(503)], False),
    ],
)
async def test_a_refused_request_may_be_the_agents_doing_once_it_has_had_a_turn(first, after_agent):
    run, _ = await CHAT.play(["done"], with_tools(), server={"first": first}, max_retries=0)
    assert (run.reward, run.error.fault, run.error.after_agent) == (None, "infrastructure", after_agent)


async def test_a_server_that_never_gives_a_finish_reason_is_believed(caplog):
    run, requests = await CHAT.play([completion("done", None)])
    assert (run.reward, run.trace.stop_reason, len(requests)) == (1, "done", 1)
    assert "gave no finish_reason" in caplog.text


async def test_an_answer_without_a_finish_reason_is_cut_short_if_others_had_one():
    first = [completion("done", "stop"), completion("do", None)]
    with CHAT.serving(server={"first": first}, max_retries=0) as (_, agent):
        whole, cut = await play(agent), await play(agent)
    assert (whole.reward, cut.reward, cut.error.fault) == (1, None, "infrastructure")
    assert cut.error.message == "the model's server broke off its reply (no finish_reason)"


@every_adapter_in_full
async def test_a_server_that_never_answers_within_the_agents_time_gives_a_warning(provider, caplog):
    await provider.play(["done"])  # The first use of an SDK is slow.
    run, _ = await provider.play([HANG], timeout_seconds=1)
    assert (run.reward, run.trace.stop_reason) == (0, "timeout")
    assert "before its model's first reply" in caplog.text
