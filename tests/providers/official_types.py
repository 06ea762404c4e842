"""Checks a request against its vendor's own SDK. Unknown keys are refused too."""

import collections.abc
import functools
import json
import types
import typing

import anthropic.types
import openai.types.chat
import openai.types.responses
from google.genai import types as gemini
from typing_extensions import get_type_hints, is_typeddict

_CHAT = openai.types.chat.completion_create_params
_RESPONSES = openai.types.responses.response_create_params
_MESSAGES = anthropic.types.message_create_params
_TYPES = {
    "completions": (
        _CHAT.CompletionCreateParamsNonStreaming,
        _CHAT.CompletionCreateParamsStreaming,
    ),
    "responses": (
        _RESPONSES.ResponseCreateParamsNonStreaming,
        _RESPONSES.ResponseCreateParamsStreaming,
    ),
    "messages": (_MESSAGES.MessageCreateParamsNonStreaming, _MESSAGES.MessageCreateParamsStreaming),
}
_GEMINI_FIELDS = {
    "contents": gemini.Content,
    "systemInstruction": gemini.Content,
    "tools": gemini.Tool,
    "toolConfig": gemini.ToolConfig,
    "generationConfig": gemini.GenerationConfig,
}
# Other vendors' additions to Chat Completions, which go back only to them.
_VENDORS_OWN = ("reasoning", "reasoning_content", "reasoning_details")


def check_request(request, echoed_from=None):
    body = request.json
    if "/models/" in request.path:
        for name, value in body.items():
            for each in value if isinstance(value, list) else [value]:
                _GEMINI_FIELDS[name].model_validate_json(json.dumps(each))
        return
    api = request.path.rpartition("/")[2]
    if api == "completions" and echoed_from:
        for message in body["messages"]:
            for name in _VENDORS_OWN:
                message.pop(name, None)
    if api == "messages":
        body.pop("temperature", None)  # in the API version that we ask for, but not in the SDK's
    where = mismatch(body, _TYPES[api][request.stream], "")
    assert where is None, where


_hints = functools.cache(functools.partial(get_type_hints, include_extras=True))


def mismatch(value, kind, path):
    """Where `value` is not of type `kind`, or `None`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return mismatch(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        problems = [mismatch(value, each, path) for each in arguments]
        return None if None in problems else max(problems, key=len)
    if origin is typing.Literal:
        return None if value in arguments else path
    if is_typeddict(kind) and isinstance(value, dict):
        hints = _hints(kind)
        needed = {n for n, hint in hints.items() if typing.get_origin(hint) is typing.Required}
        if wrong := (value.keys() - hints.keys()) | (needed - value.keys()):
            return f"{path}.{min(wrong)}"
        return _first(mismatch(item, hints[name], f"{path}.{name}") for name, item in value.items())
    if origin is dict and isinstance(value, dict):
        return _first(mismatch(item, arguments[1], f"{path}.{n}") for n, item in value.items())
    is_sequence = origin in (list, collections.abc.Iterable, collections.abc.Sequence)
    if is_sequence and isinstance(value, list):
        return _first(mismatch(item, arguments[0], f"{path}[{n}]") for n, item in enumerate(value))
    fits = kind in (object, type(value)) or (kind is float and type(value) is int)
    return None if fits else path


def _first(problems):
    return next((problem for problem in problems if problem is not None), None)
