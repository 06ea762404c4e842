"""Certificates, proxies, redirects, closed connections and users' own httpx clients."""

import asyncio
import base64
import gzip
import json
import os
import socket
import ssl
import threading
import uuid
from contextlib import suppress
from datetime import datetime
from urllib.parse import quote

import httpx
import pytest
import trustme
from abuse_support import Proxy, listening, read_request

from support import ask, eventually, every_view, in_thread
from surefoot import AsyncAgent, CancelToken, errors
from surefoot.providers import openai_compatible
from surefoot.testing import hang, raw

ANSWER = {"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}]}


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


def presenting(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return context


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """A private CA that SSL_CERT_FILE names."""
    made = trustme.CA()
    made.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return made


@pytest.fixture
def tls(authority):
    return presenting(authority.issue_cert("127.0.0.1"))


@pytest.fixture
def proxy():
    made = Proxy()
    made.password = f"{uuid.uuid4().hex}@/"
    made.login = base64.b64encode(f"ada:{made.password}".encode()).decode()
    with listening(made) as port:
        made.address = f"ada:{quote(made.password, safe='')}@127.0.0.1:{port}"
        yield made


def test_a_private_ca_is_trusted_and_its_connection_is_kept(client, serve, tls):
    server = serve("word " * 20_000, repeat=True, tls=tls)
    agent = client.agent(model=server.model(), max_retries=0)
    assert agent.run("long " * 200_000).output == "word " * 20_000
    assert agent.run("Hello").output
    assert [request.connection for request in server.requests] == [1, 1]


def test_a_model_keeps_the_ca_that_was_set_when_it_was_made(client, serve, tls, monkeypatch):
    model = serve("Hello.", tls=tls).model()
    monkeypatch.delenv("SSL_CERT_FILE")
    assert client.agent(model=model).run("Hi").output == "Hello."


@pytest.mark.parametrize("flaw", ["unknown issuer", "other name", "expired"])
def test_a_bad_certificate_is_clear_and_not_retried(client, serve, authority, flaw):
    past = {"not_before": datetime(2020, 1, 1), "not_after": datetime(2020, 2, 1)}
    certificate, reason = {
        "unknown issuer": (trustme.CA().issue_cert("127.0.0.1"), "issuer"),
        "other name": (authority.issue_cert("other.test"), "mismatch"),
        "expired": (authority.issue_cert("127.0.0.1", **past), "expired"),
    }[flaw]
    server = serve("Hello.", tls=presenting(certificate))
    with pytest.raises(errors.CertificateRejectedError, match=reason) as caught:
        client.agent(model=server.model()).run("Hi")
    assert "SSL_CERT_FILE" in caught.value.hint
    assert (caught.value.retryable, len(caught.value.attempts), server.requests) == (False, 1, [])


def test_a_missing_ca_file_is_named(client, serve, tls, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(errors.ConfigurationError, match="SSL_CERT_FILE"):
        client.agent(model=serve(tls=tls).model()).run("Hi")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_https_proxy_gets_a_tunnel_and_never_the_key(
    client, serve, tls, proxy, monkeypatch, scheme, streamed
):
    proxy.tls = tls if scheme == "https" else None
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{proxy.address}")
    server, key = serve("Hello.", repeat=True, tls=tls), uuid.uuid4().hex
    agent = client.agent(model=server.model(api_key=key), max_retries=0)
    assert [agent.run("Hi").output, ask(agent, streamed).output] == ["Hello."] * 2
    (head,) = proxy.heads
    assert head.startswith(f"CONNECT {server.url.removeprefix('https://')} ")
    assert proxy.login in head
    assert key not in head
    assert "proxy-authorization" not in server.requests[0].headers


def test_cancelling_closes_a_tunnel(client, serve, tls, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    server, token = serve(hang(), tls=tls), CancelToken()
    running = in_thread(client.agent(model=server.model()).run, "Hi", cancel=token)
    request = server.wait_for_request()
    token.cancel()
    assert isinstance(running.exception(10), errors.AbortError)
    assert request.closed.wait(10)


@pytest.mark.parametrize(
    ("variable", "no_proxy", "is_used"),
    [
        ("HTTP_PROXY", "", True),
        ("http_proxy", "other.test", True),
        ("ALL_PROXY", "", True),
        ("HTTPS_PROXY", "", False),
        ("HTTP_PROXY", "other.test, 127.0.0.1", False),
        ("HTTP_PROXY", "*", False),
    ],
)
def test_the_proxy_variables(client, serve, proxy, monkeypatch, variable, no_proxy, is_used):
    monkeypatch.setenv(variable, f"http://{proxy.address}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert client.agent(model=serve("Hello.").model()).run("Hi").output == "Hello."
    assert len(proxy.heads) == is_used


@pytest.mark.parametrize("secure", [False, True])
def test_a_proxy_that_quotes_its_login_shows_none_of_it(
    client, serve, tls, proxy, monkeypatch, secure
):
    proxy.refusal = f"Refused \x1b[2J {proxy.password} {proxy.login}"
    monkeypatch.setenv("ALL_PROXY", f"http://{proxy.address}")
    model = serve(tls=tls if secure else None).model()
    with pytest.raises(errors.AgentError, match="Refused") as caught:
        client.agent(model=model, max_retries=0).run("Hi")
    assert proxy.password[:32] not in every_view(caught.value)
    assert proxy.login not in every_view(caught.value)
    assert "\x1b" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("http://ada:{}@127.0.0.1:{}", "through a proxy"),
        ("ftp://ada:{}@127.0.0.1:{}", "HTTP_PROXY"),
        ("http://ada:{}/@127.0.0.1:{}", "HTTP_PROXY"),
    ],
)
def test_an_unusable_proxy_is_named_without_its_password(client, serve, monkeypatch, url, named):
    password = f"p{uuid.uuid4().hex}"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTP_PROXY", url.format(password, deaf.getsockname()[1]))
        with pytest.raises(errors.AgentError, match=named) as caught:
            client.agent(model=serve().model(), max_retries=0).run("Hi")
    assert password not in every_view(caught.value)


@pytest.fixture(params=[httpx.Client, httpx.AsyncClient])
def own(request):
    """Makes a user's httpx client that keeps no idle connection, so it needs no closing."""
    limits = httpx.Limits(max_connections=1, max_keepalive_connections=0)
    return lambda **options: request.param(limits=limits, verify=False, **options)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_the_key_never_follows_a_redirect(client, serve, own, status):
    elsewhere = serve("Hello.", repeat=True)
    moved = raw("", status=status, headers={"location": f"{elsewhere.url}/v1/messages"})
    model = serve(moved, repeat=True).model("anthropic")
    for http_client in (None, own(follow_redirects=True)):
        with pytest.raises(errors.ProviderError, match="Redirects are not followed"):
            client.agent(model=model, http_client=http_client).run("Hi")
    assert elsewhere.requests == []


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("goodbye", [b"", b"HTTP/1.1 408 Timeout\r\n\r\n"], ids=["silent", "408"])
def test_an_idle_connection_that_was_closed_costs_no_attempt(client, tls, scheme, goodbye):
    answered, closed = threading.Semaphore(0), threading.Semaphore(0)

    def answer_once(connection):
        if scheme == "https":
            connection = tls.wrap_socket(connection, server_side=True)
        with connection:
            read_request(connection)
            body = json.dumps(ANSWER).encode()
            connection.sendall(
                b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
            )
            answered.acquire(timeout=10)
            connection.sendall(goodbye)
        closed.release()

    with listening(answer_once) as port:
        model = openai_compatible("m", base_url=f"{scheme}://127.0.0.1:{port}")
        agent = client.agent(model=model, max_retries=0)
        for _ in range(3):
            assert agent.run("Hi").output == "Hello."
            answered.release()
            assert closed.acquire(timeout=10)


@pytest.fixture(params=["asyncio", "uvloop"])
def run_on_loop(request):
    """`asyncio.run`, and that of the loop which uvicorn prefers."""
    return pytest.importorskip(request.param).run


@pytest.mark.parametrize("secure", [False, True])
def test_each_kind_of_loop_connects_and_hangs_up(run_on_loop, serve, tls, secure):
    token = CancelToken()
    server = serve("Hello.", lambda _: token.cancel() or hang(), tls=tls if secure else None)

    async def main():
        agent = AsyncAgent(model=server.model(), max_retries=0)
        assert (await agent.run("Hi")).output == "Hello."
        with pytest.raises(errors.AbortError):
            await agent.run("Hi", cancel=token)
        assert server.requests[1].closed.wait(10)

    run_on_loop(main())
    assert [request.connection for request in server.requests] == [1, 1]


@pytest.mark.parametrize(
    ("addresses", "expected"),
    [
        (["refusing", "stalling", "answering", "answering"], "Hello."),
        (["refusing", "refusing"], "network_error"),
        (["stalling", "stalling"], "timeout_error"),
    ],
)
def test_a_name_with_several_addresses(run_on_loop, serve, monkeypatch, addresses, expected):
    server = serve("Hello.")

    async def main():
        loop = asyncio.get_running_loop()
        connect = loop.create_connection

        async def resolve(host, port, **_):
            return [(socket.AF_INET, 0, 0, "", (each, port)) for each in addresses]

        async def route(protocol, address, port):
            if address == "refusing":
                raise ConnectionRefusedError
            await asyncio.sleep(60 if address == "stalling" else 0)
            return await connect(protocol, "127.0.0.1", port)

        monkeypatch.setattr(loop, "getaddrinfo", resolve)
        monkeypatch.setattr(loop, "create_connection", route)
        model = server.model(base_url=server.url.replace("127.0.0.1", "localhost"))
        seconds = 0.3 if expected == "timeout_error" else 20
        try:
            return (
                await AsyncAgent(model=model, max_retries=0, model_timeout=seconds).run("Hi")
            ).output
        except errors.AgentError as error:
            return error.code

    assert run_on_loop(main()) == expected


def test_localhost_is_looked_up(run_on_loop, serve):
    server = serve("Hello.")
    model = server.model(base_url=server.url.replace("127.0.0.1", "localhost"))
    assert run_on_loop(AsyncAgent(model=model).run("Hi")).output == "Hello."


@pytest.mark.parametrize("encoding", ["gzip", "GZIP"])
@pytest.mark.parametrize("length", [6, 262_144 - 80, 3_000_000])
def test_a_compressed_reply_is_read_whole(client, serve, encoding, length):
    body = gzip.compress(json.dumps(ANSWER).replace("Hello.", "x" * length).encode())
    server = serve(raw(body, headers={"content-encoding": encoding}, chunk_size=1000))
    assert client.agent(model=server.model()).run("Hi").output == "x" * length


@pytest.mark.parametrize("model_timeout", [None, 30])
def test_a_users_client_of_either_kind_is_used(client, serve, own, streamed, model_timeout):
    server = serve("Hello there.")
    agent = client.agent(
        model=server.model(), http_client=own(headers={"x-team": "a"}), model_timeout=model_timeout
    )
    assert ask(agent, streamed).output == "Hello there."
    assert server.requests[0].headers["x-team"] == "a"


def test_a_users_clients_parameters_join_the_urls(client, serve, own):
    server = serve("Hello.")
    agent = client.agent(model=server.model("google"), http_client=own(params={"team": "a"}))
    ask(agent, streamed=True)
    assert server.requests[0].path.endswith("?team=a&alt=sse")


def test_a_mock_transport_answers_fails_and_is_retried(client, serve, own, streamed):
    steps = [httpx.ConnectError("down"), httpx.Response(503), httpx.Response(200, json=ANSWER)]

    def handler(request):
        if isinstance(step := steps.pop(0), Exception):
            raise step
        return step

    model = serve().model(http_client=own(transport=httpx.MockTransport(handler)))
    assert ask(client.agent(model=model, retry_delay=0), streamed).output == "Hello."


def test_a_credential_on_a_users_client_is_masked(client, serve, own):
    secret = uuid.uuid4().hex
    agent = client.agent(
        model=serve(raw(f"Refused {secret}", status=403)).model(),
        http_client=own(headers={"x-gateway-token": secret}),
    )
    with pytest.raises(errors.ModelAccessDeniedError) as caught:
        agent.run("Hi")
    assert secret not in every_view(caught.value)


def test_a_deadline_gives_a_users_client_its_one_connection_back(client, serve, own, streamed):
    server = serve(hang("Half", keep_alive=0.02), "Hello.")
    agent = client.agent(model=server.model(), http_client=own(), max_retries=0)
    with pytest.raises(errors.DeadlineExceededError):
        ask(agent, streamed, timeout=0.5)
    assert server.wait_for_request().closed.wait(10)
    assert agent.run("Hi").output == "Hello."


def test_a_response_that_arrives_after_the_cancellation_is_closed(client, serve):
    token, responses = CancelToken(), []

    async def body():
        yield b"{}"

    async def too_late(request):
        token.cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(30)
        responses.append(httpx.Response(200, content=body()))
        return responses[0]

    http_client = httpx.AsyncClient(transport=httpx.MockTransport(too_late))
    with pytest.raises(errors.AbortError):
        client.agent(model=serve().model(), http_client=http_client).run("Hi", cancel=token)
    assert eventually(lambda: responses and responses[0].is_closed)
