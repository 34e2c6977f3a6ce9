"""What goes wrong with an engine, in words that name the cause."""

from docker.errors import APIError

from hud.protocol.errors import EnvironmentFailedError, Failure, InfrastructureError, KnownFaultError


class EngineError(InfrastructureError):
    """The engine refused or failed a request. `status` is its HTTP status, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class EngineUnreachableError(EngineError):
    """There is no engine, or this user may not use it."""


class ImageNotFoundError(EngineError):
    """The engine doesn't have the image, and could not pull it."""


class ContainerLostError(KnownFaultError, InfrastructureError):
    """A container was killed from outside, or for want of memory."""

    fault = "infrastructure"


class BuildFailedError(EnvironmentFailedError):
    """A step of the author's Dockerfile failed."""

    def __init__(self, failure: Failure, output: str = "") -> None:
        super().__init__(failure, output)
        self.__notes__ = [f"\nThe build's last output:\n{output}"] if output else []


def translated(error: Exception, host: str) -> EngineError:
    """Turn an error of the `docker` package into an `EngineError` that says what to do."""
    if isinstance(error, APIError):
        return EngineError(f"Docker: {error.explanation or error}", error.status_code)
    cause = _root_of(error)
    if isinstance(cause, PermissionError):
        return EngineUnreachableError(
            f"no permission to use the Docker engine at {host}: add this user to the group that owns "
            "the socket (usually `docker`) and log in again, or use rootless Docker"
        )
    if isinstance(cause, FileNotFoundError | ConnectionRefusedError):
        return EngineUnreachableError(
            f"no Docker engine is running at {host} ({cause.strerror}): start one, or set DOCKER_HOST"
        )
    return EngineUnreachableError(f"the Docker engine at {host} did not answer: {cause}")


def _root_of(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
