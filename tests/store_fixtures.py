"""Stores for tests, and a real PostgreSQL behind those marked `integration`."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from surefoot import stores

POSTGRES = pytest.param("postgres", marks=pytest.mark.integration)


class PostgresServer:
    """Debian's PostgreSQL, on loopback, with its data in `folder`."""

    password = "canary-pw-5f1c9a"

    def __init__(self, folder):
        installed = Path("/usr/lib/postgresql").glob("*/bin")
        self.programs = max(installed, key=lambda path: float(path.parent.name), default=None)
        if self.programs is None:
            pytest.fail("PostgreSQL is missing: apt-get install postgresql")
        self.folder = folder
        self.launch = {"cwd": folder, "stdout": subprocess.DEVNULL}
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "postgres")
            shutil.chown(folder / "password", "postgres")
            self.launch |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        options = "-D data -U tester -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        subprocess.run([self.programs / "initdb", *options.split()], check=True, **self.launch)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/postgres"
        self.process = None

    def start(self):
        """Start it, unless it is running, and wait until it answers."""
        if self.process:
            return
        # Without fsync it survives any crash but the machine's own.
        options = f"-D data -h 127.0.0.1 -p {self.port} -F -c unix_socket_directories="
        with open(self.folder / "log", "ab") as log:
            command = [self.programs / "postgres", *options.split()]
            self.process = subprocess.Popen(command, stderr=log, **self.launch)
        ready = [self.programs / "pg_isready", "-q", "-d", self.url]
        while subprocess.run(ready).returncode:
            assert self.process.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.02)

    def stop(self, crash=False):
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()
            self.process = None

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def new_url(self):
        """The URL of an empty schema of its own."""
        schema = f"test_{uuid.uuid4().hex}"
        Location("postgres", self.url).sql(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}&application_name={schema}"


class Location:
    """Where a durable store is. `address` is a path or URL that any process can open."""

    def __init__(self, kind, address):
        self.kind, self.address = kind, address
        self.opened = []

    @property
    def store_class(self):
        return stores.SQLiteStore if self.kind == "sqlite" else stores.PostgresStore

    def open(self, store_class=None, **options):
        """One more store object on the same data, closed with the test."""
        self.opened.append((store_class or self.store_class)(self.address, **options))
        return self.opened[-1]

    def connect(self):
        """A plain connection in autocommit mode, behind the store's back."""
        if self.kind == "sqlite":
            import sqlite3

            return closing(sqlite3.connect(self.address, isolation_level=None))
        import psycopg

        return closing(psycopg.connect(self.address, autocommit=True))

    def sql(self, statement, *parameters):
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="session")
def postgres_server():
    """A `PostgresServer`. A test that stops or restarts it takes `postgres` too."""
    with tempfile.TemporaryDirectory(prefix="surefoot-postgres-") as folder:
        server = PostgresServer(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


def _closing_stores(location):
    yield location
    for each in location.opened:
        each.close()


@pytest.fixture
def postgres(postgres_server):
    """The `Location` of a new PostgreSQL store."""
    yield from _closing_stores(Location("postgres", postgres_server.new_url()))
    postgres_server.start()


@pytest.fixture
def sqlite(tmp_path):
    """The `Location` of a new SQLite store."""
    yield from _closing_stores(Location("sqlite", str(tmp_path / "store.db")))


@pytest.fixture(params=["sqlite", POSTGRES])
def location(request):
    """A `Location`, once for each durable store."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["memory", "sqlite", POSTGRES])
def store(request):
    """An empty store of each kind."""
    if request.param == "memory":
        return stores.MemoryStore()
    return request.getfixturevalue(request.param).open()
