import ssl
import time

import httpx
import pytest
import trustme

from support import ask, in_thread
from surefoot import errors
from surefoot.messages import ToolCall, Usage
from surefoot.testing import (
    ScriptedModel,
    ScriptedServer,
    call,
    cut,
    delay,
    drop,
    hang,
    http_error,
    raw,
    reply,
    skip_backoff,
    stream_error,
)


def greet(name: str) -> str:
    """Greet someone."""
    return f"Hello, {name}"


@pytest.fixture(params=["in process", "openai_compatible", "openai", "anthropic", "google"])
def scripted(request, serve):
    """A model that follows a script, by each of the five routes."""
    if request.param == "in process":
        return ScriptedModel
    return lambda *script, **options: serve(*script, **options).model(request.param)


def test_one_script_means_the_same_everywhere(client, scripted, streamed):
    usage = Usage(100, 20, cached_tokens=60, reasoning_tokens=5)
    calls = [call("greet", name="Zoë"), call("greet", name="Al")]
    model = scripted(reply("Wait", calls, usage, reasoning="Hm"), lambda _: delay(0.01, "All done"))
    result = ask(client.agent(model=model, tools=[greet]), streamed)
    texts = ["Hello", "Wait", "Hello, Zoë", "Hello, Al", "All done"]
    assert [message.text for message in result.messages] == texts
    assert result.messages[1].reasoning == "Hm"
    assert result.usage == Usage(110, 25, cached_tokens=60, reasoning_tokens=5)


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (cut("Half"), errors.ProviderError),
        (drop(), errors.NetworkError),
        (stream_error("Half"), errors.OverloadedError),
        (reply("Half", finish="length"), errors.OutputTruncatedError),
        (reply("Half", finish="filtered"), errors.ContentFilteredError),
    ],
    ids=["cut", "drop", "error", "length", "filtered"],
)
def test_one_fault_means_the_same_everywhere(client, scripted, streamed, step, kind):
    with pytest.raises(kind):
        ask(client.agent(model=scripted(step), max_retries=0), streamed)


def test_malformed_arguments_can_be_scripted(client, scripted, streamed):
    model = scripted(ToolCall("c1", "greet", malformed=True), "Sorry")
    result = ask(client.agent(model=model, tools=[greet]), streamed)
    assert result.messages[1].tool_calls[0].malformed
    assert result.messages[2].is_error


def test_running_out_of_script_says_so_and_is_not_retried(client, scripted):
    agent = client.agent(model=scripted(call("greet", name="Al")), tools=[greet])
    with pytest.raises(errors.AgentError, match="no step left for request 2") as caught:
        agent.run("Hello")
    assert len(caught.value.attempts) == 1


def test_repeat_starts_the_script_again(client, scripted):
    agent = client.agent(model=scripted("One", "Two", repeat=True))
    assert [agent.run("Next").output for _ in range(3)] == ["One", "Two", "One"]


def test_a_model_keeps_each_request_as_it_was(client):
    model = ScriptedModel(call("greet", name="Al"), "Done")
    client.agent(model=model, instructions="Be brief", tools=[greet]).run("Hello")
    assert [len(request.messages) for request in model.requests] == [1, 3]
    assert (model.requests[0].instructions, model.requests[0].tools[0].name) == (
        "Be brief",
        "greet",
    )


@pytest.mark.parametrize("step", [http_error(500), raw("x"), 42], ids=["status", "raw", "number"])
def test_a_model_refuses_a_step_it_cannot_take(client, step):
    with pytest.raises(errors.ConfigurationError, match="script"):
        client.agent(model=ScriptedModel(step)).run("Hello")


def test_a_server_records_requests_and_sends_raw_chunks(serve):
    server = serve(raw("abcde", status=418, headers={"X-Tea": "green"}, chunk_size=2))
    with httpx.stream("POST", f"{server.url}/a?b", json=[1], headers={"X-Who": "me"}) as response:
        assert (response.status_code, response.headers["x-tea"]) == (418, "green")
        assert list(response.iter_raw()) == [b"ab", b"cd", b"e"]
    [request] = server.requests
    assert (request.path, request.json, request.headers["x-who"]) == ("/a?b", [1], "me")
    assert request.closed.wait(5)


def test_a_failed_assertion_in_a_script_is_raised_on_closing():
    def check(request):
        assert request.json == {}, "unexpected body"

    with pytest.raises(AssertionError, match="unexpected body"), ScriptedServer(check) as server:
        httpx.post(server.url, json={"a": 1})


def test_closing_a_server_ends_a_request_that_hangs():
    with ScriptedServer(hang()) as server:
        caller = in_thread(httpx.post, server.url, json={}, timeout=60)
        request = server.wait_for_request()
    assert isinstance(caller.exception(5), httpx.TransportError)
    assert not request.closed.is_set()


def test_waiting_for_a_request_that_never_comes(serve):
    with pytest.raises(errors.AgentTimeoutError, match="request 1"):
        serve().wait_for_request(timeout=0.01)


def test_a_server_speaks_tls(client, serve, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = serve("Private", tls=context)
    with pytest.raises(errors.CertificateRejectedError):
        client.agent(model=server.model()).run("Hello")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert client.agent(model=server.model()).run("Hello").output == "Private"


def test_skip_backoff_nests_and_ends(client, serve):
    server = serve(http_error(429, retry_after=9), "One", http_error(429, retry_after=0.2), "Two")
    agent = client.agent(model=server.model())
    started = time.monotonic()
    with skip_backoff():
        with skip_backoff():
            pass
        agent.run("Hello")
    assert time.monotonic() - started < 9
    agent.run("Hello")
    assert server.requests[3].time - server.requests[2].time >= 0.2


def test_the_vendors_own_clients_read_the_servers_streams(serve):
    import anthropic
    import openai
    from google import genai

    server = serve(reply("Two words", call("greet", name="Al"), reasoning="Hm"), repeat=True)
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    with openai.OpenAI(api_key="x", base_url=server.url) as vendor:
        with vendor.chat.completions.stream(**asked) as stream:
            message = stream.get_final_completion().choices[0].message
        assert message.content == "Two words"
        assert message.tool_calls[0].function.arguments == '{"name": "Al"}'
        with vendor.responses.stream(model="m", input="Hello") as stream:
            assert stream.get_final_response().output_text == "Two words"
    with (
        anthropic.Anthropic(api_key="x", base_url=server.url) as vendor,
        vendor.messages.stream(**asked, max_tokens=9) as stream,
    ):
        thinking, text, use = stream.get_final_message().content
    assert (thinking.thinking, text.text, use.input) == ("Hm", "Two words", {"name": "Al"})
    with genai.Client(api_key="x", http_options={"base_url": server.url}) as vendor:
        chunks = list(vendor.models.generate_content_stream(model="m", contents="Hello"))
    assert [each.args for chunk in chunks for each in chunk.function_calls or []] == [
        {"name": "Al"}
    ]
