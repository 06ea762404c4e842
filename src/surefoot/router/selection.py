"""Asking a model which one tool serves a request, and with what arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from surefoot.errors import NeedsInputError, NoMatchError, ToolNotFoundError
from surefoot.messages import Message, ToolCall
from surefoot.providers.chain import ModelCall
from surefoot.providers.contract import ModelRequest, ModelSettings, ToolSpec
from surefoot.redaction import sendable
from surefoot.router.grounding import invented, with_facts
from surefoot.stores.records import encode
from surefoot.tools.catalogue import specs_of
from surefoot.tools.tool import Tool
from surefoot.tools.validation import Mismatch, to_json

_INSTRUCTIONS = """\
You route one request to one tool. Reply with exactly one tool call.
Take argument values from the request and the facts. Never make up an identifier or an address.
If a needed value is missing, or the request could mean several things, call ask_user.
If no tool does what is asked, call no_match."""
_NO_MATCH = ToolSpec(
    "no_match", "None of the other tools does what is asked.", {"type": "object", "properties": {}}
)
_NO_MATCH_YET = ToolSpec(
    _NO_MATCH.name,
    f"{_NO_MATCH.description} There are more tools than these, and `keywords` searches them.",
    {
        "type": "object",
        "properties": {
            "keywords": {
                "type": "string",
                "description": "Words likely to be in the right tool's name or description, "
                "with synonyms, in the language of the other tools.",
            }
        },
        "required": ["keywords"],
    },
)
_ASK_USER = ToolSpec(
    "ask_user",
    "Ask for a missing value, or which of several things is meant.",
    {"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]},
)
RESERVED_IDS = (_NO_MATCH.name, _ASK_USER.name)
Choice = tuple[Tool, dict[str, Any] | None]
"""A tool and its arguments, which are `None` if the model garbled them."""


@attrs.frozen
class Selection:
    """What `call` would do with a request. Pass a selected one to `execute`."""

    status: Literal["selected", "no_match", "needs_input"]
    tool_id: str | None = None
    arguments: dict[str, Any] | None = attrs.field(default=None, repr=False)
    question: str | None = attrs.field(default=None, repr=False)
    _definition: str | None = attrs.field(default=None, repr=False)


class Menu:
    """The tools that the model is shown. If `searchable`, it may ask for others."""

    def __init__(self, tools: Sequence[Tool], searchable: bool = False) -> None:
        self.by_id = {each.id: each for each in tools if each._enforceable}
        self.searchable = searchable
        self.specs = (*specs_of(tools), _NO_MATCH_YET if searchable else _NO_MATCH, _ASK_USER)
        self.cache: dict[Any, Any] = {}


async def choose(
    model: ModelCall,
    settings: ModelSettings,
    instructions: str | None,
    menu: Menu,
    request: str,
    facts: Mapping[str, Any],
) -> Choice | str:
    """The tool and its grounded arguments, or keywords to search by if the menu is searchable.

    Raises `NoMatchError` or `NeedsInputError`.
    """
    if not (menu.by_id or menu.searchable):
        raise NoMatchError()
    text = f"{request}\n\nFacts: {encode(facts).decode()}" if facts else request
    _, reply = await model.ask(
        ModelRequest(
            f"{_INSTRUCTIONS}\n\n{sendable(instructions)}" if instructions else _INSTRUCTIONS,
            [Message("user", sendable(text))],
            menu.specs,
            settings=settings,
            tools_cache=menu.cache,
        )
    )
    chosen = _only_call(reply.message)
    if chosen.name == _NO_MATCH.name:
        if menu.searchable and isinstance(keywords := chosen.arguments.get("keywords"), str):
            return keywords
        raise NoMatchError()
    if (tool := menu.by_id.get(chosen.name)) is None:
        raise ToolNotFoundError(tool_id=chosen.name[:200])
    if chosen.malformed:
        return tool, None
    try:
        to_json(chosen.arguments)
    except Mismatch:
        return tool, chosen.arguments  # too deep to look into; validation says so
    arguments = with_facts(tool, chosen.arguments, facts)
    absent = [name for name in tool.schema.get("required", ()) if name not in arguments]
    if missing := [*absent, *invented(tool, arguments, request, facts)]:
        raise NeedsInputError(missing=" and ".join(missing)[:300])
    return tool, arguments


def _only_call(reply: Message) -> ToolCall:
    calls = reply.tool_calls
    if not calls:  # it answered in words after all
        if any(mark in reply.text for mark in "?\uff1f\u061f"):
            raise NeedsInputError(question=reply.text.strip())
        raise NoMatchError()
    for call in calls:
        if call.name == _ASK_USER.name:
            question = call.arguments.get("question")
            raise NeedsInputError(question=question if isinstance(question, str) else None)
    first = calls[0]
    if any((call.name, call.arguments) != (first.name, first.arguments) for call in calls):
        raise NeedsInputError()  # doing only the first would pass off a part as the whole
    return first
