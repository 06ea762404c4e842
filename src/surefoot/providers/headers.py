"""A model's request headers, and the key among them."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Mapping

from surefoot.errors import AgentError, MissingApiKeyError
from surefoot.errors.foreign import adopt, caused_by
from surefoot.errors.options import bad_option
from surefoot.providers.presets import Preset
from surefoot.redaction import redact_headers, remember_headers, remember_secret
from surefoot.runtime import Runtime

ApiKey = str | Callable[[], str | Awaitable[str]]
HeaderList = list[tuple[bytes, bytes]]

_OURS = {"content-type": "application/json", "user-agent": "surefoot"}
_SET_BY_TRANSPORT = ("host", "content-length", "transfer-encoding")
_INVISIBLE_EDGES = " \t\r\n\ufeff\u200b\xa0"  # what files and copying leave around a key


class Headers:
    """Checked and encoded once. Its secrets are masked for as long as it lives."""

    def __init__(
        self, preset: Preset, api_key: ApiKey | None, extra: Mapping[str, str] | None
    ) -> None:
        self._preset = preset
        self._extra = _checked(extra)
        self._get_key = api_key if callable(api_key) else None
        key = ""
        if api_key is None:
            found = (_clean(os.environ.get(name, ""), name) for name in preset.variables)
            key = next(filter(None, found), "")
        elif self._get_key is None:
            key = _clean(api_key, "api_key")
        in_extra = "authorization" in self._extra or preset.key_header in self._extra
        if preset.key_page and not (key or self._get_key or in_extra):
            raise MissingApiKeyError(
                provider=preset.name, variable=preset.variables[0], key_page=preset.key_page
            )
        remember_secret(key, owner=self)
        remember_headers(self._extra, owner=self)
        self.fixed = self._with_key(key)

    async def for_attempt(self, runtime: Runtime) -> HeaderList:
        """The headers, with a fresh key if a function supplies it."""
        if self._get_key is None:
            return self.fixed
        try:
            given = await runtime.resolve(self._get_key())
        except AgentError as error:
            failure = adopt(error, "api_key")
        except Exception as error:
            expected = f"a function that returns a key, but it raised {type(error).__name__}"
            failure = caused_by(bad_option("api_key", expected), error)
        else:
            if key := _clean(given, "api_key"):
                remember_secret(key, owner=runtime)
                return self._with_key(key)
            failure = bad_option("api_key", "a function that returns a key that is not empty")
        raise failure

    def _with_key(self, key: str) -> HeaderList:
        headers = {**_OURS, **dict(self._preset.headers)}
        name = self._preset.key_header
        if name == "api-key" and key.startswith("eyJ"):  # Azure takes an Entra token as a bearer
            name = "authorization"
        if key:
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        return [(name.encode(), value.encode()) for name, value in (headers | self._extra).items()]


def shown(headers: HeaderList) -> dict[str, str]:
    """Headers as an error may show them."""
    return redact_headers((name.decode(), value.decode()) for name, value in headers)


def _clean(value: object, path: str) -> str:
    if isinstance(value, str):
        value = value.strip(_INVISIBLE_EDGES)
        if value.isascii() and value.isprintable():
            return value
    raise bad_option(path, "one line of printable ASCII text, as an HTTP header needs")


def _checked(extra: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(extra, Mapping | None):
        raise bad_option("extra_headers", "a mapping from header names to values")
    checked = {}
    for name, value in (extra or {}).items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)):
            raise bad_option("extra_headers", "a mapping whose keys are HTTP header names")
        if name.lower() in _SET_BY_TRANSPORT:
            raise bad_option("extra_headers", f"without {', '.join(_SET_BY_TRANSPORT)}")
        checked[name.lower()] = _clean(value, f"extra_headers.{name}")
    return checked
