"""From a function's type hints and docstring to a JSON Schema, and from JSON to its arguments."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Annotated, Any, TypeAlias, TypeVar

import docstring_parser
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from ._context import Attempt, Context
from ._errors import InvalidInput, UsageError
from ._spelling import Spelling, objects_in
from ._values import SECRET_ADVICE

T = TypeVar("T")

_FROM_INTEND = object()
FromIntend: TypeAlias = Annotated[T, _FROM_INTEND]
"""Marks an effect's parameter that `intend` supplies, and no model sees: `FromIntend[int]`."""

_EMPTY = inspect.Parameter.empty
_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple)


def name_of(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


class Signature:
    """A function's parameters: the one that Onceward fills, if any, and those taken by name."""

    def __init__(self, function: Callable[..., Any], given: type[Attempt | Context]) -> None:
        self.function = function
        self.name = name_of(function)
        if not callable(function):
            raise UsageError(f"expected a function, and got {function!r}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise self.fault("a generator does nothing when it is called: return a value")

        self.given: str | None = None
        self.named: dict[str, inspect.Parameter] = {}
        fixed = function.keywords if isinstance(function, partial) else {}
        for parameter in inspect.signature(function).parameters.values():
            if parameter.name not in fixed:
                self._add(parameter.replace(annotation=self._hint(parameter)), given)

    def fault(self, message: str) -> UsageError:
        return UsageError(f"`{self.name}`: {message}")

    def call(self, given: Attempt | Context, values: Mapping[str, Any]) -> Any:
        """Calls the function with those of `values` that it takes."""
        args = {name: values[name] for name in self.named}
        if self.given:
            args[self.given] = given
        return self.function(**args)

    def _add(self, parameter: inspect.Parameter, given: type[Attempt | Context]) -> None:
        name, hint = parameter.name, parameter.annotation
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise self.fault(f"arguments are passed by name: make `{name}` an ordinary parameter")
        if hint is given and self.given is None:
            self.given = name
        elif hint in (Attempt, Context):
            raise self.fault(
                f"`{name}` cannot be filled, since this function gets one "
                f"`onceward.{given.__name__}`. An effect and its look-up get an Attempt; "
                "`intend` and a repeatable tool get a Context"
            )
        else:
            self.named[name] = parameter

    def _hint(self, parameter: inspect.Parameter) -> Any:
        """One at a time, so that a return type that exists only for type checkers does no harm."""
        if parameter.annotation is _EMPTY:
            return _EMPTY
        source: Any = self.function
        while isinstance(source, partial):
            source = source.func
        source = inspect.unwrap(source)
        names = getattr(source, "__globals__", None) or vars(inspect.getmodule(source) or typing)
        holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        try:
            return typing.get_type_hints(holder, names, include_extras=True)["hint"]
        except NameError as error:
            raise self.fault(
                f"the type of `{parameter.name}` cannot be found ({error}): define or import it "
                "at the top of the module, and not under TYPE_CHECKING"
            ) from None


class _ToolSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        # A title that repeats a field's name only costs tokens.
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        # The runtime fills in defaults, so that a call that leaves one out is the same action.
        if schema.get("default_factory") in _EMPTY_FACTORIES:
            schema = {**schema, "default": schema["default_factory"]()}
        return super().default_schema(schema)


class Fields:
    """Some of a function's parameters, as a Pydantic model."""

    def __init__(self, signature: Signature, names: list[str]) -> None:
        self.names = names
        # By alias, since a parameter may be called `json`, `copy` or `_id`.
        fields: dict[str, Any] = {}
        for index, name in enumerate(names):
            parameter = signature.named[name]
            default = ... if parameter.default is _EMPTY else parameter.default
            fields[f"p{index}"] = (Annotated[parameter.annotation, Field(alias=name)], default)
        config = ConfigDict(extra="forbid", validate_default=True)
        self._model: type[BaseModel] = create_model(signature.name, __config__=config, **fields)
        for part in objects_in(self._model.__pydantic_core_schema__):
            _check_part(signature, part)

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling(self._model)

    def schema(self) -> dict[str, Any]:
        schema = self._model.model_json_schema(schema_generator=_ToolSchema)
        del schema["title"]
        # Pydantic would drop an unknown field that the approver has read on the card.
        for nested in schema.get("$defs", {}).values():
            if "properties" in nested:
                nested.setdefault("additionalProperties", False)
        return schema

    def respelled(self, args: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
        """The arguments as equal calls all spell them, if that still reads as `values`."""
        usual = self.spelling.usual(args)
        try:
            return usual if usual != args and self.read(usual) == values else args
        except InvalidInput:
            return args

    def read(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Turns JSON into the values that the type hints name."""
        try:
            model = self._model.model_validate_json(to_json(args))
        except ValidationError as error:
            faults = [
                f"/{'/'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()
            ]
            raise InvalidInput(f"the arguments are not valid: {'; '.join(faults)}") from None
        return {name: getattr(model, f"p{index}") for index, name in enumerate(self.names)}


class Parameters:
    """A tool's description and schema, and the way to call its function."""

    def __init__(
        self, function: Callable[..., Any], given: type[Attempt | Context] = Context
    ) -> None:
        self.signature = Signature(function, given)
        named = self.signature.named
        for parameter in named.values():
            self._check(parameter)
        self.from_intend = [name for name in named if _is_from_intend(named[name].annotation)]
        self.all = Fields(self.signature, list(named))
        self.offered = self.all
        if self.from_intend:
            offered = [name for name in named if name not in self.from_intend]
            self.offered = Fields(self.signature, offered)
        self.schema = self.offered.schema()

        while isinstance(function, partial):
            function = function.func
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        paragraphs = (docstring.short_description, docstring.long_description)
        gap = "\n\n" if docstring.blank_after_short_description else "\n"
        self.description = gap.join(paragraph for paragraph in paragraphs if paragraph)
        properties = self.schema["properties"]
        for documented in docstring.params:
            if documented.arg_name in properties and documented.description:
                properties[documented.arg_name].setdefault("description", documented.description)

    def _check(self, parameter: inspect.Parameter) -> None:
        name, hint, default = parameter.name, parameter.annotation, parameter.default
        fault = self.signature.fault
        if hint is _EMPTY and name in ("self", "cls"):
            raise fault(
                "a method has no object yet: decorate the bound method, as in "
                f"`onceward.effect()(service.{self.signature.name})`"
            )
        if hint is _EMPTY:
            example = {"attempt": "onceward.Attempt", "cx": "onceward.Context"}.get(name, "str")
            raise fault(f"the schema comes from type hints: write one, as in `{name}: {example}`")
        try:
            adapter = TypeAdapter(hint)
            adapter.json_schema()
        except PydanticUserError:
            raise fault(
                f"`{name}` has a type that JSON cannot carry. Use a plain type or a Pydantic "
                "model; pass a client or a connection by closure, `functools.partial` or "
                "`turn.resources`"
            ) from None
        if default is not _EMPTY and not isinstance(default, FieldInfo):
            try:
                adapter.validate_python(default)
            except ValidationError:
                raise fault(
                    f"the default of `{name}`, {default!r}, does not fit its type: change one"
                ) from None


def _check_part(signature: Signature, schema: dict[str, Any]) -> None:
    """Each read of the recorded arguments must give the values that were approved."""
    factory = schema.get("default_factory")
    if callable(factory) and factory not in _EMPTY_FACTORIES:
        raise signature.fault(
            f"the default factory `{name_of(factory)}` could give an argument a value that nobody "
            "approved: use a plain default, or require the value"
        )
    if _is_secret(schema):
        raise signature.fault(f"an argument has a secret type, such as SecretStr: {SECRET_ADVICE}")


def _is_secret(schema: dict[str, Any]) -> bool:
    """Only its serializer tells `Secret[T]` from `T`."""
    function = schema.get("function")
    is_pydantics = getattr(function, "__module__", None) == "pydantic.types"
    return is_pydantics and "secret" in name_of(function)


def _is_from_intend(hint: Any) -> bool:
    return any(mark is _FROM_INTEND for mark in getattr(hint, "__metadata__", ()))
