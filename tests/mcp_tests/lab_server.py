"""A server written with the official package: `lab_server.py FOLDER modern|legacy [PORT]`.

It notes what happens in FOLDER/journal. Other files there change how it lists its tools.
"""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from starlette.responses import Response

folder, era, *port = Path(sys.argv[1]), *sys.argv[2:]
bus = InMemorySubscriptionBus()
NAMES = ["echo", "reply", "environment", "die", "hang", "ask", "announce", "reject", "sum"]


def note(line):
    with open(folder / "journal", "a") as journal:
        print(line, file=journal)


def setting(name, default=None):
    return (folder / name).read_text() if (folder / name).exists() else default


async def list_tools(context, params):
    if setting("broken"):
        raise MCPError(types.INTERNAL_ERROR, "the registry is down")
    start = int(params.cursor) if params and params.cursor else 0
    if not start:
        note("list")
    tools = {name: types.Tool(name=name, input_schema={"type": "object"}) for name in NAMES}
    tools["echo"] = types.Tool(
        name="echo",
        description=setting("description", "Say it back."),
        input_schema={"type": "object", "properties": {"text": {"type": "string"}}},
        annotations=types.ToolAnnotations(read_only_hint=True),
    )
    tools["sum"].output_schema = {"type": "object", "required": ["total"]}
    return types.ListToolsResult(
        tools=list(tools.values())[start : start + 4],
        next_cursor=setting("cursor", str(start + 4) if start + 4 < len(tools) else None),
        ttl_ms=int(setting("ttl", 60_000)),
    )


async def call_tool(context, params):
    name, arguments, text = params.name, params.arguments, "done"
    note(name)
    if name == "echo":
        text = arguments["text"]
    elif name in ("reply", "sum"):
        return types.CallToolResult.model_validate({"content": [], **arguments})
    elif name == "environment":
        headers = dict(context.request.headers) if context.request else {}
        found = {"pid": os.getpid(), "env": dict(os.environ), "headers": headers}
        text = base64.b16encode(json.dumps(found).encode()).decode()  # so that nothing is masked
    elif name == "die":
        os._exit(1)
    elif name == "hang":
        try:
            await anyio.sleep_forever()
        finally:
            note("cancelled")
    elif name == "reject":
        raise MCPError(types.INVALID_PARAMS, "no such order")
    elif name == "ask":
        schema = {"type": "object", "properties": {}}
        form = types.ElicitRequestFormParams(message="Which account?", requested_schema=schema)
        return types.InputRequiredResult(input_requests={"a": types.ElicitRequest(params=form)})
    elif era == "modern":
        await bus.publish(ToolsListChanged())
    else:
        await context.session.send_tool_list_changed()
    return types.CallToolResult(content=[types.TextContent(text=text)])


server = Server(
    "lab",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_subscriptions_listen=ListenHandler(bus),
    get_tool_input_schema=lambda name: None,
)


async def on_stdio():
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with stdio_server() as streams:
        if era == "modern":
            await server.run(*streams, options)
        else:
            await serve_loop(server, *streams, lifespan_state={}, init_options=options)


async def over_http(scope, receive, send):
    version = dict(scope.get("headers", ())).get(b"mcp-protocol-version", b"")
    status = 400 if era == "legacy" and version >= b"2026" else int(setting("status", 0))
    await (Response(status_code=status) if status else app)(scope, receive, send)


note(f"start {os.getpid()}")
if setting("helper"):  # it inherits the pipes, and would outlive this process
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    (folder / "helper").write_text(str(helper.pid))
    print("A banner that is no message", flush=True)
if port:
    app = server.streamable_http_app()
    uvicorn.run(over_http, port=int(port[0]), log_level="critical")
else:
    anyio.run(on_stdio)
