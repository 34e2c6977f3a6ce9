"""The providers, which start environments, and the `Runtime` address that each one yields."""

from typing import TYPE_CHECKING

from hud._names import lazy_names
from hud.protocol.runtime import Provider, Runtime

__all__ = [
    "BaseProvider",
    "DockerBindMount",
    "DockerRuntime",
    "HostedRuntime",
    "LocalRuntime",
    "NativeRuntime",
    "Provider",
    "ProviderRequest",
    "Runtime",
    "RuntimeConfig",
    "Shared",
    "SubprocessRuntime",
    "Warm",
    "serve_row",
]

if TYPE_CHECKING:
    from hud.eval.providers.base import BaseProvider
    from hud.eval.providers.docker import DockerBindMount, DockerRuntime
    from hud.eval.providers.local import LocalRuntime
    from hud.eval.providers.native import NativeRuntime
    from hud.eval.providers.plugins import ProviderRequest
    from hud.eval.providers.router import serve_row
    from hud.eval.providers.shared import Shared
    from hud.eval.providers.subprocess import SubprocessRuntime
    from hud.eval.providers.warm import Warm
    from hud.eval.ray import HostedRuntime
    from hud.protocol.runtime_config import RuntimeConfig
else:
    __getattr__ = lazy_names(
        globals(),
        {
            "hud.eval": __all__,
            "hud.eval.providers.base": ["BaseProvider"],
            "hud.eval.providers.docker": ["DockerBindMount"],
            "hud.eval.providers.plugins": ["ProviderRequest"],
            "hud.eval.providers.router": ["serve_row"],
        },
    )
