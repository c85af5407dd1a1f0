"""The command line of every peer_*.py."""

import argparse
import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor

from common import (
    NO_TELEMETRY,
    Config,
    Peer,
    fresh_config,
)
from safety import safety
from timing import idle, long, speed
from worker import serve


def main(peer: type[Peer]) -> None:
    tests = {"speed": speed, "long": long, "idle": idle, "safety": safety}
    scenarios = ["control", "kill", "kill_unpaid", "kill_server", "race", "stop"]
    parser = argparse.ArgumentParser(description=f"Measure {peer.name}; prints one JSON line per result.")
    parser.add_argument("test", choices=[*tests, "worker"])
    parser.add_argument("--store", choices=peer.stores, default=peer.stores[0])
    parser.add_argument("--variant", choices=peer.variants, default=peer.variants[0])
    parser.add_argument("--port", type=int, default=18210, help="first of ten loopback ports")
    parser.add_argument("--concurrency", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=float, default=40.0, help="seconds to wait for a quiet machine")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--limit", type=float, default=120.0, help="seconds after which a long thread ends early")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--scenarios", nargs="+", choices=scenarios, default=["control", "kill", "race", "stop"])
    parser.add_argument("--config", help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.environ.update(NO_TELEMETRY)

    async def run() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(max(args.concurrency) + 16))
        if args.test == "worker":
            await serve(peer(Config(**json.loads(args.config))))
        else:
            with fresh_config(args.store, args.variant, args.port) as config:
                await tests[args.test](peer, config, args)

    asyncio.run(run())
