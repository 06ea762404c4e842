"""A URL, with the proxy and certificate settings that the environment gives for it."""

from __future__ import annotations

import base64
import os
import ssl
import urllib.request
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import httpx

from surefoot.errors.options import bad_option
from surefoot.redaction import is_secret_header, remember_secret

IDLE_SECONDS = 30.0
_SECRET_PARAMETERS = ("key", "code", "sig", "signature")
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=IDLE_SECONDS)


class Route(NamedTuple):
    """Requests with equal routes can share a connection."""

    scheme: str
    host: bytes
    proxy: str | None
    certificates: tuple[str | None, str | None] | None

    def transport_options(self) -> dict[str, Any]:
        """Arguments for an httpx transport that serves one request at a time."""
        context = _tls_context(self.certificates)
        return {"verify": context, "limits": _ONE_CONNECTION, "proxy": self.proxy}


@lru_cache(maxsize=4)
def _tls_context(certificates: tuple[str | None, str | None] | None) -> ssl.SSLContext:
    if certificates is None:  # plain HTTP: loading the CA bundle would waste 18 ms
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    file, folder = certificates
    try:
        if file or folder:
            return ssl.create_default_context(cafile=file or None, capath=None if file else folder)
        return httpx.create_ssl_context(trust_env=False)
    except OSError:
        raise bad_option("SSL_CERT_FILE", "a readable file of PEM certificates") from None


class Endpoint:
    """Where requests go. Make it once and keep it."""

    def __init__(self, url: str) -> None:
        try:
            parsed = httpx.URL(url)
        except (httpx.InvalidURL, ValueError):
            parsed = httpx.URL()
        if (
            parsed.scheme not in ("http", "https")
            or not parsed.raw_host
            or parsed.userinfo
            or (parsed.port or 0) > 65535
        ):
            raise bad_option("base_url", "an http:// or https:// URL with no credentials in it")
        self.url = parsed
        self.host = parsed.netloc
        self.origin = f"{parsed.scheme}://{self.host.decode()}"
        """Safe to show: a path or query may hold a secret."""
        trust = (os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        self.route = Route(
            parsed.scheme, self.host, _proxy(parsed), trust if parsed.scheme == "https" else None
        )
        for secret in _credentials(parsed, self.route.proxy):
            remember_secret(secret, owner=self)


def _credentials(url: httpx.URL, proxy: str | None) -> list[str]:
    """The secrets that a server or a proxy could quote back from these URLs."""
    found = [
        value
        for name, value in url.params.multi_items()
        if name.lower() in _SECRET_PARAMETERS or is_secret_header(name)
    ]
    with suppress(httpx.InvalidURL, ValueError):  # it is refused at the first request
        if proxy and (login := httpx.Proxy(proxy).raw_auth):
            found += [(login[1] or login[0]).decode(), base64.b64encode(b":".join(login)).decode()]
    return found


def _proxy(url: httpx.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or any(map(urllib.request.proxy_bypass, (url.netloc.decode(), url.host))):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
