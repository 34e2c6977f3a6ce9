"""What a row or a provider asks for, to run an environment: an image, resources, limits and a network."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hud.protocol.keys import WithKnownKeys
from hud.protocol.network import PUBLIC, NetworkPhase, Rule
from hud.protocol.paths import anchored


class RuntimeGPU(WithKnownKeys):
    """The GPUs that an environment needs.

    Attributes:
        type: The model of GPU, or a list of acceptable ones.
        count: How many, at least 1.
    """

    type: str | list[str] | None = None
    count: int = Field(default=1, ge=1)


class RuntimeResources(WithKnownKeys):
    """The resources that an environment asks for. None leaves the choice to the provider.

    Attributes:
        cpu: The number of processors, which may be a fraction.
        memory_mb: Memory, in MiB.
        storage_mb: Disk space, in MiB.
        gpu: The GPUs.
    """

    cpu: float | None = Field(default=None, gt=0)
    memory_mb: int | None = Field(default=None, gt=0)
    storage_mb: int | None = Field(default=None, gt=0)
    gpu: RuntimeGPU | None = None


class RuntimeLimits(WithKnownKeys):
    """An environment's time limits, in seconds. None leaves the default.

    Attributes:
        startup_timeout_s: How long it may take to start.
        run_timeout_s: How long its rollout may run.
    """

    startup_timeout_s: float | None = Field(default=None, gt=0)
    run_timeout_s: float | None = Field(default=None, gt=0)


class ComposeProject(WithKnownKeys):
    """A Docker Compose project to run for each rollout.

    Attributes:
        document: The path of a Compose file, or its content as a dict.
        root: The project's folder. Only content needs it, for its relative paths.

    Raises:
        ValueError: The file lies outside `root`.
    """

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
    """How to run an environment.

    Attributes:
        image: The container image to run.
        compose: The Compose project to run instead.
        resources: The processors, memory, disk and GPUs that it needs.
        limits: Its time limits.
        network: What its sandboxes may reach: `"none"`, `"public"`, or `{"allow": [HOST, …]}`. None leaves
            that to the environment.
        grading_network: What they may reach during grading, if that differs.

    Raises:
        ValueError: Both `image` and `compose` are given, a key is unknown, or a host is mistaken.
    """

    image: str | None = Field(default=None, min_length=1)
    compose: ComposeProject | None = None
    resources: RuntimeResources | None = None
    limits: RuntimeLimits | None = None
    network: Literal["none", "public"] | dict[Literal["allow"], list[str]] | None = None
    grading_network: Literal["none", "public"] | dict[Literal["allow"], list[str]] | None = None

    @field_validator("network", "grading_network", mode="before")
    @classmethod
    def _is_a_rule(cls, given: object) -> object:
        if given is not None:
            Rule.parse(given)
        return given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.image is not None and self.compose is not None:
            raise ValueError("give an image or a compose project, not both")
        return self


def with_network_of(config: RuntimeConfig, defaults: RuntimeConfig | None) -> RuntimeConfig:
    """Give `config`, with any network rule that only `defaults` has."""
    if defaults is None:
        return config
    network, grading = config.network or defaults.network, config.grading_network or defaults.grading_network
    return config.model_copy(update={"network": network, "grading_network": grading})


def network_rules(
    config: RuntimeConfig | None, agent: Rule = PUBLIC, grading: Rule = PUBLIC
) -> dict[NetworkPhase, Rule]:
    """Give each phase's rule. The arguments are those that hold where `config` has none."""
    own, at_grading = (config.network, config.grading_network or config.network) if config else (None, None)
    return {
        "agent": Rule.parse(own) if own else agent,
        "grading": Rule.parse(at_grading) if at_grading else grading,
    }
