"""The options of every client, declared once for type checkers and once more as rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, get_args

import httpx

from surefoot.errors import AgentError
from surefoot.errors.options import bad_option
from surefoot.events import Listener
from surefoot.providers import Model, Provider, model_from_string
from surefoot.providers.chain import Chain
from surefoot.providers.contract import ModelSettings, ReasoningEffort
from surefoot.providers.own import OwnModel
from surefoot.runtime import NEVER, CancelToken
from surefoot.stores import Store
from surefoot.tools.catalogue import ToolLike
from surefoot.tools.context import Secrets
from surefoot.tools.policy import Policy
from surefoot.tools.tool import is_duration

ModelLike = Model | Provider | str
Listeners = Listener | Sequence[Listener] | None


class ModelCallOptions(TypedDict, total=False):
    """How models are asked. Durations are seconds."""

    fallbacks: Sequence[ModelLike]
    max_retries: int
    retry_delay: float
    max_retry_delay: float
    retry_on: Callable[[AgentError], bool] | None
    fallback_on: Callable[[AgentError], bool] | None
    timeout: float | None
    model_timeout: float | None
    tool_timeout: float | None
    temperature: float | None
    max_output_tokens: int | None
    reasoning_effort: ReasoningEffort | None
    prompt_cache: bool
    on_event: Listeners


class ClientOptions(ModelCallOptions, total=False):
    """What is fixed for the life of a client."""

    tools: Iterable[ToolLike]
    policy: Policy | None
    store: Store | None
    secrets: Secrets | None
    approval_ttl: float
    max_concurrency: int | None
    max_wait: float
    max_argument_bytes: int
    max_result_bytes: int
    http_client: httpx.Client | httpx.AsyncClient | None


class Rule(NamedTuple):
    """An option's default, and what else it may be."""

    default: Any
    accepts: Callable[[Any], object]
    expected: str


def whole(default: int | None, least: int = 1) -> Rule:
    """A count, which may be `None` if that is its default."""
    return Rule(
        default,
        lambda value: value is default or (type(value) is int and value >= least),
        f"a whole number, {least} or more",
    )


def instance(kind: Any, expected: str) -> Rule:
    """`None` or an instance of `kind`."""
    return Rule(None, lambda value: value is None or isinstance(value, kind), expected)


def one_of(*choices: Any) -> Rule:
    """One of `choices`; the first is the default."""
    return Rule(choices[0], choices.__contains__, f"one of {', '.join(map(repr, choices))}")


def _amount(default: float | None, unit: str = "a number of seconds") -> Rule:
    def accepts(value: Any) -> bool:
        return value is default or (type(value) in (int, float) and 0 <= value < NEVER)

    return Rule(default, accepts, f"{unit}, 0 or more")


def _limit(default: float | None) -> Rule:
    return Rule(default, lambda v: v is None or is_duration(v), "seconds above 0, or None")


def _is_plain_function(value: Any) -> bool:
    return callable(value) and not (inspect.iscoroutinefunction(value) or inspect.isclass(value))


def _is_model(value: Any) -> bool:
    return isinstance(value, Model | str) or (
        callable(getattr(value, "complete", None))
        and isinstance(getattr(value, "model_id", None), str)
    )


def _listed(value: Any) -> Sequence[Any]:
    return () if value is None else value if isinstance(value, list | tuple) else (value,)


def list_of(accepts: Callable[[Any], object], expected: str) -> Rule:
    """A list whose items all pass."""
    return Rule(
        (), lambda value: isinstance(value, list | tuple) and all(map(accepts, value)), expected
    )


NAME = Rule(None, lambda v: v is None or (isinstance(v, str) and v), "a string that is not empty")
FLAG = Rule(False, lambda value: isinstance(value, bool), "True or False")
_PREDICATE = Rule(None, lambda v: v is None or _is_plain_function(v), "a def function of the error")
_A_MODEL = 'a model from surefoot.providers, a "provider:model" string, or a Provider'

