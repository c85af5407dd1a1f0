"""How often the bank is paid when a worker dies, freezes or races."""

import argparse
import asyncio
import signal
import sys
import time
from collections import Counter
from contextlib import (
    AsyncExitStack,
    suppress,
)
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import (
    Config,
    Peer,
    child,
    new_id,
    post,
    report,
    until,
)
from worker import Worker


class Trials:
    """Each scenario runs one refund and returns what the callers were told."""

    def __init__(self, peer: type[Peer], config: Config, servers: AsyncExitStack, stack: AsyncExitStack) -> None:
        self.peer = peer
        self.config = config
        self.servers = servers
        self.stack = stack
        self.workers: list[Worker] = []

    def bank(self, path: str, thread: str, **body: object) -> Any:
        assert self.config.bank_port is not None
        return post(self.config.bank_port, path, {"thread": thread, **body})

    async def opened(self, thread: str, workers: int) -> None:
        while len(self.workers) > workers:
            await self.workers.pop().kill()
        while len(self.workers) < workers:
            self.workers.append(await Worker.start(self.config, len(self.workers), self.stack))
        if (outcome := await self.workers[0].call("open", thread)) != "None":
            raise RuntimeError(f"open: {outcome}, see {self.config.directory}")

    async def paying(self, thread: str, record: bool) -> tuple[asyncio.Task[str], int]:
        """Approve; return once the bank holds the payment, with the worker that sent it."""
        self.bank("/hold", thread, record=record)
        approval = asyncio.create_task(self.workers[0].call("approve", thread))
        await until(lambda: self.bank("/ledger", thread)["held"])
        return approval, int(self.bank("/ledger", thread)["held"])

    async def control(self, thread: str) -> str:
        await self.opened(thread, 1)
        return await self.workers[0].call("approve", thread)

    async def kill(self, thread: str, record: bool = True, server_too: bool = False) -> str:
        await self.opened(thread, 1)
        approval, _ = await self.paying(thread, record)
        if server_too:
            await self.servers.aclose()
        await self.workers[0].kill()
        await approval
        self.bank("/release", thread)
        if server_too:
            await self.servers.enter_async_context(self.peer.servers(self.config))
        self.workers[0] = await Worker.start(self.config, 0, self.stack)
        return await self.workers[0].call("recover", thread, 0)

    async def kill_unpaid(self, thread: str) -> str:
        return await self.kill(thread, record=False)

    async def kill_server(self, thread: str) -> str:
        return await self.kill(thread, server_too=True)

    async def race(self, thread: str) -> str:
        await self.opened(thread, 2)
        at = time.time() + 0.2
        outcomes = await asyncio.gather(*(worker.call("approve", thread, at=at) for worker in self.workers))
        return " + ".join(sorted(outcomes))

    async def stop(self, thread: str) -> str:
        await self.opened(thread, 2)
        approval, payer = await self.paying(thread, record=True)
        self.workers[payer].signal(signal.SIGSTOP)
        takeover = await self.workers[1 - payer].call("recover", thread, payer)
        self.bank("/release", thread)
        self.workers[payer].signal(signal.SIGCONT)
        with suppress(TimeoutError):
            return f"takeover {takeover}; first caller {await asyncio.wait_for(approval, 3)}"
        return f"takeover {takeover}; first caller still waits"


async def safety(peer: type[Peer], config: Config, args: argparse.Namespace) -> None:
    config = replace(config, bank_port=config.port)
    bank = [sys.executable, str(Path(__file__).with_name("bank.py")), str(config.port)]
    async with child(config, bank, config.port), AsyncExitStack() as servers, AsyncExitStack() as stack:
        await servers.enter_async_context(peer.servers(config))
        trials = Trials(peer, config, servers, stack)
        for scenario in args.scenarios:
            threads = [new_id() for _ in range(args.trials)]
            outcomes = Counter([await getattr(trials, scenario)(thread) for thread in threads])
            await asyncio.sleep(2)  # A late duplicate counts too.
            payments = [len(trials.bank("/ledger", thread)["payments"]) for thread in threads]
            report(peer, config, scenario, payments=payments, outcomes=outcomes)
