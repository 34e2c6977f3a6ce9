"""An SDK for agent evaluations and RL environments.

Several distributions share this package, so each name is imported when it is first used.
"""

from importlib.util import find_spec
from pkgutil import extend_path
from typing import TYPE_CHECKING

__path__ = extend_path(__path__, __name__)

from hud._names import lazy_names

__version__ = "0.2.0"

__all__ = [
    "Chat",
    "ComposeProject",
    "DockerRuntime",
    "Environment",
    "Grade",
    "HostedRuntime",
    "Job",
    "LocalRuntime",
    "NativeRuntime",
    "Run",
    "Runtime",
    "RuntimeConfig",
    "RuntimeGPU",
    "RuntimeLimits",
    "RuntimeResources",
    "Snapshot",
    "SubprocessRuntime",
    "Task",
    "Taskset",
    "Trace",
    "__version__",
    "connect",
]

if TYPE_CHECKING:
    from hud.agents.run import Run
    from hud.agents.trace import Trace
    from hud.clients.client import connect
    from hud.environment.env import Environment
    from hud.eval.chat import Chat
    from hud.eval.job import Job
    from hud.eval.providers.docker import DockerRuntime
    from hud.eval.providers.local import LocalRuntime
    from hud.eval.providers.native import NativeRuntime
    from hud.eval.providers.subprocess import SubprocessRuntime
    from hud.eval.ray import HostedRuntime
    from hud.eval.snapshot import Snapshot
    from hud.eval.taskset import Taskset
    from hud.protocol.grade import Grade
    from hud.protocol.runtime import Runtime
    from hud.protocol.runtime_config import (
        ComposeProject,
        RuntimeConfig,
        RuntimeGPU,
        RuntimeLimits,
        RuntimeResources,
    )
    from hud.protocol.task import Task
else:
    if not find_spec("hud.eval"):  # `import *` must work with one half alone.
        __all__ = ["Runtime", "RuntimeConfig", "RuntimeGPU", "RuntimeLimits", "RuntimeResources"]
        __all__ += ["ComposeProject", "Grade", "Task", "__version__"]
        __all__ += ["Environment"] if find_spec("hud.environment") else []
        __all__ += ["Run", "Trace", "connect"] if find_spec("hud.clients") else []
    elif not all(map(find_spec, ["cloudpickle", "pathspec", "ray"])):  # And without the extras.
        __all__.remove("HostedRuntime")
    __getattr__ = lazy_names(
        globals(),
        {
            "hud.agents.run": ["Run"],
            "hud.agents.trace": ["Trace"],
            "hud.clients.client": ["connect"],
            "hud.environment.env": ["Environment"],
            "hud.eval.chat": ["Chat"],
            "hud.eval.job": ["Job"],
            "hud.eval.providers.docker": ["DockerRuntime"],
            "hud.eval.providers.native": ["NativeRuntime"],
            "hud.eval.ray": ["HostedRuntime"],
            "hud.eval.providers.local": ["LocalRuntime"],
            "hud.eval.providers.subprocess": ["SubprocessRuntime"],
            "hud.eval.snapshot": ["Snapshot"],
            "hud.eval.taskset": ["Taskset"],
            "hud.protocol.grade": ["Grade"],
            "hud.protocol.runtime": ["Runtime"],
            "hud.protocol.runtime_config": [
                "ComposeProject",
                "RuntimeConfig",
                "RuntimeGPU",
                "RuntimeLimits",
                "RuntimeResources",
            ],
            "hud.protocol.task": ["Task"],
        },
    )
