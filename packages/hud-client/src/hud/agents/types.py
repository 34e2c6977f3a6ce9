"""An agent's configuration."""

from pydantic import BaseModel, ConfigDict, Field

__all__ = ["AgentConfig"]


class AgentConfig(BaseModel):
    """`timeout_seconds` bounds the agent alone: when it passes, what the agent has left is graded."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    model: str = "unknown"
    model_name: str = "Agent"
    timeout_seconds: float | None = Field(default=None, gt=0, allow_inf_nan=False)
