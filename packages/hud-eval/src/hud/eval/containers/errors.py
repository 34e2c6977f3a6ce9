"""What goes wrong with containers and their images, in words that name the cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from hud.protocol.errors import EnvironmentFailedError, Failure, InfrastructureError, KnownFaultError


class EngineError(InfrastructureError):
    """What runs the containers refused or failed a request. `status` is its HTTP status, if it gave one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class EngineUnreachableError(EngineError):
    """There is no engine, or this user may not use it."""


class ImageNotFoundError(EngineError):
    """The image is not here, and could not be pulled."""


class ContainerLostError(KnownFaultError, InfrastructureError):
    """A container was killed from outside, or for want of memory."""

    fault = "infrastructure"


class BuildFailedError(EnvironmentFailedError):
    """A step of the author's Dockerfile failed."""

    def __init__(self, failure: Failure, output: str = "") -> None:
        super().__init__(failure, output)
        self.__notes__ = [f"\nThe build's last output:\n{output}"] if output else []


def failure(kind: str, message: str, output: str = "") -> EnvironmentFailedError:
    """Make the error for something that is the image's fault, with the container's output."""
    return EnvironmentFailedError(Failure(kind, message), output)


@contextmanager
def authors_fault() -> Iterator[None]:
    """Make a `ValueError` in the block the environment's fault, so that it is not retried."""
    try:
        yield
    except ValueError as error:
        raise failure(type(error).__name__, str(error)) from None


def may_pass(error: BaseException) -> bool:
    """Whether another try at getting an image may work."""
    return isinstance(error, EngineError) and not isinstance(error, ImageNotFoundError)
