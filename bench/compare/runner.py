"""Runs the programs that measure, and collects their JSON lines."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from common import Config, fresh_config
from meter import Meter, our_processes, wait_for_quiet
from results import BENCH, Line

PEERS = BENCH / "peers"
CONFINED = ("restate", "temporal")  # They reach out, or pick ports, by themselves.
MEDIANS = (
    "threads_per_s",
    "p50_ms",
    "p99_ms",
    "cpu_ms_per_thread",
    "seconds",
    "cpu_s",
    "bytes",
    "early_cpu_ms",
    "late_cpu_ms",
    "ms",
    "quiet_ms",
    "flooded_ms",
    "quiet_p99_ms",
    "flooded_p99_ms",
    "peak_rss_mb",
)


def fresh_store(store: str) -> AbstractContextManager[Config]:
    return fresh_config(store, "", 0)


def onceward_bench(command: str, config: Config, *arguments: object) -> list[object]:
    return [os.environ["PEERS_ONCEWARD_BENCH"], command, "--store", config.url(), *arguments]


def script(peer: str, name: str, *arguments: object) -> list[object]:
    confinement = [PEERS / "loopback_only.sh"] if peer in CONFINED else []
    return [*confinement, sys.executable, PEERS / name, *arguments]


def output(command: Sequence[object]) -> list[Line]:
    done = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


@dataclass
class Runner:
    """One section's run. A measurement that fails is reported and left out, and the others go on."""

    seconds: float
    repeats: int
    patience: float
    trials: int
    stored_threads: int
    failures: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    repeated: defaultdict[str, list[Line]] = field(default_factory=lambda: defaultdict(list))

    @contextmanager
    def attempt(self, label: Line) -> Iterator[None]:
        name, start = " ".join(str(part) for part in label.values() if part), time.monotonic()
        try:
            yield
            print(f"{time.monotonic() - start:6.1f} s  {name}", file=sys.stderr)
        except (subprocess.CalledProcessError, OSError) as error:
            # The text of the first holds the command, and so the database's password.
            cause = error if isinstance(error, OSError) else f"exit status {error.returncode}"
            self.failures.append(name)
            print(f"  FAILED  {name}: {cause}", file=sys.stderr)

    def peer(self, peer: str, store: str, variant: str, test: str, *arguments: object) -> None:
        """Runs a peer_*.py, which repeats and meters by itself."""
        with self.attempt({"peer": peer, "store": store, "variant": variant, "test": test}):
            settings = ("--seconds", self.seconds, "--repeats", self.repeats, "--patience", self.patience)
            chosen = (test, "--store", store, "--variant", variant, "--trials", self.trials)
            self.lines += output(script(peer, f"peer_{peer}.py", *chosen, *settings, *arguments))

    def program(self, label: Line, config: Config, command: Sequence[object]) -> None:
        """Runs a program that prints one line. Lines with one label are reduced to their medians."""
        with self.attempt(label):
            ours = our_processes(config)
            asyncio.run(wait_for_quiet(ours, time.monotonic() + self.patience))
            meter = Meter(ours)
            (line,) = output(command)
            _, cpu_s, other_cores = meter.read()
            if "threads_per_s" in line:  # As for the peers, this counts the server and PostgreSQL too.
                threads = line["threads"] + line.get("warm_up_threads", 0)
                line["cpu_ms_per_thread"] = round(1000 * cpu_s / threads, 3)
            self.repeated[json.dumps(label)].append({**label, **line, "other_cores": other_cores})

    def load(self, concurrency: int, warm_up: float = 1) -> list[object]:
        return ["--concurrency", concurrency, "--seconds", self.seconds, "--warm-up", warm_up]

    def collected(self) -> list[Line]:
        return [*map(median_of, self.repeated.values()), *self.lines]


def median_of(runs: list[Line]) -> Line:
    line = {**runs[0], "other_cores": [run["other_cores"] for run in runs]}
    line |= {key: statistics.median(run[key] for run in runs) for key in MEDIANS if key in line}
    if "threads_per_s" in line:
        line.pop("warm_up_threads", None)
        line |= {"runs": [run["threads_per_s"] for run in runs], "threads": sum(run["threads"] for run in runs)}
    return line
