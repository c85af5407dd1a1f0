"""A bank that shows every duplicate."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from .._actions import Duration
from .._bridge import seconds
from .._context import Attempt
from .._errors import NotTaken, Refused, UsageError

Fault: TypeAlias = Literal["lose_reply", "hang", "lose_request", "delay", "busy", "decline"]


@dataclass(frozen=True)
class Payment:
    """An entry in a `FakeBank`'s books. `key` is the effect's business key."""

    key: str
    idempotency_key: str
    amount_cents: int


class FakeBank:
    """A bank in memory that pays every request that reaches it, and fails on cue.

    With `remembers_keys`, it answers a repeated idempotency key with the first payment for so long.
    """

    def __init__(self, *, remembers_keys: Duration = 0) -> None:
        self.requests = 0
        """How many requests were sent to it, whatever became of them."""
        self._key_memory = seconds(remembers_keys, "remembers_keys")
        self._lock = threading.Lock()
        self._faults: deque[tuple[Fault, float]] = deque()
        # With the time at which each lands.
        self._books: list[tuple[float, Payment]] = []

    def fail_next(self, fault: Fault, *, by: Duration | None = None) -> None:
        """Queues a fault. Each request takes one from the queue.

        "lose_reply" pays, and breaks the connection. "hang" pays, and is silent until the attempt's
        deadline. "lose_request" breaks the connection first. "delay" breaks it, and the request
        lands `by` so much later. "busy" turns the request away unread, and "decline" declines.
        """
        if fault not in get_args(Fault):
            raise UsageError(f"a fault is one of {', '.join(get_args(Fault))}, not {fault!r}")
        if (fault == "delay") != (by is not None):
            raise UsageError(
                'a delay, and no other fault, takes a time: fail_next("delay", by="2s")'
            )
        self._faults.append((fault, 0 if by is None else seconds(by, "by")))

    def pay(self, attempt: Attempt, amount_cents: int) -> Payment:
        """Pays, unless a queued fault says otherwise."""
        payment = Payment(attempt.key, attempt.idempotency_key, amount_cents)
        fault = self._receive(payment)
        if fault == "hang":
            time.sleep(attempt.time_left)
        return _reply(payment, fault)

    async def apay(self, attempt: Attempt, amount_cents: int) -> Payment:
        """As `pay`."""
        payment = Payment(attempt.key, attempt.idempotency_key, amount_cents)
        fault = self._receive(payment)
        if fault == "hang":
            await asyncio.sleep(attempt.time_left)
        return _reply(payment, fault)

    def find(self, attempt: Attempt) -> Payment | None:
        """The payment that has landed with this attempt's idempotency key."""
        key = attempt.idempotency_key
        return next((paid for paid in self.payments if paid.idempotency_key == key), None)

    @property
    def payments(self) -> list[Payment]:
        """The payments that have landed."""
        with self._lock:
            return [payment for lands, payment in self._books if lands <= time.monotonic()]

    def calls(self) -> list[str]:
        """One line for each payment, for the crash test."""
        return [f"pay {paid.amount_cents} cents for {paid.key}" for paid in self.payments]

    def _receive(self, payment: Payment) -> Fault | None:
        with self._lock:
            self.requests += 1
            fault, delay = self._faults.popleft() if self._faults else (None, 0.0)
            if fault in ("lose_request", "busy", "decline"):
                return fault
            lands = time.monotonic() + delay
            is_known = any(
                other.idempotency_key == payment.idempotency_key
                and abs(lands - other_lands) < self._key_memory
                for other_lands, other in self._books
            )
            if not is_known:
                self._books.append((lands, payment))
            return fault


def _reply(payment: Payment, fault: Fault | None) -> Payment:
    match fault:
        case None:
            return payment
        case "busy":
            raise NotTaken("the bank is busy")
        case "decline":
            raise Refused("the card was declined")
        case "hang":
            raise TimeoutError("the bank did not reply")
        case _:
            raise ConnectionError("the connection broke")
