"""Restate: a single-node server, the service in restate_service.cjs, and an HTTP client.

Variants: "workflow" waits on a durable promise and pays in ctx.run. "run-once" adds
maxRetryAttempts: 1 to that ctx.run. "once" gives the service maxAttempts: 1 and
onMaxAttempts: "pause" instead. "object" is a virtual object with one handler per call.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from common import CALL_TIMEOUT_S, COMPLAINT, HOST, Config, Peer, child
from harness import main

INGRESS, ADMIN, FABRIC, BALANCER, FIRST_WORKER = 1, 2, 3, 4, 5  # Offsets from Config.port.


def server_settings(config: Config) -> str:
    text = f"""
        base-dir = "{config.directory}/restate"
        node-name = "bench"
        disable-telemetry = true
        log-filter = "warn"
        listen-mode = "tcp"
        bind-ip = "{HOST}"
        advertised-host = "{HOST}"
        bind-address = "{HOST}:{config.port + FABRIC}"
        advertised-address = "http://{HOST}:{config.port + FABRIC}/"
        default-num-partitions = {os.environ.get("PEERS_RESTATE_PARTITIONS", "1")}
        [ingress]
        bind-address = "{HOST}:{config.port + INGRESS}"
        [admin]
        bind-address = "{HOST}:{config.port + ADMIN}"
        disable-web-ui = true
    """
    if config.bank_port is not None:  # Notice a frozen worker in 3 s; the default is 40 s + 20 s.
        text += """
            [worker.invoker]
            http2-keep-alive-interval = "1s"
            http2-keep-alive-timeout = "2s"
        """
    return text


async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()


async def balance(config: Config, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Stand in for a load balancer: connect to the first worker that sends its HTTP/2 greeting."""
    for worker in (0, 1):
        try:
            back_reader, back_writer = await asyncio.open_connection(HOST, config.port + FIRST_WORKER + worker)
        except OSError:
            continue
        try:
            writer.write(await asyncio.wait_for(back_reader.readexactly(1), 1))
        except (OSError, EOFError):
            back_writer.close()
            continue
        await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer))
        return
    writer.close()


class Restate(Peer):
    name = "restate"
    stores = ("rocksdb",)
    variants = ("workflow", "run-once", "once", "object")

    @classmethod
    @asynccontextmanager
    async def servers(cls, config: Config) -> AsyncIterator[None]:
        if any(stats.isup for name, stats in psutil.net_if_stats().items() if name != "lo"):
            raise SystemExit("restate-server would call GitHub: run this under loopback_only.sh")
        settings = Path(config.directory, "restate.toml")
        settings.write_text(server_settings(config))
        command = [os.environ["PEERS_RESTATE_SERVER"], "--no-logo", "--config-file", str(settings)]
        async with (
            await asyncio.start_server(partial(balance, config), HOST, config.port + BALANCER),
            child(config, command, config.port + INGRESS),
        ):
            yield

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        config = self.config
        port = config.port + FIRST_WORKER + config.worker
        script = str(Path(__file__).with_name("restate_service.cjs"))
        command = ["node", script, str(port), config.variant, str(config.worker), str(config.bank_port or "")]
        env = {"NODE_PATH": os.environ["PEERS_NODE_MODULES"], "RESTATE_LOGGING": "ERROR"}
        async with child(config, command, port, env), aiohttp.ClientSession(raise_for_status=True) as self.http:
            endpoint = port if config.bank_port is None else config.port + BALANCER
            await self.request("POST", ADMIN, "/deployments", {"uri": f"http://{HOST}:{endpoint}"})
            yield

    async def request(self, method: str, offset: int, path: str, body: object = None) -> Any:
        url = f"http://{HOST}:{self.config.port + offset}{path}"
        async with self.http.request(method, url, json=body, headers={"Accept": "application/json"}) as response:
            return await response.json(content_type=None)

    async def result(self, thread: str) -> str:
        return str(await self.request("GET", INGRESS, f"/restate/workflow/refund/{thread}/attach"))

    async def open(self, thread: str) -> None:
        if self.config.variant == "object":
            await self.request("POST", INGRESS, f"/refund/{thread}/open", COMPLAINT)
        else:
            await self.request("POST", INGRESS, f"/refund/{thread}/run/send", COMPLAINT)
            await self.request("POST", INGRESS, f"/refund/{thread}/proposal", {})

    async def approve(self, thread: str) -> str:
        answer = await self.request("POST", INGRESS, f"/refund/{thread}/approve", True)
        return str(answer) if self.config.variant == "object" else await self.result(thread)

    async def recover(self, thread: str, lost_worker: int) -> str:
        """The server retries by itself; this only watches."""
        if self.config.variant == "object":
            return await self.approve(thread)
        query = f"SELECT status FROM sys_invocation WHERE target = 'refund/{thread}/run'"
        status = ""
        async with asyncio.timeout(CALL_TIMEOUT_S):
            while status not in ("paused", "completed"):
                await asyncio.sleep(0.2)
                with suppress(aiohttp.ClientError):  # A restarted server needs a moment.
                    status = (await self.request("POST", ADMIN, "/query", {"query": query}))["rows"][0]["status"]
        return "paused" if status == "paused" else await self.result(thread)


if __name__ == "__main__":
    main(Restate)
