"""`--runtime ray…`, which goes in front of the runtime that the workers use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import click

from hud._command_errors import BadInput
from hud._names import importing_for
from hud.eval.common.reserved import RESERVABLE, reserved_resources
from hud.protocol.runtime import Provider

secret_option = click.option(
    "--secret", "secrets", multiple=True, metavar="NAME", help="A variable to send to Ray's workers."
)


@dataclass(frozen=True)
class Hosting:
    """`ray`, then `://HOST:PORT` if it names a cluster, then `+RUNTIME` for any but `local`."""

    runtime: str
    is_on_ray: bool = False
    address: str | None = None
    secrets: tuple[str, ...] = ()

    @classmethod
    def parse(cls, spec: str, secrets: Sequence[str]) -> Self:
        first, plus, rest = spec.partition("+")
        if first != "ray" and not first.startswith("ray://"):
            if secrets:
                raise BadInput("--secret names what to send to Ray's workers, so it needs --runtime ray")
            return cls(spec)
        if plus and (not rest or rest.startswith("ray")):
            raise BadInput(f"after {first}+ comes the workers' runtime, as in {first}+docker://IMAGE")
        reserved_resources.update(RESERVABLE)  # Rows are checked here as the workers will see them.
        return cls(rest or "local", True, None if first == "ray" else first, tuple(dict.fromkeys(secrets)))

    @property
    def spec(self) -> str:
        """What `parse` takes."""
        return f"{self.address or 'ray'}+{self.runtime}" if self.is_on_ray else self.runtime

    def around(self, provider: Provider) -> Provider:
        if not self.is_on_ray:
            return provider
        try:
            with importing_for("--runtime ray"):
                from hud.eval.ray import HostedRuntime

            hosted = HostedRuntime(provider, self.address, secrets=self.secrets)
        except (ModuleNotFoundError, ValueError) as error:
            raise BadInput(str(error)) from None
        return hosted
