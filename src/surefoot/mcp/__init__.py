"""The Model Context Protocol, in both directions: use a server's tools, or serve your own."""

from importlib.util import find_spec

from surefoot.errors import MissingExtraError

if find_spec("mcp") is None:
    raise MissingExtraError(feature="surefoot.mcp", extra="mcp")

from surefoot.mcp.serving import asgi_app, serve
from surefoot.mcp.source import MCPServer

__all__ = ["MCPServer", "asgi_app", "serve"]
