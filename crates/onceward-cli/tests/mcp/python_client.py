"""Takes a charge from its call to its result, with a Python MCP client.

The arguments are the client's kind and the server, as JSON. It prints the action once it waits,
and the test approves it. Then it prints what an equal call gives.
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

ORDER = {"order": "1043", "cents": 900}


def report(action):
    print(json.dumps(action), flush=True)


async def follow(call):
    """`call` takes a tool and its arguments, and gives the action."""
    action = await call("charge", ORDER)
    while action["state"] == "running":
        action = await call("get_action", {"id": action["id"]})
    report(action)
    while not action["over"]:
        action = await call("get_action", {"id": action["id"]})
    report(await call("charge", ORDER))


async def official(server, **options):
    if "url" in server:
        http = httpx2.AsyncClient(headers=server["headers"], timeout=60, trust_env=False)
        transport = streamable_http_client(server["url"], http_client=http)
    else:
        transport = StdioServerParameters(**server)

    async with Client(transport, **options) as client:
        listed = await client.list_tools()
        assert [tool.name for tool in listed.tools] == ["charge", "get_action", "retry_action"]

        async def call(tool, arguments):
            result = await client.call_tool(tool, arguments, meta={"onceward/scope": "ticket-7"})
            assert not result.is_error, result
            return result.structured_content

        await follow(call)


async def showing_links(server):
    links = []

    async def show(_context, params):
        links.append(params.url)
        return ElicitResult(action="accept")

    await official(server, elicitation_callback=show)
    assert len(links) == 1, links


async def openai_agents(server):
    from agents import Agent, Runner, set_tracing_disabled
    from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
    from agents.testing import ScriptedModel, assistant_message, function_call

    set_tracing_disabled(True)
    kind = MCPServerStreamableHttp if "url" in server else MCPServerStdio
    tools = kind(server, tool_meta_resolver=lambda _: {"onceward/scope": "ticket-7"})
    assert tools.client_session_timeout_seconds == 5

    async with tools:

        async def call(tool, arguments):
            """Has an agent make the call, and gives what its model read."""
            steps = [[function_call(tool, arguments, call_id="call-1")], [assistant_message("OK")]]
            model = ScriptedModel(steps)
            await Runner.run(Agent(name="billing", model=model, mcp_servers=[tools]), "Charge it.")
            text, fields = model.last_call.input[-1]["output"]
            return {"text": text["text"], **json.loads(fields["text"])}

        await follow(call)


KINDS = {"official": official, "showing-links": showing_links, "openai-agents": openai_agents}
asyncio.run(KINDS[sys.argv[1]](json.loads(sys.argv[2])))
