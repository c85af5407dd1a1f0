"""LangGraph, the open-source library, with durability="sync".

Variants: "async" and "sync" pick the Python API. "delta" is "sync" with the messages in
a DeltaChannel (beta), which stores each message once instead of the list at each step.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command, interrupt

from common import CLAIM, COMPLAINT, CONFIRMATION, Json, Peer, Rounds, new_id, text_200
from harness import main

Node = Callable[[Any, RunnableConfig], Json]


class DeltaState(TypedDict):
    messages: Annotated[list[AnyMessage], DeltaChannel(_messages_delta_reducer)]


def tool_call(content: str, name: str, args: Json) -> Json:
    return {"messages": [AIMessage(content, id=new_id(), tool_calls=[{"id": new_id(), "name": name, "args": args}])]}


def tool_result(state: Any, content: str) -> Json:
    return {"messages": [ToolMessage(content, id=new_id(), tool_call_id=state["messages"][-1].tool_calls[0]["id"])]}


class LangGraph(Peer):
    name = "langgraph"
    stores = ("sqlite", "postgres")
    variants = ("sync", "async", "delta")

    async def make_saver(self, stack: AsyncExitStack) -> Any:
        """Import only the saver in use, as an application would."""
        database, is_async = self.config.database, self.config.variant == "async"
        if self.config.store == "sqlite":
            from langgraph.checkpoint.sqlite import SqliteSaver
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            if is_async:
                return await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(database))
            return SqliteSaver(stack.enter_context(closing(sqlite3.connect(database, check_same_thread=False))))

        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg.rows import dict_row
        from psycopg_pool import AsyncConnectionPool, ConnectionPool

        connection = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        options: Json = {"max_size": 20, "open": False, "kwargs": connection}
        if is_async:
            return AsyncPostgresSaver(await stack.enter_async_context(AsyncConnectionPool(database, **options)))
        return PostgresSaver(stack.enter_context(ConnectionPool(database, **options)))

    def chain(self, nodes: dict[str, Node]) -> Any:
        """A graph that runs the nodes in order."""

        def inline(node: Node) -> Any:
            # Under ainvoke, a plain function would pay for a hop to a thread pool.
            async def run(state: Any, config: RunnableConfig) -> Json:
                return node(state, config)

            return run

        graph: Any = StateGraph(DeltaState if self.config.variant == "delta" else MessagesState)
        graph.add_sequence([(name, inline(f) if self.config.variant == "async" else f) for name, f in nodes.items()])
        return graph.add_edge(START, next(iter(nodes)))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # The payment has a node of its own after the interrupt, as the docs advise.
        nodes: dict[str, Node] = {
            "model": lambda state, config: tool_call("", "propose_refund", CLAIM),
            "propose": lambda state, config: tool_result(state, "The refund waits for approval."),
            "approve": lambda state, config: {"messages": [HumanMessage(str(interrupt(CLAIM)), id=new_id())]},
            "pay": lambda state, config: {
                "messages": [AIMessage(self.config.pay(config["configurable"]["thread_id"]), id=new_id())]
            },
            "confirm": lambda state, config: {"messages": [AIMessage(CONFIRMATION, id=new_id())]},
        }
        async with AsyncExitStack() as stack:
            self.saver = await self.make_saver(stack)
            if (setup := self.saver.setup()) is not None:
                await setup
            self.refund = self.chain(nodes).compile(checkpointer=self.saver)
            yield

    async def invoke(self, graph: Any, thread: str, value: object) -> Any:
        config = {"configurable": {"thread_id": thread}, "recursion_limit": 100_000}
        if self.config.variant == "async":
            return await graph.ainvoke(value, config, durability="sync")
        return await asyncio.to_thread(graph.invoke, value, config, durability="sync")

    async def open(self, thread: str) -> None:
        state = await self.invoke(self.refund, thread, {"messages": [HumanMessage(COMPLAINT, id=new_id())]})
        assert "__interrupt__" in state

    async def approve(self, thread: str) -> str:
        return str((await self.invoke(self.refund, thread, Command(resume=True)))["messages"][-1].content)

    async def recover(self, thread: str, lost_worker: int) -> str:
        return str((await self.invoke(self.refund, thread, None))["messages"][-1].content)

    async def long(self, thread: str, rounds: Rounds) -> None:
        def tool(state: Any, config: RunnableConfig) -> Json:
            rounds.done += 1
            return tool_result(state, text_200())

        graph = self.chain({"model": lambda state, config: tool_call(text_200(), "look_up", {}), "tool": tool})
        graph.add_conditional_edges("tool", lambda state: "model" if rounds.more() else END)
        first = {"messages": [HumanMessage(text_200(), id=new_id())]}
        state = await self.invoke(graph.compile(checkpointer=self.saver), thread, first)
        assert len(state["messages"]) == 1 + 2 * rounds.done


if __name__ == "__main__":
    main(LangGraph)
