"""Onceward's Python package, with the model, the tool, the routers, the effect and the last step in Python.

Variants: "async" and "sync" pick the Python API for the calls, as for LangGraph. The functions are plain in both.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import onceward
from onceward import Attempt, EffectStep, Graph, ModelOutput, ModelRequest, ModelStep, RequestStep, ToolStep, Trace

from common import CLAIM, COMPLAINT, CONFIRMATION, Config, Json, Peer
from harness import main


def proposer(request: ModelRequest) -> ModelOutput:
    """Each thread refunds an order of its own, which is the last word of its complaint."""
    order = request.last_user_text.rpartition(" ")[2]
    return ModelOutput.call("propose_refund", **{**CLAIM, "order": order})


@onceward.repeatable
def propose_refund(order: str, amount: float, reason: str) -> Json:
    """Proposes a refund."""
    return {"order": order, "amount": amount}


def after_approval(trace: Trace) -> str | None:
    return "pay" if trace.answer("approve") else None


def after_payment(trace: Trace) -> str | None:
    result = trace.effect("pay")
    return "confirm" if result and result.outcome == "done" else None


class OncewardPython(Peer):
    name = "onceward-python"
    stores = ("sqlite", "postgres")
    variants = ("async", "sync")

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.ids: dict[str, str] = {}
        self.payments: Counter[str] = Counter()

    def graph(self) -> Graph:
        @onceward.effect(key="refund-{order}")
        def pay(attempt: Attempt, order: str, amount: float) -> str:
            """Pays a refund."""
            self.payments[order] += 1
            return self.config.pay(order)

        return (
            Graph("model")
            .node("model", ModelStep(onceward.FunctionModel(proposer), tools=[propose_refund]))
            .node("propose", ToolStep([propose_refund]))
            .node("approve", RequestStep("Approve?"))
            .node("pay", EffectStep(pay, args=lambda trace: trace.data("propose")[0]))
            .node("confirm", lambda context: CONFIRMATION)
            .edge("model", "propose")
            .edge("propose", "approve")
            .route("approve", after_approval, to=["pay"])
            .route("pay", after_payment, to=["confirm"])
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self.config.bank_port is not None:
            raise SystemExit("this runs only the timings: peer_onceward.py has the safety trials")
        async with onceward.Catalog(self.config.url(), agents={"refund": self.graph()}) as self.catalog:
            yield
        if self.payments:
            raise RuntimeError(f"paid again later: {self.payments}")

    async def open(self, thread: str) -> None:
        complaint = f"{COMPLAINT} {thread}"
        if self.config.variant == "async":
            opened = await self.catalog.astart("refund", complaint)
        else:
            opened = await asyncio.to_thread(self.catalog.start, "refund", complaint)
        assert opened.state == "waiting", opened.failure
        self.ids[thread] = opened.id

    async def approve(self, thread: str) -> str:
        """An approver arrives with an id, so the thread is read from the store again."""
        if self.config.variant == "async":
            found = await self.catalog.athread(self.ids.pop(thread))
            await found.aanswer(found.requests[0], True)
        else:
            found = await asyncio.to_thread(self.read_and_answer, self.ids.pop(thread))
        assert found.state == "finished", found.failure
        assert self.payments.pop(thread) == 1
        return str(found.text)

    def read_and_answer(self, thread_id: str) -> onceward.Thread:
        found = self.catalog.thread(thread_id)
        found.answer(found.requests[0], True)
        return found

    async def recover(self, thread: str, lost_worker: int) -> str:
        raise NotImplementedError("this runs only the timings")


if __name__ == "__main__":
    main(OncewardPython)
