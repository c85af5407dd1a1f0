"""A worker in a process of its own, so that it can be killed and stopped."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import (
    AsyncExitStack,
)
from dataclasses import asdict, replace
from pathlib import Path

from common import CALL_TIMEOUT_S, CONFIRMATION, Config, Json, Peer, new_id


async def serve(peer: Peer) -> None:
    """Obey the JSON lines on stdin until it closes."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Some peers log to stdout.

    async def obey(call: Json) -> None:
        await asyncio.sleep(max(0.0, call["at"] - time.time()))
        try:
            result = await getattr(peer, call["method"])(*call["args"])
            outcome = "finished" if result == CONFIRMATION else str(result)
        except Exception as error:  # The outcome is the finding, whatever the peer raises.
            outcome = f"raised {type(error).__name__}"
            print(repr(error), file=sys.stderr)
        print(json.dumps({"id": call["id"], "outcome": outcome}), file=replies)

    async with peer.running(), asyncio.TaskGroup() as tasks:
        print(json.dumps({"id": "ready", "outcome": ""}), file=replies)
        while line := await asyncio.to_thread(sys.stdin.readline):
            tasks.create_task(obey(json.loads(line)))


class Worker:
    """The harness's handle on `serve`. Signals go to the worker's own process group."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.replies: dict[str, asyncio.Future[str]] = {"ready": asyncio.Future()}
        self.reader = asyncio.create_task(self.read())

    @classmethod
    async def start(cls, config: Config, number: int, stack: AsyncExitStack) -> "Worker":
        with Path(config.directory, f"worker-{number}.log").open("a") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, sys.argv[0], "worker", "--config"),
                json.dumps(asdict(replace(config, worker=number))),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        worker = cls(process)
        stack.push_async_callback(worker.kill)
        if await asyncio.wait_for(worker.replies["ready"], 2 * CALL_TIMEOUT_S):
            raise RuntimeError(f"the worker did not start, see {config.directory}")
        return worker

    async def read(self) -> None:
        assert self.process.stdout
        async for line in self.process.stdout:
            reply = json.loads(line)
            if not (future := self.replies.pop(reply["id"])).done():
                future.set_result(reply["outcome"])
        for future in self.replies.values():
            if not future.done():
                future.set_result("killed")

    async def call(self, method: str, *args: object, at: float = 0.0) -> str:
        assert self.process.stdin
        key = new_id()
        reply = self.replies[key] = asyncio.Future()
        self.process.stdin.write(json.dumps({"id": key, "method": method, "args": args, "at": at}).encode() + b"\n")
        try:
            return await asyncio.wait_for(reply, CALL_TIMEOUT_S)
        except TimeoutError:
            return "no answer"

    def signal(self, number: signal.Signals) -> None:
        os.killpg(self.process.pid, number)

    async def kill(self) -> None:
        if self.process.returncode is None:
            self.signal(signal.SIGKILL)
        await self.process.wait()
