"""An MCP server with one tool, which sends mail through an HTTP API.

    EMAIL_API_URL=https://mail.example.com/send EMAIL_API_KEY=... python examples/send_email.py

It raises when it could not do its work, and returns a value when the answer is no.
"""

import os
from typing import NotRequired, TypedDict

import httpx

from surefoot import Email, ModuleError, NonEmptyStr, ToolContext, tool
from surefoot.mcp import serve


class Delivery(TypedDict):
    success: bool
    message_id: NotRequired[str]
    error: NotRequired[str]


@tool
def send_email(ctx: ToolContext[str], to: Email, subject: NonEmptyStr, body: str) -> Delivery:
    """Send a plain-text e-mail."""
    key = ctx.secret("EMAIL_API_KEY")  # raises MISSING_SECRET; its value is masked from here on
    try:
        response = httpx.post(
            ctx.deps,
            json={"to": to, "subject": subject, "text": body},
            headers={"Authorization": f"Bearer {key}", "Idempotency-Key": ctx.operation_id},
            timeout=20,
        )
    except httpx.TransportError as error:
        raise ModuleError.network_error("Lost contact with the mail service") from error
    if response.status_code == 401:
        raise ModuleError.invalid_secret("EMAIL_API_KEY", "the mail service refused it")
    if response.status_code == 422:
        return {"success": False, "error": f"{to} bounced"}
    if not response.is_success:  # the mail may have gone out, so the caller is told `unknown`
        raise ModuleError.api_error("The mail service failed", {"status": response.status_code})
    return {"success": True, "message_id": response.json()["id"]}


if __name__ == "__main__":
    serve([send_email], name="mail", deps=os.environ["EMAIL_API_URL"])
