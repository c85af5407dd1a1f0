"""CPU time and memory: ours, and that of programs that disturb a timing."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import (
    suppress,
)

import psutil

from common import Config, sql

QUIET_CORES = 0.2  # A timing is disturbed if other programs use more cores than this.


def family(root: psutil.Process) -> list[psutil.Process]:
    return [root, *root.children(recursive=True)]


def cpu_seconds(roots: Sequence[psutil.Process]) -> float:
    total = 0.0
    for process in (member for root in roots for member in family(root)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def machine_cpu_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.steal


def rss_mb(processes: Sequence[psutil.Process]) -> float:
    return round(sum(process.memory_info().rss for process in processes) / 1e6, 1)


class Meter:
    """Wall time, our CPU time (Postgres included) and everyone else's, since it was made."""

    def __init__(self, ours: Sequence[psutil.Process]) -> None:
        self.ours = ours
        self.start = (time.perf_counter(), cpu_seconds(ours), machine_cpu_seconds())

    def read(self) -> tuple[float, float, float]:
        """Return seconds, our CPU seconds, and the mean number of cores that others kept busy."""
        seconds, own = time.perf_counter() - self.start[0], cpu_seconds(self.ours) - self.start[1]
        return seconds, own, round(max(0.0, machine_cpu_seconds() - self.start[2] - own) / seconds, 2)


def our_processes(config: Config) -> list[psutil.Process]:
    if config.store != "postgres":
        return [psutil.Process()]
    checkpointer = sql(config.database, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    return [psutil.Process(), psutil.Process(psutil.Process(checkpointer).ppid())]


async def wait_for_quiet(ours: Sequence[psutil.Process], deadline: float) -> None:
    while time.monotonic() < deadline:
        meter = Meter(ours)
        await asyncio.sleep(0.4)
        if meter.read()[2] <= QUIET_CORES:
            return
