"""Seeded properties of the event reader and the four decoders, on split and damaged bytes."""

import json
import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recorded import events, split
from strict_vendors import Anthropic, Gemini, OpenRouter, Responses

from support import ask
from surefoot import AgentError, Message, Tool
from surefoot.testing import raw
from surefoot.transport import EventReader

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=8)
DECODERS = [OpenRouter, Responses, Anthropic, Gemini]
STRANGE = [None, True, -1, 1.5, "", "x", "\ud800", [], [[]], [1], [{}], {}, {"type": []}]


def read(chunks):
    reader = EventReader()
    return [data for chunk in chunks if chunk for data in reader.feed(chunk)] + reader.finish()


@seeded
@given(
    st.lists(st.lists(lines, min_size=1, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(),
)
def test_events_come_back_as_written_wherever_they_are_split(written, end, seed):
    fields = ([": note", "event: e", *(f"data: {line}" for line in each), ""] for each in written)
    body = "".join(line + end for event in fields for line in event).encode()
    assert read(split(body, seed)) == ["\n".join(each).encode() for each in written]


@seeded
@given(
    st.lists(st.sampled_from([b"data:", b"\r", b"\n", b" ", b"x", b"\xff", b":"])), st.integers()
)
def test_splitting_changes_nothing_in_damaged_events(pieces, seed):
    body = b"".join(pieces)
    assert read(split(body, seed)) == read([body])


@pytest.fixture(params=DECODERS)
def trial(request, client, serve):
    """A vendor's reply with reasoning and a call, and a way to serve any bytes in its place."""
    vendor, script, ran = request.param(), [], []
    server = serve(lambda _: script.pop() if script else "Done", repeat=True)
    note = Tool.from_schema("note", "Note.", {"type": "object"}, ran.append)
    agent = client.agent(model=server.model(vendor.factory), tools=[note], max_retries=0)

    def attempt(body, streamed, seed):
        script[:], ran[:] = [raw(split(body, seed))], []
        return ask(agent, streamed).messages[1]

    return attempt, ran, *vendor.answer({"messages": []}, "c2lnbmVk", "note")


def test_a_split_stream_gives_the_same_reply_as_a_plain_body(trial):
    attempt, ran, whole, stream = trial
    expected = attempt(json.dumps(whole).encode(), False, 0)
    for seed in range(15):
        assert attempt(events(*stream), True, seed) == expected
        assert ran == [{"city": "Oslo"}]


def test_no_call_runs_from_a_stream_cut_before_its_closing_signal(trial):
    attempt, ran, _, stream = trial
    body = events(*(event for event in stream if event != "[DONE]")).rstrip()
    for length in {*range(0, len(body), 23), len(body) - 1}:
        with pytest.raises(AgentError) as caught:
            attempt(body[:length], True, length)
        assert (caught.value.retryable, ran) == (True, [])


def damaged_bytes(body, chance):
    at = chance.randrange(len(body))
    junk = chance.choice([b"", b"\n\n", b'"', b"\\", b"{", chance.randbytes(2)])
    return body[:at] + junk + body[at + chance.randrange(4) :]


def damaged_data(value, chance):
    """A copy with one value, anywhere in it, of another type or missing."""
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.1:
        return chance.choice(STRANGE)
    copy = value.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = damaged_data(copy[key], chance)
    if chance.random() < 0.1:
        del copy[key]
    return copy


def test_damage_gives_a_sound_reply_or_a_typed_error(trial):
    attempt, _, whole, stream = trial
    chance, outcomes = random.Random(3), []
    for seed in range(40):
        at = chance.randrange(len(stream))
        event = json.dumps(damaged_data(stream[at], chance))
        for body, streamed in [
            (damaged_bytes(json.dumps(whole).encode(), chance), False),
            (damaged_bytes(events(*stream), chance), True),
            (json.dumps(damaged_data(whole, chance)).encode(), False),
            (events(*stream[:at], event, *stream[at + 1 :]), True),
        ]:
            outcomes.append("error")
            with suppress(AgentError):
                message = attempt(body, streamed, seed)
                outcomes[-1] = Message.from_dict(message.to_dict()) == message
    assert set(outcomes) == {True, "error"}
