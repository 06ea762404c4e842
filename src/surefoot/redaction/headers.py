"""The credentials among HTTP headers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from surefoot.redaction.known import REDACTED, remember_secret
from surefoot.redaction.text import describe, is_secret_name
from surefoot.redaction.values import redact


def redact_headers(headers: Mapping[str, str] | Iterable[tuple[str, str]]) -> dict[str, str]:
    """A copy of HTTP `headers` that is safe to log."""
    pairs = headers.items() if isinstance(headers, Mapping) else headers
    return {name: REDACTED if is_secret_header(name) else redact(value) for name, value in pairs}


def is_secret_header(name: str) -> bool:
    """Whether a header of this name carries a credential."""
    name = describe(name, str).lower()
    return is_secret_name(name[-32:]) or (
        name.endswith(("-key", "-token", "-auth", "-signature")) and "idempotency" not in name
    )


def remember_headers(headers: Mapping[str, str], *, owner: object) -> None:
    """Mask the credentials among these HTTP headers from now on."""
    for name, value in headers.items():
        if is_secret_header(name):
            remember_secret(value, owner=owner)
            remember_secret(value.partition(" ")[2], owner=owner)  # without "Bearer"
