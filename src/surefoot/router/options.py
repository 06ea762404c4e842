"""The options of a router and of its calls. docs/router.md gives their meanings and defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from surefoot.client.options import (
    CALL_RULES,
    CLIENT_RULES,
    MODEL_CALL_RULES,
    NAME,
    ClientOptions,
    ModelCallOptions,
    ModelLike,
    Rule,
    instance,
    list_of,
    whole,
)
from surefoot.router.ranking import Embedder
from surefoot.runtime import CancelToken


class RouterOptions(ClientOptions, total=False):
    """What a router takes. Only `call` and `select` need a model."""

    model: ModelLike | None
    instructions: str | None
    embedder: Embedder | None
    shortlist: int


class ApproveOptions(ModelCallOptions, total=False):
    """What every call takes: the router's options that it may override, and its own."""

    cancel: CancelToken | None
    deps: Any


class ExecuteOptions(ApproveOptions, total=False):
    """What `execute` takes."""

    principal: str | None
    idempotency_key: str | None


class DiscoverOptions(ApproveOptions, total=False):
    """What `discover` takes."""

    sources: Sequence[str] | None


class SelectOptions(DiscoverOptions, total=False):
    """What `select` takes."""

    facts: Mapping[str, Any] | None


class CallOptions(SelectOptions, ExecuteOptions, total=False):
    """What `call` takes."""


_NAMES = list_of(lambda item: isinstance(item, str), "a list of source names")
ROUTER_RULES = {
    **CLIENT_RULES,
    "max_concurrency": Rule(256, whole(None).accepts, "a whole number above 0, or None"),
    "instructions": instance(str, "a string"),
    "embedder": Rule(None, lambda v: v is None or callable(v), "a function from texts to vectors"),
    "shortlist": whole(32),
}
APPROVE_RULES = {**MODEL_CALL_RULES, "cancel": CALL_RULES["cancel"], "deps": CALL_RULES["deps"]}
EXECUTE_RULES = {**APPROVE_RULES, "principal": NAME, "idempotency_key": NAME}
_SCOPED_RULES = {
    **APPROVE_RULES,
    "sources": _NAMES._replace(accepts=lambda value: value is None or _NAMES.accepts(value)),
}
DISCOVER_RULES = {**_SCOPED_RULES, "limit": whole(10)}
SELECT_RULES = {**_SCOPED_RULES, "facts": instance(Mapping, "a mapping of names to JSON values")}
REQUEST_RULES = {**SELECT_RULES, **EXECUTE_RULES}
