"""Threads: the conversations of a catalog's agents."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, overload

from typing_extensions import Unpack

from . import _native
from ._actions import Request, User, advising_on
from ._bridge import block, finish
from ._errors import NotFound, UsageError
from ._trace import Event, Trace
from ._tree import ChildThread, OnBusy, Parent, checked_on_busy
from ._types import from_unix_ms, limit, positive, read_as
from ._updates import State, Updates

T = TypeVar("T")

EffectState: TypeAlias = Literal[
    "sending", "pending", "in_doubt", "done", "refused", "failed", "released"
]


class TurnOptions(TypedDict, total=False):
    """Choices for one turn."""

    model: str
    """The name of one of the agent's models."""
    max_steps: int
    """Lowers the graph's limit."""
    max_output_tokens: int
    """Lowers the model's limit on each reply."""
    on_busy: OnBusy
    """What to do if a turn is under way. The default is the agent's."""
    idempotency_key: str
    """A repeat with the same key records nothing."""


@dataclass(frozen=True, kw_only=True)
class EffectRecord:
    """An effect of a thread, and what has become of it."""

    id: str
    kind: str
    key: str
    args: Any
    state: EffectState
    attempts: int
    data: Any
    """What the service returned."""
    reason: str | None = field(repr=False)
    idempotency_key: str = field(repr=False)
    approvers: list[str] = field(repr=False)
    has_alarm: bool = field(repr=False)
    """A report contradicts its result or its undo failed, and nobody has acknowledged that."""


