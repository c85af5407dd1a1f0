"""Restate's "object" variant under the Rust client that also drives Onceward's HTTP API.

The Python client takes part of the cores that the server needs, so this is Restate's better figure.
The arguments go to `onceward-bench restate`, whose JSON line is the output.
"""

import asyncio
import os
import sys

from common import CONFIRMATION, NO_TELEMETRY, fresh_config, new_id
from peer_restate import INGRESS, Restate


async def run() -> int:
    with fresh_config("rocksdb", "object", 18210) as config:
        peer = Restate(config)
        async with Restate.servers(config), peer.running():
            await peer.open(thread := new_id())
            assert await peer.approve(thread) == CONFIRMATION
            command = [os.environ["PEERS_ONCEWARD_BENCH"], "restate", "--port", str(config.port + INGRESS)]
            return await (await asyncio.create_subprocess_exec(*command, *sys.argv[1:])).wait()


if __name__ == "__main__":
    os.environ.update(NO_TELEMETRY)
    sys.exit(asyncio.run(run()))
