import sys
from pathlib import Path

import pytest
from mcp_support import hosted
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from surefoot import Router
from surefoot.errors import ApiError, MissingSecretError
from surefoot.mcp import MCPServer

EXAMPLE = Path(__file__).parents[2] / "examples" / "send_email.py"


async def mail_service(request):
    assert request.headers["authorization"] == "Bearer mail-key-1"
    status = {"gone@example.com": 422, "busy@example.com": 503}.get((await request.json())["to"])
    return JSONResponse({"id": "m_1"}, status or 200)


@pytest.fixture
def router():
    with hosted(Starlette(routes=[Route("/mcp", mail_service, methods=["POST"])])) as url:
        keys = {"mail": {"EMAIL_API_KEY": "mail-key-1"}, "keyless": {}}
        servers = [
            MCPServer.stdio(
                name, sys.executable, [EXAMPLE], env={"EMAIL_API_URL": url, **key}, trusted=True
            )
            for name, key in keys.items()
        ]
        with Router(tools=servers) as made:
            yield made


def test_each_way_that_sending_can_end(router):
    def send(to, server="mail"):
        return router.execute(f"{server}.send_email", {"to": to, "subject": "Hi", "body": ""})

    assert send("dana@example.com").result == {"success": True, "message_id": "m_1"}
    assert send("dana").status == "invalid_arguments"

    bounced = send("gone@example.com")
    assert bounced.status == "executed"
    assert bounced.result == {"success": False, "error": "gone@example.com bounced"}

    busy = send("busy@example.com")
    assert (type(busy.error), busy.error.metadata) == (ApiError, {"status": 503})
    assert (busy.side_effect_state, busy.retryable) == ("unknown", False)

    keyless = send("dana@example.com", "keyless").error
    assert (type(keyless), keyless.secret_name) == (MissingSecretError, "EMAIL_API_KEY")
