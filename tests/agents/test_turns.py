"""Model agents in conversations that a template leads."""

import pytest

from hud import Environment, LocalRuntime
from hud.agents.fake import FakeAgent, call
from hud.environment import Turn
from hud.eval.training import token_samples, transcripts
from tests.agents.providers import CHAT, every_adapter, image_block, play, results, with_tools
from tests.support.models import CONTEXT_FULL, HANG, Call, Fail, Say


def leading(*turns, env=None):
    """A task that gives these turns after its first, and keeps each reply in `replies`."""
    env, replies = env or Environment("leading"), []

    @env.template()
    async def lead():
        replies.append((yield "one"))
        for turn in turns:
            replies.append((yield turn))
        yield sum(map(bool, replies))

    lead.provider, lead.replies = LocalRuntime(env), replies
    return lead


def converse(provider, replies, task, **config):
    return provider.play(["unexpected"], task, {"first": replies}, **config)


@every_adapter
async def test_a_model_keeps_its_history_until_a_fresh_turn(provider):
    picture = [{"role": "user", "content": ["two", image_block()]}]
    task = leading(Turn(picture), Turn("three"), Turn("four", fresh=True), env=with_tools().env)
    replies = [Call("add", {"a": 1, "b": 2}), "A", Say(reasoning="hm", finish="length"), "C", "D"]
    run, requests = await converse(provider, replies, task, max_steps=2, system_prompt="Be brief.")
    assert (task.replies, run.reward, run.error) == (["A", "", "C", "D"], 3, None)
    third, fresh = requests[3:]
    assert [it for it in third.texts if it in ("one", "two", "three")] == ["one", "two", "three"]
    assert (third.results, len(third.images)) == (["3"], 1) and '"A"' in str(third.body).replace("'", '"')
    assert (fresh.texts, fresh.results, fresh.system) == (["four"], [], "Be brief.")


async def test_the_exports_have_what_the_model_was_sent_with_a_conversation_for_a_fresh_turn():
    rules = [{"role": "system", "content": "new rules"}]
    task = leading(Turn(rules), Turn(""), Turn("four", fresh=True), Turn("five"))
    run, requests = await converse(
        CHAT, list("ABCDE"), task, system_prompt="Be brief.", completion_kwargs={"return_token_ids": True}
    )
    assert requests[2].texts == ["one", "A", "new rules", "B", "(no message)"]
    sent = [requests[number].body["messages"] for number in (2, 4)]
    assert [it["messages"][:-1] for it in transcripts([run])] == sent
    learned = [
        bytes(token for token, mask in zip(it.token_ids, it.loss_mask, strict=True) if mask)
        for it in token_samples([run])
    ]
    assert learned == [b"A\nB\nC\n", b"D\nE\n"]


async def test_a_wrapper_that_changes_each_prompt_keeps_the_conversation():
    with CHAT.serving(server={"first": ["A", "B"]}) as (server, agent):

        async def wrapper(run):
            run.prompt += "!"
            await type(agent)(agent.config)(run)

        run = await play(wrapper, leading(Turn("two")))
    assert server.requests[1].texts == ["one!", "A", "two!"]
    (transcript,) = transcripts([run])
    assert [it["content"] for it in transcript["messages"]] == ["one!", "A", "two!", "B"]


async def test_a_model_goes_on_after_turns_that_its_time_cut_short(tmp_path):
    env = Environment("leading")
    env.workspace(tmp_path)
    task = leading(*(Turn(it, timeout_seconds=1.5) for it in ("two", "three")), Turn("four"), env=env)
    sleep, show = (Call("bash", {"command": it}) for it in ("sleep 600", "echo $kept"))
    replies = [Call("bash", {"command": "kept=yes"}), "A", sleep, HANG, show, "D"]
    run, requests = await converse(CHAT, replies, task)
    assert (task.replies, run.error, run.trace.stop_reason) == (["A", "", "", "D"], None, "timeout")
    assert "time ran out" in requests[-1].results[1] and requests[-1].results[2] == "yes"
    (transcript,) = transcripts([run])
    exported = [{k: v for k, v in it.items() if k != "weight"} for it in transcript["messages"][:-1]]
    assert exported == requests[-1].body["messages"]


async def test_the_shell_keeps_its_state_until_a_fresh_turn(tmp_path):
    env = Environment("leading")
    env.workspace(tmp_path)
    show = call("bash", command='echo "[$kept] $(ls -d made 2>/dev/null)"')
    agent = FakeAgent([call("bash", command="mkdir made; cd made; kept=yes"), "A", show, "B", show, "C"])
    run = await play(agent, task := leading(Turn("two"), Turn("three", fresh=True), env=env))
    assert (results(run)[1:], task.replies) == (["[yes] ", "[] made"], ["A", "B", "C"])


@pytest.mark.parametrize(
    ("second", "config", "reason", "last"),
    [
        (CONTEXT_FULL, {}, "context_full", "C"),
        (Say(finish="refusal"), {}, "refusal", "C"),
        (Call("missing"), {"max_total_tokens": 200}, "token_limit", ""),
    ],
    ids=["context_full", "refusal", "token_limit"],
)
async def test_a_model_that_cannot_go_on_is_not_asked_again_and_is_graded(second, config, reason, last):
    task = leading(Turn("two"), Turn("three"), Turn("four", fresh=True))
    run, _ = await converse(CHAT, ["A", second, "C"], task, **config)
    assert (task.replies, run.error, run.trace.stop_reason) == (["A", "", "", last], None, reason)


async def test_a_later_request_that_is_refused_may_be_the_models_doing():
    run, _ = await converse(CHAT, ["A", Fail(400)], leading(Turn("two")))
    assert (run.reward, run.error.fault, run.error.after_agent) == (None, "infrastructure", True)
