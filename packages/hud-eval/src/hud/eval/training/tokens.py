"""A run's tokens, exactly as its model's server gave them, joined into sequences to train on."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hud._advice import warn_once
from hud.agents.record import failed_after_agent, inherited_steps
from hud.agents.run import Run
from hud.agents.shared_prompt import SharedPrompt
from hud.agents.steps import AgentStep, Sample
from hud.agents.trace import Step
from hud.eval.analysis.ranking import Failed
from hud.eval.training.conversations import conversations_of
from hud.eval.training.groups import listed, standings
from hud.eval.training.steps import steps_of

_Prompt = list[int] | SharedPrompt
# A turn that goes on from an older sample than these begins its own.
_MOST_OPEN = 64


@dataclass(frozen=True)
class TokenSample:
    """One sequence of tokens to train on, with its run's outcome. The three lists have one length.

    Attributes:
        job_id: The run's job.
        trace_id: The run's id.
        group_id: The run's group.
        slug: The run's task.
        reward: The run's reward, or the one that it counts with if it failed after the agent.
        advantage: The run's advantage, as `advantages` gives it.
        group_size: How many runs that is measured against.
        stop_reason: Why the agent stopped.
        taken_over: Whether a person took over the run.
        part: Which of the run's sequences this is, from 0.
        parts: How many sequences the run has.
        token_ids: The tokens that the model read and wrote.
        loss_mask: 1 where the model wrote the token, and 0 elsewhere.
        logprobs: The log-probability of each token that the model wrote, and 0 elsewhere. It is None if the
            server left any out, or gave one that is not finite.
        after_agent: Whether the run failed after the agent, so that no grader gave its reward.
    """

    job_id: str | None
    trace_id: str | None
    group_id: str | None
    slug: str
    reward: float
    advantage: float
    group_size: int
    stop_reason: str | None
    taken_over: bool
    part: int
    parts: int
    token_ids: list[int] = field(repr=False)
    loss_mask: list[int] = field(repr=False)
    logprobs: list[float] | None = field(repr=False)
    after_agent: bool = False


def token_samples(
    runs: Iterable[Run],
    *,
    normalize: bool = False,
    include_taken_over: bool = False,
    failed: Failed = "lowest",
) -> list[TokenSample]:
    """Return the token sequences to train on, from each run that has an advantage.

    A turn joins the sample whose tokens its prompt begins with, and otherwise begins one, as a fresh `Turn`
    always does. So a harness's retries, sub-agents and summaries each get their own.
    Turns without token ids are left out, with a warning. The arguments
    and errors are those of `advantages`, so pass whole groups.
    """
    runs = listed(runs)
    samples = []
    found = standings(runs, normalize=normalize, include_taken_over=include_taken_over, failed=failed)
    for run, standing in zip(runs, found, strict=True):
        if standing is None:
            continue
        sequences = sequences_of(run)
        samples += [
            TokenSample(
                job_id=run.job_id,
                trace_id=run.trace_id,
                group_id=run.group_id,
                slug=run.slug,
                **standing._asdict(),
                stop_reason=run.trace.stop_reason,
                taken_over=run.taken_over,
                after_agent=failed_after_agent(run),
                part=part,
                parts=len(sequences),
                token_ids=sequence.token_ids,
                loss_mask=sequence.loss_mask,
                logprobs=sequence.logprobs,
            )
            for part, sequence in enumerate(sequences)
        ]
    return samples


def sequences_of(run: Run) -> "list[TokenSequence]":
    """Join a run's own turns into as few sequences as what its model saw allows."""
    turns = turns_of(run)
    if not all(turns) or (run.trace.content and not (turns or run.parent)):
        warn_once("some turns have no token ids and can't be trained on; is return_token_ids set?")
    return [
        sequence
        for steps in conversations_of(run, started_by=["user"])
        for sequence in _sequences(filter(None, _turns_in(_own(steps, run))))
    ]


def turns_of(run: Run) -> list[Sample | None]:
    """The tokens of each of its own turns of a model, or None where they are missing or don't add up."""
    return _turns_in(_own(steps_of(run), run))


def _own(steps: Iterable[Step], run: Run) -> Iterator[Step]:
    """Leave out what a branch has inherited. Its own turns have read that, so it is in their prompts."""
    inherited = inherited_steps(run)
    return (step for step in steps if not inherited or (step.step_id or 0) > inherited)


def _turns_in(steps: Iterable[Step]) -> list[Sample | None]:
    return [_whole(step.sample) for step in steps if isinstance(step, AgentStep)]


def _whole(sample: Sample | None) -> Sample | None:
    if not (sample and vars(sample)["prompt_token_ids"] and sample.output_token_ids):
        return None
    return sample if len(sample.output_logprobs) in (0, len(sample.output_token_ids)) else None


@dataclass
class TokenSequence:
    """The tokens of some turns, each of which extends the one before. `prompt` is that of the last."""

    token_ids: list[int] = field(default_factory=list)
    loss_mask: list[int] = field(default_factory=list)
    logprobs: list[float] | None = field(default_factory=list)
    prompt: _Prompt | None = None

    def leads_to(self, prompt: _Prompt) -> bool:
        size = len(self.token_ids)
        known = prompt.kept if isinstance(prompt, SharedPrompt) and prompt.base is self.prompt else 0
        # The end comes first, since that is where most differ.
        return size <= len(prompt) and all(
            _tail(prompt, start)[: size - start] == self.token_ids[start:] for start in (size - 1, known)
        )

    def add(self, prompt: _Prompt, turn: Sample) -> None:
        read, self.prompt = _tail(prompt, len(self.token_ids)), prompt
        self.token_ids += read + turn.output_token_ids
        self.loss_mask += [0] * len(read) + [1] * len(turn.output_token_ids)
        if (
            self.logprobs is not None
            and turn.output_logprobs
            and all(map(math.isfinite, turn.output_logprobs))
        ):
            self.logprobs += [0.0] * len(read) + turn.output_logprobs
        else:
            self.logprobs = None


def _tail(prompt: _Prompt, start: int) -> list[int]:
    return prompt.tail(start).tolist() if isinstance(prompt, SharedPrompt) else prompt[start:]


def _sequences(turns: Iterable[Sample]) -> list[TokenSequence]:
    sequences: list[TokenSequence] = []
    recent: list[TokenSequence] = []
    for turn in turns:
        prompt = vars(turn)["prompt_token_ids"]
        if not (sequence := next((it for it in recent if it.leads_to(prompt)), None)):
            sequences.append(sequence := TokenSequence())
        sequence.add(prompt, turn)
        recent = [sequence, *(it for it in recent if it is not sequence)][:_MOST_OPEN]
    return sequences
