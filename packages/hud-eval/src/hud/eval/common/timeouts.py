"""The time limits of a rollout."""

from dataclasses import dataclass

from hud.eval.common.checks import check_seconds
from hud.protocol.runtime_config import RuntimeConfig
from hud.protocol.task import Task

# A template that hangs must not hold a job for ever.
DEFAULT_STEP_TIMEOUT = 3600.0
STARTUP_SECONDS = 120.0


@dataclass(frozen=True)
class Timeouts:
    """In seconds. None means no limit."""

    rollout: float | None = None
    setup: float | None = DEFAULT_STEP_TIMEOUT
    grade: float | None = DEFAULT_STEP_TIMEOUT

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            check_seconds(f"{name}_timeout", seconds)


def agent_timeout(agent: object, task: Task) -> float | None:
    """The row's limit, or else the agent's own."""
    own = getattr(getattr(agent, "config", None), "timeout_seconds", None)
    seconds: float | None = (task.agent_config or {}).get("timeout_seconds") or own
    return seconds


def startup_seconds(config: RuntimeConfig | None, default: float = STARTUP_SECONDS) -> float:
    """The time that an environment may take to start."""
    limits = config.limits if config else None
    return (limits and limits.startup_timeout_s) or default
