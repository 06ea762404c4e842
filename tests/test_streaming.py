import threading

import pytest

from support import ask, of_type
from surefoot import CancelToken, errors, tool
from surefoot.messages import Usage
from surefoot.testing import (
    ScriptedModel,
    call,
    cut,
    drop,
    hang,
    http_error,
    reply,
    skip_backoff,
    stream_error,
)

BREAKS = [(cut, "incomplete_stream"), (drop, "incomplete_stream"), (stream_error, "overloaded")]


@pytest.fixture(autouse=True)
def no_waiting():
    with skip_backoff():
        yield


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay(amount: int) -> str:
        """Send money."""
        paid.append(amount)
        return "paid"

    return pay


def test_text_comes_in_pieces_and_the_result_is_whole(client, serve, dialect, pay, paid):
    last = reply(["Pa", "id ", "5 €"], usage=Usage(7, 3))
    agent = client.agent(model=serve(call("pay", amount=5), last).model(dialect), tools=[pay])
    with agent.stream("Pay") as stream:
        assert list(stream.text()) == ["Pa", "id ", "5 €"]
        assert (stream.result.output, stream.result.usage.total_tokens) == ("Paid 5 €", 25)
    assert paid == [5]


def test_text_arrives_before_the_reply_ends_and_leaving_closes_the_socket(client, serve, dialect):
    server, events = serve(hang("First ")), []
    agent = client.agent(model=server.model(dialect), on_event=events.append)
    with agent.stream("Hello") as stream:
        assert next(iter(stream.text())) == "First "
    assert server.requests[0].closed.wait(5)
    assert (events[-1].type, events[-1].error.code) == ("run.error", "aborted")


def test_reasoning_is_an_event_and_no_part_of_the_text(client, serve, dialect):
    agent = client.agent(model=serve(reply("Four", reasoning="Two and two")).model(dialect))
    with agent.stream("Add") as stream:
        deltas = [(event.type, event.text) for event in stream if event.type.endswith(".delta")]
    assert deltas == [("reasoning.delta", "Two and two"), ("text.delta", "Four")]


def test_asking_for_the_result_reads_the_rest(client, serve):
    with client.agent(model=serve("One two three").model()).stream("Count") as stream:
        assert next(iter(stream.text())) == "One "
        assert stream.result.output == "One two three"


def test_a_finished_stream_keeps_its_connection(client, serve, dialect):
    server = serve("One", "Two")
    agent = client.agent(model=server.model(dialect))
    assert [ask(agent, streamed=True).output for _ in range(2)] == ["One", "Two"]
    assert [request.connection for request in server.requests] == [1, 1]


@pytest.mark.parametrize("fault", [http_error(503), cut(), stream_error(), drop("")], ids=range(4))
def test_a_failure_before_any_text_is_retried(client, serve, dialect, fault):
    with client.agent(model=serve(fault, "Whole").model(dialect)).stream("Hello") as stream:
        assert list(stream.text()) == ["Whole"]


@pytest.mark.parametrize(("fault", "code"), BREAKS)
def test_a_failure_after_text_is_neither_retried_nor_passed_on(client, serve, fault, code):
    primary, backup, seen = serve(fault("One two"), "Never"), serve("Never"), []
    agent = client.agent(model=primary.model(), fallbacks=[backup.model()])
    with agent.stream("Count") as stream:
        with pytest.raises(errors.AgentError) as caught:
            for text in stream.text():
                seen.append(text)
        with pytest.raises(type(caught.value)):
            _ = stream.result
    assert (caught.value.code, "".join(seen)) == (code, "One two")
    assert (len(primary.requests), backup.requests) == (1, [])


def test_text_of_an_earlier_reply_does_not_stop_a_retry(client, serve, pay):
    server = serve(reply("Paying. ", call("pay", amount=1)), http_error(503), "Paid.")
    with client.agent(model=server.model(), tools=[pay]).stream("Pay") as stream:
        assert "".join(stream.text()) == "Paying. Paid."


def test_run_retries_a_broken_reply_because_nobody_has_read_it(client, serve, dialect):
    server = serve(cut("Half"), drop("Half"), "Whole")
    agent = client.agent(model=server.model(dialect), on_event=lambda event: None)
    assert agent.run("Hello").output == "Whole"


