import logging
import os
import pickle
import signal
import subprocess
import sys
import traceback

import pytest
from store_rows import change, count_up, counted

from support import eventually, in_thread
from surefoot.errors import ConfigurationError, StoreUnavailableError
from surefoot.stores import PostgresStore

integration = pytest.mark.integration
SESSIONS = """FROM pg_stat_activity
    WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()"""


def all_that_shows(error):
    assert error.__context__ is None
    return f"{traceback.format_exception(error)} {error!r} {error.to_dict()} {pickle.dumps(error)}"


def test_a_missing_extra_names_its_install_command():
    program = """
import sys
sys.modules["psycopg"] = None
from surefoot.stores import PostgresStore
PostgresStore("dbname=ops")
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "MissingExtraError" in ended.stderr
    assert 'pip install "surefoot[postgres]"' in ended.stderr


@pytest.mark.parametrize(
    "conninfo",
    [
        "",
        None,
        "postgresql+psycopg://me:hush@127.0.0.1/ops",
        "postgresql://me:a@hush@127.0.0.1/ops",
        "postgresql://me:1/hush@127.0.0.1/ops",
        "postgresql://me:hush%zz@127.0.0.1/ops",
        "host=127.0.0.1 password=a hush",
    ],
)
def test_a_malformed_address_is_refused_unquoted(conninfo):
    with pytest.raises(ConfigurationError, match="conninfo") as raised:
        PostgresStore(conninfo)
    assert "hush" not in all_that_shows(raised.value)


@pytest.mark.parametrize("count", [0, 1.5, True, None])
def test_a_bad_pool_size_is_refused(count):
    with pytest.raises(ConfigurationError, match="max_connections"):
        PostgresStore("dbname=ops", max_connections=count)


def test_the_repr_holds_no_password():
    store = PostgresStore("postgresql://me:pw@127.0.0.1/ops?sslpassword=pw")
    assert repr(store) == "PostgresStore('host=127.0.0.1 dbname=ops user=me')"


@integration
def test_a_wrong_password_is_explained_and_not_shown(postgres_server, caplog):
    caplog.set_level(logging.DEBUG, "psycopg")
    store = PostgresStore(postgres_server.url.replace(postgres_server.password, "wrong-pw-91c"))
    with pytest.raises(StoreUnavailableError, match="password authentication failed") as raised:
        store.owner()
    assert "wrong-pw-91c" not in all_that_shows(raised.value) + caplog.text


@integration
def test_it_shares_a_schema_with_other_tables(postgres):
    postgres.sql("CREATE TABLE orders (id INTEGER)")
    assert postgres.open().write(change("a"))


@integration
def test_the_servers_defaults_do_not_weaken_it(postgres):
    unhelpful = ["synchronous_commit%3Doff", "default_transaction_isolation%3Dserializable"]
    unhelpful += ["idle_session_timeout%3D60000"]
    options = "".join(f"-c{setting}%20" for setting in unhelpful)
    postgres.address = postgres.address.replace("options=", f"options={options}")
    with postgres.open()._session() as connection:
        names = ["synchronous_commit", "transaction_isolation", "idle_session_timeout"]
        shown = [connection.fetch(f"SHOW {name}") for name in [*names, "tcp_keepalives_idle"]]
    assert shown == [[("on",)], [("read committed",)], [("0",)], [("10",)]]


@integration
@pytest.mark.parametrize("crash", [False, True])
def test_a_restart_between_calls_goes_unnoticed(postgres, postgres_server, crash):
    store = postgres.open()
    count_up(store, "a")
    owner = store.owner()
    postgres_server.restart(crash)
    count_up(store, "a")
    assert store.read_log("thing", "a") == counted(2)
    assert postgres.open().is_alive(owner)


@integration
def test_an_outage_raises_and_then_passes(postgres, postgres_server):
    store = postgres.open()
    owner = store.owner()
    postgres_server.stop()
    for call in (store.owner, lambda: store.is_alive(owner), lambda: store.write(change("a"))):
        with pytest.raises(StoreUnavailableError) as raised:
            call()
        assert postgres_server.password not in all_that_shows(raised.value)
    postgres_server.start()
    assert store.write(change("a"))


@integration
def test_a_dropped_pool_connection_is_replaced(postgres):
    store = postgres.open()
    count_up(store, "a")
    holders = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"
    assert postgres.sql(
        f"SELECT pg_terminate_backend(pid, 9000) {SESSIONS} AND pid NOT IN ({holders})"
    )
    count_up(store, "a")
    assert store.read_log("thing", "a") == counted(2)


@integration
@pytest.mark.parametrize("append", [[], [b"1"]])
def test_a_connection_lost_in_the_commit_raises(postgres, append):
    store = postgres.open()
    store.owner()
    postgres.sql(
        """CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON surefoot_rows INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.key = 'a') EXECUTE FUNCTION hang_up()"""
    )
    with pytest.raises(StoreUnavailableError):
        store.write(change("a", append=append))
    assert store.write(change("b", append=append))


@integration
@pytest.mark.parametrize("append", [[], [b"1"]])
def test_a_frozen_server_is_not_waited_for(postgres, append):
    store = postgres.open(timeout=1, max_connections=1)
    count_up(store, "a")
    frozen = [pid for (pid,) in postgres.sql(f"SELECT pid {SESSIONS}")]
    try:
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        with pytest.raises(StoreUnavailableError, match="did not answer"):
            store.write(change("b", append=append))
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)
    assert store.write(change("c"))


@integration
def test_connections_are_bounded_and_freed(postgres):
    store = postgres.open(max_connections=2)
    for each in [in_thread(count_up, store, str(n)) for n in range(20)]:
        each.result()
    eventually(lambda: len(postgres.sql(f"SELECT pid {SESSIONS}")) <= 3)
    store.close()
    eventually(lambda: not postgres.sql(f"SELECT pid {SESSIONS}"))
