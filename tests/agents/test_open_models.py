"""Servers of open models leave thoughts and calls in the text, and drop a conversation's start."""

import pytest

from hud.eval.training import transcripts
from tests.agents.providers import CHAT, CLAUDE, OPENAI, asking, each, play, turns, with_tools
from tests.support.models import Call, ChatServer, Fail, Raw, Say

ADD = Call("add", {"a": 1, "b": 2})
FINAL_CHANNEL = "<|end|><|start|>assistant<|channel|>final<|message|>"
BLOCK = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>'


@each(CHAT, OPENAI)
@pytest.mark.parametrize(
    ("reply", "answer", "reasoning"),
    [
        (Say("<think>\nperhaps\n</think>\n\ndone"), "done", "perhaps"),
        (Say("perhaps\n</think>\n\ndone"), "done", "perhaps"),
        (Say(" <think>a</think><think>b</think>done"), "done", "a\n\nb"),
        (Say("[THINK]a[/THINK]done"), "done", "a"),
        (Say(f"<|channel|>analysis<|message|>a{FINAL_CHANNEL}done"), "done", "a"),
        (Say(f"<|channel|>analysis<|message|>a{FINAL_CHANNEL}done<|return|>"), "done", "a"),
        (Say("◁think▷a◁/think▷done"), "done", "a"),
        (Say("analysisPerhaps.assistantfinaldone"), "done", "Perhaps."),
        (Say("analysis, I think"), "analysis, I think", None),
        (Say("<seed:think>a</seed:think>done"), "done", "a"),
        (Say("<think></think>done"), "done", None),
        (Say("<think>done", finish="length"), "", "done"),
        (Say("Write <think>a</think> first."), "Write <think>a</think> first.", None),
        (Say("It ends with </think>.", reasoning="own"), "It ends with </think>.", "own"),
    ],
)
async def test_a_thought_in_the_text_is_reasoning(provider, reply, answer, reasoning):
    run, _ = await provider.play([reply])
    assert (run.trace.content, turns(run)[0].reasoning) == (answer, reasoning)


async def test_an_open_model_behind_the_messages_api_is_read_likewise():
    run, _ = await CLAUDE.play(
        ["<think>So.</think>done"], with_tools(), server={"first": [Say(BLOCK)]}, model="qwen3"
    )
    assert (run.reward, turns(run)[0].stop_reason) == (1, "malformed_tool_call")
    own, _ = await CLAUDE.play(["<think>So.</think>done"])
    assert own.trace.content == "<think>So.</think>done"


async def test_an_answer_that_the_server_took_for_reasoning_gets_a_warning(caplog):
    run, _ = await CHAT.play([Say(reasoning="done")])
    assert run.reward == 0 and "reasoning parser" in caplog.text


async def test_a_thought_goes_back_as_it_came_and_can_be_kept_in_the_answer():
    script = [Say("<think>Add.</think>\n", [ADD]), "<think>So.</think>done"]
    run, requests = await CHAT.play(script, with_tools())
    assert run.reward == 1
    sent = requests[1].body["messages"][1]
    assert (sent["content"], "reasoning_content" in sent) == ("<think>Add.</think>\n", False)

    kept, _ = await CHAT.play(script, with_tools(), keep_think_tags=True)
    assert kept.trace.content == script[1]


@pytest.mark.parametrize(
    "reply",
    [
        Say(BLOCK),
        Say(reasoning=BLOCK),
        Say(f"<think>{BLOCK}</think>"),
        Say("Adding.\n<function=add>\n<parameter=a>1</parameter>"),
        Say('[TOOL_CALLS][{"name": "add"}]'),
        Say("<\uff5ctool\u2581calls\u2581begin\uff5c><\uff5ctool\u2581call\u2581begin\uff5c>add"),
        Say("<|tool_calls_section_begin|><|tool_call_begin|>functions.add:0"),
        Say("<tool_call>add\n</tool_call>"),
        Say("<function=add>\n</function>"),
        Say("[add(a=1, b=2)]"),
        Say('I will add.\n```json\n{"name": "add", "arguments": {"a": 1}}\n```'),
        Say('<tools>{"name": "add", "arguments": {"a": 1}}</tools>'),
        Say('{"name": "add", "parameters": {"a": 1, "b": 2}}'),
        Say('```json\n{\n  "name": "add",\n  "arguments": {"a": 1}\n}\n```'),
        Say("<|channel|>commentary to=functions.add <|constrain|>json<|message|>{}"),
    ],
)
async def test_a_call_left_in_the_text_is_no_answer(reply, caplog):
    run, requests = await CHAT.play(["done"], with_tools(), server={"first": [reply]})
    assert (run.reward, turns(run)[0].stop_reason) == (1, "malformed_tool_call")
    assert "malformed" in requests[1].texts[-1] and "tool call parser" in caplog.text
    assert [it.get("weight") for it in transcripts([run])[0]["messages"]] == [None, 0, None, None]

    stuck, _ = await CHAT.play([reply], with_tools(), max_steps=2)
    assert (stuck.trace.content, stuck.trace.stop_reason) == ("", "max_steps")


