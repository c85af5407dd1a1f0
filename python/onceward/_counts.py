"""What can be read of budgets and rejections."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any


def read_time(text: str) -> datetime:
    # Python 3.10 does not read the Z.
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


@dataclass(frozen=True)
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
        end = wire["period_end"] and read_time(wire["period_end"])
        return cls(wire["name"], wire["per"], wire["used"], wire["limit"], end)


@dataclass(frozen=True)
class Charge:
    """What an action would take from a budget. A server gives the figures only to staff."""

    name: str
    per: str | None
    amount: int
    before: int | None
    after: int | None
    limit: int | None
    over: bool
    """It passes the limit, and an approval allows that."""

    @classmethod
    def _read(cls, wire: Mapping[str, Any]) -> Charge:
        return cls(**{field.name: wire[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class Rejection:
    """A person's rejection of an earlier action with the same business key."""

    request_id: str
    user: str
    time: datetime
    reason: str | None

    @classmethod
    def _read(cls, wire: Mapping[str, Any]) -> Rejection:
        return cls(wire["request_id"], wire["user"], read_time(wire["time"]), wire["reason"])
