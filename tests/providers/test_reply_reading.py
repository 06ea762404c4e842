"""Replies as servers really send them, where the recordings have no example."""

import json

import pytest
from recorded import events, values_of

from support import ask, of_type
from surefoot import AgentError, Message, Tool, Usage
from surefoot.testing import cut, drop, raw, reply


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def piece(arguments, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def calling(*arguments, finish="tool_calls", **more):
    functions = [{"name": "note", "arguments": each} for each in arguments]
    calls = [{"id": f"c{n}", "function": function} for n, function in enumerate(functions)]
    return raw({"choices": [{"message": {"tool_calls": calls}, "finish_reason": finish}], **more})


@pytest.fixture
def noted():
    return []


@pytest.fixture
def agent_at(client, noted):
    def make(server, factory="openai_compatible", **options):
        note = Tool.from_schema("note", "Note.", {"type": "object"}, noted.append)
        return client.agent(model=server.model(factory), tools=[note], max_retries=0, **options)

    return make


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"a":', "note", index=0), piece('{"a":', "note", index=1)]
        + [piece(f"{n + 1}}}", index=n) for n in (0, 1)],
        [piece('{"a":1}', "note", index=0, id="x"), piece('{"a":2}', "note", index=0, id="y")],
        [piece('{"a":1}', "note"), piece('{"a":', "note"), piece("2}")],
        [piece(text, "note", id="x", index=0) for text in ('{"a"', ":1}", '{"a":2}')],
        [piece({"a": 1}, "note", index=0), piece({"a": 2}, "note", index=1)],
    ],
    ids=["interleaved", "one index", "no index or id", "name repeated", "objects"],
)
def test_streamed_calls_are_told_apart(agent_at, serve, noted, pieces):
    ask(agent_at(serve(raw(events(*pieces, delta("tool_calls"), "[DONE]")), "Done")), True)
    assert noted == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize("arguments", ["", " ", "null", None])
def test_no_arguments_are_an_empty_object(agent_at, serve, noted, arguments):
    agent_at(serve(calling(arguments), "Done")).run("Go")
    assert noted == [{}]


DEEP = ['{"a":' * depth + "1" + "}" * depth for depth in (300, 100_000)]


@pytest.mark.parametrize(
    "arguments",
    ["{oops}", "[1]", '"{}"', "7", '{"a": NaN}', '{"a": "\\ud800 and on"}', '{"a": "Par', *DEEP],
    ids=lambda text: f"{text[:12]}-{len(text)}",
)
def test_unusable_arguments_never_run_and_go_back_empty(agent_at, serve, noted, arguments):
    server = serve(calling(arguments), "Done")
    result = agent_at(server).run("Go")
    assert result.messages[1].tool_calls[0].malformed
    assert noted == []
    assert values_of("arguments", server.requests[1].json["messages"]) == ["{}"]


@pytest.mark.parametrize(
    "step",
    [
        calling('{"a": "Par', usage={"completion_tokens": 50}),
        calling('{"a": "Par', finish=None),
        calling('{"a": 1}', '{"a": "Par'),
        raw(events(piece("{}", "note"), delta("length"), delta("stop"), "[DONE]")),
    ],
    ids=["at the cap", "no reason", "beside a whole call", "stop after length"],
)
def test_a_cut_reply_is_known_whatever_the_host_claims(agent_at, serve, noted, step):
    with pytest.raises(AgentError) as caught:
        agent_at(serve(step), max_output_tokens=50).run("Go")
    assert (caught.value.code, noted) == ("output_truncated", [])


@pytest.mark.parametrize("ending", [cut, drop])
def test_a_stream_that_ends_early_is_incomplete(agent_at, serve, dialect, ending):
    with pytest.raises(AgentError) as caught:
        ask(agent_at(serve(ending("Half an")), dialect), True)
    assert (caught.value.code, caught.value.details["status"]) == ("incomplete_stream", 200)


def test_a_body_of_the_other_kind_is_read(agent_at, serve):
    whole = raw(b'\xef\xbb\xbf\n\n{"choices": [{"message": {"content": "Hi"}}]}', chunk_size=1)
    agent = agent_at(serve(whole, raw(events(delta("stop", content="Hi")))))
    with agent.stream("Go") as stream:
        assert list(stream.text()) == ["Hi"]
    assert agent.run("Go").output == "Hi"


def test_filler_and_unknown_events_are_skipped_but_garbled_ones_are_not(agent_at, serve):
    def text_after(middle):
        body = events(delta(content="A"), middle, delta("stop", content="B"), "[DONE]")
        return ask(agent_at(serve(raw(body))), True).output

    for filler in ("", "ping", {"type": "status", "message": "busy"}, {"choices": []}):
        assert text_after(filler) == "AB"
    with pytest.raises(AgentError, match="cannot be read"):
        text_after('{"choices": [{"delta": {"content": "lost')


def test_lone_surrogates_are_replaced_and_split_pairs_are_joined(agent_at, serve):
    halves = [delta(content=text) for text in ("a\ud83d", "\ude00", "\ud800b\\ud800")]
    server = serve(raw(events(*halves, "[DONE]")))
    history = [Message("user", "Which?"), Message("assistant", "file \udcff")]
    assert ask(agent_at(server), True, history=history).output == "a😀\ufffdb\\ud800"
    assert server.requests[0].json["messages"][1]["content"] == "file \ufffd"


def test_reasoning_arrives_as_its_own_events(agent_at, serve, dialect):
    seen = []
    server = serve(reply("Yes", reasoning="Let me think"))
    result = ask(agent_at(server, dialect), True, on_event=seen.append)
    assert "".join(event.text for event in of_type("reasoning.delta", seen)) == "Let me think"
    assert (result.output, result.messages[-1].reasoning) == ("Yes", "Let me think")


def test_a_paused_turn_is_sent_back_whole(agent_at, serve):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"q": "x"}}
    server = serve(raw({"content": [search], "stop_reason": "pause_turn"}), "Done")
    assert agent_at(server, "anthropic").run("Go").output == "Done"
    assert server.requests[1].json["messages"][-1] == {"role": "assistant", "content": [search]}


HI = {
    "openai_compatible": {"choices": [{"message": {"content": "Hi"}}]},
    "openai": {"output": [{"type": "message", "content": [{"text": "Hi"}]}]},
    "anthropic": {"content": [{"type": "text", "text": "Hi"}]},
    "google": {"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]},
}
COUNTERS = [
    """openai_compatible {"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130,
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens_details": {"reasoning_tokens": 20}}""",
    """openai_compatible {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 130,
        "prompt_cache_hit_tokens": 60, "completion_tokens_details": {"reasoning_tokens": 20}}""",
    """openai {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60},
        "output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 20}}""",
    """anthropic {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 30,
        "output_tokens_details": {"thinking_tokens": 20}}""",
    """google {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 10,
        "thoughtsTokenCount": 20}""",
]


@pytest.mark.parametrize("counters", COUNTERS, ids=lambda text: text.split()[0])
def test_usage_means_the_same_everywhere(agent_at, serve, counters):
    factory, text = counters.split(maxsplit=1)
    field = "usageMetadata" if factory == "google" else "usage"
    result = agent_at(serve(raw({**HI[factory], field: json.loads(text)})), factory).run("Go")
    assert result.usage == Usage(100, 30, cached_tokens=60, reasoning_tokens=20)


def test_missing_usage_is_unknown_not_zero(agent_at, serve, dialect):
    assert agent_at(serve(raw(HI[dialect])), dialect).run("Go").usage == Usage()
