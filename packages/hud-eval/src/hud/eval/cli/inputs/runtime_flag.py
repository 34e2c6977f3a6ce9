"""The value of `--runtime`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Self

import click

from hud._command_errors import BadInput
from hud._names import importing_for
from hud.eval.common.circumstances import on_ray
from hud.protocol.runtime import Provider

secret_option = click.option(
    "--secret",
    "secrets",
    multiple=True,
    metavar="NAME",
    help="An environment variable to send to Ray's workers. Can be repeated.",
)


def scheme_of(runtime: str) -> str:
    """The `NAME` of `NAME` or `NAME://ARGUMENT`."""
    return runtime.partition("://")[0]


@dataclass(frozen=True)
class RuntimeFlag:
    """A provider's name, with `ray+` or `ray://HOST:PORT+` before it if workers are to use it.

    `ray` alone stands for `ray+local`.
    """

    runtime: str
    is_on_ray: bool = False
    address: str | None = None
    secrets: tuple[str, ...] = ()

    @classmethod
    def parse(cls, spec: str, secrets: Sequence[str]) -> Self:
        first, plus, rest = spec.partition("+")
        if scheme_of(first) != "ray":
            if secrets:
                raise BadInput("--secret names what to send to Ray's workers, so it needs --runtime ray")
            return cls(spec)
        if plus and scheme_of(rest.partition("+")[0]) in ("", "ray"):
            raise BadInput(f"after {first}+ comes the workers' runtime, as in {first}+docker://IMAGE")
        return cls(rest or "local", True, None if first == "ray" else first, tuple(dict.fromkeys(secrets)))

    @property
    def spec(self) -> str:
        """The text that `parse` takes."""
        return f"{self.address or 'ray'}+{self.runtime}" if self.is_on_ray else self.runtime

    def checking(self) -> AbstractContextManager[None]:
        """Have the rows checked as whoever runs them will see them."""
        return on_ray() if self.is_on_ray else nullcontext()

    def around(self, provider: Provider) -> Provider:
        """Send the provider's rollouts to Ray, if that was asked for."""
        if not self.is_on_ray:
            return provider
        try:
            with importing_for("--runtime ray"):
                from hud.eval.ray import HostedRuntime

            hosted = HostedRuntime(provider, self.address, secrets=self.secrets)
        except (ModuleNotFoundError, ValueError) as error:
            raise BadInput(str(error)) from None
        return hosted
