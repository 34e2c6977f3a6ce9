"""What a template takes, as JSON Schema, so that a file and a running server describe it alike."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ValidationError

from hud.environment.arguments import adapter_for, first_problem
from hud.environment.env import Environment
from hud.protocol.errors import suggest

Schema = Mapping[str, Any]

_SCALARS = {"integer": int, "number": float, "boolean": bool}


@dataclass(frozen=True, eq=False)
class Signature:
    """One template's environment, id and schema of arguments."""

    env: str
    id: str
    schema: Schema

    @classmethod
    def from_listing(cls, env: str, entry: Mapping[str, Any]) -> Self:
        """Read one entry of the result of `tasks.list`."""
        return cls(env, entry["id"], entry.get("args") or {})

    @property
    def arguments(self) -> Mapping[str, Schema]:
        return self.schema.get("properties") or {}

    @property
    def required(self) -> Sequence[str]:
        return self.schema.get("required") or ()

    def alternatives(self, argument: str) -> list[Schema]:
        """The schemas that the argument may fit, with references and unions resolved."""
        return self._flatten(self.arguments.get(argument, {}), ())

    def check(self, args: Mapping[str, Any]) -> None:
        """Refuse what the template surely would. Finer constraints are left to its own validation."""
        for name, value in args.items():
            if name not in self.arguments and self.schema.get("additionalProperties") is False:
                raise ValueError(f"{self.id}(): unknown argument {name!r}; {suggest(name, self.arguments)}")
            kind = _SCALARS.get(str(self.arguments.get(name, {}).get("type")))
            try:
                if kind and value is not None:
                    adapter_for(kind).validate_python(value)
            except ValidationError as error:
                problem = first_problem(error)
                raise ValueError(
                    f"{self.id}(): argument {name!r} is {reprlib.repr(value)}: {problem}"
                ) from None
        for name in self.required:
            if name not in args:
                raise ValueError(f"{self.id}(): missing argument {name!r}")

    def _flatten(self, schema: Schema, followed: tuple[str, ...]) -> list[Schema]:
        if reference := schema.get("$ref"):
            target = self.schema.get("$defs", {}).get(reference.rpartition("/")[2], {})
            return [] if reference in followed else self._flatten(target, (*followed, reference))
        if members := schema.get("anyOf") or schema.get("oneOf"):
            return [flat for member in members for flat in self._flatten(member, followed)]
        if isinstance(kinds := schema.get("type"), list):
            return [{**schema, "type": kind} for kind in kinds]
        return [schema]


def signatures_of(environments: Iterable[Environment]) -> list[Signature]:
    return [
        Signature(env.name, template.id, template.parameters.schema())
        for env in environments
        for template in env.tasks.values()
    ]


def find_signatures(signatures: Sequence[Signature], env: str | None, id: str | None) -> list[Signature]:
    """Find those with this environment and id, where given. A name that none has is refused."""
    in_env = [signature for signature in signatures if env in (None, signature.env)]
    if env and signatures and not in_env:
        raise ValueError(f"unknown environment {env!r}; {suggest(env, {it.env for it in signatures})}")
    found = [signature for signature in in_env if id in (None, signature.id)]
    if not found:
        raise ValueError(f"unknown template {id!r}; {suggest(id, {it.id for it in in_env})}")
    return found
