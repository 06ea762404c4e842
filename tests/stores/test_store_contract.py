"""What every store promises. A new store joins the `store` fixture and must pass all of this."""

import random

import pytest
from store_rows import change, count_up, counted

from support import in_thread


def keys(rows):
    return [row.key for row in rows]


def test_an_absent_row_has_no_log(store):
    assert store.read("thing", "a") is None
    assert store.read_log("thing", "a") == []
    assert store.scan("thing", limit=5) == []


@pytest.mark.parametrize(
    "body",
    [
        rb'"\u0000 \ud800"',
        '{"b": 1.0,  "a": "é 😀 \'; -- %s ?"}'.encode(),
        b'"%s"' % (b"x" * 2**22),
    ],
    ids=["nul", "text", "big"],
)
def test_rows_and_entries_come_back_exactly(store, body):
    written = change("a'%s?\\\"", updated=1_760_000_000.1234567, body=body, append=[body])
    assert store.write(written)
    found = store.read("thing", written.row.key)
    assert found == written.row
    assert type(found.body) is bytes
    assert store.read_log("thing", written.row.key) == [body]


def test_kinds_and_keys_are_apart(store):
    assert store.write(change("a", append=[b"1"]), change("A"), change("a", kind="other"))
    assert store.read_log("other", "a") == store.read_log("thing", "A") == []
    assert keys(store.scan("other", limit=5)) == ["a"]


@pytest.mark.parametrize("options", [{}, {"append": [b"9"]}, {"clear_log": True}, {"delete": True}])
@pytest.mark.parametrize("revision", [1, 2, 4])
def test_a_write_at_the_wrong_revision_changes_nothing(store, revision, options):
    count_up(store, "a")
    count_up(store, "a")
    before = store.read("thing", "a")
    assert store.write(change("a", revision, status="late", **options)) is False
    assert store.read("thing", "a") == before
    assert store.read_log("thing", "a") == counted(2)


def test_an_absent_row_cannot_be_updated_or_deleted(store):
    assert store.write(change("a", 2)) is False
    assert store.write(change("a", 2, delete=True)) is False
    assert store.read("thing", "a") is None


@pytest.mark.parametrize("stale", ["a", "m", "z"])
def test_one_stale_change_undoes_the_others(store, stale):
    count_up(store, "b", "c", stale)
    changes = [change("b", 2, clear_log=True), change("c", 2, delete=True), change("n")]
    assert store.write(*changes, change(stale)) is False
    assert [row.revision for row in store.scan("thing", limit=9)] == [1, 1, 1]
    assert store.read_log("thing", "b") == store.read_log("thing", "c") == counted(1)
    assert store.write(*changes) is True


def test_writing_nothing_succeeds(store):
    assert store.write() is True


def test_the_log_keeps_its_order_until_cleared(store):
    entries = counted(300)
    assert store.write(change("a", append=entries[:150]))
    assert store.write(change("a", 2))
    assert store.write(change("a", 3, append=entries[150:]))
    assert store.read_log("thing", "a") == entries
    assert store.write(change("a", 4, clear_log=True, append=[b"0"]))
    assert store.read_log("thing", "a") == [b"0"]


def test_a_deleted_row_takes_its_log_along(store):
    count_up(store, "a")
    assert store.write(change("a", 2, delete=True))
    assert store.read("thing", "a") is None
    assert store.write(change("a"))
    assert store.read_log("thing", "a") == []


@pytest.mark.parametrize("statuses", [None, [], ["open"], ["done", "open", "done", "unused"]])
def test_pages_of_a_scan_join_up_newest_first(store, statuses):
    draw = random.Random(7)
    names = [first + second for first in "aB_-~ 9" for second in "zZ_1"]
    changes = [
        change(name, status=draw.choice(["open", "done", "held"]), updated=draw.randrange(4) / 3)
        for name in names
    ]
    assert store.write(*changes)
    wanted = [each.row for each in changes if statuses is None or each.row.status in statuses]
    found, before = [], None
    while page := store.scan("thing", statuses=statuses, before=before, limit=5):
        assert len(page) == min(5, len(wanted) - len(found))
        found += page
        before = (page[-1].updated, page[-1].key)
    assert found == sorted(wanted, key=lambda row: (row.updated, row.key), reverse=True)


def test_a_scan_follows_a_change_of_status(store):
    assert store.write(change("a"))
    assert store.write(change("a", 2, status="done"))
    assert store.scan("thing", statuses=["open"], limit=5) == []
    assert keys(store.scan("thing", statuses=["done"], limit=10**30)) == ["a"]


def test_threads_lose_no_write_and_do_not_deadlock(store):
    def work(order):
        for _ in range(10):
            count_up(store, *order)

    for each in [in_thread(work, order) for order in ["abc", "cba", "bca"] * 4]:
        each.result()
    assert [store.read_log("thing", key) for key in "abc"] == [counted(120)] * 3


def test_a_store_is_one_living_owner(store):
    (name,) = {each.result() for each in [in_thread(store.owner) for _ in range(4)]}
    assert store.is_alive(name)


def test_a_closed_store_reopens(store):
    with store:
        count_up(store, "a")
        store.owner()
    store.close()
    count_up(store, "a")
    assert store.read_log("thing", "a") == counted(2)
    assert store.is_alive(store.owner())
