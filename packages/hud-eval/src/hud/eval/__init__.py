"""Running agents on tasks."""

from typing import TYPE_CHECKING

import hud
from hud._names import lazy_names

__all__ = [
    "Chat",
    "ComposeProject",
    "DockerRuntime",
    "Grade",
    "HostedRuntime",
    "Job",
    "LocalRuntime",
    "NativeRuntime",
    "OracleAgent",
    "Provider",
    "Run",
    "RunError",
    "Runtime",
    "RuntimeConfig",
    "RuntimeGPU",
    "RuntimeLimits",
    "RuntimeResources",
    "Shared",
    "Snapshot",
    "Stream",
    "SubprocessRuntime",
    "Task",
    "Taskset",
    "Trace",
    "Warm",
    "rollout",
]

if TYPE_CHECKING:
    from hud.agents.outcome import RunError
    from hud.agents.run import Run
    from hud.agents.trace import Trace
    from hud.eval.chat import Chat
    from hud.eval.job import Job
    from hud.eval.kinds.harbor.oracle import OracleAgent
    from hud.eval.providers.docker import DockerRuntime
    from hud.eval.providers.local import LocalRuntime
    from hud.eval.providers.native import NativeRuntime
    from hud.eval.providers.shared import Shared
    from hud.eval.providers.subprocess import SubprocessRuntime
    from hud.eval.providers.warm import Warm
    from hud.eval.ray import HostedRuntime
    from hud.eval.run import rollout
    from hud.eval.snapshot import Snapshot
    from hud.eval.stream import Stream
    from hud.eval.taskset import Taskset
    from hud.protocol.grade import Grade
    from hud.protocol.runtime import Provider, Runtime
    from hud.protocol.runtime_config import (
        ComposeProject,
        RuntimeConfig,
        RuntimeGPU,
        RuntimeLimits,
        RuntimeResources,
    )
    from hud.protocol.task import Task
else:
    __getattr__ = lazy_names(
        globals(),
        {
            "hud": __all__,  # but for those that follow
            "hud.eval.kinds.harbor.oracle": ["OracleAgent"],
            "hud.eval.providers.shared": ["Shared"],
            "hud.eval.providers.warm": ["Warm"],
            "hud.eval.stream": ["Stream"],
            "hud.agents.outcome": ["RunError"],
            "hud.eval.run": ["rollout"],
            "hud.protocol.runtime": ["Provider"],
        },
    )
    if "HostedRuntime" not in hud.__all__:  # `import *` must work without the extras.
        __all__.remove("HostedRuntime")
