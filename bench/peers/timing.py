"""Threads a second, one long thread, and start-up."""

import argparse
import asyncio
import math
import statistics
import time
from contextlib import (
    AsyncExitStack,
)
from dataclasses import dataclass

import psutil

from common import (
    CALL_TIMEOUT_S,
    CONFIRMATION,
    Config,
    Peer,
    Rounds,
    new_id,
    report,
    stored_bytes,
)
from meter import QUIET_CORES, Meter, our_processes, rss_mb, wait_for_quiet
from worker import Worker


async def closed_loop(peer: Peer, concurrency: int, seconds: float) -> list[float]:
    """Keep `concurrency` refunds going; return the latency of each, the stragglers included."""
    latencies: list[float] = []
    end = time.perf_counter() + seconds

    async def client() -> None:
        while (start := time.perf_counter()) < end:
            thread = new_id()
            await peer.open(thread)
            if (answer := await peer.approve(thread)) != CONFIRMATION:
                raise RuntimeError(f"unexpected answer: {answer}")
            latencies.append(time.perf_counter() - start)

    async with asyncio.timeout(seconds + 2 * CALL_TIMEOUT_S):
        await asyncio.gather(*(client() for _ in range(concurrency)))
    return latencies


@dataclass(frozen=True)
class Run:
    latencies: list[float]
    seconds: float
    cpu_s: float
    other_cores: float


def percentile_ms(latencies: list[float], percent: int) -> float:
    """By nearest rank, in a sorted list."""
    return round(1000 * latencies[math.ceil(len(latencies) * percent / 100) - 1], 1)


async def speed(peer: type[Peer], config: Config, args: argparse.Namespace) -> None:
    """Repeat a run that other programs disturbed, while patience lasts; keep the least disturbed."""
    ours, worker = our_processes(config), peer(config)
    async with peer.servers(config), worker.running():
        for concurrency in args.concurrency:
            await closed_loop(worker, concurrency, 2.0)  # Warm up.
            runs: list[Run] = []
            deadline = time.monotonic() + args.patience
            while len(runs) < args.repeats or (runs[-1].other_cores > QUIET_CORES and time.monotonic() < deadline):
                await wait_for_quiet(ours, deadline)
                meter = Meter(ours)
                runs.append(Run(await closed_loop(worker, concurrency, args.seconds), *meter.read()))
                runs = sorted(runs, key=lambda run: run.other_cores)[: args.repeats]
            rates = [round(len(run.latencies) / run.seconds, 1) for run in runs]
            latencies = sorted(latency for run in runs for latency in run.latencies)
            report(
                peer,
                config,
                "speed",
                concurrency=concurrency,
                threads_per_s=statistics.median(rates),
                runs=rates,
                threads=len(latencies),
                p50_ms=percentile_ms(latencies, 50),
                p99_ms=percentile_ms(latencies, 99),
                cpu_ms_per_thread=round(1000 * sum(run.cpu_s for run in runs) / len(latencies), 1),
                other_cores=[run.other_cores for run in runs],
            )


async def long(peer: type[Peer], config: Config, args: argparse.Namespace) -> None:
    worker = peer(config)
    async with peer.servers(config), worker.running():
        before, ours = stored_bytes(config), our_processes(config)
        await wait_for_quiet(ours, time.monotonic() + args.patience)
        rounds, meter = Rounds(args.rounds, args.limit), Meter(ours)
        await worker.long(new_id(), rounds)
        seconds, cpu_s, other_cores = meter.read()
        report(
            peer,
            config,
            "long",
            rounds_wanted=rounds.wanted,
            rounds=rounds.done,
            seconds=round(seconds, 2),
            cpu_s=round(cpu_s, 2),
            bytes=stored_bytes(config) - before,
            other_cores=other_cores,
        )


async def idle(peer: type[Peer], config: Config, args: argparse.Namespace) -> None:
    """Time from nothing running and an empty store to one finished refund, then restart the worker."""
    ours = our_processes(config)
    await wait_for_quiet(ours, time.monotonic() + args.patience)
    meter = Meter(ours)
    async with peer.servers(config), AsyncExitStack() as stack:
        servers, thread = psutil.Process().children(recursive=True), new_id()
        worker = await Worker.start(config, 0, stack)
        await worker.call("open", thread)
        if (outcome := await worker.call("approve", thread)) != "finished":
            raise RuntimeError(f"approve: {outcome}, see {config.directory}")
        first_refund_s, _, other_cores = meter.read()
        starts, sizes = [], []
        for _ in range(args.repeats):
            await worker.kill()
            start = time.perf_counter()
            worker = await Worker.start(config, 0, stack)
            starts.append(time.perf_counter() - start)
            await asyncio.sleep(1)
            root = psutil.Process(worker.process.pid)
            sizes.append(rss_mb(root.children() or [root]))  # A child is the worker; its parent only a client.
        report(
            peer,
            config,
            "idle",
            first_refund_s=round(first_refund_s, 2),
            worker_start_s=round(statistics.median(starts), 2),
            worker_rss_mb=statistics.median(sizes),
            server_rss_mb=rss_mb(servers) if servers else None,
            other_cores=other_cores,
        )
