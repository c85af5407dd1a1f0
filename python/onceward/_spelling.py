"""One spelling for the values that JSON can write in several ways, such as "59.0" and 59."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from ._types import json_type

# Written out, 1e999999999 would fill the memory.
_MAX_EXPONENT = 512

_TYPE_OF_FORMAT: dict[str, type] = {
    "decimal": Decimal,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "uuid": UUID,
    **{f"uuid{version}": UUID for version in range(1, 9)},
}


class _NamingDecimals(GenerateJsonSchema):
    def decimal_schema(self, schema: object) -> dict[str, Any]:
        return {"format": "decimal"}


class Spelling:
    """Finds such values in a model's JSON, by its schema."""

    def __init__(self, model: type[BaseModel]) -> None:
        self._schema = model.model_json_schema(schema_generator=_NamingDecimals)
        self.loose_type = next(filter(None, map(_loose_type, objects_in(self._schema))), None)
        """One of the model's types that has several spellings, if it has any."""

    def usual(self, args: dict[str, Any]) -> Any:
        """It tries each branch of a union, so the caller must check that the values are equal."""
        return self._respell(self._schema, args) if self.loose_type else args

    def _respell(self, schema: Any, value: Any) -> Any:
        if not isinstance(schema, dict):
            return value
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            value = self._respell(self._schema.get("$defs", {}).get(name), value)
        for keyword in ("anyOf", "oneOf", "allOf"):
            for branch in schema.get(keyword, ()):
                value = self._respell(branch, value)
        if isinstance(value, dict):
            return self._respell_object(schema, value)
        if isinstance(value, list):
            return self._respell_array(schema, value)
        return _respell_scalar(_loose_type(schema), value)

    def _respell_object(self, schema: dict[str, Any], members: dict[str, Any]) -> dict[str, Any]:
        known = schema.get("properties", {})
        other = schema.get("additionalProperties")
        return {name: self._respell(known.get(name, other), members[name]) for name in members}

    def _respell_array(self, schema: dict[str, Any], items: list[Any]) -> list[Any]:
        first = dict(enumerate(schema.get("prefixItems", ())))
        other = schema.get("items")
        items = [self._respell(first.get(index, other), item) for index, item in enumerate(items)]
        if schema.get("uniqueItems"):
            items.sort(key=lambda item: json.dumps(item, sort_keys=True))
        return items


def _loose_type(schema: dict[str, Any]) -> type | None:
    if schema.get("uniqueItems") is True:
        return set
    return _TYPE_OF_FORMAT.get(str(schema.get("format")))


def _respell_scalar(kind: type | None, value: Any) -> Any:
    if kind is None or kind is set:
        return value
    try:
        read = json_type(kind).read(value)
    except ValueError:
        return value
    return plain_digits(read) if kind is Decimal else to_jsonable_python(read)


def plain_digits(number: Decimal) -> str:
    """With no exponent, and no zeros at the end of the fraction. Stored keys hold this."""
    if not number:
        return "0"
    if abs(number.adjusted()) > _MAX_EXPONENT:
        return str(number)
    digits = format(number, "f")
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def objects_in(schema: object) -> Iterator[dict[str, Any]]:
    """Each dict in a schema, at any depth."""
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from objects_in(part)
