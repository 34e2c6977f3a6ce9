"""The `rollout_func` and the reward function of a `GRPOTrainer`."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from accelerate.utils import gather_object
from datasets import Dataset

from hud._advice import warn_once
from hud.agents.base import AgentFunction
from hud.agents.openai_compatible import OpenAIChatAgent
from hud.agents.record import failed_after_agent
from hud.agents.run import Run
from hud.eval.analysis.ranking import lowest_of
from hud.eval.common.checks import check_count
from hud.eval.taskset import Taskset
from hud.eval.training.tokens import TokenSequence, sequences_of
from hud.eval.trl.policy import Policy
from hud.eval.trl.server import PolicyServer
from hud.protocol.runtime import Provider

logger = logging.getLogger("hud.eval")


class Rollouts:
    """A `rollout_func` that runs an agent on a taskset's rows, with the trainer's own model as its model.

    Args:
        taskset: The rows, both those to train on and those that are held out.
        agent: Makes the agent from `model`, `base_url`, `api_key` and `completion_kwargs`. An agent's class
            will do, or a `functools.partial` of one.
        runtime: The provider, as for `Taskset.run`.
        batch_size: The most requests that the model answers at once.
        context_tokens: The longest conversation, by default the model's own limit.
        **options: Other options of `Taskset.run`, such as `max_concurrent`, `retries` and `store`.

    Attributes:
        runs: Those of the latest call, in the order of its prompts. One that never ran is None.
    """

    def __init__(
        self,
        taskset: Taskset,
        agent: Callable[..., AgentFunction] = OpenAIChatAgent,
        runtime: Provider | None = None,
        *,
        batch_size: int = 64,
        context_tokens: int | None = None,
        **options: Any,
    ) -> None:
        if "group" in options:
            raise ValueError("the size of a group is the trainer's num_generations")
        check_count("batch_size", batch_size)
        self._taskset, self._runtime = taskset, runtime
        self._options: dict[str, Any] = {"stop_early": False, **options}
        self._server, self._context = PolicyServer(batch_size), context_tokens
        model = {"model": "policy", "base_url": self._server.url, "api_key": self._server.key}
        self._agent = agent(**model, completion_kwargs={"return_token_ids": True})
        self._policy: tuple[object, Policy] | None = None
        self.runs: list[Run | None] = []

    def dataset(self, rows: Taskset | None = None) -> Dataset:
        """Give the trainer's dataset, of all the rows or of these. Each one's `prompt` is its slug."""
        slugs = list((self._taskset if rows is None else rows).tasks)
        self._check(slugs)
        return Dataset.from_dict({"prompt": slugs})

    def reward(self, hud_reward: Sequence[float | None], **_: Any) -> list[float | None]:
        """The reward function. It gives None for a run that is ungraded, which then has no advantage."""
        return list(hud_reward)

    def __call__(self, prompts: Sequence[str], trainer: Any) -> dict[str, list[Any]]:
        """Run one rollout for each prompt. The trainer has repeated each row as often as it wants it.

        Raises:
            RuntimeError: No rollout gave anything to train on.
            ValueError: A prompt is no row's slug, or the trainer samples with vLLM.
        """
        self._check(prompts)
        if trainer.use_vllm:
            raise ValueError("Rollouts samples from the trainer's own model, so leave use_vllm off")
        if not (self._policy and self._policy[0] is trainer):
            self._policy = trainer, Policy(trainer, self._context)
        runs = self.runs = self._server.serve_during(self._policy[1], lambda: self._run(prompts))
        rewards = _rewards(runs, trainer)
        choose = random.Random(f"{trainer.args.seed} {trainer.state.global_step}")
        chosen = [
            _one_of(run, choose) if run and reward is not None else None
            for run, reward in zip(runs, rewards, strict=True)
        ]
        errors = [run.error for run in runs if run and run.reward is None]
        if not any(gather_object([any(chosen)])):
            cause = (
                errors[0]
                if errors
                else "none has token ids, so does the agent call the model that it is given?"
            )
            raise RuntimeError(f"no rollout of this step can be trained on: {cause}")
        if errors:
            logger.warning(
                "%d of %d rollouts are ungraded, such as by: %s", len(errors), len(runs), errors[0]
            )
        # The trainer needs a sequence for every prompt.
        nothing = TokenSequence([trainer.eos_token_ids[0]] * 2, [0, 0], [0.0, 0.0])
        columns = zip(*(_columns(it or nothing) for it in chosen), strict=True)
        names = ("prompt_ids", "completion_ids", "env_mask", "logprobs")
        return dict(zip(names, map(list, columns), strict=True)) | {"hud_reward": rewards}

    def _check(self, slugs: Sequence[object]) -> None:
        for slug in slugs:
            if not (isinstance(slug, str) and slug in self._taskset.tasks):
                raise ValueError(
                    f"{slug!r:.200} is not the slug of a row of {self._taskset.name}; see dataset()"
                )

    async def _run(self, prompts: Sequence[str]) -> list[Run | None]:
        counts, found = Counter(prompts), dict[str, list[Run]]()
        for count in sorted(set(counts.values())):
            rows = Taskset(
                self._taskset.name, [self._taskset.tasks[it] for it in counts if counts[it] == count]
            )
            for run in (await rows.run(self._agent, self._runtime, group=count, **self._options)).runs:
                found.setdefault(run.slug, []).append(run)
        return [found[it].pop(0) if found.get(it) else None for it in prompts]


def _rewards(runs: list[Run | None], trainer: Any) -> list[float | None]:
    """A run that failed after the agent gets its group's lowest. A group may lie across processes."""
    own = [
        (None, False)
        if not run or run.taken_over
        else (None, True)
        if failed_after_agent(run)
        else (run.reward, False)
        for run in runs
    ]
    size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
    everyones, rewards = gather_object(own), []
    for position, (reward, has_failed) in enumerate(own, trainer.accelerator.process_index * len(own)):
        graded = [it for it, _ in everyones[position - position % size :][:size] if it is not None]
        rewards.append(lowest_of(graded) if has_failed and graded else reward)
    return rewards


def _one_of(run: Run, choose: random.Random) -> TokenSequence | None:
    """The trainer takes one sequence for a rollout. Joined, its parts would be what the model never saw."""
    if len(parts := sequences_of(run)) > 1:
        warn_once("some rollouts have several token samples, and the trainer is given one of each at random")
    return choose.choices(parts, [sum(it.loss_mask) for it in parts])[0] if parts else None


def _columns(sequence: TokenSequence) -> tuple[list[int], list[int], list[int], list[float]]:
    ids, mask = sequence.token_ids, sequence.loss_mask
    start, logprobs = mask.index(1) if 1 in mask else 1, sequence.logprobs or [float("nan")] * len(ids)
    return ids[:start], ids[start:], mask[start:], logprobs[start:]
