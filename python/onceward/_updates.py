"""The stream of a thread's events and passing news."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _native
from ._bridge import block, finish
from ._trace import Event

if TYPE_CHECKING:
    from ._threads import Thread, TurnOptions

State: TypeAlias = Literal[
    "idle", "running", "waiting", "sleeping", "failed", "finished", "cancelled"
]


@dataclass(frozen=True)
class Delta:
    """More text of the reply that a model is writing. Some may be missing: the event has it all."""

    text: str


@dataclass(frozen=True)
class Reset:
    """Drop the deltas since the last event, because the reply starts again."""


@dataclass(frozen=True)
class Progress:
    """A message from running work."""

    message: str


Update: TypeAlias = Event | Delta | Reset | Progress


class Updates:
    """A thread's updates, for `for` or `async for`.

    Events come in order, with no gap and no repeat. The loop ends when the thread stops running,
    and the `Thread` is then up to date. Leaving it early does not stop the thread.
    """

    def __init__(
        self, thread: Thread, since: int | None, turn: tuple[Any, TurnOptions] | None
    ) -> None:
        self._thread = thread
        self._since = since
        self._turn = turn

    def __iter__(self) -> Iterator[Update]:
        thread = self._thread
        thread._catalog._open()
        if self._since is None:
            thread.refresh()
        updates = block(self._listen())
        if turn := self._take_turn():
            input, options = turn
            thread.send(input, wait=False, **options)
        while (update := _read(*block(updates.next()))) is not None:
            yield update
        thread.refresh()

    async def __aiter__(self) -> AsyncIterator[Update]:
        thread = self._thread
        if self._since is None:
            await thread.arefresh()
        updates = await finish(self._listen())
        if turn := self._take_turn():
            input, options = turn
            await thread.asend(input, wait=False, **options)
        while (update := _read(*await finish(updates.next()))) is not None:
            yield update
        await thread.arefresh()

    def _listen(self) -> _native.Operation[_native.Updates]:
        if self._since is None:
            self._since = len(self._thread.trace)
        return self._thread._native.updates(self._since)

    def _take_turn(self) -> tuple[Any, TurnOptions] | None:
        """A second loop over the same stream reads it again, and opens no second turn."""
        turn, self._turn = self._turn, None
        return turn


def _read(kind: str, content: Any) -> Update | None:
    """None when the thread has stopped."""
    match kind:
        case "event":
            return Event._from_json(content)
        case "delta":
            return Delta(content)
        case "reset":
            return Reset()
        case "progress":
            return Progress(content)
        case _:
            return None
