"""The gateway, as an agent on the host meets it through the providers' own SDKs."""

import asyncio
import json
import re
from contextlib import closing, suppress

import anthropic
import httpx2
import openai
import pytest

from hud import Job, LocalRuntime
from hud.agents import GatewayAgent, UnusableAgentError
from hud.agents.gateway import gateway as gateways
from hud.agents.types import AgentStep, ToolStep
from hud.eval.training import token_samples, transcripts
from tests.agents.providers import asking, image_block, play, run_many
from tests.harnesses.servers import AnyChat, AnyMessages, AnyResponses, StreamingChat
from tests.support.models import CONTEXT_FULL, CUT, HANG, KEY, Call, Fail, Raw, Say

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
SCRIPT = [Say("Adding.", [Call("add", {"a": 1})], reasoning="Hm."), "done"]
HELLO = {"model": "any", "messages": [{"role": "user", "content": "Hello."}]}


async def by_chat(gateway, is_streamed):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add."}]
    tools = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]
    async with openai.AsyncOpenAI(base_url=gateway.openai_base_url, api_key=gateway.api_key) as client:
        while True:
            if is_streamed:
                async with client.chat.completions.stream(
                    model="any", messages=messages, tools=tools
                ) as stream:
                    reply = await stream.get_final_completion()
            else:
                reply = await client.chat.completions.create(model="any", messages=messages, tools=tools)
            if not (message := reply.choices[0].message).tool_calls:
                return message.content
            (call,) = message.tool_calls
            function = {"name": call.function.name, "arguments": call.function.arguments}
            calls = [{"id": call.id, "type": "function", "function": function}]
            messages += [{"role": "assistant", "content": message.content, "tool_calls": calls}]
            messages += [{"role": "tool", "tool_call_id": call.id, "content": "2"}]


async def by_messages(gateway, is_streamed):
    messages = [{"role": "user", "content": "Add."}]
    asked = {"model": "any", "max_tokens": 99, "system": "Be brief.", "thinking": {"type": "adaptive"}}
    asked["tools"] = [{"name": "add", "input_schema": SCHEMA}]
    async with anthropic.AsyncAnthropic(
        base_url=gateway.anthropic_base_url, api_key=gateway.api_key
    ) as client:
        while True:
            if is_streamed:
                async with client.messages.stream(messages=messages, **asked) as stream:
                    reply = await stream.get_final_message()
            else:
                reply = await client.messages.create(messages=messages, **asked)
            if reply.stop_reason != "tool_use":
                return reply.content[-1].text
            result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "2"}
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": [result]},
            ]


async def by_responses(gateway, is_streamed):
    items = [{"role": "user", "content": "Add."}]
    asked = {"model": "any", "instructions": "Be brief.", "include": ["reasoning.encrypted_content"]}
    asked["tools"] = [{"type": "function", "name": "add", "parameters": SCHEMA}]
    async with openai.AsyncOpenAI(base_url=gateway.openai_base_url, api_key=gateway.api_key) as client:
        while True:
            if is_streamed:
                async with client.responses.stream(input=items, **asked) as stream:
                    reply = await stream.get_final_response()
            else:
                reply = await client.responses.create(input=items, **asked)
            if (last := reply.output[-1]).type != "function_call":
                return reply.output_text
            items += [*reply.output, {"type": "function_call_output", "call_id": last.call_id, "output": "2"}]


async def post(gateway, body=HELLO, path="/chat/completions", key=None):
    headers = {"authorization": f"Bearer {key or gateway.api_key}"}
    async with httpx2.AsyncClient(trust_env=False, timeout=None) as http:
        content = body if isinstance(body, bytes) else json.dumps(body)
        return await http.post(gateway.openai_base_url + path, content=content, headers=headers)


def agent_of(work, server, **config):
    return GatewayAgent(work, **{"model": "qwen", "base_url": server.url, "api_key": KEY, **config})


def answering(talk, *arguments):
    async def work(run, gateway):
        run.trace.content = await talk(gateway, *arguments)

    return work