def _choices(
    options: Mapping[str, Any], name: str | None = None, metadata: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    for option in options:
        if option not in TurnOptions.__annotations__:
            known = ", ".join(TurnOptions.__annotations__)
            raise UsageError(f"a turn has no option `{option}`: it has {known}")
    return {
        "name": name,
        "metadata": None if metadata is None else dict(metadata),
        "model": options.get("model"),
        "max_steps": limit(options.get("max_steps"), "max_steps"),
        "max_output_tokens": limit(options.get("max_output_tokens"), "max_output_tokens"),
        "on_busy": _on_busy(options),
    }


def _on_busy(options: Mapping[str, Any]) -> OnBusy | None:
    on_busy = options.get("on_busy")
    return None if on_busy is None else checked_on_busy(on_busy)


def _for_turn(catalog: _native.Catalog, wait: bool, options: TurnOptions) -> _native.Catalog:
    return _native.for_write(catalog, wait, options.get("idempotency_key"))


def _for_user(catalog: _native.Catalog, user: User | None, wait: bool) -> _native.Catalog:
    if not isinstance(user, User | None):
        raise UsageError('a user is onceward.User("finance-1", roles=["finance"])')
    return _native.for_write(catalog if user is None else catalog.by(user), wait, None)


def _id(record: Request | EffectRecord | str) -> str:
    return record if isinstance(record, str) else record.id


class Thread:
    """A thread as it was last read or written, and the way to act on it.

    Each write brings this copy up to date, and returns its state once the thread has stopped
    running. A thread that fails raises nothing: its state is "failed".
    """

    def __init__(self, native: _native.Thread, catalog: Threads) -> None:
        self._native = native
        self._catalog = catalog

    def __repr__(self) -> str:
        return f"<Thread {self.id} of {self.agent}: {self.state}>"

    @property
    def id(self) -> str:
        return self._native.id()

    @property
    def agent(self) -> str:
        """The agent that has it now. A handoff changes that."""
        return self._native.agent()

    @property
    def parent(self) -> Parent | None:
        """The thread that started it, if it is a child."""
        parent = self._native.parent()
        return None if parent is None else Parent(**parent)

    @property
    def children(self) -> list[ChildThread]:
        """The threads that it has started in all its turns, oldest first."""
        return [ChildThread(**child) for child in self._native.children()]

    @property
    def queue(self) -> list[Any]:
        """The inputs that wait for it to be free, oldest first."""
        return self._native.queue()

    @property
    def owner(self) -> str:
        return self._native.owner()

    @property
    def name(self) -> str | None:
        return self._native.name()

    @property
    def metadata(self) -> dict[str, Any]:
        return self._native.metadata()

    @property
    def state(self) -> State:
        return self._native.state()

    @property
    def text(self) -> str | None:
        """The latest turn's last text."""
        return self._native.text()

    @property
    def usage(self) -> dict[str, dict[str, int]]:
        """The tokens of all its turns and of its children, by model."""
        return self._native.usage()

    @property
    def cost(self) -> float | None:
        """What those cost, if the catalog has `prices` for each of the models."""
        return self._native.cost()

    @property
    def failure(self) -> str | None:
        """Why its state is "failed"."""
        return self._native.failure()

    @property
    def wake_at(self) -> datetime | None:
        """When a worker next takes it up: for a retry, a look-up, a timer or an expiry."""
        time = self._native.wake_at()
        return None if time is None else from_unix_ms(time)

    @property
    def trace(self) -> Trace:
        return Trace(self._native.trace())

    @property
    def requests(self) -> list[Request]:
        """Its open requests, oldest first, with those of the sub-agents below it."""
        return [Request._read(request) for request in self._native.requests()]

    @property
    def effects(self) -> list[EffectRecord]:
        """All its effects, oldest first."""
        return [EffectRecord(**effect) for effect in self._native.effects()]

    def agent_at(self, event: Event) -> str:
        """The agent that had it at one of its events."""
        agent = self._native.agent_at(event.seq)
        if agent is None:
            raise NotFound(f"this reading of the thread has no event {event.seq}: refresh it")
        return agent

    def agent_asking(self, request: Request | str) -> str:
        """The agent that asks one of its `requests`."""
        return self._native.agent_asking(_id(request))

    @overload
    def output(self) -> Any: ...
    @overload
    def output(self, as_type: type[T]) -> T | None: ...
    def output(self, as_type: Any = None) -> Any:
        """The latest turn's typed answer, if it has one."""
        return read_as(as_type, self._native.output())

    def send(self, input: Any, *, wait: bool = True, **options: Unpack[TurnOptions]) -> State:
        """Opens a turn, or queues it. With `wait=False` it returns once the input is durable."""
        writer = _for_turn(self._catalog._open(), wait, options)
        return self._block(self._native.send(writer, input, _choices(options)))

    async def asend(
        self, input: Any, *, wait: bool = True, **options: Unpack[TurnOptions]
    ) -> State:
        writer = _for_turn(await self._catalog._aopen(), wait, options)
        return await self._finish(self._native.send(writer, input, _choices(options)))

    def answer(
        self, request: Request | str, value: Any, *, user: User | None = None, wait: bool = True
    ) -> State:
        """Answers a request as `user`, or else as the catalog's user or the thread's owner."""
        writer = self._writer(user, wait)
        with advising_on(value):
            return self._block(self._native.answer(writer, _id(request), value))

    async def aanswer(
        self, request: Request | str, value: Any, *, user: User | None = None, wait: bool = True
    ) -> State:
        writer = await self._awriter(user, wait)
        with advising_on(value):
            return await self._finish(self._native.answer(writer, _id(request), value))

    def dismiss(self, request: Request | str, *, user: User | None = None) -> State:
        """Declines to answer: a gate is rejected, and a question gets no answer."""
        return self._block(self._native.dismiss(self._writer(user), _id(request)))

    async def adismiss(self, request: Request | str, *, user: User | None = None) -> State:
        writer = await self._awriter(user)
        return await self._finish(self._native.dismiss(writer, _id(request)))

    def resume(self) -> State:
        """Does now what a worker would do later. It skips no timer and no safeguard."""
        return self._block(self._native.resume(self._writer()))

    async def aresume(self) -> State:
        writer = await self._awriter()
        return await self._finish(self._native.resume(writer))

    def cancel(self) -> State:
        """Ends the turn, and those of its sub-agents. An effect in doubt is still settled."""
        return self._block(self._native.cancel(self._writer()))

    async def acancel(self) -> State:
        writer = await self._awriter()
        return await self._finish(self._native.cancel(writer))

    def report_done(self, effect: EffectRecord | str, data: Any = None) -> State:
        """Records the service's word, from a webhook say, that an effect is done."""
        return self._block(self._native.report_done(self._writer(), _id(effect), data))

    async def areport_done(self, effect: EffectRecord | str, data: Any = None) -> State:
        writer = await self._awriter()
        return await self._finish(self._native.report_done(writer, _id(effect), data))

    def report_failed(self, effect: EffectRecord | str, reason: str) -> State:
        """Records the service's word that an effect failed. If it was done, that is an alarm.

        It is refused while an attempt is under way. A webhook calls `Catalog.hear_failed`.
        """
        return self._block(self._native.report_failed(self._writer(), _id(effect), reason))

    async def areport_failed(self, effect: EffectRecord | str, reason: str) -> State:
        writer = await self._awriter()
        return await self._finish(self._native.report_failed(writer, _id(effect), reason))

    def release(self, effect: EffectRecord | str, reason: str) -> State:
        """Frees the key of a done effect, such as a refund that bounced, to be done anew."""
        return self._block(self._native.release(self._writer(), _id(effect), reason))

    async def arelease(self, effect: EffectRecord | str, reason: str) -> State:
        writer = await self._awriter()
        return await self._finish(self._native.release(writer, _id(effect), reason))

    def undo(self, effect: EffectRecord | str, reason: str) -> State:
        """Runs the undo of a done effect. Once that is done, the effect is `released`."""
        return self._block(self._native.undo(self._writer(), _id(effect), reason))

    async def aundo(self, effect: EffectRecord | str, reason: str) -> State:
        writer = await self._awriter()
        return await self._finish(self._native.undo(writer, _id(effect), reason))

    def acknowledge(self, effect: EffectRecord | str, reason: str) -> State:
        """Records that an effect's alarms have been dealt with."""
        return self._block(self._native.acknowledge(self._writer(), _id(effect), reason))

    async def aacknowledge(self, effect: EffectRecord | str, reason: str) -> State:
        writer = await self._awriter()
        return await self._finish(self._native.acknowledge(writer, _id(effect), reason))

    def refresh(self) -> State:
        """Reads what has been recorded since."""
        return self._block(self._native.refresh())

    async def arefresh(self) -> State:
        return await self._finish(self._native.refresh())

    def stream(self, input: Any, **options: Unpack[TurnOptions]) -> Updates:
        """Opens a new turn when it is iterated, and gives its updates until the thread stops."""
        return Updates(self, None, (input, options))

    def updates(self, since: int = 0) -> Updates:
        """Follows the thread, wherever it runs, from the event at `since` until it stops."""
        if since < 0:
            raise UsageError(f"`since` is an event's `seq`, from 0, not {since}")
        return Updates(self, since, None)

    def _writer(self, user: User | None = None, wait: bool = True) -> _native.Catalog:
        return _for_user(self._catalog._open(), user, wait)

    async def _awriter(self, user: User | None = None, wait: bool = True) -> _native.Catalog:
        return _for_user(await self._catalog._aopen(), user, wait)

    def _block(self, operation: _native.Operation[_native.Thread]) -> State:
        self._native = block(operation)
        return self.state

    async def _finish(self, operation: _native.Operation[_native.Thread]) -> State:
        self._native = await finish(operation)
        return self.state


class Threads(ABC):
    """The part of `Catalog` that starts and reads threads."""

    @abstractmethod
    def _open(self) -> _native.Catalog: ...

    @abstractmethod
    async def _aopen(self) -> _native.Catalog: ...

    def start(
        self,
        agent: str,
        input: Any,
        *,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        wait: bool = True,
        **options: Unpack[TurnOptions],
    ) -> Thread:
        """Opens a thread, and runs its first turn until that ends or has to wait.

        A `name` is unique for the owner. `metadata` is JSON that tools and prompts read, and no
        model can change. With `wait=False` it returns once the input is durable.
        """
        catalog = self._open()
        writer = _for_turn(catalog, wait, options)
        started = _native.start_thread(writer, agent, input, _choices(options, name, metadata))
        return Thread(block(started), self)

    async def astart(
        self,
        agent: str,
        input: Any,
        *,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        wait: bool = True,
        **options: Unpack[TurnOptions],
    ) -> Thread:
        catalog = await self._aopen()
        writer = _for_turn(catalog, wait, options)
        started = _native.start_thread(writer, agent, input, _choices(options, name, metadata))
        return Thread(await finish(started), self)

    def open_thread(self, agent: str) -> Thread:
        """Opens a thread with no turn. `send` or `stream` gives it its first."""
        catalog = self._open()
        return Thread(block(_native.open_thread(catalog, agent)), self)

    async def aopen_thread(self, agent: str) -> Thread:
        catalog = await self._aopen()
        return Thread(await finish(_native.open_thread(catalog, agent)), self)

    def thread(self, id: str) -> Thread:
        """Reads a thread."""
        catalog = self._open()
        return Thread(block(_native.read_thread(catalog, id)), self)

    async def athread(self, id: str) -> Thread:
        catalog = await self._aopen()
        return Thread(await finish(_native.read_thread(catalog, id)), self)

    def threads(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        state: State | None = None,
        top_level: bool | None = None,
        limit: int = 50,
    ) -> list[Thread]:
        """Reads the newest threads that match: `limit` of them, and at most 500.

        `top_level=True` leaves out child threads, and `False` all others.
        """
        catalog = self._open()
        most = positive(limit, "limit")
        found = block(_native.list_threads(catalog, agent, owner, state, top_level, most))
        return [Thread(native, self) for native in found]

    async def athreads(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        state: State | None = None,
        top_level: bool | None = None,
        limit: int = 50,
    ) -> list[Thread]:
        catalog = await self._aopen()
        most = positive(limit, "limit")
        listing = _native.list_threads(catalog, agent, owner, state, top_level, most)
        return [Thread(native, self) for native in await finish(listing)]
