"""Turning the errors of the `docker` package into ours."""

from docker.errors import APIError

from hud.eval.containers.errors import EngineError, EngineUnreachableError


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
