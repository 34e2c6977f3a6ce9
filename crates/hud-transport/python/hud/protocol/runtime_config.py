"""What a row or a provider asks of the place where an environment runs."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class _Config(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class RuntimeGPU(_Config):
    type: str | list[str] | None = None
    count: int = Field(default=1, ge=1)


class RuntimeResources(_Config):
    cpu: float | None = Field(default=None, gt=0)
    memory_mb: int | None = Field(default=None, gt=0)
    storage_mb: int | None = Field(default=None, gt=0)
    gpu: RuntimeGPU | None = None


class RuntimeLimits(_Config):
    startup_timeout_s: float | None = Field(default=None, gt=0)
    run_timeout_s: float | None = Field(default=None, gt=0)


class ComposeProject(_Config):
    document: Path
    root: Path | None = None


class RuntimeConfig(_Config):
    image: str | None = Field(default=None, min_length=1)
    compose: ComposeProject | None = None
    resources: RuntimeResources | None = None
    limits: RuntimeLimits | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.image is not None and self.compose is not None:
            raise ValueError("give an image or a compose project, not both")
        return self
