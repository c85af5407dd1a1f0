"""The catalog: a store, tools and agents, and this process's share of the work."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from . import _native
from ._actions import (
    Action,
    ActionSource,
    Duration,
    Request,
    ToolSpec,
    User,
    advising_on,
    checked_name,
    id_of,
)
from ._bridge import LONGEST, Host, block, finish, span
from ._context import Turn
from ._counts import BudgetCount
from ._effects import Effect
from ._engine import Engine, Servable
from ._errors import UsageError
from ._threads import Threads
from ._tools import Tool
from ._values import without_secrets

_NO_WAIT = timedelta(0)
_WHILE_RUNNING = timedelta(seconds=30)


class Catalog(ActionSource, Threads):
    """Runs tools and agents in this process, on a store that other processes can share.

    It opens at its first use, or with `with` or `async with`, and then runs a worker. Closing it,
    or the program's exit, waits for attempts in flight.

    Args:
        url: "sqlite://FILE", "postgres://…", or "memory:" for tests.
        tools: What can be submitted as an action.
        agents: Agents, by name.
        resources: Makes `turn.resources` from each turn, as a rule from its owner and tenant.
        lease: How long a thread stays with a process that has gone silent: 10 seconds.
        repeat_window: How long an equal call with no scope is the same action: 24 hours.
        retries: How often a failed `intend` or step is tried again, with backoff: 8.
        model_calls: The most that this process has under way, where no caller waits: 1,024.
        version: This deploy's version, recorded in each thread that it opens.
        prices: By the vendor's name for a model, the prices of a million tokens: "input", "output",
            and optionally "cached" and "cache_write".
        redis: A Redis URL, to share streamed tokens with other processes.
        worker: Whether to take up work that is due: recovery, and what others approved.
    """

    def __init__(
        self,
        url: str = "sqlite://onceward.db",
        *,
        tools: Iterable[Tool[..., Any]] = (),
        agents: Mapping[str, Servable] | None = None,
        resources: Callable[[Turn], Any] | None = None,
        lease: Duration | None = None,
        repeat_window: Duration | None = None,
        retries: int | None = None,
        model_calls: int | None = None,
        version: str | None = None,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        redis: str | None = None,
        worker: bool = True,
    ) -> None:
        self._user: User | None = None
        self._engine = Engine(
            url,
            tools=tools,
            agents=agents or {},
            resources=resources,
            lease=lease,
            repeat_window=repeat_window,
            retries=retries,
            model_calls=model_calls,
            version=version,
            prices=prices or {},
            redis=redis,
            worker=worker,
        )

    def __repr__(self) -> str:
        # The URL may hold a password.
        tools = [tool.name for tool in self._engine.tools]
        return f"<onceward.Catalog tools={tools} agents={list(self._engine.agents)}>"

    def __enter__(self) -> Catalog:
        self._engine.allow_reopening()
        self._engine.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Catalog:
        self._engine.allow_reopening()
        self._host.loop = asyncio.get_running_loop()
        await self._engine.aopen()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Takes no more work, and waits for attempts in flight. Other work is left in the store."""
        self._engine.close()

    async def aclose(self) -> None:
        """As `close`."""
        await self._engine.aclose()

    def by(self, user: User) -> Catalog:
        """This catalog, acting as a user: they own what it starts, and give its answers.

        It sees their tenant only. What else they may read or cancel is for your program to decide.
        """
        if not isinstance(user, User):
            raise UsageError('a user is onceward.User("finance-1", roles=["finance"])')
        view = copy.copy(self)
        view._user = user
        return view

    @property
    def _host(self) -> Host:
        return self._engine.host

    def _open(self) -> _native.Catalog:
        """The runtime's catalog, for a call that blocks."""
        self._host.refuse_blocking()
        native = self._engine.open()
        return native.by(self._user) if self._user else native

    async def _aopen(self) -> _native.Catalog:
        native = await self._engine.aopen()
        return native.by(self._user) if self._user else native

    def tools(self) -> list[ToolSpec]:
        return [_spec_of(tool) for tool in self._engine.tools]

    async def atools(self) -> list[ToolSpec]:
        return self.tools()

    def submit(
        self,
        tool: str | Tool[..., Any],
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        note: str | None = None,
        wait: Duration = 30,
    ) -> Action:
        call = _call(tool, args, scope, metadata, note)
        wire = block(_native.submit(self._open(), call, span(wait, "wait")))
        return Action._read(wire, self)

    async def asubmit(
        self,
        tool: str | Tool[..., Any],
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        note: str | None = None,
        wait: Duration = 30,
    ) -> Action:
        call = _call(tool, args, scope, metadata, note)
        wire = await finish(_native.submit(await self._aopen(), call, span(wait, "wait")))
        return Action._read(wire, self)

    def propose(
        self,
        tool: str | Tool[..., Any],
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        note: str | None = None,
        wait: Duration = 30,
    ) -> Action | None:
        call = _call(tool, args, scope, metadata, note)
        wire = block(_native.propose(self._open(), call, span(wait, "wait")))
        return Action._read(wire, self) if wire else None

    async def apropose(
        self,
        tool: str | Tool[..., Any],
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        note: str | None = None,
        wait: Duration = 30,
    ) -> Action | None:
        call = _call(tool, args, scope, metadata, note)
        wire = await finish(_native.propose(await self._aopen(), call, span(wait, "wait")))
        return Action._read(wire, self) if wire else None

    def action(self, id: Action | str) -> Action:
        wire = block(_native.action(self._open(), id_of(id, Action), _NO_WAIT))
        return Action._read(wire, self)

    async def aaction(self, id: Action | str) -> Action:
        wire = await finish(_native.action(await self._aopen(), id_of(id, Action), _NO_WAIT))
        return Action._read(wire, self)

    def wait(self, id: Action | str, timeout: Duration | None = None) -> Action:
        native, id = self._open(), id_of(id, Action)
        wire = self._engine.waits.block(_native.action(native, id, _limit(timeout)))
        if wire is None:
            wire = _over_at_close(block(_native.action(native, id, _NO_WAIT)))
        return Action._read(wire, self)

    async def wait_async(self, id: Action | str, timeout: Duration | None = None) -> Action:
        native, id = await self._aopen(), id_of(id, Action)
        wire = await self._engine.waits.finish(_native.action(native, id, _limit(timeout)))
        if wire is None:
            wire = _over_at_close(await finish(_native.action(native, id, _NO_WAIT)))
        return Action._read(wire, self)

    def cancel(self, id: Action | str) -> Action:
        wire = block(_native.cancel_action(self._open(), id_of(id, Action), _WHILE_RUNNING))
        return Action._read(wire, self)

    async def acancel(self, id: Action | str) -> Action:
        wire = await finish(
            _native.cancel_action(await self._aopen(), id_of(id, Action), _WHILE_RUNNING)
        )
        return Action._read(wire, self)

    def retry(self, id: Action | str) -> Action:
        wire = block(_native.retry_action(self._open(), id_of(id, Action), _WHILE_RUNNING))
        return Action._read(wire, self)

    async def aretry(self, id: Action | str) -> Action:
        wire = await finish(
            _native.retry_action(await self._aopen(), id_of(id, Action), _WHILE_RUNNING)
        )
        return Action._read(wire, self)

    def answer(self, request_id: Request | str, value: Any, *, user: User | None = None) -> None:
        catalog = self if user is None else self.by(user)
        with advising_on(value):
            block(catalog._open().answer(id_of(request_id, Request), value))

    async def aanswer(
        self, request_id: Request | str, value: Any, *, user: User | None = None
    ) -> None:
        catalog = self if user is None else self.by(user)
        native = await catalog._aopen()
        with advising_on(value):
            await finish(native.answer(id_of(request_id, Request), value))

    def requests(self, limit: int = 100) -> list[Request]:
        """The requests that wait for an answer."""
        return [Request._read(wire) for wire in block(self._open().open_requests(limit))]

    async def arequests(self, limit: int = 100) -> list[Request]:
        """As `requests`."""
        native = await self._aopen()
        return [Request._read(wire) for wire in await finish(native.open_requests(limit))]

    def budgets(
        self, name: str | None = None, *, per: str | int | None = None, limit: int = 100
    ) -> list[BudgetCount]:
        """The current counts of budgets, newest first. A count is there from its first charge."""
        counts = block(self._open().budgets(name, _text(per), limit))
        return [BudgetCount._read(count) for count in counts]

    async def abudgets(
        self, name: str | None = None, *, per: str | int | None = None, limit: int = 100
    ) -> list[BudgetCount]:
        """As `budgets`."""
        native = await self._aopen()
        counts = await finish(native.budgets(name, _text(per), limit))
        return [BudgetCount._read(count) for count in counts]

    def hear_done(self, idempotency_key: str, data: Any = None) -> None:
        """Records the service's word, as from its webhook, that it did the action with this key."""
        block(self._open().hear_done(idempotency_key, data))

    async def ahear_done(self, idempotency_key: str, data: Any = None) -> None:
        """As `hear_done`."""
        native = await self._aopen()
        await finish(native.hear_done(idempotency_key, data))

    def hear_failed(self, idempotency_key: str, reason: str) -> None:
        """Records the service's word that the action with this key did not happen."""
        block(self._open().hear_failed(idempotency_key, reason))

    async def ahear_failed(self, idempotency_key: str, reason: str) -> None:
        """As `hear_failed`."""
        native = await self._aopen()
        await finish(native.hear_failed(idempotency_key, reason))


