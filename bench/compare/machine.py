"""The hardware and the versions behind a run, and the checks that it is durable."""

import json
import os
import platform
import re
import sqlite3
import subprocess
import tempfile
import time
import tomllib
from importlib.metadata import version

import psutil

from common import sql
from results import BENCH, Line

PYTHON_PACKAGES = ("langgraph", "dbos", "10xgraph", "temporalio")


def said(*command: str) -> str:
    return subprocess.run(command, cwd=BENCH, capture_output=True, text=True, check=True).stdout.strip()


def version_of(*command: str) -> str:
    return str(re.findall(r"\d+\.\d+\.\d+", said(*command))[0])


def setting(name: str) -> str:
    return str(sql(os.environ["PEERS_POSTGRES_URL"], f"SHOW {name}"))


def check_durable() -> None:
    for name in ("fsync", "synchronous_commit", "full_page_writes"):
        if setting(name) != "on":
            raise SystemExit(f"PostgreSQL's {name} is off, so its commits are not durable")
    for folder in (tempfile.gettempdir(), setting("data_directory")):
        check_on_disk(folder)


def check_on_disk(folder: str) -> None:
    if said("stat", "--file-system", "--format=%T", folder) in ("tmpfs", "ramfs"):
        raise SystemExit(f"{folder} is in memory, so commits there are not durable")


def fdatasync_ms() -> float:
    """The mean time to make one overwritten page durable."""
    with tempfile.TemporaryFile() as file:
        start, syncs = time.perf_counter(), 500
        for _ in range(syncs):
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fdatasync(file.fileno())
        return round(1000 * (time.perf_counter() - start) / syncs, 2)


def describe_hardware() -> Line:
    processor = re.findall(r"Model name:\s*(.*)", said("env", "LC_ALL=C", "lscpu"))[0]
    return {
        "commit": said("git", "rev-parse", "--short", "HEAD"),
        "hardware": f"{os.cpu_count()} cores of {processor}, {psutil.virtual_memory().total / 2**30:.0f} GiB, Linux",
        "fdatasync_ms": fdatasync_ms(),
    }


def describe() -> Line:
    npm = json.loads((BENCH / "peers/package.json").read_text())["dependencies"]
    rival = tomllib.loads((BENCH / "dbos-rust/Cargo.toml").read_text())["dependencies"]["dbos"]
    temporal = said(str(BENCH / "peers/loopback_only.sh"), os.environ["PEERS_TEMPORAL"], "--version")
    return {
        **describe_hardware(),
        "versions": {
            "Rust": version_of("rustc", "--version"),
            "PostgreSQL": setting("server_version").split()[0],
            "Redis": version_of("redis-server", "--version"),
            "Python": platform.python_version(),
            "Python's SQLite": sqlite3.sqlite_version,
            "Node.js": version_of("node", "--version"),
            **{package: version(package) for package in PYTHON_PACKAGES},
            "Temporal's server": re.findall(r"Server ([\d.]+)", temporal)[0],
            **{package.removeprefix("@restatedev/"): number for package, number in npm.items()},
            "the dbos crate": rival["version"].removeprefix("="),
        },
    }