def turns(run):
    return [it for it in run.trace.steps if isinstance(it, AgentStep)]


async def shrugs(run, gateway):
    """It hides whatever happens to its calls."""
    for _ in range(2):
        with suppress(httpx2.HTTPError):
            await post(gateway, HELLO | {"stream": True, "messages": [{"role": "user", "content": str(_)}]})
    run.trace.content = "done"


@pytest.mark.parametrize("is_streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("talk", "kind", "model"),
    [
        (by_chat, StreamingChat, "qwen"),
        (by_messages, StreamingChat, "qwen"),
        (by_responses, StreamingChat, "qwen"),
        (by_messages, AnyMessages, "claude-sonnet-5"),
        (by_responses, AnyResponses, "gpt-5.6"),
    ],
)
async def test_each_api_is_passed_on_or_translated_and_recorded(talk, kind, model, is_streamed):
    with kind(SCRIPT) as server:
        run = await play(agent_of(answering(talk, is_streamed), server, model=model))
    assert (run.reward, run.error, [it.model for it in server.requests]) == (1, None, [model] * 2)
    first, last = turns(run)
    (tool,) = [it for it in run.trace.steps if isinstance(it, ToolStep)]
    assert (first.content, first.reasoning, first.tool_calls, last.content) == (
        "Adding.",
        "Hm.",
        [tool.call],
        "done",
    )
    assert (tool.call.arguments, tool.result.text) == ({"a": 1}, "2")
    assert (run.usage.prompt_tokens, run.usage.completion_tokens, run.usage.llm_call_count) == (200, 20, 2)
    (transcript,) = transcripts([run])
    assert [it["content"] for it in transcript["messages"]] == ["Be brief.", "Add.", "Adding.", "2", "done"]
    assert [it["function"]["name"] for it in transcript["tools"]] == ["add"]


