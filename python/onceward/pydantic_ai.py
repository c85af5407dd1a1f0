"""Onceward's tools in Pydantic AI."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from ._actions import Action, ActionSource, Duration
from ._adapter import (
    MARK,
    Metadata,
    Options,
    Relay,
    Scope,
    action_id,
    ask_again,
    in_thread,
    is_marked,
    is_withdrawn,
    needs,
    read_summaries,
    withdraw_action,
)

with needs("pydantic-ai", "pydantic_ai"):
    from pydantic_ai import (
        ApprovalRequired,
        DeferredToolRequests,
        DeferredToolResults,
        RunContext,
        Tool,
        ToolReturn,
        ToolReturnPart,
    )

__all__ = ["apaused", "atools", "awithdraw", "paused", "tools", "wake", "withdraw"]


def tools(
    source: ActionSource,
    *,
    only: Iterable[str] | None = None,
    scope: Scope[RunContext[Any]] = None,
    metadata: Metadata[RunContext[Any]] = None,
    pause: bool = True,
    wait: Duration = 30,
    on_open: Callable[[Action], object] | None = None,
) -> list[Tool[Any]]:
    """The tools of a `Catalog` or a `Client`, for `Agent(tools=…)`.

    While an action is not over, its call ends the run with `DeferredToolRequests`, which must be
    among the agent's output types. Resume with `deferred_tool_results=wake(result.output)`.

    Args:
        source: Where the actions run.
        only: The names of the tools to give. The default is all of them.
        scope: Text, or a function of the `RunContext`. The default is the `conversation_id`.
        metadata: JSON for keys and gates, or a function of the `RunContext`.
        pause: With False, the model is told that an action waits, and the run goes on.
        wait: How long a call is held while its action is running.
        on_open: Called with the action, each time a call finds that it is not over.
    """
    options = Options(source, _conversation if scope is None else scope, metadata, wait, on_open)
    return [_tool(relay, pause=pause) for relay in options.relays(only)]


def paused(source: ActionSource, output: object) -> list[Action]:
    """The actions that a run is paused for, read anew. `output` is the run's `result.output`."""
    if not isinstance(output, DeferredToolRequests):
        return []
    return read_summaries(source, output.metadata.values())


def wake(requests: DeferredToolRequests) -> DeferredToolResults:
    """Results that make each paused call ask Onceward again. They approve no action.

    Requests of your other tools are left for you to add.
    """
    return DeferredToolResults(approvals=dict.fromkeys(_own_calls(requests), True))


def withdraw(source: ActionSource, requests: DeferredToolRequests) -> DeferredToolResults:
    """Cancels what waits for approval, and gives results to pass with the user's new prompt.

    The model reads how each call ended. If it makes a withdrawn call again, a person is asked
    again.
    """
    results = DeferredToolResults()
    for call_id in _own_calls(requests):
        marked = requests.metadata[call_id]
        id = action_id(marked)
        if id is None:
            results.calls[call_id] = marked[MARK]["text"]
        else:
            results.calls[call_id] = withdraw_action(source.action(id))
    return results


atools = in_thread(tools)
apaused = in_thread(paused)
awithdraw = in_thread(withdraw)


def _tool(relay: Relay[RunContext[Any]], *, pause: bool) -> Tool[Any]:
    async def call(context: RunContext[Any], /, **args: Any) -> ToolReturn[str]:
        outcome = await relay.asubmit(args, context)
        action = outcome.action
        is_new_call = not context.tool_call_approved
        if action is not None and is_new_call and is_withdrawn(action, _tool_results(context)):
            await asyncio.to_thread(ask_again, action)
            outcome = await relay.asubmit(args, context)

        relay.announce(outcome)
        marked = {MARK: outcome.summary()}
        if outcome.is_open and pause:
            raise ApprovalRequired(metadata=marked)
        return ToolReturn(outcome.text, metadata=marked)

    spec = relay.spec
    schema = deepcopy(spec.parameters)
    tool: Tool[Any] = Tool.from_schema(call, spec.name, spec.description, schema, takes_ctx=True)
    # By default any JSON would pass, and a list would end the run with a `TypeError`.
    tool.function_schema.validator = SchemaValidator(core_schema.dict_schema())
    return tool


def _conversation(context: RunContext[Any]) -> str | None:
    # The run's id would not do: each resume has a new one.
    return context.conversation_id


def _own_calls(requests: DeferredToolRequests) -> list[str]:
    call_ids = [call.tool_call_id for call in requests.approvals]
    return [call_id for call_id in call_ids if is_marked(requests.metadata.get(call_id))]


def _tool_results(context: RunContext[Any]) -> Iterator[object]:
    for message in context.messages:
        for part in message.parts:
            if isinstance(part, ToolReturnPart):
                yield part.content
