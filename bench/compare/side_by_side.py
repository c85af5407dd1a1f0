"""The Python package beside LangGraph, on SQLite. bench/python starts this."""

import argparse
import os
import platform
import sqlite3
import sys
import tempfile
from collections import defaultdict
from datetime import date
from importlib.metadata import version

import machine
import report
from common import NO_TELEMETRY
from compare import positive
from results import Line, Results
from runner import median_of, output, script

SIDES = (
    ("peer_onceward_python.py", "async"),
    ("peer_langgraph.py", "sync"),
    ("peer_onceward_python.py", "sync"),
    ("peer_langgraph.py", "async"),
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/python", description=__doc__)
    parser.add_argument("--seconds", type=positive, default=5, help="length of one timing (5)")
    parser.add_argument("--repeats", type=positive, default=3, help="timings of which the median counts (3)")
    parser.add_argument("--patience", type=float, default=20, help="seconds to wait for a quiet machine (20)")
    return parser.parse_args()


def measure(args: argparse.Namespace) -> list[Line]:
    timings: defaultdict[tuple[str, str, int], list[Line]] = defaultdict(list)
    settings = ("--store", "sqlite", "--seconds", args.seconds, "--repeats", 1, "--patience", args.patience)
    for _ in range(args.repeats):  # In turns, so that a slow minute weighs on both sides of a ratio.
        for name, variant in SIDES:
            for line in output(script("", name, "speed", "--variant", variant, *settings)):
                line["other_cores"] = max(line["other_cores"])
                timings[name, variant, line["concurrency"]].append(line)
    return [median_of(runs) for runs in timings.values()]


def main() -> None:
    args = parse()
    os.environ.update(NO_TELEMETRY)
    machine.check_on_disk(tempfile.gettempdir())
    setup = {
        "test": "setup",
        "date": date.today().isoformat(),
        "command": " ".join(["bench/python", *sys.argv[1:]]),
        **machine.describe_hardware(),
        "versions": {
            "Python": platform.python_version(),
            "Python's SQLite": sqlite3.sqlite_version,
            "langgraph": version("langgraph"),
            "pydantic": version("pydantic"),
        },
    }
    lines = measure(args)
    Results.read().replace("python", [setup, *lines])
    report.write()
    print(report.BLOCKS["python"](Results.read()))


if __name__ == "__main__":
    main()