@pytest.mark.parametrize("is_streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("talk", [by_chat, by_messages, by_responses])
async def test_an_open_models_turns_are_one_token_sample_in_any_api(talk, is_streamed):
    with StreamingChat(SCRIPT) as server:
        options = {"completion_kwargs": {"return_token_ids": True, "temperature": 0.7}}
        run = await play(agent_of(answering(talk, is_streamed), server, **options))
    (sample,) = token_samples([run])
    written = bytes(it for it, mask in zip(sample.token_ids, sample.loss_mask, strict=True) if mask)
    assert (written, len(sample.logprobs)) == (b'Adding.add{"a": 1}\ndone\n', len(sample.token_ids))
    assert server.requests[1].body["temperature"] == 0.7
    assert talk is by_chat or server.requests[1].body["messages"][2]["reasoning_content"] == "Hm."


@pytest.mark.parametrize(("model", "kind"), [("claude-sonnet-5", AnyChat), ("qwen", AnyMessages)])
async def test_a_server_that_lacks_one_api_is_asked_by_the_other(model, kind):
    with kind(SCRIPT) as server:
        run = await play(agent_of(answering(by_messages, True), server, model=model))
        assert (run.reward, len(server.malformed)) == (1, 1)
        server.malformed.clear()


async def test_retries_sub_agents_and_summaries_train_each_token_once_after_what_it_saw(tmp_path):
    said = iter(f"reply {number} " * 40 for number in range(99))

    async def work(run, gateway):
        async def ask(*texts):
            roles = ["user", "assistant"] * len(texts)
            messages = [{"role": role, "content": it} for role, it in zip(roles, texts, strict=False)]
            return (await post(gateway, {"messages": messages})).json()["choices"][0]["message"]["content"]

        first = await ask("main")
        sub = await ask("sub")
        await ask("main", first, "go on")
        again = await ask("main", first, "go on")
        await ask("sub", sub, "more")
        await ask("main", first, "go on", again, "finish")
        await ask("a summary")
        run.trace.content = "done"

    with StreamingChat(lambda _: next(said)) as server:
        agent, task = agent_of(work, server, completion_kwargs={"return_token_ids": True}), asking()
        job = await task().run(agent, LocalRuntime(task.env), store=tmp_path / "job")
    for run in (*job.runs, *Job.load(job.path).runs):
        samples, pieces = token_samples([run]), []
        for sample in samples:
            mask = [0, *sample.loss_mask, 0]
            edges = [at for at in range(len(mask) - 1) if mask[at] != mask[at + 1]]
            pieces += [
                (sample.token_ids[:start], sample.token_ids[start:end])
                for start, end in zip(edges[::2], edges[1::2], strict=True)
            ]
        assert sorted(pieces) == sorted(
            (it.sample.prompt_token_ids, it.sample.output_token_ids) for it in turns(run)
        )
        assert len(samples) == 4
        conversations = [[it["content"][:7] for it in one["messages"]] for one in transcripts([run])]
        assert conversations == [
            ["main", "reply 0", "go on", "reply 2"],
            ["sub", "reply 1", "more", "reply 4"],
            ["main", "reply 0", "go on", "reply 3", "finish", "reply 5"],
            ["a summa", "reply 6"],
        ]


async def test_failures_that_pass_are_hidden_from_the_harness():
    statuses = []

    async def work(run, gateway):
        statuses.append((await post(gateway)).status_code)

    with AnyChat(first=[Fail(429, 0.01), Fail(500), CUT]) as server:
        run = await play(agent_of(work, server))
    assert (run.reward, statuses, len(turns(run)[0].extra["retries"])) == (1, [200], 3)


@pytest.mark.parametrize("has_replied", [False, True])
@pytest.mark.parametrize(
    "failure",
    [Fail(429), Fail(500), Fail(400), Fail(422), Fail(401), Fail(404), CUT],
    ids=lambda it: str(getattr(it, "status", "cut")),
)
async def test_an_outage_is_ungraded_however_the_harness_reacts(failure, has_replied):
    with AnyChat([failure], first=["done"] * has_replied) as server:
        run = await play(agent_of(shrugs, server, max_retries=1))
    assert (run.reward, run.error.fault, run.error.after_agent) == (None, "infrastructure", False)


async def test_a_harness_that_keeps_asking_a_server_that_refuses_everything_is_ended():
    async def work(run, gateway):
        while True:
            await post(gateway)

    with AnyChat([Fail(400)], first=["done"]) as server:
        run = await play(agent_of(work, server))
    assert (run.reward, run.error.after_agent) == (None, False)


@pytest.mark.parametrize("code", [400, 500])
async def test_an_error_in_the_middle_of_a_stream_is_ungraded_if_the_harness_goes_without(code):
    events = [
        {"choices": [{"index": 0, "delta": {"content": "d"}}]},
        {"error": {"message": "no", "code": code}},
    ]
    text = "".join(f"data: {json.dumps(it)}\n\n" for it in events)
    with AnyChat(first=[Raw(text.encode(), headers={"content-type": "text/event-stream"})]) as server:
        run = await play(agent_of(shrugs, server))
    assert (run.reward, run.error.fault) == (None, "infrastructure")


async def test_a_stream_that_was_cut_is_mended_by_asking_again():
    async def work(run, gateway):
        with pytest.raises(httpx2.HTTPError):
            await post(gateway, HELLO | {"stream": True})
        await post(gateway, HELLO | {"stream": True})

    with AnyChat(first=[CUT]) as server:
        run = await play(agent_of(work, server))
    assert (run.reward, len(turns(run))) == (1, 1)


async def test_a_harness_whose_time_runs_out_after_a_cut_is_not_graded():
    async def work(run, gateway):
        await shrugs(run, gateway)
        await asyncio.Event().wait()

    with AnyChat(first=[CUT]) as server:
        run = await play(agent_of(work, server, timeout_seconds=3))
    assert (run.reward, run.error.fault) == (None, "infrastructure")


async def test_a_harness_that_gives_up_on_a_server_that_hangs_is_not_graded(monkeypatch):
    async def work(run, gateway):
        asking = asyncio.create_task(post(gateway))
        while not server.requests:
            await asyncio.sleep(0.01)
        asking.cancel()
        run.trace.content = "done"

    monkeypatch.setattr(gateways, "_LAST_CALLS_SECONDS", 0.2)
    with AnyChat([HANG]) as server:
        run = await play(agent_of(work, server))
    assert (run.reward, run.error.fault) == (None, "infrastructure")


@pytest.mark.parametrize(
    "refusal", [Fail(400), Fail(404), Fail(422), Fail(400, message=f"insufficient_quota for {KEY}")], ids=str
)
async def test_a_request_that_the_harness_made_invalid_is_no_outage(refusal):
    replies = []

    async def work(run, gateway):
        await post(gateway)
        for body in (HELLO | {"seed": 1}, b"{", [], {"messages": 3}, {"messages": [{}]}, HELLO | {"n": 2}):
            replies.append(await post(gateway, body))

    with AnyChat(lambda seen: refusal if "seed" in seen.body else "done") as server:
        run = await play(agent_of(work, server))
    assert (run.reward, run.error, {it.status_code for it in replies}) == (1, None, {400})
    assert KEY not in replies[0].text + repr(run.trace.steps)


@pytest.mark.parametrize(
    "failure", [Fail(500), Fail(504), Raw({"choices": []}), HANG], ids=["500", "504", "empty", "endless"]
)
async def test_a_request_that_alone_makes_the_server_fail_cannot_escape_its_grade(failure):
    async def work(run, gateway):
        await post(gateway)
        await post(gateway, HELLO | {"seed": 1})

    with AnyChat(lambda seen: failure if "seed" in seen.body else "wrong") as server:
        run = await play(agent_of(work, server, max_retries=1, request_timeout_seconds=3))
    assert (run.reward, run.error.after_agent) == (None, True)


async def test_a_streamed_reply_that_never_ends_cannot_escape_its_grade():
    async def serve(reader, writer):
        with closing(writer), suppress(OSError):
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            writer.write(b"HTTP/1.1 200 OK\r\nconnection: close\r\n")
            if b"stream" in body:
                event = {"choices": [{"index": 0, "delta": {"content": "and on"}}]}
                writer.write(f"content-type: text/event-stream\r\n\r\ndata: {json.dumps(event)}\n\n".encode())
                await reader.read()
            else:
                choice = {"message": {"content": "wrong"}, "finish_reason": "stop"}
                writer.write(f"\r\n{json.dumps({'choices': [choice]})}".encode())

    async def work(run, gateway):
        await post(gateway)
        await shrugs(run, gateway)

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        run = await play(GatewayAgent(work, model="qwen", base_url=url, request_timeout_seconds=2))
    assert (run.reward, run.error.after_agent) == (None, True)


@pytest.mark.parametrize("status", [400, 401, 404])
async def test_a_refusal_that_passes_is_not_blamed_on_the_request(status):
    with StreamingChat(
        lambda seen: "done" if seen.results else SCRIPT[0], first=[SCRIPT[0], Fail(status)]
    ) as server:
        run = await play(agent_of(answering(by_chat, False), server))
    assert (run.reward, run.error, len(turns(run))) == (1, None, 2)


async def test_a_server_that_is_not_set_up_for_tools_leaves_the_run_ungraded():
    async def work(run, gateway):
        await post(gateway)
        await by_chat(gateway, False)

    refusal = Fail(400, message='"auto" tool choice requires --enable-auto-tool-choice')
    with AnyChat(lambda seen: refusal if seen.tools else "A title") as server:
        run = await play(agent_of(work, server))
    assert run.reward is None and "tool-choice" in run.error.message


async def test_a_full_context_is_told_in_the_harnesss_words_and_graded():
    told = []

    async def work(run, gateway):
        try:
            await by_messages(gateway, True)
        except anthropic.BadRequestError as error:
            told.append(error.body["error"]["message"])
            raise

    with StreamingChat([SCRIPT[0], CONTEXT_FULL]) as server:
        run = await play(agent_of(work, server))
    assert (run.reward, run.error, run.trace.stop_reason) == (0, None, "context_full")
    assert told[0].startswith("prompt is too long")


async def test_a_harness_whose_first_request_does_not_fit_could_not_start():
    with StreamingChat([CONTEXT_FULL]) as server:
        run = await play(agent_of(answering(by_messages, True), server))
    assert (run.reward, run.error.after_agent) == (None, False) and "doesn't fit" in run.error.message


@pytest.mark.parametrize(("has_result", "answer"), [(False, "Adding."), (True, "done")])
async def test_the_answer_at_a_limit_is_not_a_sub_agents(has_result, answer):
    async def work(run, gateway):
        said = (await post(gateway)).json()["choices"][0]["message"]
        if has_result:  # As when a harness sums up its conversation, and starts another.
            result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "2"}
            await post(gateway, {"messages": [*HELLO["messages"], said, result]})
        while True:
            await post(gateway, {"messages": [{"role": "system", "content": "Help."}, *HELLO["messages"]]})

    with AnyChat(first=[SCRIPT[0], "A summary."]) as server:
        run = await play(agent_of(work, server, max_steps=3))
    assert (run.trace.stop_reason, run.trace.content) == ("max_steps", answer)


