"""Public names that are imported on first use, and what to say when one can't be."""

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# The distribution that has each package below `hud`.
_DISTRIBUTIONS = {
    "agents": "hud-client",
    "clients": "hud-client",
    "environment": "hud-env",
    "eval": "hud-eval",
    "graders": "hud-env",
}

# The extra that each module below `hud` needs, with the modules below it.
_EXTRAS = {
    "agents.claude": "hud-client[claude]",
    "agents.gateway": "hud-client[harnesses]",
    "agents.harnesses": "hud-client[harnesses]",
    "agents.gemini": "hud-client[gemini]",
    "agents.openai": "hud-client[openai]",
    "agents.openai_compatible": "hud-client[openai]",
    "clients.cdp": "hud-client[cdp]",
    "clients.mcp": "hud-client[mcp]",
    "clients.rfb": "hud-client[rfb]",
    "clients.ssh": "hud-client[ssh]",
    "environment.browser": "hud-env[browser]",
    "environment.desktop": "hud-env[desktop]",
    "environment.tools": "hud-env[tools]",
    "environment.workspace": "hud-env[workspace]",
    "eval.trl": "hud-eval[trl]",
    "eval.ray": "hud-eval[ray]",
    "graders.judge": "hud-env[judge]",
    "graders.math": "hud-env[math]",
    "eval.watching.video": "hud-eval[video]",
    "eval.watching.page_camera": "hud-client[cdp]",
    "eval.viewer": "hud-eval[viewer]",
}

_TRAINING = "hosted service", "give a job's runs to your own trainer with hud.eval.training"
_ROBOTS = "robot stack", "publish your own server with env.add_capability"

# The part of the original that each name belongs to, and what to use in its place.
_NOT_PROVIDED = {
    **dict.fromkeys(
        ["HUDRuntime", "SyncPlan", "Connection", "WorkspaceRoute", "instrument"],
        (
            "hosted service",
            "jobs are stored on this machine, and HostedRuntime runs them on your Ray cluster",
        ),
    ),
    "TrainingClient": _TRAINING,
    **dict.fromkeys(
        ["ModalRuntime", "DaytonaRuntime", "RuntimeTPU"],
        ("cloud providers", "use DockerRuntime, HostedRuntime or a provider of your own"),
    ),
    **dict.fromkeys(
        ["DataFileArg", "DataFileRef", "DataFilesArg", "GradingArg", "PromptArg"],
        ("hints about arguments", "annotate them with plain types"),
    ),
    **dict.fromkeys(
        ["Peer", "DEFAULT_SYSTEM_MOUNTS"], ("wider workspace", "use its options network and mounts")
    ),
    **dict.fromkeys(
        ["MCPAgent", "MCPToolCall", "MCPToolResult"], ("own tool loop", "use create_agent, or subclass Agent")
    ),
    **dict.fromkeys(["RobotClient", "RobotAgent"], _ROBOTS),
    "run_job": ("older API", "use `await Taskset(name, tasks).run(agent)`"),
    "TaskSet": ("older API", "use Taskset"),
    "load_taskset": ("older API", "use Taskset.from_file"),
}

# The same for modules below `hud`.
_MODULES_NOT_PROVIDED = {
    "agents.robot": _ROBOTS,
    "gym": ("older API", "run a gym's row with `await Task(prompt=…, gym=…, evaluate=…).run(agent)`"),
    "train": _TRAINING,
}


@contextmanager
def importing_for(feature: str) -> Iterator[None]:
    """Make an import in this block that fails say which distribution or extra `feature` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        missing = error.name or ""
        importers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
        extras = (
            it for name in importers for top, it in _EXTRAS.items() if f"{name}.".startswith(f"hud.{top}.")
        )
        package, _, module = missing.partition(".")
        if package == "hud" and module in _DISTRIBUTIONS:
            message = f"{feature} needs the {_DISTRIBUTIONS[module]} package, which is not installed"
        elif package != "hud" and (extra := next(extras, None)):
            from hud._installing import install_command

            message = f"{feature} needs {missing}; install it with: {install_command(extra)}"
        else:
            raise
        raise ModuleNotFoundError(message, name=error.name) from None


def import_name(module: str, name: str) -> Any:
    """Import a name that a table lists. Elsewhere, write an import statement under `importing_for`."""
    with importing_for(name):
        return getattr(import_module(module), name)


def lazy_names(
    namespace: dict[str, Any], names_by_module: Mapping[str, Sequence[str]] | None = None
) -> Callable[[str], Any]:
    """Make the `__getattr__` of the module whose globals are `namespace`."""
    modules = {name: module for module, names in (names_by_module or {}).items() for name in names}

    def resolve(name: str) -> Any:
        if name in modules:
            namespace[name] = import_name(modules[name], name)
            return namespace[name]
        if name in _NOT_PROVIDED:
            raise _not_provided(name, *_NOT_PROVIDED[name])
        path = f"{namespace['__name__']}.{name}"
        if entry := _MODULES_NOT_PROVIDED.get(path.partition(".")[2]):
            raise _not_provided(path, *entry)
        module = sys.modules[namespace["__name__"]]
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}", name=name, obj=module)

    return resolve


def refuse_names(module: str) -> Callable[[str], Any]:
    """Make the `__getattr__` of a module that exists only to say that it is not provided."""

    def refuse(name: str) -> Any:
        if name.startswith("_"):  # Tools look for these in every module that is loaded.
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        raise _not_provided(module, *_MODULES_NOT_PROVIDED[module.partition(".")[2]])

    return refuse


def _not_provided(name: str, part: str, advice: str) -> ImportError:
    # `from hud import X` would replace the text of an AttributeError with its own.
    return ImportError(
        f"{name} belongs to the original HUD SDK's {part}, which this project does not provide; {advice}"
    )
