"""What is known of one attempt at one task, and its form as plain data.

A stored job, the viewer and Ray's workers all carry a run in that form, so a new field is added here alone.
"""

import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from hud._advice import warn_once
from hud.agents.outcome import Phase, RunError, restore_error
from hud.agents.steps import AgentStep, Usage
from hud.agents.trace import Step, Trace
from hud.protocol.errors import Fault
from hud.protocol.grade import Grade
from hud.protocol.kept_files import files_in
from hud.protocol.network import REFUSED

Data = dict[str, Any]


@dataclass(frozen=True)
class Parent:
    """The rollout that a branch goes on from, and how many of the branch's first steps are that one's."""

    job_id: str | None
    trace_id: str | None
    snapshot_id: str
    steps: int

    def without_steps(self) -> "Parent":
        return replace(self, steps=0)


class RunRecord:
    """The facts of a run, with nothing live in them. `Run` describes each one."""

    def __init__(self, task_id: str, args: Mapping[str, Any] | None = None) -> None:
        self.task_id = task_id
        self.args = dict(args or {})
        self.slug = task_id
        self.columns: dict[str, Any] = {}
        self.agent_config: dict[str, Any] = {}
        self.job_id: str | None = None
        self.group_id: str | None = None
        self.runtime: str | None = None
        self.prompt: Any = None
        self.bindings: dict[str, Any] = {}
        self.trace = Trace(trace_id=uuid.uuid4().hex)
        self.grade = Grade.ungraded()
        self.error: RunError | None = None
        self.teardown_error: RunError | None = None
        self.timings: dict[Phase, float] = {}
        self.taken_over = False
        self.parent: Parent | None = None
        self._final_usage: tuple[Usage | None] | None = None

    @property
    def trace_id(self) -> str | None:
        """The id of this attempt."""
        return self.trace.trace_id

    @property
    def reward(self) -> float | None:
        """The score, or None when the run is ungraded. None is never the same as 0."""
        return self.grade.reward

    @property
    def evaluation(self) -> dict[str, Any]:
        """All that the grader returned, with its subscores and info."""
        return self.grade.raw

    @property
    def usage(self) -> Usage | None:
        """The tokens and cost of the agent's own steps, or None if none of them says."""
        if self._final_usage:
            return self._final_usage[0]
        own = self.trace.steps[inherited_steps(self) :]
        return Usage.total(step.usage for step in own if isinstance(step, AgentStep))

    @property
    def kept_files(self) -> dict[str, bytes]:
        """The logs and artifacts of a Harbor task, by name."""
        return files_in(step.extra for step in self.trace.steps if step.source == "system")

    @property
    def refused_connections(self) -> list[dict[str, Any]]:
        """What network rules stopped, each with its `host`, `port`, `phase` and `reason`."""
        steps = (step for step in self.trace.steps if step.source == "system")
        return [refusal for step in steps for refusal in step.extra.get(REFUSED, ())]

    def record(self, step: Step) -> None:
        """Add a step to the trace, which numbers it."""
        self.trace.record(step)


def inherited_steps(run: RunRecord) -> int:
    """Count the steps that a branch has from its parent."""
    return run.parent.steps if run.parent else 0


def has_failed(run: RunRecord) -> bool:
    """Whether the run has an error that leaves it ungraded."""
    return run.error is not None and run.error.fault != "agent"


def failed_after_agent(run: RunRecord) -> bool:
    """Whether nothing could grade the run, for a cause that may be its agent's."""
    return run.error is not None and run.error.after_agent


def set_error(run: RunRecord, error: RunError) -> None:
    """Make this the run's error. An agent that has left nothing that can be graded gets 0."""
    run.error = error
    if error.after_agent and error.fault == "agent":
        run.grade = Grade.from_dict({"score": 0.0, "content": f"nothing could be graded: {error.message}"})


def record_error(run: RunRecord, error: BaseException, phase: Phase, fault: Fault | None = None) -> None:
    """Note an error. The first that leaves the run ungraded is its `error`; earlier ones stay as steps."""
    if not has_failed(run):
        set_error(run, noted := RunError.of(error, phase, fault))
        run.trace.status = "error"
        run.record(Step(source="system", error=f"{noted.type}: {noted.message}"))


def record_teardown_error(run: RunRecord, error: BaseException) -> None:
    """Note the first failure of a clean-up, which costs the run nothing."""
    if run.teardown_error is None:
        run.teardown_error = RunError.of(error, "teardown")
        warn_once(f"a clean-up failed; see run.teardown_error: {run.teardown_error.type}")


def keep_usage(run: RunRecord, usage: Usage | None) -> None:
    """Fix the run's total usage, so that its steps can leave the memory."""
    run._final_usage = (usage,)  # noqa: SLF001


def detail_of(run: RunRecord) -> Data:
    """The bulky fields that a list of runs can do without, other than the steps."""
    return {"prompt": run.prompt, "bindings": run.bindings, "extra": run.trace.extra}


def restore_detail(run: RunRecord, detail: Data) -> None:
    """Give `run` the fields that `detail_of` took from another."""
    run.prompt, run.bindings, run.trace.extra = detail["prompt"], detail["bindings"], detail["extra"]


def outcome_of(run: RunRecord) -> Data:
    """How the run stands. The reward travels beside this, out of the reach of redaction."""
    trace = run.trace
    outcome = {
        "trace_id": trace.trace_id,
        "answer": trace.content,
        "status": trace.status,
        "stop_reason": trace.stop_reason,
        "evaluation": run.evaluation,
        "error": run.error and asdict(run.error),
        "teardown_error": run.teardown_error and asdict(run.teardown_error),
        "timings": run.timings,
        "runtime": run.runtime,
    }
    if run.taken_over:
        outcome["taken_over"] = True
    if run.parent:
        outcome["parent"] = asdict(run.parent)
    return outcome


def restore_outcome(run: RunRecord, outcome: Data, reward: float | None) -> None:
    """Give `run` the fields that `outcome_of` took from another, and that one's reward."""
    if frame := outcome["evaluation"]:
        run.grade = Grade.from_dict({**frame, "score": reward or 0})
        run.grade.raw = frame
    run.grade.reward = reward
    run.error = outcome["error"] and restore_error(outcome["error"])
    run.teardown_error = outcome["teardown_error"] and restore_error(outcome["teardown_error"])
    run.timings, run.runtime = outcome["timings"], outcome["runtime"]
    run.taken_over = outcome.get("taken_over", False)
    run.parent = Parent(**outcome["parent"]) if outcome.get("parent") else None
    vars(run.trace).update(
        trace_id=outcome["trace_id"],
        content=outcome["answer"],
        status=outcome["status"],
        stop_reason=outcome["stop_reason"],
    )
