"""Onceward's tools in CrewAI."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from pydantic import BaseModel, ConfigDict, PrivateAttr

from ._actions import Action, ActionSource, Duration, ToolSpec
from ._adapter import Options, Outcome, Relay, in_thread, needs
from ._bridge import seconds
from ._errors import Unavailable

with needs("crewai", "crewai"):
    from crewai.tools import BaseTool

__all__ = ["atools", "tools"]


def tools(
    source: ActionSource,
    *,
    only: Iterable[str] | None = None,
    scope: str | Callable[[], str | None] | None = None,
    metadata: Mapping[str, Any] | Callable[[], Mapping[str, Any] | None] | None = None,
    hold: Duration = 0,
    wait: Duration = 30,
    on_open: Callable[[Action], object] | None = None,
) -> list[BaseTool]:
    """The tools of a `Catalog` or a `Client`, for `Agent(tools=…)` or `Task(tools=…)`.

    A tool cannot pause a crew. If an action is not over after `hold`, the model is told that it
    waits. Kick off again once it is over: the same call then reads the outcome.

    Args:
        source: Where the actions run.
        only: The names of the tools to give. The default is all of them.
        scope: Text, or a function that gives it. A task's id would not do, since it is new in each
            process. So without this, all crews share their equal calls.
        metadata: JSON for keys and gates, or a function that gives it.
        hold: How long a call is held for a person's decision, or for a recovery.
        wait: How long a call is held while its action is running.
        on_open: Called with the action, each time a call finds that it is not over.
    """
    options: Options[None] = Options(source, _given(scope), _given(metadata), wait, on_open)
    return [_ActionTool.of(relay, seconds(hold, "hold")) for relay in options.relays(only)]


atools = in_thread(tools)


def _given(value: Any) -> Any:
    """CrewAI gives a tool no context, so the host's functions take none."""
    if callable(value):
        return lambda _: value()
    return value


class _ActionTool(BaseTool):
    _relay: Relay[None] = PrivateAttr()
    _hold: float = PrivateAttr()

    @classmethod
    def of(cls, relay: Relay[None], hold: float) -> _ActionTool:
        tool = cls(
            name=relay.spec.name,
            description=relay.spec.description,
            args_schema=_arguments_model(relay.spec),
            cache_function=_never_cache,
        )
        tool._relay = relay
        tool._hold = hold
        return tool

    def _run(self, /, **args: Any) -> str:
        outcome = self._relay.submit(args, None)
        self._relay.announce(outcome)
        if outcome.action is not None and outcome.is_open and self._hold > 0:
            with suppress(Unavailable):
                outcome = Outcome.of(outcome.action.wait(self._hold))
        return outcome.text

    async def _arun(self, /, **args: Any) -> str:
        outcome = await self._relay.asubmit(args, None)
        self._relay.announce(outcome)
        if outcome.action is not None and outcome.is_open and self._hold > 0:
            with suppress(Unavailable):
                outcome = Outcome.of(await outcome.action.wait_async(self._hold))
        return outcome.text


def _never_cache(_arguments: Any = None, _result: Any = None) -> bool:
    # A cached result would go on saying that the action waits.
    return False


def _arguments_model(spec: ToolSpec) -> type[BaseModel]:
    """A model that shows the tool's schema, and passes arguments on for Onceward to check."""

    class Arguments(BaseModel):
        model_config = ConfigDict(extra="allow")

        @classmethod
        def model_json_schema(cls, *_args: Any, **_options: Any) -> dict[str, Any]:
            return {"properties": {}, **deepcopy(spec.parameters)}

    return Arguments
