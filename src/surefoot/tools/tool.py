"""A tool: a function, its schema, and what running it may do to the world."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial, update_wrapper
from types import MethodType
from typing import Any, Generic, NamedTuple, TypedDict, Unpack, overload

import msgspec
from typing_extensions import ParamSpec, TypeVar

from surefoot.errors import AgentError, UnsupportedSchemaError
from surefoot.errors.options import bad_option
from surefoot.providers.contract import ToolSpec
from surefoot.providers.dialects.schemas import tool_schema
from surefoot.stores.ledger import Effect
from surefoot.stores.records import digest
from surefoot.tools.context import ToolContext
from surefoot.tools.schema import schema_of_fields
from surefoot.tools.signature import Signature, read_signature, underlying
from surefoot.tools.structure import build, needs_building
from surefoot.tools.validation import Validator, plain

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)


class ToolOptions(TypedDict, total=False):
    """How a tool is governed."""

    effect: Effect
    """`"read"`, `"idempotent"` (safe to repeat), or `"write"`, the default."""
    needs_approval: bool
    timeout: float | None
    """Seconds; by default, the client's `tool_timeout`."""
    inline: bool
    """Run on the blocking client's calling thread, where it cannot be timed out or cancelled."""
    grounded: Sequence[str]
    """More parameters whose values a router's model may not invent."""


def is_duration(value: object) -> bool:
    """Whether `value` is a number of seconds above zero."""
    return isinstance(value, int | float) and not isinstance(value, bool) and value > 0


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "effect": (("read", "idempotent", "write").__contains__, '"read", "idempotent" or "write"'),
    "needs_approval": (lambda value: isinstance(value, bool), "True or False"),
    "timeout": (lambda value: value is None or is_duration(value), "seconds above 0, or None"),
    "inline": (lambda value: isinstance(value, bool), "True or False"),
    "grounded": (
        lambda value: isinstance(value, list | tuple) and all(isinstance(v, str) for v in value),
        "a list of parameter names",
    ),
}


class Reported(Exception):
    """Raised by a source's handler that knows how its call ended. `error` is taken at its word."""

    def __init__(
        self,
        error: AgentError,
        *,
        cut_off: bool = False,
        halts: bool = False,
        status: str | None = None,
    ) -> None:
        self.error = error
        self.status = status
        self.cut_off = cut_off
        self.halts = halts
        """Whether the calling run stops too, to make this call again when it is resumed."""


class Remarked(NamedTuple):
    """Returned by a source's handler: a result, and text that a model reads after it."""

    result: Any
    remark: str


class Tool(Generic[P, R]):
    """Something a model or a router may call. Make one with `@tool` or `Tool.from_schema`."""

    id: str
    """The name, after its source's name and a dot if it has a source."""
    name: str
    description: str
    schema: Mapping[str, Any]
    source: str | None = None
    effect: Effect = "write"
    needs_approval: bool = False
    timeout: float | None = None
    inline: bool = False
    grounded: Sequence[str] = ()

    _untrusted = False
    """Needs approval unless the client has a policy."""
    _delegates = False
    _on_helper_loop = False
    """Whether its handler needs the helper loop, even under an async client."""
    _takes_context = False
    """For a raw handler: whether it takes a `ToolContext` after its arguments."""
    _signature: Signature | None = None

    def __init__(
        self,
        name: str,
        description: str,
        schema: Mapping[str, Any],
        function: Callable[P, R],
        options: ToolOptions,
    ) -> None:
        if not (isinstance(name, str) and name and name.isprintable() and name != "<lambda>"):
            raise bad_option("name", "a tool name of printable characters, given with name=")
        if not isinstance(description, str):
            raise bad_option(f"{name}.description", "a string")
        for option, value in options.items():
            if option not in _RULES:
                raise bad_option(f"{name}.{option}", f"one of {', '.join(_RULES)}")
            if not _RULES[option][0](value):
                raise bad_option(f"{name}.{option}", _RULES[option][1])
        vars(self).update(options)
        self.id = self.name = name
        self.description = description
        self.schema = schema
        self._function: Callable[..., Any] = function
        self._is_async = inspect.iscoroutinefunction(underlying(function))

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        schema: Mapping[str, Any],
        handler: Callable[[dict[str, Any]], Any],
        **options: Unpack[ToolOptions],
    ) -> Tool:
        """A tool from raw JSON Schema. `handler(arguments)` gets only arguments that match it."""
        if not callable(handler):
            raise bad_option(f"{name}.handler", "a function of the arguments")
        try:
            own_copy = msgspec.to_builtins(schema, enc_hook=plain)
        except (TypeError, NotImplementedError, RecursionError):
            own_copy = None
        if not isinstance(own_copy, dict):
            raise bad_option(f"{name}.schema", "a JSON Schema, as a dict")
        made: Tool = Tool(name, description, own_copy, handler, options)
        if isinstance(parameters := own_copy.get("properties"), dict):
            made._check_grounded(parameters)
        return made

    def _check_grounded(self, parameters: Mapping[str, Any]) -> None:
        if not set(self.grounded) <= parameters.keys():
            raise bad_option(f"{self.name}.grounded", "a list of this tool's parameter names")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function itself, with no validation, policy or record."""
        result: R = self._function(*args, **kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """A decorated method gives a tool that is bound to its object."""
        if instance is None or self._signature is None:
            return self
        if not self._lacks_self:
            return self
        return self._variant(
            _function=MethodType(self._function, instance),
            _signature=self._signature._replace(fields=self._signature.fields[1:]),
        )

    @property
    def _lacks_self(self) -> bool:
        fields = self._signature.fields if self._signature else []
        return bool(fields) and fields[0].name in ("self", "cls")

    def __repr__(self) -> str:
        return f"Tool({self.id!r}, effect={self.effect!r})"

    def _variant(self, **changes: Any) -> Tool[..., R]:
        twin: Tool[..., R] = object.__new__(type(self))
        vars(twin).update(vars(self), **changes)
        vars(twin).pop("_definition", None)
        return twin

    def _in_source(self, source: str) -> Tool:
        return self._variant(source=source, id=f"{source}.{self.name}")

    @cached_property
    def _definition(self) -> str:
        """What an approval or a selection is bound to."""
        return digest(self.id, self.description, self.schema, self.effect, self.needs_approval)

    @cached_property
    def _validator(self) -> Validator:
        if self.schema.get("type", "object") not in ("object", ["object"]):
            raise UnsupportedSchemaError(tool_id=self.id, reason="its root is not an object")
        validator = Validator(self.schema, self.id)
        if self._signature is None:  # or it would fail every model request that it is part of
            tool_schema(ToolSpec(self.id, self.description, self.schema))
        return validator

    @cached_property
    def _enforceable(self) -> bool:
        try:
            return bool(self._validator)
        except UnsupportedSchemaError:
            return False

    @cached_property
    def _to_build(self) -> list[tuple[str, Any]]:
        fields = self._signature.fields if self._signature else ()
        return [(field.name, field.hint) for field in fields if needs_building(field.hint)]

    def _accept(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Validate JSON `arguments`, and turn them in place into what the function takes."""
        self._validator.check(arguments)
        for name, hint in self._to_build:
            if name in arguments and type(arguments[name]) is not hint:
                arguments[name] = build(arguments[name], hint, (name,))
        return arguments

    @property
    def _wants_context(self) -> bool:
        return self._signature.context_name is not None if self._signature else self._takes_context

    def _bind(self, values: dict[str, Any], context: ToolContext | None) -> Callable[[], Any]:
        if self._signature is None:
            return partial(self._function, *((values, context) if context else (values,)))
        if self._signature.context_name is not None:
            values = {**values, self._signature.context_name: context}
        return partial(self._function, **values)


