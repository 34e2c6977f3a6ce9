"""How a kind of row keeps its data in `Task.args`. hud-eval's `TaskKind` knows how to run it."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar


class RowFormat:
    """The format of a template's row, whose `args` are the template's own. Other kinds override this."""

    # The names that a row may be given in place of `env`, `id` and `args`, and that it has as properties.
    fields: ClassVar[tuple[str, ...]] = ()

    def field(self, args: Mapping[str, Any], name: str) -> Any:
        """Read one of `fields`."""
        raise NotImplementedError

    def to_args(self, given: object) -> object:
        """Check what was given as `args`, and return its standard form."""
        return given

    def check(self, id: str, args: Mapping[str, Any]) -> None:
        """Raise `ValueError` if no row of this kind has this `id` and these `args`."""

    def identity(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        """The part of `args` that the row's default slug is made from."""
        return args

    def with_paths(self, args: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
        """Return `args` with each of the host's paths in it changed, without changing the original."""
        return args