@pytest.mark.parametrize(("goes_on_from_it", "answer"), [(False, "Adding."), (True, "In short")])
async def test_the_answer_at_a_limit_is_not_a_summary(goes_on_from_it, answer):
    async def work(run, gateway):
        said = (await post(gateway)).json()["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "2"}
        messages = [*HELLO["messages"], said, result, {"role": "user", "content": "Sum it up."}]
        messages.append((await post(gateway, {"messages": messages})).json()["choices"][0]["message"])
        await post(
            gateway, {"messages": [*messages * goes_on_from_it, {"role": "user", "content": "Go on."}]}
        )

    with AnyChat(first=[SCRIPT[0], "In short"]) as server:
        run = await play(agent_of(work, server, max_steps=2))
    assert (run.trace.stop_reason, run.trace.content) == ("max_steps", answer)


@pytest.mark.parametrize(
    "refusal",
    [Fail(402), Fail(403), Fail(429, message="Request too large for qwen on tokens per min")],
    ids=lambda it: str(it.status),
)
async def test_a_limit_of_the_account_that_lets_a_greeting_through_leaves_the_run_ungraded(refusal):
    with StreamingChat(lambda seen: refusal if seen.results else SCRIPT[0]) as server:
        run = await play(agent_of(answering(by_chat, False), server))
    assert (run.reward, run.error.fault, run.error.after_agent) == (None, "infrastructure", True)


async def test_a_reply_limit_that_does_not_fit_is_lowered():
    words = "is too large: 99. This model's maximum context length is 60 tokens"
    words += " and your request has 20 input tokens"
    with StreamingChat(first=[Fail(400, message=words)]) as server:
        run = await play(agent_of(answering(by_messages, False), server))
    assert (run.reward, [it.body["max_tokens"] for it in server.requests]) == (1, [99, 39])

    with StreamingChat([Fail(400, message=words)]) as server:
        run = await play(agent_of(answering(by_messages, False), server))
    assert (run.reward, run.error.after_agent) == (None, False) and "longer reply" in run.error.message


@pytest.mark.parametrize(
    ("limit", "reason"), [({"max_steps": 3}, "max_steps"), ({"max_total_tokens": 300}, "token_limit")]
)
async def test_a_limit_ends_the_harness(limit, reason):
    async def work(run, gateway):
        while True:
            await asyncio.gather(
                *(post(gateway) for _ in range(4 if "max_steps" in limit else 1)), return_exceptions=True
            )

    with AnyChat() as server:
        run = await play(agent_of(work, server, **limit))
    assert (run.reward, run.trace.stop_reason, len(server.requests)) == (1, reason, 3)


async def test_a_jobs_budget_counts_its_calls():
    with AnyChat() as server:
        job = await run_many(
            agent_of(answering(by_chat, False), server), 5, max_concurrent=1, token_budget=200
        )
    assert len(job.runs) == 2


async def test_an_agent_that_fails_before_any_reply_is_an_error_and_afterwards_is_graded():
    def failing(calls):
        async def work(run, gateway):
            for _ in range(calls):
                await post(gateway)
            raise ValueError("a bug")

        return work

    with AnyChat() as server:
        before, after = [await play(agent_of(failing(it), server)) for it in (0, 1)]
    assert (before.reward, before.error.fault, after.reward, after.error.fault) == (
        None,
        "infrastructure",
        1,
        "agent",
    )


WAYS_OUT = [
    ("/messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    ("/messages", {"mcp_servers": [{"type": "url", "url": "https://mcp.example", "name": "x"}]}),
    (
        "/messages",
        {
            "messages": [
                {
                    "role": "user",
                    "content": [{"type": "document", "source": {"type": "url", "url": "https://a.example"}}],
                }
            ]
        },
    ),
    ("/responses", {"input": "Hi.", "tools": [{"type": "mcp", "server_label": "x"}]}),
    ("/responses", {"input": "Hi.", "tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
    (
        "/responses",
        {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}, *HELLO["messages"]]},
    ),
    ("/chat/completions", {"web_search_options": {}}),
    (
        "/chat/completions",
        {
            "messages": [
                {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "http://a.example"}}]}
            ]
        },
    ),
]