def _from_function(
    function: Callable[P, R],
    name: str | None,
    description: str | None,
    options: ToolOptions,
    local_names: dict[str, Any] | None = None,
) -> Tool[P, R]:
    if isinstance(function, str):
        raise bad_option("tool", 'a function; give a name as @tool(name="...")')
    if not callable(function) or isinstance(function, Tool):
        raise bad_option("tool", "a function that is not a tool yet")
    if (inner := _tool_inside(function)) is not None:
        # Wrapping a tool must not shed its approval, or turn a read into a write.
        kept: Any = {option: getattr(inner, option) for option in _RULES}
        kept["grounded"] = [g for g in inner.grounded if g not in getattr(function, "keywords", ())]
        options, name = kept | options, name or inner.name
    name = name or getattr(function, "__name__", None) or _name_of(function)
    try:
        signature = read_signature(function, local_names)
        schema = schema_of_fields(f for f in signature.fields if f.name not in ("self", "cls"))
    except (TypeError, ValueError, NameError) as error:
        problem = str(error)
    else:
        text = signature.description if description is None else description
        made: Tool[P, R] = Tool(name, text, schema, function, options)
        made._signature = signature
        made._check_grounded(schema["properties"])
        update_wrapper(made, function, updated=())
        return made
    raise bad_option(name, f"a function whose parameters have JSON types, but {problem}")


def _tool_inside(function: Any) -> Tool | None:
    """The tool behind a partial, a bound method or a decorator, if there is one."""
    if function is None or isinstance(function, Tool):
        return function
    if isinstance(function, partial):
        return _tool_inside(function.func)
    bound = isinstance(function, MethodType)
    return _tool_inside(function.__func__ if bound else getattr(function, "__wrapped__", None))


def _name_of(function: Callable[..., Any]) -> str:
    inner: str = underlying(function).__name__
    return type(function).__name__ if inner == "__call__" else inner


def as_tool(value: Any) -> Tool:
    """A tool as it is, or a plain function as a tool with the defaults."""
    made = value if isinstance(value, Tool) else _from_function(value, None, None, {})
    if made._lacks_self:
        raise bad_option(made.name, "a method of an object, such as desk.refund, not of its class")
    return made


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Any:
    """Make a tool from a function's type hints and docstring. The function stays callable."""
    # Postponed annotations may name classes that are local to the caller.
    caller = sys._getframe(1)
    local_names = None if caller.f_locals is caller.f_globals else dict(caller.f_locals)
    decorate = partial(
        _from_function, name=name, description=description, options=options, local_names=local_names
    )
    return decorate if function is None else decorate(function)
