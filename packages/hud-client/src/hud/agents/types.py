"""Agents' configurations, and the steps that they record."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from hud.agents.prices import Price
from hud.agents.steps import AgentStep, Citation, Sample, SubagentStep, ToolCall, ToolResult, ToolStep, Usage
from hud.protocol.errors import suggest

__all__ = [
    "AgentConfig",
    "AgentStep",
    "Citation",
    "ClaudeCLIConfig",
    "ClaudeConfig",
    "CodexCLIConfig",
    "CommandConfig",
    "GatewayConfig",
    "GeminiConfig",
    "MiniSweConfig",
    "OpenAIChatConfig",
    "OpenAIConfig",
    "Price",
    "Sample",
    "SubagentStep",
    "ToolAgentConfig",
    "ToolCall",
    "ToolResult",
    "ToolStep",
    "Usage",
]

Config = TypeVar("Config", bound="AgentConfig")

_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Model = Annotated[str, Field(min_length=1, validation_alias=AliasChoices("model", "checkpoint_name"))]

# The original SDK's options that we lack. Turning one off is accepted.
_NOT_PROVIDED = {
    "gateway": "needs the original HUD SDK's hosted service",
    "auto_respond": "needs the original HUD SDK's hosted service",
    "checkpoint": "needs the original HUD SDK's hosted service; name the model with `model`",
    "hosted_tools": "is not provided: every tool comes from the environment",
    "citations_enabled": "is not provided",
}


def _check_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(extra := kwargs.get("extra_body") or {}, dict):
        raise ValueError("extra_body is a dict")
    body = kwargs | extra
    for key in ("messages", "model", "stream", "tools"):
        if body.get(key):
            raise ValueError(f"{key!r} is the agent's to set")
    if body.get("n") not in (None, 1):
        raise ValueError("a turn has one completion; for several rollouts, use group= in place of 'n'")
    return kwargs


_CompletionKwargs = Annotated[dict[str, Any], AfterValidator(_check_kwargs)]


class AgentConfig(BaseModel):
    """The settings that every agent has. An unknown or invalid field raises `ValueError`.

    Attributes:
        model: The model's name, as its provider knows it. `checkpoint_name` is accepted for it too.
        model_name: The agent's name, for people to read.
        timeout_seconds: The limit on the agent's own time. When it passes, what the agent has left is graded.
    """

    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)

    model: _Model = "unknown"
    model_name: str = "Agent"
    timeout_seconds: _Seconds | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_what_is_unknown(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        lacking = (given.keys() & _NOT_PROVIDED.keys()) - cls.model_fields.keys()
        for key in sorted(lacking):
            if given[key]:
                raise ValueError(f"{key} {_NOT_PROVIDED[key]}")
        return {key: value for key, value in given.items() if key not in lacking}


class ScreenshotEncoding(BaseModel):
    """The file format of screenshots. `quality` is for JPEG and WebP."""

    model_config = ConfigDict(extra="forbid", defer_build=True, from_attributes=True)

    mime_type: Literal["image/png", "image/jpeg", "image/webp"] = "image/png"
    quality: int = Field(default=85, ge=0, le=100)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"mime_type": given} if isinstance(given, str) else given


class ModelConfig(AgentConfig):
    """The settings that model agents and gateways share, which each of their classes describes."""

    model_config = ConfigDict(protected_namespaces=())

    max_steps: int = 10
    max_total_tokens: PositiveInt | None = None
    api_key: str | None = Field(default=None, repr=False, coerce_numbers_to_str=True)
    base_url: str | None = None
    max_retries: int = Field(default=8, ge=0)
    request_timeout_seconds: _Seconds = 1800
    price: Price | None = None

    @model_validator(mode="before")
    @classmethod
    def _suggest_fields(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config.get("extra") == "forbid":
            for key in given.keys() - {*cls.model_fields, *_NOT_PROVIDED, "checkpoint_name"}:
                raise ValueError(f"{cls.__name__} has no {key!r}; {suggest(key, cls.model_fields)}")
        return given

    @field_validator("max_steps")
    @classmethod
    def _check_steps(cls, steps: int) -> int:
        if steps < 1 and steps != -1:
            raise ValueError("it is at least 1, or -1 for no limit")
        return steps

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None and not url.lower().startswith(("http://", "https://")):
            raise ValueError("it begins with http:// or https://")
        return url


class ToolAgentConfig(ModelConfig):
    """The settings of every agent that drives a model, beside those of `AgentConfig`.

    Attributes:
        system_prompt: Text that goes before the task's prompt.
        max_steps: The most turns that the model gets for each prompt, or -1 for no limit.
        max_total_tokens: The run stops once its turns have used this many prompt and completion tokens.
        stop_on: The kinds of faulty turn that end the run. Otherwise the model is told, and goes on.
        capabilities: The only ones for which the model gets tools, by name or by family of protocols, as in
            `["screen"]`. By default it gets all.
        native_tools: Whether to use the provider's own tools, where the model has them.
        tool_timeout_seconds: The limit for one call of a tool, or None for none.
        max_tool_result_chars: A longer result is cut to its start and its end.
        max_tool_result_images: With more images than this in the results, the older half are dropped.
        screenshot_size: Screenshots are shrunk to fit this width and height.
        screenshot_encoding: Their file format.
        api_key: The key, by default from the provider's usual variable.
        base_url: The address of the model's server, by default from the provider's usual variable.
        model_client: Your own client of the provider's SDK, in place of `api_key` and `base_url`. For
            OpenAI's APIs, any object with the same async `create` will do.
        max_retries: How often to repeat a request after a failure that may pass.
        request_timeout_seconds: The limit for one request to the model.
        price: The model's prices, in place of its list prices.
    """

    system_prompt: str | None = None
    stop_on: list[Literal["length", "malformed_tool_call"]] = Field(default_factory=list)
    capabilities: list[str] | None = None
    native_tools: bool = True
    tool_timeout_seconds: _Seconds | None = 600
    max_tool_result_chars: int = Field(default=30_000, ge=100)
    max_tool_result_images: PositiveInt | None = 16
    screenshot_size: tuple[PositiveInt, PositiveInt] = (1280, 800)
    screenshot_encoding: ScreenshotEncoding = Field(default_factory=ScreenshotEncoding)
    model_client: Any = None

    @field_validator("capabilities", mode="before")
    @classmethod
    def _split_names(cls, given: Any) -> Any:
        return [it.strip() for it in given.split(",") if it.strip()] if isinstance(given, str) else given


class OpenAIChatConfig(ToolAgentConfig):
    """The settings of `OpenAIChatAgent`, beside those of `ToolAgentConfig`.

    Attributes:
        completion_kwargs: Fields for every request, whether or not OpenAI's own API knows them. They can't
            set `messages`, `model`, `stream` or `tools`, or ask for several completions.
        keep_think_tags: Whether a `<think>` block stays in the answer. Otherwise it is the turn's reasoning.
        check_prompt_tokens: Whether a count of prompt tokens that is too low ends the run. It shows that the
            server dropped a part of the conversation.
    """

    model: _Model = "gpt-5.4-mini"
    model_name: str = "OpenAI Chat"
    completion_kwargs: _CompletionKwargs = Field(default_factory=dict)
    keep_think_tags: bool = False
    check_prompt_tokens: bool = True


class OpenAIConfig(ToolAgentConfig):
    """The settings of `OpenAIAgent`, beside those of `ToolAgentConfig`. Most are as in the Responses API.

    Attributes:
        keep_think_tags: Whether a `<think>` block from a model at `base_url` stays in the answer.
    """

    model: _Model = "gpt-5.6"
    model_name: str = "OpenAI"
    max_output_tokens: PositiveInt | None = None
    temperature: float | None = None
    reasoning: Any = None
    tool_choice: Any = None
    text: Any = None
    truncation: Literal["auto", "disabled"] | None = None
    parallel_tool_calls: bool | None = None
    prompt_cache_key: str | None = None
    keep_think_tags: bool = False


class ClaudeConfig(ToolAgentConfig):
    """The settings of `ClaudeAgent`, beside those of `ToolAgentConfig`.

    Attributes:
        max_tokens: The longest reply, in tokens.
        thinking: The `thinking` field of the Messages API.
        effort: How much effort the model puts into a reply. By default, the model's own level.
        use_computer_beta: Whether to use Claude's computer tool on a model for which it is a beta.
        keep_think_tags: Whether a `<think>` block from an open model at `base_url` stays in the answer.
    """

    model: _Model = "claude-sonnet-4-6"
    model_name: str = "Claude"
    tool_timeout_seconds: _Seconds | None = 120
    max_tokens: PositiveInt = 16384
    thinking: dict[str, Any] | None = None
    use_computer_beta: bool = True
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    keep_think_tags: bool = False


class GeminiConfig(ToolAgentConfig):
    """The settings of `GeminiAgent`. Those that `ToolAgentConfig` lacks are as in the Gemini API."""

    model: _Model = "gemini-3.1-pro-preview"
    model_name: str = "Gemini"
    max_tool_result_chars: int = Field(default=65_536, ge=100)
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    max_output_tokens: PositiveInt | None = None
    thinking_level: Literal["minimal", "low", "medium", "high"] | None = None
    include_thoughts: bool = True
    excluded_predefined_functions: list[str] = Field(default_factory=list)


class GatewayConfig(ModelConfig):
    """The settings of an agent that calls its model through a gateway, beside those of `AgentConfig`.

    Attributes:
        model: The model that answers every call, whichever one the harness names.
        api: The one API to ask the model's server by. By default that is the harness's own for a provider's
            model, and Chat Completions for any other.
        completion_kwargs: Fields for every request of Chat Completions, over the harness's own.
        max_steps: The most calls that the harness may make for each prompt, or -1 for no limit.
        max_total_tokens: It is stopped once its calls have used this many prompt and completion tokens.
        api_key: The real key, by default from the variable of the model's provider.
        base_url: The address of the model's server, by default from the variable of its provider.
        max_retries: How often to repeat a request after a failure that may pass.
        request_timeout_seconds: The limit for one request to the model.
        price: The model's prices, in place of its list prices.
    """

    model: _Model
    model_name: str = "Gateway"
    api: Literal["chat", "responses", "messages"] | None = None
    completion_kwargs: _CompletionKwargs = Field(default_factory=dict)
    max_steps: int = -1


class HarnessConfig(GatewayConfig):
    """The settings of every harness that runs in the sandbox, which `CommandConfig` describes."""

    system_prompt: str | None = None
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    shell: str | None = None


class CommandConfig(HarnessConfig):
    """The settings of `CommandAgent`, beside those of `GatewayConfig`.

    Attributes:
        command: A line of shell, which reads the prompt and prints the answer.
        files: Files and folders of the host's, which it finds in the folder `$HUD_HARNESS`.
        system_prompt: Text that goes before the task's prompt.
        env: More variables for it.
        shell: The name of the shell to run it in, by default the environment's first.
    """

    model_name: str = "Command"
    command: str = Field(min_length=1)
    files: list[Path] = Field(default_factory=list)


class ProgramConfig(HarnessConfig):
    """The settings of every harness that we know by name. `CommandConfig` describes the others.

    Attributes:
        program: Where the program is, if not in its package or on the PATH.
        installed: Whether the sandbox has the program, so that nothing is copied. `program` is then there.
        args: More arguments for it.
    """

    program: str | None = None
    installed: bool = False
    args: list[str] = Field(default_factory=list)


class ClaudeCLIConfig(ProgramConfig):
    """The settings of `ClaudeCLIAgent`, beside those of `ProgramConfig`. They are as in Claude Code."""

    model: _Model = "claude-sonnet-5"
    model_name: str = "Claude CLI"
    permission_mode: str = "bypassPermissions"
    allowed_tools: list[str] = Field(default_factory=list)
    reasoning_effort: str | None = None


class CodexCLIConfig(ProgramConfig):
    """The settings of `CodexCLIAgent`, beside those of `ProgramConfig`. They are as in Codex.

    Attributes:
        sandbox: Codex's own sandbox. By default it has none, since most containers don't let it start one.
    """

    model: _Model = "gpt-5.6-sol"
    model_name: str = "Codex CLI"
    sandbox: Literal["read-only", "workspace-write", "danger-full-access"] = "danger-full-access"
    reasoning_effort: str | None = None


class MiniSweConfig(ProgramConfig):
    """The settings of `MiniSweAgent`, as in `ProgramConfig`. Its `program` is a Python that has it."""

    model_name: str = "mini-swe-agent"


def config_of(agent: object, kind: type[Config], config: Config | None, fields: dict[str, Any]) -> Config:
    """Make an agent's config from one that it was given, its fields as keywords, or both."""
    if config is not None and not isinstance(config, kind):
        raise TypeError(
            f"{type(agent).__name__} takes a {kind.__name__} or its fields as keywords, "
            f"not a {type(config).__name__}"
        )
    if config is None:
        return kind(**fields)
    return type(config)(**{**dict(config), **fields}) if fields else config


def config_for_row(config: Config, overrides: Mapping[str, Any] | None, fixed: Collection[str]) -> Config:
    """Lay a row's `agent_config` over a config, but for the `fixed` fields. A misfit raises `ValueError`."""
    if not overrides:
        return config
    for key in overrides.keys() & fixed:
        raise ValueError(f"{key} is set on the agent, not in a row")
    try:
        return type(config).model_validate({**dict(config), **overrides})
    except ValidationError as error:
        raise ValueError(problem_in(error)) from None


def problem_in(error: ValidationError) -> str:
    """Describe a validation error's first problem in one line."""
    first = error.errors()[0]
    path = ".".join(map(str, first["loc"]))
    return (f"{path}: " if path else "") + first["msg"].removeprefix("Value error, ")
