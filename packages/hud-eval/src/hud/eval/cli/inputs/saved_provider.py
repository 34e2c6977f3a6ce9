"""Making a stored job's provider again."""

from pathlib import Path

from hud._command_errors import BadInput
from hud.eval.cli.inputs.provider import SERVING_A_FILE, choose_provider
from hud.eval.cli.inputs.runtime_flag import scheme_of
from hud.eval.providers.base import ContainerProvider
from hud.eval.providers.router import Router, RowProvider
from hud.eval.store.settings import Settings
from hud.eval.store.sources import locate
from hud.eval.task_files import Rows
from hud.protocol.runtime_config import RuntimeConfig

# What a job whose rows all name their own environments calls its provider. Release 0.1.0 wrote the second.
_OF_ROWS = (RowProvider.__name__, "named_place")


def saved_runtime(settings: Settings) -> str:
    """Give the value of `--runtime` that stands for it."""
    if runtime := (settings["command"] or {}).get("runtime"):
        return str(runtime)
    placement = settings["placement"]
    known = {"SubprocessRuntime": "local", "LocalRuntime": "inline", "Runtime": placement.get("url")}
    known |= dict.fromkeys([*_OF_ROWS, Router.__name__], "local")
    known["NativeRuntime"] = None if placement.get("source") else "native"
    if image := placement.get("image"):
        known["NativeRuntime"] = f"native://{image}"
        known["DockerRuntime"] = f"docker://{image}"
    if not (runtime := known.get(placement.get("provider") or placement["name"])):
        raise BadInput("this job's provider was made in Python, so say where to run it with --runtime")
    return str(runtime)


def saved_provider(runtime: str, env_file: str | None, settings: Settings, folder: Path) -> Router:
    """Make the provider again. The rows were checked when the job began."""
    placement, sources = settings["placement"], settings["sources"]
    if env_file is None and runtime in SERVING_A_FILE:
        if placement.get("provider", placement["name"]) in _OF_ROWS:
            return Router()
        if len(sources) != 1:
            raise BadInput("this job names no one file to serve; give it with --env")
    if (
        env_file is None
        and len(sources) == 1
        and scheme_of(runtime) not in ("tcp", "tls", "docker", "native")
    ):
        if not (source := locate(sources[0], folder)).exists():
            raise BadInput(f"the environment is no longer at {source}; say where it is with --env")
        env_file = str(source)
    router = choose_provider(runtime, env_file or "", env_file, Rows())
    config, provider = placement.get("runtime_config"), router.provider
    if isinstance(config, dict) and isinstance(provider, ContainerProvider):
        rules = {name: config.get(name) for name in ("resources", "limits", "network", "grading_network")}
        provider.runtime_config = RuntimeConfig.model_validate(rules)
    return router


def lost_options(settings: Settings) -> str | None:
    """Say which options of the job's provider the command line can't give it again, if there are any."""
    names = " and ".join(settings["placement"].get("unrecorded", ()))
    return f"this job's provider was given {names} in Python, which a job doesn't store" if names else None
