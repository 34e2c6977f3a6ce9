"""The providers, which start environments, and the `Runtime` address that each one yields."""

from typing import TYPE_CHECKING

from hud._names import lazy_names
from hud.protocol.runtime import Provider, Runtime

__all__ = [
    "DockerBindMount",
    "DockerRuntime",
    "HostedRuntime",
    "LocalRuntime",
    "Provider",
    "Runtime",
    "RuntimeConfig",
    "Shared",
    "SubprocessRuntime",
    "Warm",
]

if TYPE_CHECKING:
    from hud.eval.providers.docker import DockerBindMount, DockerRuntime
    from hud.eval.providers.local import LocalRuntime
    from hud.eval.providers.shared import Shared
    from hud.eval.providers.subprocess import SubprocessRuntime
    from hud.eval.providers.warm import Warm
    from hud.eval.ray import HostedRuntime
    from hud.protocol.runtime_config import RuntimeConfig
else:
    __getattr__ = lazy_names(
        globals(), {"hud.eval": __all__, "hud.eval.providers.docker": ["DockerBindMount"]}
    )
