"""Prints the names of a Node.js MCP server's tools, as a JSON list."""

import asyncio
import json
import sys

from mcp import ClientSession, StdioServerParameters, stdio_client


async def main() -> None:
    server = StdioServerParameters(command="node", args=[sys.argv[1], "."])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        listing = await session.list_tools()
    print(json.dumps([tool.name for tool in listing.tools]), flush=True)


asyncio.run(main())
