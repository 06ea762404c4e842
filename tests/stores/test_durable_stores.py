"""What SQLite and PostgreSQL both promise across processes."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import pytest
from forked import Child, context, die, race
from store_rows import change, count_up, counted

from support import eventually, in_thread
from surefoot.errors import ConfigurationError, StoreUnavailableError, StoreUnreadableError
from surefoot.stores.sql import scan_query


def test_eight_processes_create_one_store_and_lose_no_write(location):
    def work(number, start):
        start()
        with location.open() as store:
            owner = store.owner()
            for _ in range(5):
                count_up(store, *("ab" if number % 2 else "ba"))
            return store.is_alive(owner)

    assert race(work) == [True] * 8
    assert location.open().read_log("thing", "a") == counted(40)
    assert location.sql("SELECT * FROM surefoot_format") == [(1,)]


def test_a_write_outlives_its_process(location):
    def work():
        count_up(location.open(), "a")
        die()

    Child(work).wait_for_death()
    assert location.open().read_log("thing", "a") == counted(1)


def test_a_newer_format_is_refused_untouched(location):
    with location.open() as store:
        count_up(store, "a")
    location.sql("UPDATE surefoot_format SET version = 2")
    with pytest.raises(StoreUnreadableError, match="version 2"):
        count_up(location.open(), "a")
    assert location.sql("SELECT version, revision FROM surefoot_format, surefoot_rows") == [(2, 1)]


@pytest.mark.parametrize("table", ["surefoot_rows", "surefoot_format"])
def test_foreign_tables_are_refused(location, table):
    location.sql(f"CREATE TABLE {table} (name TEXT)")
    with pytest.raises(StoreUnreadableError, match="not those of a Surefoot store"):
        location.open().read("thing", "a")
    location.sql("CREATE TABLE surefoot_log (name TEXT)")  # the store has not made it


@pytest.mark.parametrize("timeout", [0, -1, None, "5", True, float("nan"), float("inf")])
def test_a_bad_timeout_is_refused(location, timeout):
    with pytest.raises(ConfigurationError, match="timeout"):
        location.open(timeout=timeout)


def test_waiting_for_another_writer_is_bounded(location):
    store = location.open(timeout=1)
    count_up(store, "a", "b")
    with location.connect() as other:
        other.execute("BEGIN")
        other.execute("UPDATE surefoot_rows SET status = 'held' WHERE key = 'b'")
        with pytest.raises(StoreUnavailableError) as raised:
            count_up(store, "a", "b")
    assert raised.value.retryable
    count_up(store, "a", "b")
    assert store.read_log("thing", "a") == counted(2)


@pytest.mark.parametrize("statuses", [None, ["0", "1"]])
def test_a_scan_walks_an_index(location, statuses):
    store = location.open()
    store.write(*(change(str(n), status=str(n % 50), updated=float(n)) for n in range(3000)))
    location.sql("ANALYZE surefoot_rows")
    sql, parameters = scan_query("thing", statuses, (2900.0, ""), 5)
    sql = f"EXPLAIN QUERY PLAN {sql}" if location.kind == "sqlite" else f"EXPLAIN {sql}"
    plan = str(
        location.sql(sql if location.kind == "sqlite" else sql.replace("?", "%s"), *parameters)
    )
    assert ("surefoot_rows_by_status" if statuses else "surefoot_rows_by_time") in plan


def test_an_owner_lives_while_stopped_and_dies_when_killed(location):
    names = context.SimpleQueue()

    def work():
        names.put(location.open().owner())
        time.sleep(120)

    store, child = location.open(), Child(work)
    name = names.get()
    try:
        os.kill(child.process.pid, signal.SIGSTOP)
        assert store.is_alive(name)
    finally:
        child.kill()
    eventually(lambda: not store.is_alive(name))


@pytest.mark.parametrize("name", ["", "nobody", "../store.db", "0" * 16, "0" * 32])
def test_an_unknown_owner_is_dead(location, name):
    store = location.open()
    store.owner()
    assert not store.is_alive(name)


def test_closing_ends_only_that_owner(location):
    first, second = location.open(), location.open()
    old, other = first.owner(), second.owner()
    assert second.is_alive(old)
    first.close()
    assert not second.is_alive(old)
    assert first.owner() not in (old, other)
    assert second.is_alive(first.owner())
    assert Child(lambda: location.open().is_alive(other)).result()


def test_a_forgotten_store_lets_go(location):
    store, forgotten = location.open(), location.store_class(location.address)
    name = forgotten.owner()
    del forgotten
    gc.collect()
    eventually(lambda: not store.is_alive(name))


def test_a_forked_child_is_its_own_owner_and_leaves_the_parent_whole(location):
    store = location.open()
    count_up(store, "a")
    parent = store.owner()

    def work():
        count_up(store, "a")
        with store:
            return store.owner(), store.is_alive(parent)

    name, saw_parent = Child(work).result()
    assert saw_parent
    assert name != parent == store.owner()
    assert Child(lambda: location.open().is_alive(parent)).result()
    count_up(store, "a")
    assert store.read_log("thing", "a") == counted(3)


def test_a_child_does_not_keep_its_dead_parent_alive(location):
    said, go_on = context.SimpleQueue(), context.Event()

    def orphan(store, parent):
        go_on.wait(60)
        said.put(store.is_alive(parent))

    def parent():
        store = location.open()
        name = store.owner()
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        if os.fork() == 0:
            try:
                orphan(store, name)
            finally:
                os._exit(0)
        said.put(name)
        die()

    child, store = Child(parent), location.open()
    name = said.get()
    try:
        eventually(lambda: not store.is_alive(name))
    finally:
        go_on.set()
    assert said.get() is False
    child.wait_for_death()


def test_a_childs_writes_survive_its_parent_closing(location):
    store, written, closed = location.open(), context.Event(), context.Event()
    count_up(store, "a")

    def work():
        count_up(store, "a")
        written.set()
        closed.wait(60)
        count_up(store, "a")
        die()

    child = Child(work)
    assert written.wait(60)
    store.close()
    closed.set()
    child.wait_for_death()
    assert store.read_log("thing", "a") == counted(3)


def test_fork_and_close_while_other_threads_write(location):
    store, done = location.open(), threading.Event()

    def keep_writing(key):
        writes = 0
        while not done.wait(0.002):
            count_up(store, key)
            writes += 1
        return writes

    writers = {key: in_thread(keep_writing, key) for key in "xy"}
    try:
        for _ in range(5):
            Child(count_up, store, "a").result()
            store.close()
    finally:
        done.set()
    assert store.read_log("thing", "a") == counted(5)
    for key, writer in writers.items():
        assert counted(writer.result()) == store.read_log("thing", key)


def test_exit_without_close_is_silent(location):
    program = f"""
import os, sys, warnings
from surefoot.stores import {location.store_class.__name__} as Store
store = Store(sys.argv[1])
name = store.owner()
store.read("thing", "a")
warnings.filterwarnings("ignore", ".*multi-threaded")
if os.fork():
    os.wait()
    with Store(sys.argv[1]) as other:
        print(other.is_alive(name), store.read("thing", "a"))
"""
    command = [sys.executable, "-X", "dev", "-c", program, location.address]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "True None\n", "")