def _spec_of(tool: Tool[..., Any]) -> ToolSpec:
    # Frameworks rewrite the schemas that they are given.
    parameters = copy.deepcopy(tool.parameters)
    if isinstance(tool, Effect):
        return ToolSpec(tool.name, tool.description, parameters, "effect")
    return ToolSpec(tool.name, tool.description, parameters, "repeatable")


def _over_at_close(wire: dict[str, Any]) -> dict[str, Any]:
    if not wire["over"]:
        raise UsageError(
            f"the catalog was closed during this wait, with the action still `{wire['state']}`: "
            "wait inside its `with` block"
        )
    return wire


def _text(value: str | int | None) -> str | None:
    return None if value is None else str(value)


def _limit(timeout: Duration | None) -> timedelta:
    return LONGEST if timeout is None else span(timeout, "timeout")


def _call(
    tool: str | Tool[..., Any],
    args: Mapping[str, Any] | None,
    scope: str | None,
    metadata: Mapping[str, Any] | None,
    note: str | None,
) -> dict[str, Any]:
    for name, text in (("scope", scope), ("note", note)):
        if not isinstance(text, str | None):
            raise UsageError(f"`{name}` is text: write {name}=str(…)")
    return {
        "tool": tool.name if isinstance(tool, Tool) else checked_name(tool),
        "args": _plain({} if args is None else without_secrets(args)),
        "scope": scope,
        "metadata": _plain(metadata),
        "note": note,
    }


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else value
