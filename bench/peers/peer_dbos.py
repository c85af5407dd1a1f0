"""DBOS Transact for Python, without Conductor.

Variants: "step" pays in a @DBOS.step, whose retries are off by default. "once" puts that
step in a child workflow with max_recovery_attempts=0, the nearest thing to at-most-once.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from dbos import DBOS, DBOSConfig, SetWorkflowID, WorkflowHandle

from common import CLAIM, COMPLAINT, CONFIRMATION, Json, Peer, Rounds, new_id, text_200
from harness import main


@DBOS.step()
def model(messages: list[Json], content: str, name: str, args: Json) -> Json:
    return {"role": "assistant", "content": content, "tool_calls": [{"id": new_id(), "name": name, "args": args}]}


@DBOS.step()
def tool(request: Json, content: str) -> Json:
    return {"role": "tool", "content": content, "tool_call_id": request["tool_calls"][0]["id"]}


@DBOS.step()
def confirm() -> str:
    return CONFIRMATION


class Dbos(Peer):
    name = "dbos"
    stores = ("sqlite", "postgres")
    variants = ("step", "once")

    def register(self) -> None:
        @DBOS.step()
        def pay(thread: str) -> str:
            return self.config.pay(thread)

        @DBOS.workflow(max_recovery_attempts=0)
        def pay_once(thread: str) -> str:
            return pay(thread)

        @DBOS.workflow()
        def refund(thread: str, complaint: str) -> str:
            request = model([{"role": "user", "content": complaint}], "", "propose_refund", CLAIM)
            DBOS.set_event("proposal", tool(request, "The refund waits for approval."))
            if not DBOS.recv("approval", timeout_seconds=3600):
                return "declined"
            (pay_once if self.config.variant == "once" else pay)(thread)
            return confirm()

        @DBOS.workflow()
        def conversation(first: str) -> None:
            messages: list[Json] = [{"role": "user", "content": first}]
            while self.rounds.more():  # Not deterministic, but this workflow is never replayed.
                messages.append(model(messages, text_200(), "look_up", {}))
                messages.append(tool(messages[-1], text_200()))
                self.rounds.done += 1

        self.refund, self.conversation = refund, conversation

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        settings: DBOSConfig = {
            "name": "refunds",
            "system_database_url": self.config.database,
            "executor_id": str(self.config.worker),
            "application_version": "1",
            "log_level": "ERROR",
            "enable_otlp": False,
            "notification_coalesce_sec": 0.001,  # Default 0.01.
        }
        if self.config.store == "sqlite":
            with closing(sqlite3.connect(self.config.database)) as db:
                db.execute("PRAGMA journal_mode=WAL")  # DBOS would keep the slower rollback journal.
            settings["system_database_url"] = f"sqlite:///{self.config.database}"
            settings["notification_listener_polling_interval_sec"] = 0.01  # Default 1.
        self.handles: dict[str, WorkflowHandle[str]] = {}
        DBOS(config=settings)
        self.register()
        await asyncio.to_thread(DBOS.launch)
        try:
            yield
        finally:
            await asyncio.to_thread(DBOS.destroy)

    def result(self, thread: str) -> str:
        # The handle from start_workflow answers at once; a retrieved one polls.
        handle = self.handles.pop(thread, None) or DBOS.retrieve_workflow(thread)
        return handle.get_result(polling_interval_sec=0.05)

    async def open(self, thread: str) -> None:
        def run() -> None:
            with SetWorkflowID(thread):
                self.handles[thread] = DBOS.start_workflow(self.refund, thread, COMPLAINT)
            assert DBOS.get_event(thread, "proposal")

        await asyncio.to_thread(run)

    async def approve(self, thread: str) -> str:
        def run() -> str:
            DBOS.send(thread, True, "approval")
            return self.result(thread)

        return await asyncio.to_thread(run)

    async def recover(self, thread: str, lost_worker: int) -> str:
        def run() -> str:
            if lost_worker != self.config.worker:  # A worker recovers its own workflows at launch.
                DBOS.recover_workflows([str(lost_worker)])
            return self.result(thread)

        return await asyncio.to_thread(run)

    async def long(self, thread: str, rounds: Rounds) -> None:
        self.rounds = rounds
        await asyncio.to_thread(self.conversation, text_200())


if __name__ == "__main__":
    main(Dbos)