@pytest.mark.parametrize("fault", [cut, drop, stream_error])
def test_restart_takes_the_text_back_and_asks_again(client, serve, dialect, fault):
    server, shown = serve(fault("Wrong start"), "Right answer"), ""
    with client.agent(model=server.model(dialect)).stream("Hello", restart=True) as stream:
        events = list(stream)
        for event in events:
            if event.type == "text.delta":
                shown += event.text
            elif event.type == "text.discard":
                shown = ""
        assert shown == stream.result.output == "Right answer"
    assert len(of_type("text.discard", events)) == 1


def test_restart_reaches_the_fallback(client):
    agent = client.agent(
        model=ScriptedModel(cut("Wrong")), fallbacks=[ScriptedModel("Right")], max_retries=0
    )
    with agent.stream("Hello", restart=True) as stream:
        kinds = [event.type for event in stream if event.type.startswith("text.")]
        assert stream.result.output == "Right"
    assert kinds == ["text.delta", "text.discard", "text.delta"]


def test_text_refuses_restart(client):
    model = ScriptedModel("Never")
    with (
        pytest.raises(errors.ConfigurationError, match="restart"),
        client.agent(model=model).stream("Hello", restart=True) as stream,
    ):
        list(stream.text())
    assert model.requests == []


@pytest.mark.parametrize("fault", [cut, drop, stream_error])
def test_no_call_of_a_broken_stream_runs(client, serve, dialect, fault, pay, paid):
    server = serve(fault(call("pay", amount=1)), call("pay", amount=2), "Paid")
    ask(client.agent(model=server.model(dialect), tools=[pay]), streamed=True)
    assert paid == [2]


def test_text_cut_at_the_token_cap_is_no_result(client, serve, dialect):
    agent = client.agent(model=serve(reply("Once upon a", finish="length")).model(dialect))
    with pytest.raises(errors.OutputTruncatedError):
        ask(agent, streamed=True)


def test_leaving_before_a_tool_starts_keeps_it_from_running(client, serve, pay, paid):
    server = serve(reply("I will pay", call("pay", amount=1)), "Never")
    with client.agent(model=server.model(), tools=[pay]).stream("Pay") as stream:
        next(iter(stream.text()))
    assert (paid, len(server.requests)) == ([], 1)


def test_a_stream_that_was_left_has_no_result(client, serve):
    with client.agent(model=serve(hang("First ")).model()).stream("Hello") as stream:
        next(iter(stream.text()))
    with pytest.raises(errors.AbortError):
        _ = stream.result


def test_the_readers_own_exception_passes_through_and_ends_the_run(client, serve):
    server = serve(hang("First "))
    with (
        pytest.raises(ZeroDivisionError),
        client.agent(model=server.model()).stream("Hi") as stream,
    ):
        for _ in stream.text():
            raise ZeroDivisionError
    assert server.requests[0].closed.wait(5)


def test_the_reader_hears_of_a_tool_while_it_runs(client):
    heard = threading.Event()

    def wait_for_reader() -> bool:
        """Wait."""
        return heard.wait(10)

    agent = client.agent(
        model=ScriptedModel(call("wait_for_reader"), "Ok"), tools=[wait_for_reader]
    )
    with agent.stream("Hello") as stream:
        for event in stream:
            if event.type == "tool.start":
                heard.set()
            elif event.type == "tool.end":
                result = event.result
    assert result is True


def test_cancelling_between_two_reads_closes_the_socket_without_another_read(client, serve):
    server, token = serve(hang("First ")), CancelToken()
    with client.agent(model=server.model()).stream("Hello", cancel=token) as stream:
        next(iter(stream.text()))
        token.cancel()
        assert server.requests[0].closed.wait(5)
        with pytest.raises(errors.AbortError):
            list(stream)


def test_two_streams_interleave_on_one_thread(client, serve):
    agent = client.agent(model=serve("a b c", "x y z").model())
    with agent.stream("One") as one, agent.stream("Two") as two:
        pairs = list(zip(one.text(), two.text(), strict=True))
    assert pairs == [("a ", "x "), ("b ", "y "), ("c", "z")]
