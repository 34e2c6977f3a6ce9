"""What a row or a provider asks of the place where an environment runs."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from hud.protocol.keys import WithKnownKeys
from hud.protocol.paths import anchored


class RuntimeGPU(WithKnownKeys):
    type: str | list[str] | None = None
    count: int = Field(default=1, ge=1)


class RuntimeResources(WithKnownKeys):
    cpu: float | None = Field(default=None, gt=0)
    memory_mb: int | None = Field(default=None, gt=0)
    storage_mb: int | None = Field(default=None, gt=0)
    gpu: RuntimeGPU | None = None


class RuntimeLimits(WithKnownKeys):
    startup_timeout_s: float | None = Field(default=None, gt=0)
    run_timeout_s: float | None = Field(default=None, gt=0)


class ComposeProject(WithKnownKeys):
    """`document` is a Compose file, or its content. Only content needs `root`, for its relative paths."""

    document: Path | dict[str, Any]
    root: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_is_not_provided(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        if given.get("service_access"):
            raise ValueError(
                "service_access is not provided, since it hands the Docker engine to a container"
            )
        if isinstance(given.get("root"), dict):
            raise ValueError("root is a folder; compose_path belongs to the original SDK's hosted service")
        return {key: value for key, value in given.items() if key != "service_access"}

    @field_validator("document", "root")
    @classmethod
    def _absolute(cls, given: object) -> object:
        return Path(anchored(str(given))) if isinstance(given, Path) else given

    @model_validator(mode="after")
    def _lies_in_its_root(self) -> Self:
        if self.root and isinstance(self.document, Path) and not self.document.is_relative_to(self.root):
            raise ValueError(f"the document {self.document} must lie inside its root, {self.root}")
        return self


class RuntimeConfig(WithKnownKeys):
    image: str | None = Field(default=None, min_length=1)
    compose: ComposeProject | None = None
    resources: RuntimeResources | None = None
    limits: RuntimeLimits | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.image is not None and self.compose is not None:
            raise ValueError("give an image or a compose project, not both")
        return self
