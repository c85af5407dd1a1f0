"""Temporal: the development server on a SQLite file, and a Python worker.

Variants: "activity" pays in an activity with the default retry policy. "once" sets
maximum_attempts=1. "local" runs every step but the payment as a local activity.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client, WithStartWorkflowOperation
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from common import CLAIM, COMPLAINT, CONFIRMATION, HOST, Config, Json, Peer, child, new_id
from harness import main

FRONTEND, HTTP, METRICS = 1, 2, 3  # Offsets from Config.port.
QUEUE = "refunds"


@activity.defn
async def model(complaint: str) -> Json:
    return {"id": new_id(), "name": "propose_refund", "args": CLAIM}


@activity.defn
async def propose(call: Json) -> Json:
    return {"tool_call_id": call["id"], "content": "The refund waits for approval."}


@activity.defn
async def confirm() -> str:
    return CONFIRMATION


@workflow.defn
class Refund:
    def __init__(self) -> None:
        self.proposed = False
        self.approved: bool | None = None

    @workflow.run
    async def run(self, complaint: str, variant: str, timeout_s: int) -> str:
        timeout = timedelta(seconds=timeout_s)
        step = workflow.execute_local_activity if variant == "local" else workflow.execute_activity
        call = await step(model, complaint, start_to_close_timeout=timeout)
        await step(propose, call, start_to_close_timeout=timeout)
        self.proposed = True
        await workflow.wait_condition(lambda: self.approved is not None)
        if not self.approved:
            return "declined"
        retries = RetryPolicy(maximum_attempts=1) if variant == "once" else None
        await workflow.execute_activity(
            "pay", workflow.info().workflow_id, start_to_close_timeout=timeout, retry_policy=retries
        )
        return await step(confirm, start_to_close_timeout=timeout)

    @workflow.update
    async def proposal(self) -> None:
        await workflow.wait_condition(lambda: self.proposed)

    @workflow.signal
    def approve(self, answer: bool) -> None:
        self.approved = answer


class Temporal(Peer):
    name = "temporal"
    stores = ("sqlite",)
    variants = ("activity", "once", "local")

    @classmethod
    @asynccontextmanager
    async def servers(cls, config: Config) -> AsyncIterator[None]:
        # The server also takes a few free loopback ports of its own choice, for internal services.
        command = [
            *(os.environ["PEERS_TEMPORAL"], "server", "start-dev", "--headless", "--ip", HOST),
            *("--port", str(config.port + FRONTEND), "--http-port", str(config.port + HTTP)),
            *("--metrics-port", str(config.port + METRICS), "--db-filename", config.database),
            *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
            *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
            # The default of 20 polls a second adds up to 50 ms to every task of a lone workflow.
            *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"),
            *("--disable-config-file", "--disable-config-env"),
        ]
        async with child(config, command, config.port + FRONTEND):
            yield

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        @activity.defn
        async def pay(thread: str) -> str:
            return await self.config.pay_async(thread)

        # Short timeouts and few polls only shorten the wait for a lost worker in the safety trials.
        safety = self.config.bank_port is not None
        self.timeout_s = 2 if safety else 60
        impatient: Json = {
            "sticky_queue_schedule_to_start_timeout": timedelta(seconds=1),
            "max_concurrent_activity_task_polls": 1,
            "max_concurrent_workflow_task_polls": 2,
        }
        self.client = await Client.connect(f"{HOST}:{self.config.port + FRONTEND}")
        async with Worker(
            self.client,
            task_queue=QUEUE,
            workflows=[Refund],
            activities=[model, propose, pay, confirm],
            workflow_runner=UnsandboxedWorkflowRunner(),  # The sandbox imports this file anew per workflow.
            **(impatient if safety else {}),
        ):
            yield

    async def open(self, thread: str) -> None:
        start = WithStartWorkflowOperation(
            Refund.run,
            args=[COMPLAINT, self.config.variant, self.timeout_s],
            id=thread,
            task_queue=QUEUE,
            task_timeout=timedelta(seconds=self.timeout_s),
            id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
        )
        await self.client.execute_update_with_start_workflow(Refund.proposal, start_workflow_operation=start)

    async def approve(self, thread: str) -> str:
        handle = self.client.get_workflow_handle(thread)
        await handle.signal(Refund.approve, True)
        return str(await handle.result())

    async def recover(self, thread: str, lost_worker: int) -> str:
        """The server retries by itself; this only watches."""
        return str(await self.client.get_workflow_handle(thread).result())


if __name__ == "__main__":
    main(Temporal)
