"""A template's parameters: naming the arguments of a row, and checking those that arrive as JSON."""

import inspect
import reprlib
import typing
import warnings
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cached_property
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from hud._signature import signature_of
from hud.protocol.errors import suggest

_PLAIN_TYPES = (Any, bool, dict, float, int, list, str)
_plain_adapters: dict[Any, TypeAdapter[Any]] = {}


class ArgumentError(TypeError):
    """Arguments that don't fit a template."""


class Parameters:
    """The parameters of a template or a tool, which check its arguments and give its schema.

    With `may_round`, a large integer may lose digits in becoming a float.
    """

    def __init__(self, template_id: str, function: Callable[..., Any], *, may_round: bool = False) -> None:
        self._id = template_id
        self._may_round = may_round
        self._function = function
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code and code.co_flags & inspect.CO_VARARGS:
            raise TypeError(f"the template {template_id} can't take *args: arguments have names")

    # Each rollout declares every template anew, and runs one.
    @cached_property
    def _signature(self) -> inspect.Signature:
        return signature_of(self._function)

    @cached_property
    def _named(self) -> dict[str, Parameter]:
        return {p.name: p for p in self._signature.parameters.values() if p.kind is not Parameter.VAR_KEYWORD}

    @cached_property
    def _rest(self) -> Parameter | None:
        return next((p for p in self._signature.parameters.values() if p.kind is Parameter.VAR_KEYWORD), None)

    def by_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's arguments as a row holds them: only those given, each under its name."""
        self._refuse_unknown(kwargs)
        try:
            named = dict(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise ArgumentError(f"{self._id}(): {error}") from None
        rest = named.pop(self._rest.name, {}) if self._rest else {}
        return named | rest

    def check(self, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Convert a row's arguments to their declared types, as the `args` and `kwargs` of a call."""
        self._refuse_unknown(given)
        values = {name: self._convert(name, value) for name, value in given.items()}
        for name, parameter in self._named.items():
            if name not in values:
                if _is_required(parameter):
                    raise ArgumentError(f"{self._id}(): missing argument {name!r}")
                values[name] = _default_of(parameter)
        positional = [values.pop(p.name) for p in self._named.values() if p.kind is Parameter.POSITIONAL_ONLY]
        return positional, values

    def schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the arguments."""
        properties, definitions = {}, {}
        for name, parameter in self._named.items():
            schema = json_schema(self._types[name])
            definitions.update(schema.pop("$defs", {}))
            if not _is_required(parameter):
                default = _default_of(parameter)
                schema["default"] = adapter_for(Any).dump_python(default, mode="json", fallback=repr)
            properties[name] = {"title": name.replace("_", " ").title(), **schema}
        required = [name for name, parameter in self._named.items() if _is_required(parameter)]
        return (
            {"type": "object", "properties": properties, "additionalProperties": self._rest is not None}
            | ({"required": required} if required else {})
            | ({"$defs": definitions} if definitions else {})
        )

    def _refuse_unknown(self, given: Mapping[str, Any]) -> None:
        for name in given:
            if name not in self._named and self._rest is None:
                raise ArgumentError(f"{self._id}(): unknown argument {name!r}; {suggest(name, self._named)}")

    def _convert(self, name: str, value: Any) -> Any:
        parameter = self._named.get(name) or self._rest
        assert parameter is not None
        if value is None and parameter.default is None:
            return None
        try:
            converted = self._adapters[parameter.name].validate_python(value, strict=False, by_name=True)
        except ValidationError as error:
            problem = first_problem(error)
        else:
            if self._may_round or not _rounds_an_integer(value, converted):
                return converted
            problem = "a float would lose its last digits; annotate it as int, or as int | float"
        raise ArgumentError(f"{self._id}(): argument {name!r} is {reprlib.repr(value)}: {problem}")

    @cached_property
    def _types(self) -> dict[str, Any]:
        # Resolved at first use, when the names that the annotations mention exist.
        namespace = getattr(inspect.unwrap(self._function), "__globals__", {})
        return {name: _type_of(p, namespace) for name, p in self._signature.parameters.items()}

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        return {name: adapter_for(kind) for name, kind in self._types.items()}


def adapter_for(kind: Any) -> TypeAdapter[Any]:
    """Return a type's pydantic adapter. For a type that pydantic doesn't know, it accepts anything."""
    if any(kind is plain for plain in _PLAIN_TYPES):
        if kind not in _plain_adapters:
            _plain_adapters[kind] = TypeAdapter(kind)
        return _plain_adapters[kind]
    try:
        return TypeAdapter(kind)
    except PydanticUserError as error:
        if error.code != "schema-for-unknown-type":
            raise
        return adapter_for(Any)


def json_schema(kind: Any) -> dict[str, Any]:
    """Return a type's JSON Schema, or an empty one if it has none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return adapter_for(kind).json_schema()
    except PydanticUserError:
        return {}


def first_problem(error: ValidationError) -> str:
    """Describe a validation error's first problem in one line."""
    problem = error.errors(include_url=False)[0]
    path = ".".join(map(str, problem["loc"]))
    return (f"{path}: " if path else "") + problem["msg"].removeprefix("Value error, ")


def _rounds_an_integer(given: Any, converted: Any) -> bool:
    """Say whether an integer became a float that reads as another, which a grader would then expect."""
    if isinstance(converted, float):
        if abs(converted) < 2**53:
            return False
        is_integer = isinstance(given, int) or (isinstance(given, str) and given.lstrip("+-").isdecimal())
        return is_integer and Decimal(repr(float(converted))) != Decimal(given)
    if converted is given:
        return False
    if isinstance(given, dict):
        fields = converted if isinstance(converted, dict) else getattr(converted, "__dict__", {})
        return any(_rounds_an_integer(it, fields.get(key)) for key, it in given.items())
    if isinstance(given, list | tuple) and isinstance(converted, list | tuple):
        return any(map(_rounds_an_integer, given, converted))
    return False


def _type_of(parameter: Parameter, namespace: dict[str, Any]) -> Any:
    kind: Any = Any
    if parameter.annotation is not Parameter.empty:
        holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
        try:
            kind = typing.get_type_hints(holder, namespace, include_extras=True)["it"]
        except NameError:  # imported only for type checkers
            kind = Any
    return Annotated[kind, parameter.default] if isinstance(parameter.default, FieldInfo) else kind


def _is_required(parameter: Parameter) -> bool:
    default = parameter.default
    return default.is_required() if isinstance(default, FieldInfo) else default is Parameter.empty


def _default_of(parameter: Parameter) -> Any:
    default = parameter.default
    return default.get_default(call_default_factory=True) if isinstance(default, FieldInfo) else default
