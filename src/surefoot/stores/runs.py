"""Stopped runs and sessions as they are stored: a small header, and a log that only grows.

    running <──> stopped ─> superseded (by a later run of its session)
       └─> finished

Rules:
- Every write is a compare-and-swap on the header, so one worker holds a run at a time.
- A `running` run whose holder died counts as stopped.
- A session names its one unfinished run. That run's messages join the session's log in the same
  write that ends it, so they are never lost, doubled or interleaved.

All of it blocks.
"""

from __future__ import annotations

from collections.abc import Sequence
from time import time
from typing import Any, Literal

import msgspec

from surefoot.errors import SideEffectState
from surefoot.messages import Message, Usage
from surefoot.stores.backend import Backend, Change, Row, Worth
from surefoot.stores.ledger import Effect, Stage
from surefoot.stores.records import decode, digest, encode, removal, rows


class EffectNote(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a run knows about one of its calls that was not a read."""

    operation_id: str
    tool_id: str
    effect: Effect
    state: SideEffectState
    arguments: str | None = None
    """A digest, kept for a write that was ever unknown."""
    cut_off: bool = False
    repeated: bool = False
    """Whether an earlier try of it was interrupted, so that no later one proves it not started."""


class CallSummary(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a tool call ended, for its step."""

    operation_id: str
    tool_id: str
    status: str
    stage: Stage
    state: SideEffectState
    error: dict[str, Any] | None = None


class Entry(msgspec.Struct, omit_defaults=True):
    """One line of a run's log."""

    message: Message | None = None
    model_id: str | None = None
    """Set when `message` is a reply that begins a step."""
    usage: Usage | None = None
    paused: bool = False
    """Whether that reply asked to be sent back, to go on."""
    position: int | None = None
    """Which call of the latest reply this is about; without `message`, it is still open."""
    call: CallSummary | None = None
    effect: EffectNote | None = None
    options: dict[str, Any] | None = None
    """Those of a `run` or `resume` that hold for the rest of the run."""


class RunHeader(msgspec.Struct, omit_defaults=True):
    """All about a run but its log."""

    run_id: str
    agent: str
    nonce: str
    """Its operation ids begin with this."""
    principal: str | None = None
    session_id: str | None = None
    parent_run_id: str | None = None
    status: Literal["running", "stopped", "finished", "superseded"] = "running"
    history_length: int = 0
    """How many of the log's messages came before the prompt."""
    usage: Usage | None = None
    tokens_spent: int = 0
    calls_spent: int = 0
    restartable: bool = False
    """Whether it stopped in a way that allows starting afresh under the same id."""
    stopped_by: str | None = None
    """The code of the error that stopped it last."""
    owner: str | None = None
    holder: str | None = None
    log_length: int = 0
    """How many entries are stored, which tells a holder how much of a write went through."""
    revision: int = 0


class Session(msgspec.Struct, omit_defaults=True):
    """All about a session but its messages."""

    session_id: str
    principal: str | None = None
    run_id: str | None = None
    exists: bool = False
    doubts: list[EffectNote] = []
    """Writes of earlier runs that the model was told are unknown."""
    revision: int = 0


def read_run(backend: Backend, run_id: str) -> RunHeader | None:
    """The run's header, as `stopped` if its holder has died."""
    row = backend.read("run", digest(run_id))
    return None if row is None else _header(backend, row)


def _header(backend: Backend, row: Row) -> RunHeader:
    header = decode(row.body, RunHeader)
    header.revision = row.revision
    if header.status == "running" and not backend.is_alive(header.owner or ""):
        header.status = "stopped"
    return header


def read_entries(backend: Backend, run_id: str) -> list[Entry]:
    """The run's log."""
    return [decode(entry, Entry) for entry in backend.read_log("run", digest(run_id))]


def run_change(
    backend: Backend, header: RunHeader, entries: Sequence[Entry] = (), *, afresh: bool = False
) -> Change:
    """The write that stores `header` and adds `entries`."""
    worth = Worth.AUDIT
    if header.status == "running":
        header.owner, worth = backend.owner(), Worth.PINNED
    elif header.status == "stopped" and header.session_id is not None:
        worth = Worth.PINNED
    elif header.status == "stopped":
        worth = Worth.RESTARTABLE if header.restartable else Worth.UNFINISHED
    key = digest(header.run_id)
    body = encode(msgspec.structs.replace(header, log_length=header.log_length + len(entries)))
    row = Row("run", key, header.revision + 1, header.status, time(), body)
    # A parent that was stopped meanwhile still has to read its delegate's answer.
    if worth is Worth.AUDIT and header.parent_run_id is None:
        return Change(row, worth, clear_log=True)
    return Change(row, worth, [encode(entry) for entry in entries], clear_log=afresh)


def read_session(backend: Backend, session_id: str) -> Session:
    """The session's header, whether or not it `exists`."""
    row = backend.read("session", digest(session_id))
    session = decode(row.body, Session) if row and row.status != "deleted" else Session(session_id)
    session.revision = row.revision if row else 0
    return session


def read_messages(backend: Backend, session_id: str) -> list[Message]:
    """The messages of the session's ended runs."""
    return [decode(entry, Message) for entry in backend.read_log("session", digest(session_id))]


def session_change(session: Session, messages: Sequence[Message] = ()) -> Change:
    """The write that stores `session` and adds `messages`."""
    key = digest(session.session_id)
    row = Row("session", key, session.revision + 1, "", time(), encode(session))
    return Change(row, Worth.PINNED, [encode(message) for message in messages])


def session_removal(session: Session) -> Change:
    """The write that empties `session`.

    A blank row stays until pruned. If revisions began again at 1, a slow writer could mistake
    someone's new session of that name for the one it had read.
    """
    row = Row("session", digest(session.session_id), session.revision + 1, "deleted", time(), b"{}")
    return Change(row, Worth.AUDIT, clear_log=True)


def is_unfinished(backend: Backend, run_id: str | None) -> bool:
    """Whether the run, or the one that delegated it, may yet be resumed."""
    header = None if run_id is None else read_run(backend, run_id)
    if header is None:
        return False
    return header.status in ("running", "stopped") or is_unfinished(backend, header.parent_run_id)


def prune(backend: Backend, cutoff: float, stopped_too: bool) -> None:
    """Delete runs that ended before `cutoff`; if asked, stopped ones outside sessions too."""
    for row in rows(backend, "session", ["deleted"], cutoff):
        backend.write(removal(row))
    statuses = ["finished", "superseded", *(("stopped", "running") if stopped_too else ())]
    for row in rows(backend, "run", statuses, cutoff):
        header = _header(backend, row)
        in_use = header.status == "running" or (header.status == "stopped" and header.session_id)
        if not (in_use or is_unfinished(backend, header.parent_run_id)):
            backend.write(removal(row))
