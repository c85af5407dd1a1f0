"""What can be read of budgets and rejections."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any


def read_time(text: str) -> datetime:
    # Python 3.10 does not read the Z.
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _fields_of(record: type[Any], wire: Mapping[str, Any]) -> dict[str, Any]:
    values = {field.name: wire[field.name] for field in fields(record)}
    for name in ("time", "period_end"):
        if values.get(name):
            values[name] = read_time(values[name])
    return values


@dataclass(frozen=True, kw_only=True)
class BudgetCount:
    """One count of a budget: that of one value of `per`, in the current period."""

    name: str
    per: str | None
    used: int
    """The sum of the amounts that are done, under way or in doubt."""
    limit: int
    period_end: datetime | None

    @classmethod
    def _read(cls, wire: Mapping[str, Any]) -> BudgetCount:
        return cls(**_fields_of(cls, wire))


@dataclass(frozen=True, kw_only=True)
class Charge:
    """What an action would take from a budget. A server gives the figures only to staff."""

    name: str
    per: str | None
    amount: int
    before: int | None
    after: int | None
    limit: int | None
    over_limit: bool
    """It passes the limit, and an approval allows that."""
    period_end: datetime | None

    @classmethod
    def _read(cls, wire: Mapping[str, Any]) -> Charge:
        return cls(**_fields_of(cls, wire))


@dataclass(frozen=True, kw_only=True)
class Rejection:
    """A person's rejection of an earlier action with the same business key."""

    request_id: str
    user: str
    time: datetime
    reason: str | None

    @classmethod
    def _read(cls, wire: Mapping[str, Any]) -> Rejection:
        return cls(**_fields_of(cls, wire))
