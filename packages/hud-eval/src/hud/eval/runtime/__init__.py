"""Providers: the ways to put an environment somewhere."""

from typing import TYPE_CHECKING

from hud._names import lazy_names
from hud.protocol.runtime import Provider, Runtime

__all__ = ["LocalRuntime", "Provider", "Runtime", "RuntimeConfig", "SubprocessRuntime"]

if TYPE_CHECKING:
    from hud.eval.runtime.local import LocalRuntime
    from hud.eval.runtime.subprocess import SubprocessRuntime
    from hud.protocol.runtime_config import RuntimeConfig
else:
    __getattr__ = lazy_names(globals(), {"hud": ["LocalRuntime", "RuntimeConfig", "SubprocessRuntime"]})
