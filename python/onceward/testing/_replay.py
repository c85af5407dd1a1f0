"""Stored threads, played again against today's agents."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal

from .. import _native
from .._actions import Duration
from .._bridge import block, finish, span
from .._catalog import Catalog
from .._errors import NotFound, UsageError


@dataclass(frozen=True)
class Difference:
    """One thing that would go otherwise today."""

    kind: Literal["action", "gate", "answer"]
    step: int
    """The number of the user's message or action that it follows, from 1."""
    text: str
    before: Any
    now: Any


@dataclass(frozen=True, kw_only=True)
class Replayed:
    """What came of one thread."""

    thread: str
    differences: list[Difference]
    """Actions first, then gates, then answers."""
    stopped: str | None
    """Why it was not followed to its end. Nothing is known of the rest."""
    usage_before: dict[str, dict[str, int]]
    usage_now: dict[str, dict[str, int]]
    cost_before: float | None
    cost_now: float | None
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Estimate:
    """How large a replay is."""

    threads: int
    usage: dict[str, dict[str, int]]
    """The tokens that they used, by model. The real models will use about as many."""
    cost: float | None


class Replay:
    """Plays stored threads against a catalog's agents and tools. Iterate to get what would differ.

    It only reads the store, and starts no worker. Tools, facts and people answer as they were
    recorded, and nothing is sent. A thread stops at an action that nobody has approved.

    Args:
        catalog: Has the store, and today's agents and tools.
        threads: Their ids. Without any, those that the filters choose, newest first.
        since: Only threads opened since this time, or since this long ago, as in "7d".
        until: Only threads opened before it.
        agent: Only this agent's.
        limit: At most this many.
        concurrency: How many are played at once.
        recorded_model: The models answer as they were recorded too, which costs no tokens.
    """

    def __init__(
        self,
        catalog: Catalog,
        threads: Iterable[str] | None = None,
        *,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        agent: str | None = None,
        limit: int | None = None,
        concurrency: int = 4,
        recorded_model: bool = False,
    ) -> None:
        if isinstance(threads, str):
            raise UsageError("`threads` is a list: write [thread.id]")
        self._catalog = catalog
        self._choices: dict[str, Any] = {
            "threads": None if threads is None else list(threads),
            "since_ms": _unix_ms(since, "since"),
            "until_ms": _unix_ms(until, "until"),
            "agent": agent,
            "limit": limit,
            "concurrency": concurrency,
            "recorded_model": recorded_model,
        }

    def __iter__(self) -> Iterator[Replayed]:
        self._catalog._host.refuse_blocking()
        native = block(self._open())
        while (wire := block(native.next())) is not None:
            yield _replayed(wire)

    async def __aiter__(self) -> AsyncIterator[Replayed]:
        native = await finish(self._open())
        while (wire := await finish(native.next())) is not None:
            yield _replayed(wire)

    def estimate(self) -> Estimate:
        """Counts the threads and their tokens, and plays nothing."""
        return Estimate(**block(block(self._open()).estimate()))

    async def aestimate(self) -> Estimate:
        """As `estimate`."""
        native = await finish(self._open())
        return Estimate(**await finish(native.estimate()))

    def to_case(self, thread: str) -> str:
        """A stored thread as the text of a case file. The case expects what the thread did."""
        return block(block(self._open()).to_case(thread))

    async def ato_case(self, thread: str) -> str:
        """As `to_case`."""
        native = await finish(self._open())
        return await finish(native.to_case(thread))

    def _open(self) -> _native.Operation[_native.Replay]:
        engine = self._catalog._engine
        if engine.native is not None:
            return _native.open_replay(engine.native, {**self._choices, "url": None})
        path = engine.url.removeprefix("sqlite://")
        if path != engine.url and not os.path.exists(path):
            raise NotFound(f"there is no store at {path}")
        return _native.open_replay(engine.for_trial(), {**self._choices, "url": engine.url})


def _unix_ms(time: datetime | Duration | None, name: str) -> int | None:
    if time is None:
        return None
    if not isinstance(time, datetime):
        time = datetime.now(timezone.utc) - span(time, name)
    return int(time.timestamp() * 1000)


def _replayed(wire: dict[str, Any]) -> Replayed:
    differences = [Difference(**one) for one in wire["differences"]]
    return Replayed(**{**wire, "differences": differences})
