"""A catalog's life: declared, open, closed. The catalog and its views by user share one."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Protocol

from . import _bridge, _native
from ._actions import Duration
from ._bridge import Host, Waits, block, finish, optional_span
from ._context import Turn
from ._errors import UsageError
from ._tools import Tool
from ._types import limit


class Servable(Protocol):
    """An agent, as a catalog sees it."""

    def _add_to(self, native: _native.Catalog, name: str, host: Host) -> _native.Catalog: ...


_open_engines: set[Engine] = set()


class Engine:
    def __init__(
        self,
        url: str,
        *,
        tools: Iterable[Tool[..., Any]],
        agents: Mapping[str, Servable],
        resources: Callable[[Turn], Any] | None,
        lease: Duration | None,
        repeat_window: Duration | None,
        retries: int | None,
        model_calls: int | None,
        version: str | None,
        prices: Mapping[str, Mapping[str, float]],
        redis: str | None,
        worker: bool,
    ) -> None:
        self.url = _checked_url(url)
        self.host = Host()
        self.tools = checked_tools(tools)
        self.agents = _checked_agents(agents)
        self._repeat_window = optional_span(repeat_window, "repeat_window")
        self._runs_worker = worker
        self._settings: dict[str, Any] = {
            "lease": _checked_lease(lease),
            "retries": retries,
            "model_calls": limit(model_calls, "model_calls"),
            "version": version,
            "prices": {model: _checked_prices(model, each) for model, each in prices.items()},
            "redis": redis,
            "resources": None,
        }
        if resources:
            self.host.has_coroutines |= _bridge.is_async(resources)
            self._settings["resources"] = self.host.callback(
                lambda turn: resources(Turn(turn)), name="`resources`"
            )
        self._lock = threading.Lock()
        self._is_closed = False
        self.native: _native.Catalog | None = None
        self.waits = Waits()
        # So that a mistake shows at import, and not at the first call.
        self._add_tools(_native.Catalog.scratch())

    def _add_tools(self, native: _native.Catalog) -> _native.Catalog:
        if not self.tools:
            return native
        built = [tool._build(self.host) for tool in self.tools]
        follow_ups = follow_ups_of(self.tools, self.host)
        return _native.with_actions(native, built, follow_ups, self._repeat_window)

    def for_trial(self) -> _native.Catalog:
        """The tools and agents on an empty store, with no worker and no Redis."""
        return self._fill(_native.Catalog.scratch(), redis=None)

    def _fill(self, native: _native.Catalog, **changes: Any) -> _native.Catalog:
        native = self._add_tools(native.configured({**self._settings, **changes}))
        for name, agent in self.agents.items():
            native = agent._add_to(native, name, self.host)
        return native

    def adopt(self, native: _native.Catalog) -> _native.Catalog:
        """Fills the `onceward` command's catalog. The command runs the worker, and drains."""
        self.native = self._fill(native)
        return self.native

    def is_unused(self) -> bool:
        return self.native is None and not self._is_closed

    def allow_reopening(self) -> None:
        self._is_closed = False

    def open(self) -> _native.Catalog:
        if self.native is not None:
            return self.native
        _native.refuse_fork()
        with self._lock:
            if self._is_closed:
                raise UsageError("the catalog is closed: make this call inside its `with` block")
            if self.native is None:
                _bridge.start()
                native = self._fill(block(_native.Catalog.open(self.url)))
                native.check_agents()
                if self._runs_worker:
                    native.start_worker()
                _open_engines.add(self)
                self.waits = Waits()
                self.native = native
            return self.native

    async def aopen(self) -> _native.Catalog:
        return self.native or await asyncio.to_thread(self.open)

    def close(self) -> None:
        if self.native is not None:
            self.host.refuse_blocking()
            block(self.native.shutdown())
        self._forget()

    async def aclose(self) -> None:
        if self.native is not None:
            await finish(self.native.shutdown())
        self._forget()

    def _forget(self) -> None:
        self._is_closed = True
        self.native = None
        self.host.loop = None
        self.waits.close()
        _open_engines.discard(self)


@atexit.register
def _drain() -> None:
    """Attempts in flight end and are recorded before Python stops its threads."""
    for engine in list(_open_engines):
        engine.close()
        _bridge.flush_logs()


if hasattr(os, "register_at_fork"):
    # They are the parent's to drain.
    os.register_at_fork(after_in_child=_open_engines.clear)


def _checked_lease(lease: Duration | None) -> timedelta | None:
    time = optional_span(lease, "lease")
    if time is not None and not timedelta(milliseconds=100) <= time <= timedelta(days=1):
        raise UsageError(f'`lease` is from "100ms" to "24h", and not {lease!r}')
    return time


def _checked_prices(model: str, prices: Mapping[str, float]) -> list[float]:
    names = ["input", "output", "cached", "cache_write"]
    is_whole = isinstance(prices, Mapping) and {"input", "output"} <= set(prices) <= set(names)
    if not is_whole or not all(isinstance(p, int | float) and p >= 0 for p in prices.values()):
        raise UsageError(f'write the prices of `{model}` as {{"input": 2.5, "output": 10}}')
    return [prices.get(name, prices["input"]) for name in names]


def _checked_url(url: str) -> str:
    schemes = ("sqlite://", "postgres://", "postgresql://", "memory:")
    if not (isinstance(url, str) and url.startswith(schemes)):
        raise UsageError(
            'a store is "sqlite://FILE", "postgres://USER@HOST/DATABASE" or "memory:". '
            "For a server's URL, use onceward.Client"
        )
    path = url.removeprefix("sqlite://")
    if path in (url, "", ":memory:"):
        return url
    # The store opens later, and a change of directory must not lead to an empty one.
    return f"sqlite://{os.path.abspath(path)}"


def checked_tools(tools: Iterable[Tool[..., Any]]) -> list[Tool[..., Any]]:
    if not isinstance(tools, Iterable):
        raise UsageError("`tools` is a list: write tools=[…]")
    tools = list(tools)
    for tool in tools:
        if not isinstance(tool, Tool):
            raise UsageError(
                f"{getattr(tool, '__name__', tool)!r} is no tool. Decorate it with "
                "@onceward.repeatable if it is safe to run again, or else with @onceward.effect"
            )
    return tools


def follow_ups_of(tools: list[Tool[..., Any]], host: Host) -> list[_native.FollowUp]:
    # Two tools may lead to one chain of follow-ups.
    follow_ups: list[_native.FollowUp] = []
    for tool in tools:
        known = {after for after, _, _ in follow_ups}
        follow_ups += [each for each in tool._follow_ups(host) if each[0] not in known]
    return follow_ups


def _checked_agents(agents: Mapping[str, Servable]) -> dict[str, Servable]:
    if not isinstance(agents, Mapping):
        raise UsageError('`agents` maps names to agents: write agents={"billing": agent}')
    for name, agent in agents.items():
        if not hasattr(agent, "_add_to"):
            raise UsageError(
                f"the agent `{name}` is not Onceward's. For another framework's agent, give it "
                "this catalog's tools, as with onceward.langgraph.tools(catalog)"
            )
    return dict(agents)
