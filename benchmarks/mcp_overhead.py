"""A governed MCP call next to the official client's. Run: python benchmarks/mcp_overhead.py

Each side has its own process of one server, written with the official package, on stdio. The
async router is compared with the official client, and the blocking router with that client behind
anyio's portal. The sides take turns in short rounds; a figure is the median of the rounds' means.
"""

import asyncio
import statistics
import sys
import time

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from surefoot import AsyncRouter, Router
from surefoot.mcp import MCPServer

ROUNDS, CALLS = 100, 20
ARGUMENTS = {"a": 1, "b": 2}
SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("sums")

@server.tool()
async def add(a: int, b: int) -> int:
    return a + b

server.run()
"""
OFFICIAL = StdioServerParameters(command=sys.executable, args=["-c", SERVER])


def tools() -> list[MCPServer]:
    return [MCPServer.stdio("sums", sys.executable, ["-c", SERVER], trusted=True)]


async def compare(label, official, ours) -> None:
    means = {official: [], ours: []}
    for _ in range(ROUNDS):
        for call, found in means.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                assert await call() == {"result": 3}
            found.append((time.perf_counter() - start) / CALLS * 1000)
    theirs, own = map(statistics.median, means.values())
    print(f"{label:9} {theirs:11.2f} {own:11.2f} {own / theirs:6.2f}")


async def with_asyncio() -> None:
    async with Client(OFFICIAL) as client, AsyncRouter(tools=tools()) as router:

        async def official():
            return (await client.call_tool("add", ARGUMENTS)).structured_content

        async def ours():
            return (await router.execute("sums.add", ARGUMENTS)).unwrap()

        await compare("async", official, ours)


async def blocking() -> None:
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(OFFICIAL)) as client,
        Router(tools=tools()) as router,
    ):

        async def official():
            return portal.call(client.call_tool, "add", ARGUMENTS).structured_content

        async def ours():
            return router.execute("sums.add", ARGUMENTS).unwrap()

        await compare("blocking", official, ours)


if __name__ == "__main__":
    print("client    official ms surefoot ms  ratio")
    asyncio.run(with_asyncio())
    asyncio.run(blocking())
