"""What handlers return and raise, and what may start after them."""

import errno
import io
import sqlite3
import sys
import urllib.error
from contextlib import closing, suppress

import httpx
import pytest

from support import eventually
from surefoot import CancelToken, Router, tool
from surefoot.testing import ScriptedModel, call
from surefoot.tools import dispatch


async def pair():
    return [1, 2]


async def counting():
    yield 1
    yield 2


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("make", [pair, counting, lambda: map(int, "12")])
def test_work_that_is_returned_undone_is_done(client, make, is_async):
    async def later():
        return make()

    lazy = tool(later if is_async else lambda: make(), name="lazy")
    assert client.router(tools=[lazy]).execute("lazy").result == [1, 2]


def test_an_iterator_that_fails_is_a_crash_and_a_file_is_left_alone(client):
    file = io.BytesIO(b"a\nb")
    tools = [tool(lambda: map(int, "1x"), name="lazy"), tool(lambda: file, name="file")]
    router = client.router(tools=tools)
    assert router.execute("lazy").code == "tool_execution_error"
    assert router.execute("file").result.read() == b"a\nb"


def test_a_model_reads_a_cursor_as_rows(client):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        database.row_factory = sqlite3.Row
        tools = [
            tool(lambda: database.execute("select 1 as n"), name="rows"),
            tool(lambda: {"n": 1}.keys(), name="names"),
        ]
        model = ScriptedModel([call("rows"), call("names")], "Done")
        client.agent(model=model, tools=tools).run("Look")
    assert [each.text for each in model.requests[1].messages[-2:]] == ['[{"n":1}]', '["n"]']


def status_error(status):
    request = httpx.Request("POST", "http://127.0.0.1/pay")
    return httpx.HTTPStatusError("", request=request, response=httpx.Response(status))


@pytest.mark.parametrize(
    ("error", "runs"),
    [
        (status_error(504), 1),
        (status_error(408), 1),
        (urllib.error.URLError("gone"), 1),
        (type("VendorError", (Exception,), {"status": 502})(), 1),
        (OSError(errno.EHOSTUNREACH, "No route to host"), 1),
        (status_error(422), 2),
        (type("VendorError", (Exception,), {"code": "declined"})(), 2),
        (OSError(errno.ENOENT, "No such file"), 2),
    ],
)
def test_a_write_that_lost_contact_is_not_sent_again_in_other_words(client, error, runs):
    memos = []

    def pay(memo: str):
        memos.append(memo)
        raise error

    model = ScriptedModel(call("pay", memo="a"), call("pay", memo="b"), "Sorry")
    client.agent(model=model, tools=[pay]).run("Pay")
    assert len(memos) == runs


def test_no_write_starts_while_one_that_timed_out_still_runs(client):
    release, ran = CancelToken(), []
    tools = [
        tool(lambda: release.wait(30), name="debit", timeout=0.02),
        tool(lambda: ran.append("credit"), name="credit"),
    ]
    model = ScriptedModel([call("debit"), call("credit")], "Sorry")
    client.agent(model=model, tools=tools).run("Move it")
    release.cancel()
    assert ran == []
    assert '"side_effect_state":"not_started"' in model.requests[1].messages[-1].text


def test_ctrl_c_at_any_line_of_dispatch_leaves_nothing_running_and_hides_no_write():
    def interrupted_at(line):
        paid, left = [], line

        def trace(frame, event, _):
            nonlocal left
            if frame.f_code.co_filename != dispatch.__file__:
                return None
            left -= event == "line"
            if left == 0:
                raise KeyboardInterrupt  # which also ends the tracing
            return trace

        router, before = (
            Router(tools=[tool(lambda: paid.append(1), name="pay", timeout=1)]),
            sys.gettrace(),
        )
        sys.settrace(trace)
        try:
            with suppress(KeyboardInterrupt):
                router.execute("pay")
        finally:
            sys.settrace(before)
        [operation] = router.store.operations()
        assert operation.status != "running", line
        if operation.side_effect_state == "not_started":
            assert paid == []
        elif operation.side_effect_state == "completed":
            eventually(lambda: paid == [1])
        return left == 0

    lines = 1
    while interrupted_at(lines):
        lines += 1
    assert lines > 50
