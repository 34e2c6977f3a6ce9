"""TRL's real trainer, with SmolLM2-135M as its policy. `make test-train` runs these."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import trl
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from hud import Environment, LocalRuntime, Task, Taskset
from hud.agents import CommandAgent, GatewayAgent, InfrastructureError, OpenAIChatAgent
from hud.agents.types import AgentStep, ToolStep
from hud.environment import Turn
from hud.eval.trl import Rollouts
from tests.agents.conftest import _no_real_provider  # noqa: F401
from tests.agents.providers import with_tools
from tests.harnesses.test_command import HARNESS
from tests.harnesses.test_gateway import post
from tests.support.manual import save_samples
from tests.support.programs import succeed

pytestmark = pytest.mark.timeout(1800)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def _nothing_left_behind():
    """In place of the usual check: the libraries keep threads and connections, and `Rollouts` its port."""


def talking(task):
    env = Environment("talk")

    @env.template()
    async def talk(word: str):
        first = yield f"Say {word}."
        second = yield Turn("Again.")
        yield len(word) + len(first + second) / 1000

    @env.template()
    async def fragile():
        yield float((yield "Go."))

    @env.template()
    async def once():
        yield len((yield "Say hi.")) / 1000

    if task.id == "once":
        env.workspace()
    return env


def rows(*words):
    return Taskset("talk", [Task(env="talk", id="talk", args={"word": it}, slug=it) for it in words])


def trainer_of(rollouts, folder, tokenizer=None, **settings):
    usual = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "max_steps": 1}
    usual |= {"num_generations": 2, "per_device_train_batch_size": 4, "max_completion_length": 6}
    return GRPOTrainer(
        MODEL,
        rollout_func=rollouts,
        reward_funcs=rollouts.reward,
        train_dataset=rollouts.dataset(),
        processing_class=tokenizer,
        args=GRPOConfig(str(folder), **usual | settings),
    )


def turns(run):
    return [it.sample for it in run.trace.steps if isinstance(it, AgentStep)]


def test_before_the_first_update_the_trainers_logprobs_are_those_recorded(tmp_path):
    rollouts, seen = Rollouts(rows("a", "bbb"), runtime=LocalRuntime(talking)), []
    trainer = trainer_of(rollouts, tmp_path, temperature=0.8, num_iterations=2)
    compute = trainer.compute_loss
    trainer.compute_loss = lambda model, inputs, **more: seen.append(inputs) or compute(model, inputs, **more)
    before = next(trainer.model.parameters()).clone()
    trainer.train()

    (inputs,), slugs = seen, [run.slug for run in rollouts.runs]
    mask = (inputs["completion_mask"] * inputs["tool_mask"]).bool()
    gap = (inputs["old_per_token_logps"] - inputs["sampling_per_token_logps"])[mask].abs().max().item()
    print(f"the largest difference in {mask.sum()} log-probabilities is {gap:.1e}")
    assert gap < 1e-3 and not torch.equal(before, next(trainer.model.parameters()))
    trained = sorted(ids[own].tolist() for ids, own in zip(inputs["completion_ids"], mask, strict=True))
    assert trained == sorted([id for it in turns(run) for id in it.output_token_ids] for run in rollouts.runs)
    assert slugs in (["a", "a", "bbb", "bbb"], ["bbb", "bbb", "a", "a"])


def test_rows_keep_their_order_and_repeats(tmp_path):
    rollouts, prompts = (
        Rollouts(rows("a", "bbb"), runtime=LocalRuntime(talking)),
        ["bbb", "a", "bbb", "a", "a", "a"],
    )
    output = rollouts(prompts, trainer_of(rollouts, tmp_path))
    assert [int(it) for it in rollouts.reward(**output)] == [len(it) for it in prompts]
    assert len({run.trace_id for run in rollouts.runs}) == 6


def test_ungraded_and_split_runs(tmp_path):
    answers = iter(["-2", "broken", "3", "outage", "outage", "outage"])

    async def work(run, gateway):
        for word in ("One.", "Two."):
            await post(gateway, {"messages": [{"role": "user", "content": word}]})
        run.trace.content = next(answers)
        if run.trace.content == "outage":
            raise InfrastructureError("the machine was lost")

    tasks = Taskset("talk", [Task(env="talk", id="fragile")])
    rollouts = Rollouts(tasks, partial(GatewayAgent, work), LocalRuntime(talking), max_concurrent=1)
    trainer = trainer_of(rollouts, tmp_path)
    output = rollouts(["fragile"] * 4, trainer)
    assert rollouts.reward(**output) == [-2, -2, 3, None] and not any(output["env_mask"][3])
    for run, prompt, completion in list(
        zip(rollouts.runs, output["prompt_ids"], output["completion_ids"], strict=True)
    )[:3]:
        assert (prompt, completion) in [(it.prompt_token_ids, it.output_token_ids) for it in turns(run)]
    with pytest.raises(RuntimeError, match="the machine was lost"):
        rollouts(["fragile"] * 2, trainer)


def test_a_harness_in_a_sandbox_is_trained(tmp_path):
    agent = partial(CommandAgent, command='python3 "$HUD_HARNESS/harness.py"', files=[HARNESS])
    rollouts = Rollouts(Taskset("talk", [Task(env="talk", id="once")]), agent, LocalRuntime(talking))
    trainer = trainer_of(rollouts, tmp_path, per_device_train_batch_size=2)
    trainer.train()
    assert trainer.state.global_step == 1 and all(
        run.reward is not None and turns(run) for run in rollouts.runs
    )


def test_a_policys_tool_calls_are_made_and_its_turns_stay_one_sequence(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja").read_text()
    call = f"<tool_call>\n{json.dumps({'name': 'add', 'arguments': {'a': 1, 'b': 2}})}\n</tool_call>"
    # A character to a token, which is not how the tokeniser would cut it.
    script = [
        [*(id for it in text for id in tokenizer.encode(it)), tokenizer.eos_token_id]
        for text in (call, "done")
    ]
    task = with_tools()
    rollouts = Rollouts(Taskset("tools", [task()]), OpenAIChatAgent, task.provider)
    trainer, said = trainer_of(rollouts, tmp_path, tokenizer, max_completion_length=200), iter(script)

    def generate(input_ids, logits_processor, **_):
        for token in next(said):
            logits_processor[0](input_ids, torch.zeros(1, len(tokenizer)))
            input_ids = torch.cat([input_ids, torch.tensor([[token]])], dim=1)
        return input_ids

    trainer.model.generate = generate
    output = rollouts([task().slug], trainer)
    (tool,) = [it for it in rollouts.runs[0].trace.steps if isinstance(it, ToolStep)]
    assert (tool.result.text, output["hud_reward"]) == ("3", [1])
    written = [id for id, own in zip(output["completion_ids"][0], output["env_mask"][0], strict=True) if own]
    assert written == script[0] + script[1]


@pytest.mark.parametrize(
    "pages", [["README.md"], ["docs/reference/environments.md", "docs/guides/training.md"]]
)
def test_the_manuals_script_takes_its_two_steps(pages, tmp_path):
    for page in pages:
        save_samples(page, tmp_path)
    succeed(sys.executable, "train.py", cwd=tmp_path)
    assert (tmp_path / "out/checkpoint-2").is_dir()
