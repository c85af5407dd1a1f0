"""Runs sections of the comparison. bench/run starts this with the services and programs that it needs."""

import argparse
import os
import sys
import time
from datetime import date

import machine
import report
from common import NO_TELEMETRY
from results import Results
from runner import Runner
from sections import SECTIONS, TIMED


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse() -> argparse.Namespace:
    listed = "\n".join(f"  {name:13} {section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures, then rewrites bench/results.jsonl, docs/reference/performance.md and its chart.",
        epilog=f"sections:\n{listed}\n  timed         All but the two safety sections.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", choices=[*SECTIONS, "timed"], metavar="SECTION", help="default: all")
    parser.add_argument("--seconds", type=positive, default=5, help="length of one timing (5)")
    parser.add_argument("--repeats", type=positive, default=3, help="timings of which the median counts (3)")
    parser.add_argument("--patience", type=float, default=20, help="seconds to wait for a quiet machine (20)")
    parser.add_argument("--trials", type=positive, default=10, help="trials of each fault (10)")
    parser.add_argument("--stored-threads", type=positive, default=1_000_000, help="size of the full store (1000000)")
    return parser.parse_args()


def main() -> int:
    args = parse()
    chosen = [name for word in args.sections or SECTIONS for name in (TIMED if word == "timed" else [word])]
    os.environ.update(
        NO_TELEMETRY,
        PEERS_POSTGRES_URL=os.environ["ONCEWARD_TEST_POSTGRES"].replace("postgres://", "postgresql://", 1),
        PEERS_REDIS_URL=os.environ["ONCEWARD_TEST_REDIS"],
    )
    machine.check_durable()
    setup = {"test": "setup", "date": date.today().isoformat(), "command": " ".join(["bench/run", *sys.argv[1:]])}
    setup |= machine.describe()
    failures = []
    for name in dict.fromkeys(chosen):
        run, start = Runner(args.seconds, args.repeats, args.patience, args.trials, args.stored_threads), time.time()
        SECTIONS[name](run)
        Results.read().replace(name, [setup, *run.collected()])
        report.write()
        failures += run.failures
        print(f"{name}: {time.time() - start:.0f} s", file=sys.stderr)
    print(report.BLOCKS["targets"](Results.read()))
    for failure in failures:
        print(f"failed, and left out: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
