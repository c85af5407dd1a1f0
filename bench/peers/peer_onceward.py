"""Onceward in the safety trials: `onceward-bench trial` as the worker, and an HTTP client.

Variants: "ask" declares no recovery, so a person is asked about a payment in doubt. "look-up"
reads the bank's ledger, and pays again if it stays empty for the declared settle time.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp

from common import CALL_TIMEOUT_S, HOST, Json, Peer, child, new_id
from harness import main

FIRST_WORKER = 1  # An offset from Config.port.


class Onceward(Peer):
    name = "onceward"
    stores = ("sqlite", "postgres")
    variants = ("ask", "look-up")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        config, secret = self.config, new_id()
        if config.bank_port is None:
            raise SystemExit("this runs only the safety trials: onceward-bench has the timings")
        port = config.port + FIRST_WORKER + config.worker
        command = [
            *(os.environ["PEERS_ONCEWARD_BENCH"], "trial", "--store", config.url(), "--port", str(port)),
            *("--bank-port", str(config.bank_port), "--payer", str(config.worker)),
            *(["--look-up"] if config.variant == "look-up" else []),
        ]
        api, headers = f"http://{HOST}:{port}/api/v1/", {"Authorization": f"Bearer {secret}-0"}
        async with (
            child(config, command, port, {"BENCH_TOKEN": secret}),
            aiohttp.ClientSession(api, headers=headers, raise_for_status=True) as self.http,
        ):
            yield

    async def request(self, method: str, path: str, body: Json | None = None) -> Any:
        async with self.http.request(method, path, json=body) as response:
            return await response.json()

    def note(self, thread: str) -> Path:
        """The file that gives every worker the id of a thread's approval request."""
        return Path(self.config.directory, thread)

    async def open(self, thread: str) -> None:
        opened = await self.request("POST", "threads?wait=30s", {"agent": "refund", "input": thread})
        self.note(thread).write_text(opened["requests"][0]["id"])

    async def approve(self, thread: str) -> str:
        path = f"requests/{self.note(thread).read_text()}/answer?wait=30s"
        return self.outcome(await self.request("POST", path, {"answer": True})) or await self.watch(thread)

    async def recover(self, thread: str, lost_worker: int) -> str:
        """The server's worker takes over by itself."""
        return await self.watch(thread)

    async def watch(self, thread: str) -> str:
        request = await self.request("GET", f"requests/{self.note(thread).read_text()}")
        async with asyncio.timeout(CALL_TIMEOUT_S):
            while not (outcome := self.outcome(await self.request("GET", f"threads/{request['thread_id']}"))):
                await asyncio.sleep(0.1)
        return outcome

    def outcome(self, thread: Json) -> str | None:
        """None while the runtime is still at work on the thread."""
        if thread["state"] == "finished":
            return str(thread["answer"])
        if thread["state"] == "waiting" and thread["in_doubt"] and self.config.variant == "ask":
            return "asks a person"
        return None


if __name__ == "__main__":
    main(Onceward)
