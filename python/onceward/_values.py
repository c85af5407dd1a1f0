"""Checks on the values that a program hands over: arguments, results and findings."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sized
from concurrent.futures import Future
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ._errors import UsageError

T = TypeVar("T")
AnyFuture: TypeAlias = "Future[Any] | asyncio.Future[Any]"

SECRET_ADVICE = (
    "arguments are recorded and shown, and JSON holds a secret only as stars. Pass the plain "
    "value, or give the function its secret by closure or `turn.resources`"
)


class UnprovenResult(UsageError):
    """An effect's result does not show that it was done. Its futures may still be sending."""

    def __init__(self, fault: str, futures: list[AnyFuture]) -> None:
        super().__init__(fault)
        self.futures = futures


def without_secrets(value: T) -> T:
    for part in _parts_of(value):
        if isinstance(part, Secret | SecretStr | SecretBytes):
            raise UsageError(f"a {type(part).__name__} cannot be an argument: {SECRET_ADVICE}")
    return value


def checked_result(result: object) -> object:
    """To return means "done", so the result must not be work still to do, or a failure."""
    parts = _parts_of(result)
    fault = _first_fault(parts)
    if fault:
        futures = [part for part in parts if isinstance(part, Future | asyncio.Future)]
        raise UnprovenResult(fault, futures)
    # Some HTTP responses are iterators, which JSON would read after the attempt has ended.
    return None if any(isinstance(part, Iterator) for part in parts) else result


def checked_finding(found: object) -> object:
    """Anything but `None` means "done", and to guess at an unclear value could cost money."""
    fault = _first_fault(_parts_of(found))
    if fault:
        raise UsageError(fault)
    if isinstance(found, int | float | Sized) and not found:
        raise UsageError(f"a look-up returns None when it finds nothing, and not {found!r}")
    advice = "return what the service found as plain data, or None when it found nothing"
    if _http_status(found) is not None:
        raise UsageError(f"it returned an HTTP response: {advice}")
    try:
        return to_jsonable_python(found)
    except PydanticSerializationError:
        raise UsageError(f"it returned a `{type(found).__name__}`: {advice}") from None


def _first_fault(parts: list[object]) -> str | None:
    for part in parts:
        if inspect.iscoroutine(part) and inspect.getcoroutinestate(part) == inspect.CORO_CREATED:
            part.close()
    return next(filter(None, map(_fault, parts)), None)


def _fault(part: object) -> str | None:
    kind = type(part).__name__
    if isinstance(part, BaseException):
        return f"it returned the exception `{kind}`: raise it"
    status = _http_status(part)
    if status is not None:
        if 200 <= status < 300:
            return None
        return f"it returned an HTTP response with status {status}: check the status, and raise"
    if isinstance(part, Awaitable):
        return f"it returned a `{kind}` that was not awaited: write `await`"
    if isinstance(part, Future):
        return "it returned a `Future`: return its `result()`"
    if isinstance(part, Iterator | AsyncIterator):
        return f"it returned a lazy `{kind}`, whose work may not have run: return a list"
    return None


def _http_status(value: object) -> int | None:
    """Reads the responses of httpx, requests, aiohttp and urllib, and imports none of them."""
    if not hasattr(value, "headers"):
        return None
    for name in ("status_code", "status"):
        status = getattr(value, name, None)
        if isinstance(status, int):
            return status
    return None


def _parts_of(value: object) -> list[object]:
    """The value, and all that its containers hold but for text and numbers. No iterator is run."""
    parts = [value]
    seen = {id(value)}
    for part in parts:
        for member in _members(part):
            if not isinstance(member, str | int | float | None) and id(member) not in seen:
                seen.add(id(member))
                parts.append(member)
    return parts


def _members(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, BaseModel):
        return [*vars(value).values(), value.model_extra]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return []
