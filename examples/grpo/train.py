"""Train SmolLM2-135M on env.py with TRL's GRPO, on the CPU, and plot its reward. `make train` runs this."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from trl import GRPOConfig, GRPOTrainer

from hud import LocalRuntime, Taskset
from hud.agents import OpenAIChatAgent
from hud.eval.trl import Rollouts

ENV = Path(__file__).with_name("env.py")


def train(folder: str) -> list[dict]:
    tasks = Taskset.from_file(ENV)
    rollouts = Rollouts(tasks, partial(OpenAIChatAgent, system_prompt="Be helpful."), LocalRuntime(ENV))
    settings = GRPOConfig(
        output_dir=folder,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        max_steps=20,
        learning_rate=2e-5,
        num_generations=8,
        per_device_train_batch_size=16,
        max_completion_length=10,
        eval_strategy="steps",
        eval_steps=5,
        eval_on_start=True,
        num_generations_eval=1,
        per_device_eval_batch_size=24,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        rollout_func=rollouts,
        reward_funcs=rollouts.reward,
        train_dataset=rollouts.dataset(
            Taskset("train", [it for it in tasks if it.columns["split"] == "train"])
        ),
        eval_dataset=rollouts.dataset(Taskset("test", [it for it in tasks if it.columns["split"] == "test"])),
        args=settings,
    )
    trainer.train()
    return trainer.state.log_history


def plot(history: list[dict], path: str) -> None:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for key, label, style in [
        ("reward", "16 training rollouts", "-"),
        ("eval_reward", "48 held-out rows", "o-"),
    ]:
        points = [(it["step"], it[key]) for it in history if key in it]
        axes.plot(*zip(*points, strict=True), style, label=label)
    print("held-out reward:", ", ".join(f"{reward:.3f} at step {step}" for step, reward in points))
    axes.set(xlabel="step", ylabel="mean reward", ylim=(0, 1.02), xticks=[step for step, _ in points])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        plot(train(scratch), sys.argv[1] if sys.argv[1:] else "reward.png")
