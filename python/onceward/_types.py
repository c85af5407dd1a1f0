"""Values that cross as JSON, read and described by Pydantic."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timezone
from functools import cached_property, lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from ._errors import UsageError


class JsonType:
    """A type hint as a schema and a reader."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(hint)
        except PydanticUserError as error:
            raise self._misuse() from error

    @cached_property
    def schema(self) -> dict[str, Any]:
        try:
            return self._adapter.json_schema()
        except PydanticUserError as error:
            raise self._misuse() from error

    def read(self, value: Any) -> Any:
        # As JSON, so that a strict model too takes a date from its text.
        return self._adapter.validate_json(to_json(value))

    def fault(self, value: Any) -> str | None:
        """Why the value does not read as this type, if it does not."""
        try:
            self.read(value)
        except ValidationError as error:
            return "; ".join(_describe(item["loc"], item["msg"]) for item in error.errors())
        return None

    def _misuse(self) -> UsageError:
        return UsageError(
            f"{self._hint!r} has no JSON Schema: use a Pydantic model, a dataclass or a plain type"
        )


def _describe(path: tuple[int | str, ...], message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message


_cached: Callable[[Any], JsonType] = lru_cache(maxsize=512)(JsonType)


def json_type(hint: Any) -> JsonType:
    """Routers ask for the same few types at every step, and a validator is slow to make."""
    try:
        hash(hint)
    except TypeError:
        return JsonType(hint)
    return _cached(hint)


def read_as(hint: Any, value: Any) -> Any:
    """With no hint, or no value, it stays as it is."""
    if hint is None or value is None:
        return value
    return json_type(hint).read(value)


def from_unix_ms(time: int) -> datetime:
    return datetime.fromtimestamp(time / 1000, timezone.utc)


def positive(value: int, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 < value < 2**32:
        raise UsageError(f"`{name}` is a whole number from 1 to {2**32 - 1:,}, not {value!r}")
    return value


def agent_name(name: str) -> str:
    if not isinstance(name, str):
        raise UsageError(f"give the agent's name in the catalog, not {name!r}")
    return name


def limit(value: int | None, name: str) -> int | None:
    return None if value is None else positive(value, name)


def schema_of(hint: Any) -> dict[str, Any]:
    """A dict is a JSON Schema already."""
    return hint if isinstance(hint, dict) else json_type(hint).schema
