"""Onceward's tools in the OpenAI Agents SDK."""

from __future__ import annotations

import asyncio
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

from ._actions import Action, ActionSource, Duration
from ._adapter import (
    NOT_STARTED,
    Metadata,
    Options,
    Outcome,
    Relay,
    Scope,
    ask_again,
    in_thread,
    is_withdrawn,
    needs,
    withdraw_action,
    withdrawal,
)
from ._errors import InvalidInput, Unavailable, UsageError

with needs("openai-agents", "agents"):
    from agents import FunctionTool, RunContextWrapper, RunState, Tool, ToolApprovalItem
    from agents.tool_context import ToolContext

__all__ = ["apaused", "atools", "awake", "awithdraw", "paused", "tools", "wake", "withdraw"]


def tools(
    source: ActionSource,
    *,
    only: Iterable[str] | None = None,
    scope: Scope[Any] = None,
    metadata: Metadata[Any] = None,
    pause: bool = True,
    wait: Duration = 30,
    on_open: Callable[[Action], object] | None = None,
) -> list[Tool]:
    """The tools of a `Catalog` or a `Client`, for `Agent(tools=…)`.

    A call that waits for a person interrupts the run. To resume, pass its state to `wake` and then
    to the `Runner`.

    Args:
        source: Where the actions run.
        only: The names of the tools to give. The default is all of them.
        scope: Text, or a function of the `context` that you give the `Runner`. The SDK has no id
            for a conversation, so without this all conversations share their equal calls.
        metadata: JSON for keys and gates, or a function of that `context`.
        pause: With False, the model is told that an action waits, and the run goes on.
        wait: How long a call is held while its action is running.
        on_open: Called with the action, each time a call finds that it is not over.
    """
    options = Options(source, scope, metadata, wait, on_open)
    return [_tool(relay, pause=pause) for relay in options.relays(only)]


def paused(state: RunState[Any], *, context: Any = None) -> list[Action]:
    """The actions that a run is paused for, read anew. `state` is `result.to_state()`.

    Pass the run's `context` if `scope` or `metadata` is a function.
    """
    actions = [body.find(item, context) for item, body in _own_calls(state)]
    by_id = {action.id: action for action in actions if action is not None}
    return list(by_id.values())


def wake(state: RunState[Any], *, context: Any = None) -> None:
    """Lets each paused call go on if its action is over. The others pause the run again.

    It approves no action, and leaves the interruptions of your other tools alone. Pass the run's
    `context` if `scope` or `metadata` is a function.
    """
    for item, body in _own_calls(state):
        action = body.find(item, context)
        if action is None or action.over:
            state.approve(item)


def withdraw(state: RunState[Any], *, context: Any = None) -> None:
    """Cancels what waits for approval, so that the run can go on with `state.add_input(…)`.

    The model reads how each call ended. If it makes a withdrawn call again, a person is asked
    again. Pass the run's `context` if `scope` or `metadata` is a function.
    """
    for item, body in _own_calls(state):
        action = body.find(item, context)
        text = NOT_STARTED if action is None else body.withdraw(action)
        # To the SDK, a rejection is only a result that the tool does not have to run for.
        state.reject(item, rejection_message=text)


atools = in_thread(tools)
apaused = in_thread(paused)
awake = in_thread(wake)
awithdraw = in_thread(withdraw)


def _tool(relay: Relay[Any], *, pause: bool) -> FunctionTool:
    body = _Body(relay)
    # `@function_tool` would skip `needs_approval` whenever its validation changes an argument.
    return FunctionTool(
        name=relay.spec.name,
        description=relay.spec.description,
        params_json_schema=deepcopy(relay.spec.parameters),
        on_invoke_tool=body,
        needs_approval=body.must_pause if pause else False,
        # Strict mode would make optional arguments required, and refuses some schemas.
        strict_json_schema=False,
    )


class _Body:
    """Runs a tool's calls. The SDK can pause only before it, so `must_pause` looks ahead."""

    def __init__(self, relay: Relay[Any]) -> None:
        self._relay = relay
        # A tool sees its run's input, but not the results that the run has added to it since.
        self._recent_withdrawals: deque[str] = deque(maxlen=1000)

    async def __call__(self, run: ToolContext[Any], arguments: str) -> str:
        try:
            args = _parse(arguments)
        except InvalidInput as error:
            return Outcome.of_error(self._relay.spec.name, error).text
        outcome = await self._relay.asubmit(args, run.context)
        self._relay.announce(outcome)
        return outcome.text

    async def must_pause(self, run: RunContextWrapper[Any], args: dict[str, Any], _: str) -> bool:
        # This runs before the tool's input guardrails, so it must start nothing by itself.
        try:
            action = await self._relay.afind(args, run.context)
            if action is not None and is_withdrawn(action, self._tool_results(run)):
                await asyncio.to_thread(ask_again, action)
                action = await self._relay.afind(args, run.context)
        except Unavailable as error:
            return Outcome.of_error(self._relay.spec.name, error).is_open
        if action is None or action.over:
            return False
        self._relay.announce(Outcome.of(action))
        return True

    def find(self, item: ToolApprovalItem, context: Any) -> Action | None:
        options = self._relay.options
        if context is None and (callable(options.scope) or callable(options.metadata)):
            raise UsageError("`scope` or `metadata` is a function of the context: pass `context=`")
        try:
            args = _parse(item.arguments or "")
        except InvalidInput:
            # The SDK pauses on arguments that it cannot read, without asking `must_pause`.
            return None
        return self._relay.find(args, context)

    def withdraw(self, action: Action) -> str:
        text = withdraw_action(action)
        if text == withdrawal(action):
            self._recent_withdrawals.append(text)
        return text

    def _tool_results(self, run: RunContextWrapper[Any]) -> Iterator[object]:
        yield from list(self._recent_withdrawals)
        for item in run.turn_input:
            if item.get("type") == "function_call_output":
                yield item.get("output")


def _parse(arguments: str) -> dict[str, Any]:
    try:
        args = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the arguments are not JSON: {error}") from None
    if not isinstance(args, dict):
        raise InvalidInput("the arguments must be a JSON object")
    return args


def _own_calls(state: RunState[Any]) -> Iterator[tuple[ToolApprovalItem, _Body]]:
    for item in state.get_interruptions():
        for tool in item.agent.tools:
            if not isinstance(tool, FunctionTool) or tool.qualified_name != item.qualified_name:
                continue
            if isinstance(tool.on_invoke_tool, _Body):
                yield item, tool.on_invoke_tool
