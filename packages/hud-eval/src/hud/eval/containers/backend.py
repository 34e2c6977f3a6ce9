"""What starts the containers of gyms and Harbor's tasks: a Docker engine, or this machine's own kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TypeAlias

from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.image import Image
from hud.eval.containers.network import Network
from hud.protocol.runtime_config import RuntimeResources


class Backend(ABC):
    """A backend, as one batch uses it."""

    @abstractmethod
    async def image(self, source: str | Build, seconds: float | None = None) -> Image:
        """Build or pull an image, once a batch. `seconds` count from when its turn comes."""

    @abstractmethod
    async def processors(self) -> int:
        """Count the processors that its containers can have."""

    def check_user(self, user: str | None) -> None:  # noqa: B027
        """Raise if its containers can't run commands as this user, which is spelt as for Docker's `USER`."""

    @abstractmethod
    def attached(
        self,
        image: Image,
        *,
        env: Mapping[str, str] | None = None,
        resources: RuntimeResources | None = None,
        beside: AttachedContainer | None = None,
        network: Network | None = None,
    ) -> AbstractAsyncContextManager[AttachedContainer]:
        """Start a container that runs the image's command, outlives it, and is removed on exit.

        With `beside`, it shares that one's ports and `network`. Its servers answer only on its loopback.
        """

    @abstractmethod
    def with_private_folders(
        self, main: AttachedContainer, folders: Sequence[str]
    ) -> AbstractAsyncContextManager[AttachedContainer]:
        """Start a second guest among the files and processes of `main`, which can't reach its `folders`.

        Each of those must exist in `main`. For the second guest they are empty at first.
        """


# Gives the batch's backend. The argument is a Docker engine that the row names, if it names one.
Backends: TypeAlias = Callable[[str | None], AbstractAsyncContextManager[Backend]]