@pytest.mark.parametrize("network", [None, "none", "public"])
async def test_the_provider_reaches_the_network_only_for_a_task_that_may(network):
    statuses = []

    async def work(run, gateway):
        for path, fields in WAYS_OUT:
            statuses.append((await post(gateway, HELLO | fields, path)).status_code)

    with AnyChat() as server:
        task = asking()
        row = type(task()).model_validate(task().model_dump() | {"runtime_config": {"network": network}})
        await row.run(agent_of(work, server), task.provider)
    assert statuses == [200 if network == "public" else 400] * len(WAYS_OUT)
    assert len(server.requests) == statuses.count(200)


async def test_only_its_routes_fields_and_key_are_served_and_only_until_the_agent_ends():
    kept, statuses, both = [], [], asyncio.Barrier(2)
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image_block()['data']}"}}

    async def work(run, gateway):
        kept.append(gateway)
        await both.wait()
        (other,) = [it for it in kept if it is not gateway]
        statuses.append([(await post(gateway, key=it)).status_code for it in (other.api_key, KEY)])
        statuses.append(
            [(await post(gateway, path=it)).status_code for it in ("/files", "/responses/1/cancel")]
        )
        body = {
            "model": "large",
            "models": ["other"],
            "api_base": "x",
            "messages": [{"role": "user", "content": [picture]}],
        }
        await post(gateway, body)
        await both.wait()

    with AnyChat() as server:
        job = await run_many(agent_of(work, server), 2)
    assert (job.reward, sorted(statuses)) == (1, [[401, 401]] * 2 + [[404, 404]] * 2)
    assert [(it.model, sorted(it.body)) for it in server.requests] == [("qwen", ["messages", "model"])] * 2
    with pytest.raises(httpx2.ConnectError):
        await post(kept[0])


async def test_an_error_within_a_stream_before_its_first_event_is_retried():
    error = Raw(
        b': hello\n\ndata: {"error": {"message": "overloaded"}}\n\n',
        headers={"content-type": "text/event-stream"},
    )
    with StreamingChat(first=[error]) as server:
        assert (await play(agent_of(answering(by_chat, True), server))).reward == 1


def test_a_model_with_no_server_or_key_is_refused_at_once():
    with pytest.raises(UnusableAgentError, match="give base_url"):
        GatewayAgent(shrugs, model="qwen")
    with pytest.raises(UnusableAgentError, match="ANTHROPIC_API_KEY"):
        GatewayAgent(shrugs, model="claude-sonnet-5")
