"""What the two providers on this machine share."""

from hud.eval.common.circumstances import circumstances
from hud.eval.common.errors import UnsupportedConfigError
from hud.eval.common.timeouts import startup_seconds
from hud.protocol.errors import EnvironmentFailedError, Failure
from hud.protocol.task import Task


def startup_timeout(provider: object, task: Task, default: float) -> float:
    """The time that this row allows for a start. Raises if it asks for what only a container can give."""
    config = task.runtime_config
    if config is None:
        return default
    asked = [name for name in ("image", "compose") if getattr(config, name)]
    resources = (name for name, value in config.resources or () if value is not None)
    asked += [f"resources.{name}" for name in resources if name not in circumstances().reserved]
    if asked:
        raise UnsupportedConfigError(
            f"{type(provider).__name__} can't honour {', '.join(asked)} in the runtime_config of {task.slug}"
        )
    return startup_seconds(config, default)


def never_ready(seconds: float, output: str = "") -> EnvironmentFailedError:
    message = (
        f"the environment was not ready within {seconds:g} s (ready_timeout): its import or a hook hangs"
    )
    return EnvironmentFailedError(Failure("TimeoutError", message), output)
