"""Business keys such as "refund-{order_id}"."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import date, datetime, timezone
from decimal import Decimal
from enum import Enum
from string import Formatter
from typing import Any
from uuid import UUID

from ._context import Turn
from ._errors import Refused, UsageError
from ._spelling import plain_digits


class KeyTemplate:
    """Text with `{argument}`, `{argument.field}` or `{metadata.field}` in it."""

    def __init__(self, template: str, arguments: Collection[str]) -> None:
        if not isinstance(template, str):
            raise UsageError('`key` is text such as "refund-{order_id}"; compute one in `intend`')
        try:
            pieces = list(Formatter().parse(template))
        except ValueError:
            raise UsageError(
                "the key has an unpaired brace: write `{argument}`, or `{{` for a plain one"
            ) from None

        self._parts: list[tuple[str, list[str]]] = []
        for text, name, style, conversion in pieces:
            if style or conversion:
                raise UsageError(f"a key has no formatting: write `{{{name}}}`")
            path = [] if name is None else name.split(".")
            is_metadata = len(path) > 1 and path[0] == "metadata"
            if path and path[0] not in arguments and not is_metadata:
                known = [f"`{{{argument}}}`" for argument in [*arguments, "metadata.FIELD"]]
                raise UsageError(
                    f"the key names `{{{name}}}`, which is no argument: use {' or '.join(known)}"
                )
            self._parts.append((text, path))
        if not any(path for _, path in self._parts):
            raise UsageError(
                "this key is the same for every call, so the tool could act only once, ever: "
                'put an argument in it, as in "refund-{order_id}", with no `f` and single braces'
            )

    def render(self, values: Mapping[str, Any], turn: Turn) -> str:
        key = ""
        for text, path in self._parts:
            key += text
            if path:
                root = values if path[0] in values else {"metadata": turn.metadata}
                key += _part(_follow(root, path), ".".join(path))
        return key


def _follow(value: Any, path: list[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


def _part(value: Any, name: str) -> str:
    """Equal values read the same. Stored keys were made by this, so it may never change."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | int | UUID):
        return str(value)
    if isinstance(value, float | Decimal):
        return plain_digits(Decimal(str(value)))
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(timezone.utc).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    # Every call without it would share one key.
    raise Refused(f"the business key needs `{name}`, as text, a number, a date or a UUID")
