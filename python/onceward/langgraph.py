"""Onceward's tools in LangGraph and LangChain's `create_agent`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn

from pydantic import PrivateAttr

from ._actions import Action, ActionSource, Duration
from ._adapter import (
    MARK,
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
    read_summaries,
    withdraw_action,
)
from ._errors import UsageError

with needs("langgraph", "langchain", "langchain_core", "langgraph"):
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, ToolCall, ToolMessage
    from langchain_core.runnables import RunnableConfig, ensure_config
    from langchain_core.tools import BaseTool
    from langgraph.graph.message import REMOVE_ALL_MESSAGES
    from langgraph.types import interrupt

__all__ = ["WithdrawOnNewMessage", "apaused", "atools", "paused", "tools"]

_INTERRUPTED = "This call was interrupted by the user's next message. Its result is not known."
_ABANDONED = {"onceward_abandoned": True}


def tools(
    source: ActionSource,
    *,
    only: Iterable[str] | None = None,
    scope: Scope[RunnableConfig] = None,
    metadata: Metadata[RunnableConfig] = None,
    pause: bool = True,
    wait: Duration = 30,
    on_open: Callable[[Action], object] | None = None,
) -> list[BaseTool]:
    """The tools of a `Catalog` or a `Client`, for `create_agent` or a `ToolNode`.

    While an action is not over, its call interrupts the graph. Resume with `invoke(None, config)`.
    A run with no `thread_id` cannot be resumed, so there the model is told that the action waits.

    Args:
        source: Where the actions run.
        only: The names of the tools to give. The default is all of them.
        scope: Text, or a function of the run's config. The default is the `thread_id`.
        metadata: JSON for keys and gates, or a function of the run's config.
        pause: With False, the model is told that an action waits, and the run goes on.
        wait: How long a call is held while its action is running.
        on_open: Called with the action, each time a call finds that it is not over.
    """
    options = Options(source, _thread_id if scope is None else scope, metadata, wait, on_open)
    return [_ActionTool.of(relay, pause=pause) for relay in options.relays(only)]


def paused(source: ActionSource, result: Any) -> list[Action]:
    """The actions that a run is paused for, read anew.

    `result` is what `invoke` or `get_state` returned, or a streamed update.
    """
    interrupts = getattr(result, "interrupts", None)
    if interrupts is None:
        interrupts = result.get("__interrupt__", ())
    return read_summaries(source, [pause.value for pause in interrupts])


atools = in_thread(tools)
apaused = in_thread(paused)


class WithdrawOnNewMessage(AgentMiddleware[Any, Any, Any]):
    """Cancels what waits for approval when the user writes to a paused agent.

    LangGraph abandons the paused calls then, and tells no tool. With this middleware their requests
    close, and the model reads how each call ended. If it makes a withdrawn call again, a person is
    asked again. Give it the list that `tools` returned.
    """

    def __init__(self, tools: Iterable[object]) -> None:
        super().__init__()
        self._relays = {tool.name: tool._relay for tool in tools if isinstance(tool, _ActionTool)}
        if not self._relays:
            raise UsageError("give WithdrawOnNewMessage the list that `tools(…)` returned")

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        history: list[AnyMessage] = state["messages"]
        mended: list[AnyMessage] = []
        for place, message in enumerate(history):
            mended.append(message)
            if isinstance(message, AIMessage):
                mended.extend(self._close_calls(message, history[place + 1 :]))
        if len(mended) == len(history):
            return None
        # Providers want a call's result right after it, and an update can only append.
        return {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), *mended]}

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.before_agent, state, runtime)

    def after_model(self, state: Any, runtime: Any) -> None:
        # The tool cannot do this, since it cannot tell a new call from a resumed one.
        history: list[AnyMessage] = state["messages"]
        reply = history[-1]
        if not isinstance(reply, AIMessage):
            return
        withdrawals = [message for message in history if _closed_by_middleware(message)]
        for call in reply.tool_calls:
            results = [message.content for message in withdrawals if message.name == call["name"]]
            if not results or call["name"] not in self._relays:
                continue
            action = self._relays[call["name"]].find(call["args"], ensure_config())
            if action is not None and is_withdrawn(action, results):
                ask_again(action)

    async def aafter_model(self, state: Any, runtime: Any) -> None:
        await asyncio.to_thread(self.after_model, state, runtime)

    def _close_calls(self, reply: AIMessage, later: Sequence[AnyMessage]) -> list[ToolMessage]:
        answered = set()
        for message in later:
            # Some providers use the same ids in each reply.
            if isinstance(message, AIMessage):
                break
            if isinstance(message, ToolMessage):
                answered.add(message.tool_call_id)
        abandoned = [call for call in reply.tool_calls if call["id"] not in answered]
        if not any(call["name"] in self._relays for call in abandoned):
            return []
        return [self._close_call(call) for call in abandoned]

    def _close_call(self, call: ToolCall) -> ToolMessage:
        relay = self._relays.get(call["name"])
        if relay is None:
            text = _INTERRUPTED
        else:
            action = relay.find(call["args"], ensure_config())
            text = NOT_STARTED if action is None else withdraw_action(action)
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"], artifact=_ABANDONED)


def _closed_by_middleware(message: AnyMessage) -> bool:
    return isinstance(message, ToolMessage) and message.artifact == _ABANDONED


class _ActionTool(BaseTool):
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    _relay: Relay[RunnableConfig] = PrivateAttr()
    _pauses: bool = PrivateAttr()

    @classmethod
    def of(cls, relay: Relay[RunnableConfig], *, pause: bool) -> _ActionTool:
        spec = relay.spec
        # Given a plain schema, LangChain passes the arguments on unchanged, for Onceward to check.
        tool = cls(name=spec.name, description=spec.description, args_schema=spec.parameters)
        tool._relay = relay
        tool._pauses = pause
        return tool

    def _run(self, /, **args: Any) -> tuple[str, dict[str, Any]]:
        config = ensure_config()
        return self._reply(self._relay.submit(args, config), config)

    async def _arun(self, /, **args: Any) -> tuple[str, dict[str, Any]]:
        config = ensure_config()
        return self._reply(await self._relay.asubmit(args, config), config)

    def _reply(self, outcome: Outcome, config: RunnableConfig) -> tuple[str, dict[str, Any]]:
        self._relay.announce(outcome)
        marked = {MARK: outcome.summary()}
        if outcome.is_open and self._pauses and _can_resume(config):
            _pause(marked)
        return outcome.text, marked


def _pause(value: Mapping[str, Any]) -> NoReturn:
    # `interrupt` returns once for each `Command(resume=…)` so far. None of those is an approval.
    while True:
        interrupt(value)


def _thread_id(config: RunnableConfig) -> str | None:
    thread_id = config.get("configurable", {}).get("thread_id")
    return None if thread_id is None else str(thread_id)


def _can_resume(config: RunnableConfig) -> bool:
    is_in_graph = "langgraph_node" in config.get("metadata", {})
    return is_in_graph and _thread_id(config) is not None
