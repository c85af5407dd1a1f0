"""How hard a tool may press its service."""

from __future__ import annotations

from datetime import timedelta
from typing import TypeAlias

from ._actions import Duration
from ._bridge import span
from ._errors import UsageError
from ._types import limit, positive

Rate: TypeAlias = tuple[int, Duration]


class Throttle:
    """A tool's `concurrency` and `rate`. They hold for each process."""

    def __init__(self, concurrency: int | None = None, rate: Rate | None = None) -> None:
        self.concurrency = limit(concurrency, "concurrency")
        self.rate = None if rate is None else _checked_rate(rate)


def _checked_rate(rate: Rate) -> tuple[int, timedelta]:
    if not isinstance(rate, tuple) or len(rate) != 2:
        raise UsageError(f'`rate` is calls and a period, as in rate=(10, "1s"), not {rate!r}')
    calls, period = positive(rate[0], "rate"), span(rate[1], "rate")
    if not timedelta(milliseconds=1) <= period <= timedelta(days=1):
        raise UsageError(f'the period of `rate` is from "1ms" to "24h", not {rate[1]!r}')
    return calls, period
