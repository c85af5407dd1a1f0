"""10xGraph with PgCheckpointer (Postgres and Redis).

Variants: "tool" asks for approval and pays inside one tool, as its payment example does.
"nodes" is the five-step graph of the other peers, with approval and payment as two nodes.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Any

from tenxgraph.core.graph import StateGraph, ToolNode
from tenxgraph.core.state import AgentState, Message
from tenxgraph.storage.checkpointer import PgCheckpointer
from tenxgraph.utils import END, interrupt

from common import CLAIM, COMPLAINT, CONFIRMATION, Json, Peer, Rounds, new_id, text_200
from harness import main


def say(content: str) -> Message:
    return Message.text_message(content, role="assistant")


def tool_call(content: str, name: str) -> Message:
    message = say(content)
    message.tools_calls = [{"id": new_id(), "type": "function", "function": {"name": name, "arguments": "{}"}}]
    return message


def chain(nodes: Json) -> Any:
    """A graph that runs the nodes in order."""
    graph: Any = StateGraph()
    for name, node in nodes.items():
        graph.add_node(name, node)
    for source, target in pairwise(nodes):
        graph.add_edge(source, target)
    graph.set_entry_point(next(iter(nodes)))
    return graph


class TenxGraph(Peer):
    name = "10xgraph"
    stores = ("postgres",)
    variants = ("tool", "nodes")

    def refund_nodes(self) -> Json:
        in_tool = self.config.variant == "tool"

        async def model(state: AgentState) -> Message:
            return tool_call("", "refund" if in_tool else "propose_refund")

        async def refund(config: Json) -> str:
            """Refund the order once a person approves."""
            return await self.config.pay_async(config["thread_id"]) if interrupt(CLAIM) else "declined"

        async def propose_refund() -> str:
            """Propose a refund."""
            return "The refund waits for approval."

        async def approve(state: AgentState) -> Message:
            return say(str(interrupt(CLAIM)))

        async def pay(state: AgentState, config: Json) -> Message:
            return say(await self.config.pay_async(config["thread_id"]))

        async def confirm(state: AgentState) -> Message:
            return say(CONFIRMATION)

        if in_tool:
            return {"model": model, "refund": ToolNode([refund]), "confirm": confirm}
        propose = ToolNode([propose_refund])
        return {"model": model, "propose": propose, "approve": approve, "pay": pay, "confirm": confirm}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.saver: Any = PgCheckpointer(postgres_dsn=self.config.database, redis_url=os.environ["PEERS_REDIS_URL"])
        await self.saver.asetup()
        graph = chain(self.refund_nodes())
        graph.add_edge("confirm", END)
        self.refund = graph.compile(checkpointer=self.saver)
        try:
            yield
        finally:
            await self.saver.arelease()

    async def invoke(self, graph: Any, thread: str, value: Json) -> str:
        result = await graph.ainvoke(value, {"thread_id": thread, "user_id": "clerk", "recursion_limit": 100_000})
        return str(result["messages"][-1].text())

    async def open(self, thread: str) -> None:
        assert await self.invoke(self.refund, thread, {"messages": [Message.text_message(COMPLAINT)]}) != CONFIRMATION

    async def approve(self, thread: str) -> str:
        return await self.invoke(self.refund, thread, {"resume": True})

    async def recover(self, thread: str, lost_worker: int) -> str:
        return await self.invoke(self.refund, thread, {})

    async def long(self, thread: str, rounds: Rounds) -> None:
        async def model(state: AgentState) -> Message:
            return tool_call(text_200(), "look_up")

        async def look_up() -> str:
            """Look something up."""
            rounds.done += 1
            return text_200()

        graph = chain({"model": model, "tool": ToolNode([look_up])})
        graph.add_conditional_edges(
            "tool", lambda state: "model" if rounds.more() else END, {"model": "model", END: END}
        )
        await self.invoke(
            graph.compile(checkpointer=self.saver), thread, {"messages": [Message.text_message(text_200())]}
        )


if __name__ == "__main__":
    main(TenxGraph)
