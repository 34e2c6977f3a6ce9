"""What whoever runs a rollout has arranged for it. Providers read this, even from behind a routing function.

It holds for one block of one task, and for what that block starts, so it never reaches another batch.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Circumstances:
    """The arrangements that providers must know of.

    Attributes:
        reserved: The fields of a row's `resources` that an executor sets aside, so that no provider need
            refuse them.
        docker_host: The engine for containers, in place of the one that the `docker` command would use.
        on_new_image: Is given the name of each image that is built or pulled.
    """

    reserved: tuple[str, ...] = ()
    docker_host: str | None = None
    on_new_image: Callable[[str], None] = lambda _: None


_current = ContextVar("hud_circumstances", default=Circumstances())  # noqa: B039
circumstances = _current.get


@contextmanager
def arranged(**changes: Any) -> Iterator[None]:
    """Change some of the circumstances for this block."""
    token = _current.set(replace(_current.get(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


def on_ray() -> AbstractContextManager[None]:
    """Check and run rows as a Ray worker does, for which Ray has set resources aside."""
    return arranged(reserved=("cpu", "memory_mb", "gpu"))


def detached_context() -> Context:
    """A context with these circumstances alone, for what outlives the rollout that happens to start it."""
    context = Context()
    context.run(_current.set, _current.get())
    return context
