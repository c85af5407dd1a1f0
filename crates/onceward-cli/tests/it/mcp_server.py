"""A real MCP server for the tests. It logs each call in calls.txt. Usage: mcp_server.py stdio|http"""

import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("bank", log_level="WARNING")


def log(line):
    with open("calls.txt", "a") as file:
        file.write(f"{line}\n")


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
async def pay(order_id: str, reference: str = "") -> str:
    """Pay for an order."""
    log(f"pay {order_id} {reference}")
    if order_id == "dies":
        os._exit(1)
    if order_id == "fails":
        raise RuntimeError("half done")
    for _ in range(1200):
        if order_id != "slow" or Path("release").exists():
            break
        await anyio.sleep(0.05)
    return f"paid {order_id}"


@server.tool()
def find(reference: str) -> bool:
    """Whether a payment has this reference."""
    return reference in Path("calls.txt").read_text()


@server.tool()
def variables() -> str:
    """The variables that this process got."""
    return f"{os.environ.get('GIVEN')} {os.environ.get('MODEL_URL')}"


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
