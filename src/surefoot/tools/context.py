"""What a tool may know about the call that it serves."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, Generic

import attrs
from typing_extensions import TypeVar

from surefoot.errors import MissingSecretError
from surefoot.redaction import remember_secret
from surefoot.runtime import CancelToken

Deps = TypeVar("Deps", default=Any)
Secrets = Mapping[str, str] | Callable[[str], str | None]
_SHORTEST_SECRET = 4  # masking anything shorter would garble ordinary text


@attrs.define(repr=False)
class ToolContext(Generic[Deps]):
    """Give a tool a parameter of this type; the model does not see it."""

    deps: Deps
    """The host's own object, as passed to `deps=`."""
    principal: str | None = None
    """Whom the call acts for."""
    cancel: CancelToken = attrs.Factory(CancelToken)
    """Cancelled when the call times out or its run stops."""
    operation_id: str = ""
    """The same after a resume, so it can go upstream as an idempotency key."""
    _secrets: Secrets | None = None
    _host: Any = None

    def secret(self, name: str) -> str:
        """A value from `secrets=` (default: the environment), masked everywhere from now on."""
        source = os.environ if self._secrets is None else self._secrets
        value = source.get(name) if isinstance(source, Mapping) else source(name)
        if not value or not value.strip():
            raise MissingSecretError(secret_name=name)
        remember_secret(value, owner=self, shortest=_SHORTEST_SECRET)
        return value.removesuffix("\n").removesuffix("\r") if "\n" not in value[:-1] else value