@pytest.mark.parametrize(
    ("reply", "task"),
    [
        (Say(BLOCK), asking),
        (Say("Use <tool_call> tags."), with_tools),
        (Say('{"name": "Ada", "parameters": {}}'), with_tools),
        (Say('I sent\n{"name": "add", "arguments": {}}\nand got 3.'), with_tools),
        (Say("No.", reasoning=BLOCK), with_tools),
    ],
)
async def test_an_answer_may_speak_of_calls(reply, task):
    run, _ = await CHAT.play([reply], task())
    assert (run.trace.content, run.trace.stop_reason) == (reply.text, "done")


def counting(counts, calls=(ADD,), reasoning="", **fields):
    """A script whose turns report these counts of prompt tokens. The last one answers."""

    def script(seen):
        is_last = seen.turn == len(counts) - 1
        say = Say("done") if is_last else Say(calls=[calls[seen.turn % len(calls)]], reasoning=reasoning)
        reply = ChatServer.write(None, say, seen).body
        return Raw(reply | fields | {"usage": {"prompt_tokens": counts[seen.turn], "completion_tokens": 5}})

    return script


OLLAMA = {"system_fingerprint": "fp_ollama"}


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        (counting([500, 3000, 4000], **OLLAMA), "done"),
        (counting([500, 4000, 3990], **OLLAMA), "context_full"),
        (counting([500, 4096, 4096], **OLLAMA), "context_full"),
        (counting([4000, 1000], **OLLAMA), "context_full"),
        (counting([500, 300, 320], **OLLAMA), "done"),  # The template showed the tools only at first.
        (counting([500, 2500, 700], (ADD, Call("photo")), "word " * 2000, **OLLAMA), "done"),
        (counting([500, 4000, 3990]), "done"),
        (counting([500, 4000, 2000]), None),
        (counting([500, 4000, 2000], provider="Another"), "done"),
    ],
)
async def test_a_prompt_count_that_falls_shows_a_dropped_start(script, ending):
    run, _ = await CHAT.play(script, with_tools())
    assert (run.trace.stop_reason, run.reward) == (ending, {"done": 1, "context_full": 0, None: None}[ending])


async def test_ollama_may_cut_even_the_first_prompt(caplog):
    run, _ = await CHAT.play(counting([4096], **OLLAMA), asking(prompt="word " * 5000))
    assert (run.reward, run.trace.stop_reason) == (0, "context_full")
    assert "OLLAMA_CONTEXT_LENGTH" in caplog.text


async def test_a_count_may_fall_when_images_are_dropped_or_the_check_is_off():
    photos = counting([500, 1500, 600], [Call("photo")], **OLLAMA)
    dropped, _ = await CHAT.play(photos, with_tools(), max_tool_result_images=1)
    unchecked, _ = await CHAT.play(counting([500, 4000, 10]), with_tools(), check_prompt_tokens=False)
    assert (dropped.reward, unchecked.reward) == (1, 1)


@pytest.mark.parametrize(("flavour", "ids"), [("sglang", b"done\n"), ("logprobs only", b"")])
async def test_sglangs_token_ids_are_read_and_missing_ones_get_a_warning(flavour, ids, caplog):
    def script(seen):
        reply = server.write(Say("done"), seen).body
        return Raw(reply | {"prompt_token_ids": [1]})

    config = {"completion_kwargs": {"return_token_ids": True}}
    with CHAT.serving(script, {"flavour": flavour}, **config) as (server, agent):
        run = await play(agent)
    assert bytes(turns(run)[0].sample.output_token_ids) == ids
    assert ("return_token_ids is set" in caplog.text) == (not ids)


async def test_a_model_that_chose_to_say_nothing_is_graded():
    run, requests = await CHAT.play([Say()])
    assert (run.reward, len(requests)) == (0, 1)


async def test_a_model_on_this_machine_is_not_sent_to_a_proxy(monkeypatch):
    with ChatServer([Fail(503)]) as proxy:
        for name in ("HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        run, _ = await CHAT.play(["done"], max_retries=0)
    assert (run.reward, proxy.requests) == (1, [])
