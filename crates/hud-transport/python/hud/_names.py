"""Public names that are imported on first use, and what to say when one can't be."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

_DISTRIBUTIONS = {
    "hud.agents": "hud-client",
    "hud.clients": "hud-client",
    "hud.environment": "hud-env",
    "hud.eval": "hud-eval",
    "hud.graders": "hud-env",
}

# The extra that each module needs, with the modules below it.
_EXTRAS = {
    "hud.agents.claude": "hud-client[claude]",
    "hud.agents.gemini": "hud-client[gemini]",
    "hud.agents.openai": "hud-client[openai]",
    "hud.agents.openai_compatible": "hud-client[openai]",
    "hud.clients.cdp": "hud-client[cdp]",
    "hud.clients.mcp": "hud-client[mcp]",
    "hud.clients.rfb": "hud-client[rfb]",
    "hud.clients.ssh": "hud-client[ssh]",
    "hud.environment.browser": "hud-env[browser]",
    "hud.environment.desktop": "hud-env[desktop]",
    "hud.environment.tools": "hud-env[tools]",
    "hud.environment.workspace": "hud-env[workspace]",
    "hud.eval.runtime.hosted": "hud-eval[ray]",
    "hud.graders.judge": "hud-env[judge]",
    "hud.viewer": "hud-eval[viewer]",
}

_NOT_PROVIDED = {
    **dict.fromkeys(
        ["HUDRuntime", "SyncPlan", "TrainingClient", "Connection", "WorkspaceRoute", "instrument"],
        "the original HUD SDK's hosted service",
    ),
    **dict.fromkeys(
        ["ModalRuntime", "DaytonaRuntime", "RuntimeTPU"], "the original HUD SDK's cloud providers"
    ),
    **dict.fromkeys(
        ["DataFileArg", "DataFileRef", "DataFilesArg", "GradingArg", "PromptArg"],
        "the original HUD SDK's hints about arguments (annotate them with plain types)",
    ),
    **dict.fromkeys(["Peer", "DEFAULT_SYSTEM_MOUNTS"], "the original HUD SDK's wider workspace"),
    **dict.fromkeys(["MCPAgent", "MCPToolCall", "MCPToolResult"], "the original HUD SDK's own tool loop"),
    **dict.fromkeys(["RobotClient", "RobotAgent"], "the original HUD SDK's robot stack"),
    **dict.fromkeys(
        ["ClaudeCLIAgent", "ClaudeCLIConfig", "CodexCLIAgent", "CodexCLIConfig"],
        "the original HUD SDK's command-line agents",
    ),
}


def import_name(module: str, name: str, *, needed_by: str | None = None) -> Any:
    """Import `name`, or say which distribution or extra it needs."""
    try:
        return getattr(import_module(module), name)
    except ModuleNotFoundError as error:
        missing, who = error.name or "", needed_by or name
        extra = next((it for home, it in _EXTRAS.items() if f"{module}.".startswith(f"{home}.")), None)
        if missing in _DISTRIBUTIONS:
            message = f"{who} needs the {_DISTRIBUTIONS[missing]} package, which is not installed"
        elif extra and not missing.startswith("hud."):
            # pip finds the distribution installed, and so fetches only what the extra adds.
            message = f"{who} needs {missing}; install it with: pip install '{extra}'"
        else:
            raise
        raise ModuleNotFoundError(message, name=error.name) from None


def lazy_names(
    namespace: dict[str, Any], names_by_module: Mapping[str, Sequence[str]] | None = None
) -> Callable[[str], Any]:
    """Make the `__getattr__` of the module whose globals are `namespace`."""
    homes = {name: module for module, names in (names_by_module or {}).items() for name in names}

    def resolve(name: str) -> Any:
        if name in homes:
            namespace[name] = import_name(homes[name], name)
            return namespace[name]
        if name in _NOT_PROVIDED:
            # `from hud import X` would replace the text of an AttributeError with its own.
            raise ImportError(f"{name} belongs to {_NOT_PROVIDED[name]}, which this project does not provide")
        module = sys.modules[namespace["__name__"]]
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}", name=name, obj=module)

    return resolve