MODEL_CALL_RULES: dict[str, Rule] = {
    "model": Rule(None, lambda value: value is None or _is_model(value), _A_MODEL),
    "fallbacks": list_of(_is_model, f"a list, each item {_A_MODEL}"),
    "max_retries": whole(2, least=0),
    "retry_delay": _amount(0.25),
    "max_retry_delay": _amount(10.0),
    "retry_on": _PREDICATE,
    "fallback_on": _PREDICATE,
    "timeout": _limit(None),
    "model_timeout": _limit(600.0),
    "tool_timeout": _limit(30.0),
    "temperature": _amount(None, "a number"),
    "max_output_tokens": whole(None),
    "reasoning_effort": one_of(None, *get_args(ReasoningEffort)),
    "prompt_cache": FLAG,
    "on_event": Rule(
        None,
        lambda value: all(map(_is_plain_function, _listed(value))),
        "a def function of the event, such as ConsoleTracer(), or a list of them",
    ),
}
CLIENT_RULES: dict[str, Rule] = {
    **MODEL_CALL_RULES,
    "tools": Rule((), lambda v: isinstance(v, Iterable) and type(v) is not str, "a list of tools"),
    "policy": Rule(None, lambda v: v is None or callable(v), "a function of the action"),
    "store": instance(Store, "a store from surefoot.stores"),
    "secrets": instance((Mapping, Callable), "a mapping, or a function of the secret's name"),
    "approval_ttl": Rule(86_400.0, lambda v: is_duration(v) and v < NEVER, "seconds above 0"),
    "max_concurrency": whole(None),
    "max_wait": _amount(10.0),
    "max_argument_bytes": whole(4 * 1024 * 1024),
    "max_result_bytes": whole(16 * 1024 * 1024),
    "http_client": instance((httpx.Client, httpx.AsyncClient), "an httpx client"),
}
CALL_RULES: dict[str, Rule] = {
    "cancel": instance(CancelToken, "a CancelToken"),
    "deps": Rule(None, lambda value: True, "anything"),
    "principal": NAME,
}
_PER_CALL = (*CALL_RULES, "session_id", "history", "run_id", "idempotency_key", "facts", "sources")
# Only for advice on an option that is in the wrong place, or has another library's name.
_PER_CLIENT = ("name", "instructions", "embedder", "shortlist")
_KNOWN_ELSEWHERE_AS = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "system": "instructions",
    "system_prompt": "instructions",
}


def check(given: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    """Raise for the first option that is unknown or breaks its rule."""
    for name, value in given.items():
        if (rule := rules.get(name)) is None:
            raise bad_option(name, _advice(name, rules))
        if not rule.accepts(value):
            raise bad_option(name, rule.expected)


def _advice(name: str, rules: Mapping[str, Rule]) -> str:
    import difflib

    name = _KNOWN_ELSEWHERE_AS.get(name, name)
    if name in rules:
        return f'spelled "{name}"'
    if "tools" in rules and name in _PER_CALL:
        return "given to a run or call, not to the constructor"
    if "tools" not in rules and (name in CLIENT_RULES or name in _PER_CLIENT):
        return "given to the constructor, not to a run or call"
    nearest = difflib.get_close_matches(name, rules, 1, cutoff=0.7)
    return f'spelled "{nearest[0]}"' if nearest else f"one of {', '.join(sorted(rules))}"


def _as_model(value: Any) -> Model:
    if isinstance(value, str):
        return model_from_string(value)
    return value if isinstance(value, Model) else OwnModel(value)


_CHAIN = frozenset(MODEL_CALL_RULES) - {"timeout", "tool_timeout", "on_event"}


class Options:
    """Checked options, as attributes, with what is derived from them."""

    chain: Chain
    settings: ModelSettings
    listeners: Sequence[Listener] = ()

    def __init__(self, given: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
        vars(self).update(dict.fromkeys(_PER_CALL))  # every call reads these, and a miss is slow
        vars(self).update({name: rule.default for name, rule in rules.items()})
        self._apply({"model": None, **given}, rules)

    def __getattr__(self, name: str) -> Any:
        return None  # an option that only a call can have, and this one did not give

    def overridden(self, given: Mapping[str, Any], rules: Mapping[str, Rule]) -> Options:
        """These options, as one call changes them. Its listeners are added to the client's."""
        if not given:
            return self
        changed = object.__new__(Options)
        vars(changed).update(vars(self))
        changed._apply(given, rules)
        return changed

    def _apply(self, given: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
        check(given, rules)
        vars(self).update(given)
        if "on_event" in given:
            self.listeners = (*self.listeners, *_listed(given["on_event"]))
        if _CHAIN.isdisjoint(given):
            return
        self.model: Any = self.model and _as_model(self.model)
        self.fallbacks: Any = tuple(map(_as_model, self.fallbacks))
        self.chain = Chain(
            () if self.model is None else (self.model, *self.fallbacks),
            self.max_retries,
            self.retry_delay,
            self.max_retry_delay,
            self.retry_on,
            self.fallback_on,
            self.model_timeout,
        )
        self.settings = ModelSettings(
            self.temperature, self.max_output_tokens, self.reasoning_effort, self.prompt_cache
        )


def require_name(path: str, value: Any) -> str:
    """`value`, if it is a string with something in it."""
    if not (isinstance(value, str) and value):
        raise bad_option(path, NAME.expected)
    return value


def check_decision(proposal_id: str, by: str, reason: str | None) -> None:
    """Refuse an approval or rejection that does not say what and who."""
    require_name("proposal_id", proposal_id)
    require_name("by", by)
    check({"reason": reason}, {"reason": instance(str, "a string")})
